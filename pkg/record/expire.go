package record

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	// enforcedNoticeTTL is how long a Node must still be Ready after an enforced
	// deadline before the notice expires. A dead Node turns
	// NotReady within a minute.
	enforcedNoticeTTL = 10 * time.Minute
	// maintenanceTTL is allowed after a maintenance window's last known time,
	// in case the event that closes it never comes.
	maintenanceTTL = 2 * time.Hour
	// hookTTL is the longest that Auto Scaling keeps a hook.
	hookTTL       = 48 * time.Hour
	endedEntryTTL = 24 * time.Hour
)

// Policy holds the settings that decide when notices start and end.
type Policy struct {
	RebalanceLapse time.Duration
	// MaintenanceLead is how long before its window a Node is drained.
	MaintenanceLead time.Duration
	// MaintenanceAtOnce drains on the announcement instead.
	MaintenanceAtOnce bool
	OnRebalance       RebalanceAction
}

// RebalanceAction is what a rebalance recommendation leads to.
type RebalanceAction uint8

const (
	DrainOnRebalance RebalanceAction = iota
	CordonOnRebalance
	IgnoreRebalance
)

// Ignores reports whether notices of a kind lead to nothing.
func (p Policy) Ignores(kind notice.Kind) bool {
	return kind == notice.Rebalance && p.OnRebalance == IgnoreRebalance
}

// NodeStatus is what a record needs to know of its Node.
type NodeStatus struct {
	Ready  bool
	BootID string
	// Uncordoned is set when a user has removed spotdrain's cordon.
	Uncordoned bool
}

// Expire ends the entries that no longer apply to the Node and drops those
// that ended endedEntryTTL ago.
func (r Record) Expire(node NodeStatus, p Policy, now time.Time) Record {
	r = slices.DeleteFunc(slices.Clone(r), func(e Entry) bool { return !e.IsLive() && now.Sub(e.Ended) >= endedEntryTTL })
	for i, e := range r {
		// A reboot ahead of the deadline, or of a hook's completion, is not the one that was announced.
		if e.IsLive() && (e.BootID == "" || now.Before(e.Deadline) || e.IsPendingHook()) {
			r[i].BootID = node.BootID
		}
		if node.Uncordoned && e.Kind == notice.Maintenance && p.getMode(e, now) == Voluntary {
			r[i].Postponed = true
		}
	}
	return r.endEntries(now, func(e Entry) bool {
		// An uncordon does not change what AWS is still going to do.
		upcoming := e.IsPendingHook() || (e.Kind.IsEnforced() || e.Kind == notice.Maintenance) && !now.After(e.Deadline)
		cancelled := node.Uncordoned && p.getMode(e, now) > Scheduled && !upcoming
		return cancelled || p.isExpired(e, node, now)
	})
}

// endEntries ends, in place, the live entries for which isEnded is true.
func (r Record) endEntries(now time.Time, isEnded func(Entry) bool) Record {
	for i, e := range r {
		if e.IsLive() && isEnded(e) {
			r[i].Ended = now.UTC()
		}
	}
	return r
}

func (p Policy) isExpired(e Entry, node NodeStatus, now time.Time) bool {
	restarted := node.Ready && e.BootID != node.BootID && !now.Before(e.Deadline) && !e.IsPendingHook()
	return restarted || p.Ignores(e.Kind) || !now.Before(p.getExpiry(e)) && (node.Ready || !e.Kind.IsEnforced())
}

// getExpiry is when e ends if nothing ends it sooner.
func (p Policy) getExpiry(e Entry) time.Time {
	switch {
	case !e.IsLive():
		return e.Ended.Add(endedEntryTTL)
	case e.Kind.IsEnforced():
		return e.Deadline.Add(enforcedNoticeTTL)
	case e.Kind == notice.Rebalance:
		return e.Time.Add(p.RebalanceLapse)
	case e.Kind == notice.Drill:
		return e.Deadline
	case e.Kind == notice.Maintenance && e.WindowEnd.After(e.Deadline):
		return e.WindowEnd.Add(maintenanceTTL)
	case e.Kind == notice.Maintenance:
		return e.Deadline.Add(maintenanceTTL)
	default:
		return e.Time.Add(hookTTL)
	}
}
