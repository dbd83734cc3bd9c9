package record

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// launchHookRef is the Ref of a Start entry that comes from a launch hook.
const launchHookRef = string(notice.LaunchHook)

// IsSuperseded reports whether n no longer applies to an instance that started at startedAt.
func IsSuperseded(n notice.Notice, startedAt time.Time) bool {
	return Entry{Kind: notice.Start, Time: startedAt}.supersedes(Entry{Kind: n.Kind, Time: n.Time, Deadline: n.Deadline})
}

// supersedes reports whether start is a Start entry that ends e.
func (start Entry) supersedes(e Entry) bool {
	if start.Kind != notice.Start || !e.Time.Before(start.Time) {
		return false
	}
	switch e.Kind {
	case notice.Spot, notice.Reservation, notice.Stop:
		// An instance can be interrupted while it launches, and is still taken at the deadline.
		return !start.Time.Before(e.Deadline)
	case notice.TerminateHook:
		return true
	case notice.Rebalance, notice.Drill:
		// A launch hook is dated after the start, so these may belong to the same run.
		return start.Ref != launchHookRef
	default:
		return false // Maintenance is announced for a date, so a start says nothing about it.
	}
}

// addStart ends the entries that a Start or LaunchHook entry supersedes. An
// empty record stays empty, so that a Node without a notice is not written.
func (r Record) addStart(e Entry, now time.Time) (Record, Effect) {
	start := Entry{Kind: notice.Start, Time: e.Time.UTC(), Ended: now.UTC()}
	if e.Kind == notice.LaunchHook {
		start.Ref = launchHookRef
	}
	i := r.findIndex(start.Kind, start.Ref)
	if len(r) == 0 || i >= 0 && !start.Time.After(r[i].Time) && !r[i].isPostdated(start, now) {
		return r, Stale
	}
	if r = slices.Clone(r); i >= 0 {
		r = slices.Delete(r, i, i+1)
	}
	return r.insertEntry(start).endEntries(now, start.supersedes), Changed
}

// hasSupersedingStart reports whether the instance is known to have started since e.
func (r Record) hasSupersedingStart(e Entry, now time.Time) bool {
	return slices.ContainsFunc(r, func(start Entry) bool { return start.supersedes(e) && !start.isPostdated(e, now) })
}
