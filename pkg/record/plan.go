package record

import (
	"cmp"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// UrgentMaintenanceLead is how near its window maintenance stops waiting for the
// voluntary budget.
const UrgentMaintenanceLead = time.Hour

// Mode is the urgency of a record.
type Mode int

// The modes, least urgent first.
const (
	None Mode = iota
	// Scheduled is maintenance that is still outside its lead time, or postponed.
	Scheduled
	// Voluntary drains wait for a slot in the voluntary budget.
	Voluntary
	// Urgent drains start at once.
	Urgent
)

// Plan is what a record requires at one time.
type Plan struct {
	Mode Mode
	// Primary is the notice that the drain is named after.
	Primary Entry
	// Active holds the notices that call for a drain, most urgent first.
	Active []Entry
	// Deadline is the earliest enforced deadline, or failing that the earliest
	// disruptive one, or else the earliest of any kind. It is zero if there is none.
	Deadline time.Time
	// Enforced is set if AWS takes the instance at Deadline, and Orderly if it
	// only begins to shut the instance down then. Disruptive is set if AWS may
	// take the instance at any time from Deadline.
	Enforced, Orderly, Disruptive bool
	// NextChange is when the plan may change without a new notice.
	NextChange time.Time
}

// IsRebalanceOnly reports whether nothing but a rebalance recommendation asks for a drain.
func (p Plan) IsRebalanceOnly() bool { return len(p.Active) == 1 && p.Primary.Kind == notice.Rebalance }

// GetPlan returns what r requires at now.
func (r Record) GetPlan(p Policy, now time.Time) Plan {
	var plan Plan
	strictest := advisory
	for _, e := range slices.SortedStableFunc(slices.Values(r), compareByPrecedence) {
		for _, t := range []time.Time{p.getExpiry(e), e.Deadline, e.Deadline.Add(-UrgentMaintenanceLead), e.Deadline.Add(-p.MaintenanceLead)} {
			if t.After(now) {
				plan.NextChange = GetEarliest(plan.NextChange, t)
			}
		}
		mode := p.getMode(e, now)
		if mode > plan.Mode {
			plan.Mode, plan.Primary = mode, e
		}
		if mode < Voluntary {
			continue
		}
		plan.Active = append(plan.Active, e)
		earlier := !GetEarliest(plan.Deadline, e.Deadline).Equal(plan.Deadline)
		if kind := getDeadlineKind(e, mode); kind > strictest || kind == strictest && earlier {
			strictest, plan.Deadline = kind, e.Deadline
			plan.Enforced, plan.Orderly, plan.Disruptive = kind == enforced, e.Kind == notice.Stop, kind == disruptive
		}
	}
	return plan
}

// deadlineKind says how certain it is that the pods stop at a deadline.
type deadlineKind int

const (
	advisory deadlineKind = iota
	disruptive
	enforced
)

func getDeadlineKind(e Entry, mode Mode) deadlineKind {
	switch {
	case e.Kind.IsEnforced():
		return enforced
	case e.Disruptive && mode == Urgent:
		return disruptive
	default:
		return advisory
	}
}

// GetMaintenanceLead returns how long before its window the drain for e begins.
func (p Policy) GetMaintenanceLead(e Entry) time.Duration {
	if e.Postponed {
		return UrgentMaintenanceLead
	}
	return p.MaintenanceLead
}

func (p Policy) getMode(e Entry, now time.Time) Mode {
	timeLeft := e.Deadline.Sub(now)
	switch {
	case !e.IsLive():
		return None
	case e.Kind == notice.Rebalance:
		return Voluntary
	case e.Kind != notice.Maintenance:
		return Urgent
	case timeLeft > p.GetMaintenanceLead(e) && (e.Postponed || !p.MaintenanceAtOnce):
		return Scheduled
	case timeLeft > UrgentMaintenanceLead:
		return Voluntary
	default:
		return Urgent
	}
}

// precedence ranks the kinds. A stop comes after a spot notice or a hook
// because it is usually just their end.
var precedence = []notice.Kind{
	notice.Spot, notice.Reservation, notice.TerminateHook, notice.Stop,
	notice.Drill, notice.Rebalance, notice.Maintenance, notice.Start,
}

func compareByPrecedence(a, b Entry) int {
	getRank := func(e Entry) int {
		if !e.IsLive() {
			return len(precedence)
		}
		return slices.Index(precedence, e.Kind)
	}
	return cmp.Or(cmp.Compare(getRank(a), getRank(b)), b.Ended.Compare(a.Ended), a.Deadline.Compare(b.Deadline))
}

// GetUrgentSince returns when the primary notice became urgent, or zero if it has not.
func (p Plan) GetUrgentSince() time.Time {
	if p.Mode != Urgent {
		return time.Time{}
	}
	if lastHour := p.Primary.Deadline.Add(-UrgentMaintenanceLead); p.Primary.Kind == notice.Maintenance && lastHour.After(p.Primary.Time) {
		return lastHour
	}
	return p.Primary.Time
}
