package record

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

func newStart(d time.Duration) notice.Notice {
	return notice.Notice{Kind: notice.Start, Time: timeAt(d)}
}

func newLaunchHook(d time.Duration) notice.Notice {
	return notice.Notice{Kind: notice.LaunchHook, Time: timeAt(d), Group: "g", Ref: "join"}
}

func newRetirement(start time.Duration) notice.Notice {
	return notice.Notice{Kind: notice.Maintenance, Ref: "retirement", Time: baseTime, Deadline: timeAt(start), Disruptive: true}
}

func TestStartEndsOnlyTheNoticesOfAnEarlierRun(t *testing.T) {
	for name, c := range map[string]struct {
		notice, start notice.Notice
		expected      Mode
	}{
		"a launch hook before a spot deadline": {newSpot(0), newLaunchHook(10 * time.Second), Urgent},
		"a start before a spot deadline":       {newSpot(0), newStart(10 * time.Second), Urgent},
		"a start after a spot deadline":        {newSpot(-2 * time.Minute), newStart(10 * time.Second), None},
		"a launch hook after a stop":           {newStop(0), newLaunchHook(10 * time.Second), None},
		"a launch hook after a terminate hook": {hook, newLaunchHook(10 * time.Second), None},
		"a launch hook after a rebalance":      {rebalance, newLaunchHook(10 * time.Second), Voluntary},
		"a start after a rebalance":            {rebalance, newStart(10 * time.Second), None},
		"a start before a terminate hook":      {hook, newStart(-time.Second), Urgent},
	} {
		// A start is stored only in a record that is not empty.
		closed := newClosedMaintenance(0)
		for _, notices := range [][]notice.Notice{{closed, c.notice, c.start}, {closed, c.start, c.notice}} {
			r, _ := newRecord(notices...)
			if actual := r.GetPlan(defaultPolicy, timeAt(time.Minute)).Mode; actual != c.expected {
				t.Errorf("%s, with the %s first: got mode %d, expected %d", name, notices[1].Kind, actual, c.expected)
			}
		}
	}
}

func TestUncordonPostponesMaintenanceUntilItIsUrgent(t *testing.T) {
	const window = 10 * time.Hour
	atOnce := defaultPolicy
	atOnce.MaintenanceAtOnce = true
	for _, policy := range []Policy{defaultPolicy, atOnce} {
		r, _ := newRecord(newMaintenance(0, window))
		for _, step := range []struct {
			description string
			elapsed     time.Duration
			uncordoned  bool
			expected    Mode
		}{
			{"within the lead time", time.Hour, false, Voluntary},
			{"uncordoned", 2 * time.Hour, true, Scheduled},
			{"just before the last hour", window - time.Hour - time.Second, false, Scheduled},
			{"in the last hour", window - time.Hour, false, Urgent},
			{"uncordoned in the last hour", window - time.Minute, true, Urgent},
			{"uncordoned in the window", window + time.Minute, true, None},
			{"updated later in the window", window + 2*time.Minute, false, None},
		} {
			node, now := readyNode, timeAt(step.elapsed)
			node.Uncordoned = step.uncordoned
			r, _ = r.Expire(node, policy, now).Add(newMaintenance(step.elapsed, window), readyNode, policy, now) // AWS repeats its events.
			r, _ = Decode(r.Encode("i-0a1"), "i-0a1", now)
			if actual := r.GetPlan(policy, now).Mode; actual != step.expected {
				t.Errorf("%s, with MaintenanceAtOnce=%t: got mode %d, expected %d", step.description, policy.MaintenanceAtOnce, actual, step.expected)
			}
		}
	}
}

func TestPlanFollowsTheStrictestDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		notices  []notice.Notice
		expected Plan
	}{
		"a stop":                        {[]notice.Notice{newStop(0)}, Plan{Deadline: baseTime, Enforced: true, Orderly: true}},
		"a stop before a spot deadline": {[]notice.Notice{newSpot(0), newStop(0)}, Plan{Deadline: baseTime, Enforced: true, Orderly: true}},
		"a stop after a spot deadline":  {[]notice.Notice{newSpot(-3 * time.Minute), newStop(0)}, Plan{Deadline: timeAt(-time.Minute), Enforced: true}},
		"network maintenance":           {[]notice.Notice{newMaintenance(0, time.Hour)}, Plan{Deadline: timeAt(time.Hour)}},
		"a distant retirement":          {[]notice.Notice{newRetirement(2 * time.Hour)}, Plan{Deadline: timeAt(2 * time.Hour)}},
		"a retirement after network maintenance": {
			[]notice.Notice{newMaintenance(0, 0), newRetirement(time.Hour), hook}, Plan{Deadline: timeAt(time.Hour), Disruptive: true},
		},
		"a spot notice before a retirement": {[]notice.Notice{newRetirement(time.Hour), newSpot(0)}, Plan{Deadline: timeAt(2 * time.Minute), Enforced: true}},
	} {
		r, _ := newRecord(c.notices...)
		actual := r.GetPlan(defaultPolicy, timeAt(time.Minute))
		if !actual.Deadline.Equal(c.expected.Deadline) || actual.Enforced != c.expected.Enforced || actual.Orderly != c.expected.Orderly || actual.Disruptive != c.expected.Disruptive {
			t.Errorf("%s: got %+v, expected %+v", name, actual, c.expected)
		}
	}
}

// newLargestEntries returns a full record's entries, with every text field over its limit in bytes that JSON escapes.
func newLargestEntries() string {
	text := strings.Repeat("<", 2*notice.MaxFieldSize)
	var entries []string
	for i := range maxEntries {
		entries = append(entries, fmt.Sprintf(`{"kind":"maintenance","time":"2027-01-04T09:59:00.123456789Z","deadline":"2027-02-04T09:59:00.123456789Z",`+
			`"ref":"%x%[2]s","id":%[2]q,"group":%[2]q,"instanceType":%[2]q,"boot":%[2]q,"disruptive":true,"postponed":true}`, i, text))
	}
	return strings.Join(entries, ",")
}

func TestRebootWhileAHookIsPendingDoesNotEndItOnCompletion(t *testing.T) {
	r, _ := newRecord(hook)
	r = r.Expire(rebootedNode, defaultPolicy, timeAt(time.Hour))
	if r = r.CompleteHook(r[0]).Expire(rebootedNode, defaultPolicy, timeAt(time.Hour)); !r.IsLive() {
		t.Error("the Node would be uncordoned while its instance terminates")
	}
}
