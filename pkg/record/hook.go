package record

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// HookOwner says who completes a lifecycle hook. The values are stored on Nodes.
type HookOwner string

const (
	// OwnerUnknown hooks get heartbeats, but are not completed.
	OwnerUnknown HookOwner = ""
	OwnerSelf    HookOwner = "self"
	OwnerOther   HookOwner = "other"
)

// IsTerminateHook reports whether e is a live terminate hook, of any owner and in any state.
func (e Entry) IsTerminateHook() bool { return e.Kind == notice.TerminateHook && e.IsLive() }

// IsOwnPendingHook reports whether e is a pending hook that is known to be spotdrain's.
func (e Entry) IsOwnPendingHook() bool { return e.IsPendingHook() && e.Owner == OwnerSelf }

// GetHookDeadline returns when Auto Scaling terminates the instance without
// waiting for the drain, or zero if that is not known. Another owner's timeout
// counts only while no hook of spotdrain's may hold the instance.
func (r Record) GetHookDeadline() (deadline time.Time) {
	hasPendingHook := slices.ContainsFunc(r, Entry.IsPendingHook)
	for _, e := range r {
		if e.IsTerminateHook() && !e.Completed && e.IsPendingHook() == hasPendingHook {
			deadline = GetEarliest(deadline, e.TimeoutAt)
		}
	}
	return deadline
}

// clampHookFields brings Owner and TimeoutAt within what the entry's kind allows.
func (e *Entry) clampHookFields() {
	isHook := e.Kind == notice.TerminateHook
	if !isHook || e.Owner != OwnerSelf && e.Owner != OwnerOther {
		e.Owner = OwnerUnknown
	}
	if e.TimeoutAt = e.TimeoutAt.UTC(); !isHook || e.TimeoutAt.Before(e.Time) || e.TimeoutAt.After(e.Time.Add(hookTTL)) {
		e.TimeoutAt = time.Time{}
	}
}
