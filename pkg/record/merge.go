package record

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// Effect is what adding a notice did to a record.
type Effect int

const (
	// Changed means that the notice is new, or changes an entry's times.
	Changed Effect = iota
	// Duplicate means that a live entry already covers the notice.
	Duplicate
	// Stale means that the notice no longer applies to the Node.
	Stale
)

// Add merges a notice into r. Notices may come late, twice and in any order.
func (r Record) Add(n notice.Notice, node NodeStatus, p Policy, now time.Time) (Record, Effect) {
	e := Entry{Kind: n.Kind, ID: n.ID, Time: GetEarliest(n.Time, now.Add(maxClockSkew)), Deadline: n.Deadline, Ref: n.Ref, Group: n.Group, InstanceType: n.InstanceType, WindowEnd: n.WindowEnd, BootID: node.BootID}
	e.Disruptive = n.Disruptive
	e.truncateFields()
	switch n.Kind {
	case notice.Start, notice.LaunchHook:
		return r.addStart(e, now)
	case notice.Spot, notice.Drill, notice.Stop:
		// The event cannot have happened after its receipt, whatever the clock skew.
		e.Deadline = GetEarliest(e.Deadline, now.Add(n.Deadline.Sub(n.Time)))
	case notice.TerminateHook:
		if n.Direct {
			e.Owner = OwnerSelf
		} else if n.Ref == "" {
			e.Owner = OwnerOther // Instance metadata does not name the hook, so it cannot be completed.
		}
	default:
	}
	if e.clampTimes(now) != nil || r.hasSupersedingStart(e, now) || !n.Closed && p.isExpired(e, node, now) {
		return r, Stale
	}
	if n.Closed {
		e.Ended = now.UTC()
	}
	i := r.findIndex(e.Kind, e.Ref)
	if i < 0 {
		return r.insertEntry(e), Changed
	}
	merged := mergeEntries(r[i], e, now)
	switch {
	case merged != r[i]:
		r = slices.Clone(r)
		r[i] = merged
		return r, Changed
	case merged.IsLive():
		return r, Duplicate
	default:
		return r, Stale
	}
}

// mergeEntries combines two notices of the same kind about the same thing.
func mergeEntries(old, e Entry, now time.Time) Entry {
	newer := e.Time.After(old.Time)
	e.Postponed = old.Postponed
	switch {
	case old.isPostdated(e, now), !old.IsLive() && e.Kind.IsEnforced() && now.Before(e.Deadline):
		// Nothing ends an interruption before its deadline, so old is not genuine in either case.
		return e
	case old.IsLive() && e.Kind.IsEnforced() && (e.Kind == notice.Stop || !e.Time.After(old.Deadline)):
		// A duplicate of one interruption: its deadline only moves earlier.
		// A copy whose deadline came before this one began is of an earlier one.
		if e.Kind == notice.Stop || !e.Deadline.Before(old.Time) {
			old.Deadline = GetEarliest(old.Deadline, e.Deadline)
		}
		if newer {
			old.Time = e.Time
		}
		return old
	case old.IsTerminateHook() && !old.Completed && old.Owner != OwnerSelf && e.Owner == OwnerSelf:
		// The direct copy of a hook has arrived after the one from EventBridge.
		old.Owner, old.TimeoutAt = OwnerSelf, time.Time{}
		return old
	case old.IsPendingHook():
		return old
	case e.Kind == notice.Maintenance && !old.IsLive() && !old.Ended.Before(old.Deadline) && e.Deadline.Equal(old.Deadline):
		return old // The window's work is done, although AWS has yet to close the event.
	case newer && e.Kind == notice.Maintenance && old.IsLive() && e.Deadline.Equal(old.Deadline):
		e.BootID = old.BootID // A copy that follows the window's reboot must not hide it.
		return e
	case newer && e.Kind == notice.Rebalance && old.IsLive() && notice.IsFromMetadata(e.ID) != notice.IsFromMetadata(old.ID):
		old.Time = e.Time // The other source's copy starts no second drain.
		return old
	case newer, e.Time.Equal(old.Time) && old.IsLive() && !e.IsLive():
		return e
	default:
		return old
	}
}

// isPostdated reports whether a stored entry is dated after both a new one and
// the present. It may be forged, so it never overrides the new one.
func (e Entry) isPostdated(added Entry, now time.Time) bool {
	return e.Time.After(added.Time) && e.Time.After(now)
}

func (r Record) findIndex(kind notice.Kind, ref string) int {
	return slices.IndexFunc(r, func(e Entry) bool { return e.Kind == kind && e.Ref == ref })
}

// insertEntry adds e. A full record drops the entry of lowest precedence.
func (r Record) insertEntry(e Entry) Record {
	r = append(slices.Clip(r), e)
	if len(r) > maxEntries {
		slices.SortStableFunc(r, compareByPrecedence)
		r = r[:maxEntries]
	}
	return r
}

// HasPendingHook reports whether the named terminate hook is still to be completed.
func (r Record) HasPendingHook(hook string) bool {
	i := r.findIndex(notice.TerminateHook, hook)
	return i >= 0 && r[i].IsPendingHook()
}

// CompleteHook records that a terminate hook no longer holds the instance.
func (r Record) CompleteHook(hook Entry) Record {
	r = slices.Clone(r)
	if i := r.findIndex(hook.Kind, hook.Ref); i >= 0 && r[i].Time.Equal(hook.Time) {
		r[i].Completed = true
	}
	return r
}
