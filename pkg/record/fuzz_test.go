package record

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const fuzzInstance = "i-0a1"

var (
	fuzzNow    = time.Date(2027, time.January, 4, 10, 0, 0, 0, time.UTC)
	fuzzNode   = NodeStatus{Ready: true, BootID: "b"}
	fuzzPolicy = Policy{RebalanceLapse: 30 * time.Minute, MaintenanceLead: 24 * time.Hour}
)

// FuzzDecode checks that no annotation, forged or not, yields an invalid record
// or one that suppresses a spot notice.
func FuzzDecode(f *testing.F) {
	const (
		at   = `"time":"2027-01-04T09:59:00Z"`
		hook = `{"kind":"terminate-hook",` + at + `,"ref":"h","group":"g"}`
	)
	for _, entries := range []string{
		``, hook, hook + `,` + hook, strings.Repeat(hook+`,`, maxEntries) + hook,
		`{"kind":"spot","id":"1",` + at + `,"deadline":"2030-01-01T00:00:00+02:00","boot":"b"}`,
		`{"kind":"stop",` + at + `},{"kind":"drill",` + at + `},{"kind":"reservation",` + at + `}`,
		`{"kind":"rebalance",` + at + `,"deadline":"2027-01-04T10:00:01Z"},{"kind":"start",` + at + `,"ended":"2027-01-04T09:59:01Z"}`,
		`{"kind":"maintenance",` + at + `,"ref":"a","deadline":"2027-02-01T00:00:00Z","windowEnd":"9000-12-31T00:00:00Z"}`,
		`{"kind":"spot","time":"2999-01-01T00:00:00Z"}`, `{"kind":"other",` + at + `}`,
		`{"kind":"maintenance",` + at + `,"deadline":"2027-01-04T20:00:00Z","disruptive":true,"postponed":true}`,
		`{"kind":"start","time":"2027-01-04T10:30:00Z","ended":"2027-01-04T09:59:01Z"}`, `{"kind":"spot","time":"2027-01-04T10:30:00Z"}`,
		`{"kind":"spot","time":"2027-01-04T10:00:00Z","ended":"2027-01-04T10:00:00Z"}`,
		`{"kind":"rebalance",` + at + `,"id":"` + strings.Repeat("€", 30) + `","ref":"` + strings.Repeat("<", 50_000) + `"}`, newLargestEntries(),
	} {
		f.Add(`{"v":1,"instance":"` + fuzzInstance + `","notices":[` + entries + `]}`)
	}
	f.Add(`{"v":2,"notices":{}}`)
	f.Add(`{"v":1,"instance":"i-other","notices":[` + hook + `]}`)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := Decode(text, fuzzInstance, fuzzNow)
		if err != nil && len(r) > 0 {
			t.Fatalf("got both %+v and %v", r, err)
		}
		checkInvariants(t, r)

		spot := newFuzzNotice(0, 30, 0)
		r = addAll(t, r.Expire(fuzzNode, fuzzPolicy, fuzzNow), []notice.Notice{spot})
		if plan := r.GetPlan(fuzzPolicy, fuzzNow); !plan.Enforced || plan.Deadline.After(spot.Deadline) {
			t.Errorf("after a spot notice with deadline %v, the plan is %+v", spot.Deadline, plan)
		}
		checkInvariants(t, r)
	})
}

// FuzzAdd checks the merging of notices, which take three bytes each.
func FuzzAdd(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 50, 0, 0, 20, 1})             // Spot warnings, one of a hibernation.
	f.Add([]byte{1, 50, 9, 1, 10, 2})                      // A reservation that is brought forward.
	f.Add([]byte{2, 9, 0, 2, 5, 0, 3, 7, 0})               // A stop on either side of a start.
	f.Add([]byte{4, 1, 0, 4, 2, 1, 4, 3, 0, 5, 4, 0})      // Two hooks and a rebalance.
	f.Add([]byte{6, 9, 40, 6, 5, 4, 6, 2, 0, 6, 1, 41})    // Maintenance that is moved and closed.
	f.Add([]byte{7, 0, 0, 5, 30, 0, 5, 3, 0, 0, 59, 0, 9}) // A drill, rebalances and a spot warning.
	f.Add([]byte{0, 30, 0, 8, 20, 0, 3, 10, 0})            // A launch hook and a start after a spot warning.
	f.Fuzz(func(t *testing.T, script []byte) {
		var notices []notice.Notice
		for b := range slices.Chunk(script[:min(len(script), 60)/3*3], 3) {
			notices = append(notices, newFuzzNotice(b[0], b[1], b[2]))
		}
		r := addAll(t, nil, notices)
		checkInvariants(t, r)

		// A start ends only what the record knows of, so with one the order matters.
		if slices.ContainsFunc(notices, func(n notice.Notice) bool { return n.Kind == notice.Start || n.Kind == notice.LaunchHook }) {
			if slices.ContainsFunc(notices, func(n notice.Notice) bool { return n.Kind == notice.Spot && n.Deadline.After(fuzzNow) }) && !r.GetPlan(fuzzPolicy, fuzzNow).Enforced {
				t.Errorf("a start ended a spot notice before its deadline: %+v", r)
			}
			return
		}
		if again := addAll(t, r, notices); !slices.Equal(again, r) {
			t.Errorf("a second delivery changed\n%+v to\n%+v", r, again)
		}
		var deadline time.Time
		for _, n := range notices {
			if n.Kind == notice.Spot || n.Kind == notice.Reservation || n.Kind == notice.Stop {
				deadline = GetEarliest(deadline, n.Deadline)
			}
		}
		forward := r.GetPlan(fuzzPolicy, fuzzNow)
		if forward.Enforced == deadline.IsZero() || forward.Enforced && !forward.Deadline.Equal(deadline) {
			t.Errorf("the plan is %+v; expected the enforced deadline %v", forward, deadline)
		}
		slices.Reverse(notices)
		backward := addAll(t, nil, notices).GetPlan(fuzzPolicy, fuzzNow)
		if forward.Mode != backward.Mode || !forward.Deadline.Equal(backward.Deadline) || len(forward.Active) != len(backward.Active) {
			t.Errorf("the order decides between\n%+v and\n%+v", forward, backward)
		}
	})
}

// newFuzzNotice returns a notice from the last minute. That is too short for
// two interruptions, so all of a kind are about the same one.
func newFuzzNotice(kind, age, detail byte) notice.Notice {
	kinds := []notice.Kind{notice.Spot, notice.Reservation, notice.Stop, notice.Start, notice.TerminateHook, notice.Rebalance, notice.Maintenance, notice.Drill, notice.LaunchHook}
	n := notice.Notice{Kind: kinds[int(kind)%len(kinds)], Instance: fuzzInstance, Time: fuzzNow.Add(-time.Duration(age%60) * time.Second)}
	switch n.Kind {
	case notice.Spot:
		if n.Deadline = n.Time.Add(notice.SpotNoticePeriod); detail%2 == 1 {
			n.Time, n.Deadline = fuzzNow, fuzzNow // A hibernation.
		}
	case notice.Reservation:
		n.Deadline = fuzzNow.Add(time.Duration(detail) * time.Minute)
	case notice.Stop:
		n.Deadline = n.Time
	case notice.Drill:
		n.Deadline = n.Time.Add(notice.SpotNoticePeriod)
	case notice.TerminateHook:
		n.Group, n.Ref = "g", fmt.Sprint("h", detail%3)
	case notice.Maintenance:
		// No two updates of an event have the same time and differ.
		n.Time = n.Time.Add(-time.Duration(detail) * time.Millisecond)
		n.Disruptive = detail%2 == 1
		n.Ref, n.Closed, n.Deadline = fmt.Sprint("arn", detail%2), detail < 2, fuzzNow.Add(time.Duration(detail)*15*time.Minute)
	default:
	}
	return n
}

func addAll(t *testing.T, r Record, notices []notice.Notice) Record {
	t.Helper()
	for _, n := range notices {
		before := slices.Clone(r)
		next, effect := r.Add(n, fuzzNode, fuzzPolicy, fuzzNow)
		if !slices.Equal(r, before) {
			t.Fatalf("adding %+v changed the original", n)
		}
		if (effect == Changed) == slices.Equal(next, r) {
			t.Fatalf("adding %+v has effect %d, and turned\n%+v into\n%+v", n, effect, r, next)
		}
		r = next
	}
	return r
}

// checkInvariants checks what must hold of every record.
func checkInvariants(t *testing.T, r Record) {
	t.Helper()
	if len(r) == 0 {
		return
	}
	if decoded, err := Decode(r.Encode(fuzzInstance), fuzzInstance, fuzzNow); err != nil || !slices.Equal(decoded, r) {
		t.Errorf("%+v is read back as %+v, %v", r, decoded, err)
	}

	completed := r
	for _, e := range r {
		if e.Time.After(fuzzNow.Add(maxClockSkew)) || e.Kind == notice.Spot && e.Deadline.After(e.Time.Add(notice.SpotNoticePeriod)) || e.Kind.IsEnforced() && e.Deadline.IsZero() {
			t.Errorf("the times of %+v are not clamped", e)
		}
		completed = completed.CompleteHook(e)
	}
	if slices.ContainsFunc(completed, Entry.IsPendingHook) {
		t.Errorf("a hook of %+v can be completed without end", r)
	}

	// Reconciled only at NextChange, the record of a Ready Node is empty after a few steps.
	now := fuzzNow
	for range 8 * maxEntries {
		if r = r.Expire(fuzzNode, fuzzPolicy, now); len(r) == 0 {
			return
		}
		nextChange := r.GetPlan(fuzzPolicy, now).NextChange
		if !nextChange.After(now) {
			t.Fatalf("at %v, %+v next changes at %v", now, r, nextChange)
		}
		if justBefore := nextChange.Add(-time.Nanosecond); r.Expire(fuzzNode, fuzzPolicy, justBefore).GetPlan(fuzzPolicy, justBefore).Mode != r.GetPlan(fuzzPolicy, now).Mode {
			t.Fatalf("the mode of %+v changes between %v and its NextChange at %v", r, now, nextChange)
		}
		now = nextChange
	}
	t.Errorf("%+v never ends", r)
}
