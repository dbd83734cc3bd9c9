package record

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

var (
	baseTime      = time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC)
	defaultPolicy = Policy{RebalanceLapse: 30 * time.Minute, MaintenanceLead: 24 * time.Hour}
	readyNode     = NodeStatus{Ready: true, BootID: "first"}
	rebootedNode  = NodeStatus{Ready: true, BootID: "second"}
	notReadyNode  = NodeStatus{BootID: "first"}
)

func timeAt(d time.Duration) time.Time { return baseTime.Add(d) }

func newSpot(d time.Duration) notice.Notice {
	return notice.Notice{Kind: notice.Spot, Time: timeAt(d), Deadline: timeAt(d + notice.SpotNoticePeriod)}
}

func newStop(d time.Duration) notice.Notice {
	return notice.Notice{Kind: notice.Stop, Time: timeAt(d), Deadline: timeAt(d)}
}

func newMaintenance(sent, start time.Duration) notice.Notice {
	return notice.Notice{Kind: notice.Maintenance, Ref: "arn", Time: timeAt(sent), Deadline: timeAt(start)}
}

func newClosedMaintenance(sent time.Duration) notice.Notice {
	return notice.Notice{Kind: notice.Maintenance, Ref: "arn", Time: timeAt(sent), Closed: true}
}

var (
	rebalance = notice.Notice{Kind: notice.Rebalance, Time: baseTime}
	hook      = notice.Notice{Kind: notice.TerminateHook, Time: baseTime, Group: "g", Ref: "h"}
)

func newRecord(notices ...notice.Notice) (r Record, last Effect) {
	for _, n := range notices {
		r, last = r.Add(n, readyNode, defaultPolicy, timeAt(time.Minute))
	}
	return r, last
}

// This text is what the first release stores. It must always decode without loss.
const format1 = `{"v":1,"instance":"i-0a1","notices":[` +
	`{"kind":"spot","id":"e1","time":"2027-01-04T10:00:00Z","deadline":"2027-01-04T10:02:00Z","boot":"first"},` +
	`{"kind":"terminate-hook","time":"2027-01-04T10:00:00Z","ref":"h","group":"g","completed":true},` +
	`{"kind":"maintenance","time":"2027-01-04T10:00:00Z","deadline":"2027-01-04T11:00:00Z","ref":"arn","windowEnd":"2027-01-04T12:00:00Z","ended":"2027-01-04T10:00:01Z"}]}`

func TestFormatOneRoundTrips(t *testing.T) {
	expected := Record{
		{Kind: notice.Spot, ID: "e1", Time: baseTime, Deadline: timeAt(2 * time.Minute), BootID: "first"},
		{Kind: notice.TerminateHook, Time: baseTime, Ref: "h", Group: "g", Completed: true},
		{Kind: notice.Maintenance, Time: baseTime, Deadline: timeAt(time.Hour), Ref: "arn", WindowEnd: timeAt(2 * time.Hour), Ended: timeAt(time.Second)},
	}
	if actual, err := Decode(format1, "i-0a1", baseTime); err != nil || !slices.Equal(actual, expected) {
		t.Errorf("got %+v, %v", actual, err)
	}
	if actual := expected.Encode("i-0a1"); actual != format1 {
		t.Errorf("wrote %s", actual)
	}
}

func TestForgedRecordIsRejectedOrClamped(t *testing.T) {
	for cause, text := range map[string]string{
		"not valid":        "{",
		"no format":        "{}",
		`instance "i-0b2"`: strings.Replace(format1, "i-0a1", "i-0b2", 1),
		`kind "flood"`:     strings.Replace(format1, "spot", "flood", 1),
		"in the future":    strings.Replace(format1, "2027-01-04T10:00:00Z", "2028-01-04T10:00:00Z", 1),
		"the limit":        format1 + strings.Repeat(" ", maxSize),
	} {
		if _, err := Decode(text, "i-0a1", baseTime); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, expected an error with %q", err, cause)
		}
	}
	if _, err := Decode(`{"v":2,"notices":7}`, "i-0a1", baseTime); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("a later format gave %v", err)
	}
	r, _ := Decode(strings.Replace(format1, "T10:02", "T23:02", 1), "i-0a1", baseTime)
	if !r[0].Deadline.Equal(timeAt(notice.SpotNoticePeriod)) {
		t.Errorf("a spot deadline was left at %v", r[0].Deadline)
	}
}

func TestNoticesMergeInAnyOrder(t *testing.T) {
	const day = 24 * time.Hour
	started := notice.Notice{Kind: notice.Start, Time: timeAt(20 * time.Second)}
	for name, c := range map[string]struct {
		notices  []notice.Notice
		effect   Effect
		mode     Mode
		deadline time.Time
	}{
		"twice":                              {[]notice.Notice{newSpot(0), newSpot(0)}, Duplicate, Urgent, timeAt(2 * time.Minute)},
		"a later one does not postpone":      {[]notice.Notice{newSpot(0), newSpot(30 * time.Second)}, Changed, Urgent, timeAt(2 * time.Minute)},
		"an earlier one advances":            {[]notice.Notice{newSpot(30 * time.Second), newSpot(0)}, Changed, Urgent, timeAt(2 * time.Minute)},
		"a stop advances":                    {[]notice.Notice{newSpot(0), newStop(10 * time.Second)}, Changed, Urgent, timeAt(10 * time.Second)},
		"a rebalance does not lower urgency": {[]notice.Notice{newSpot(0), rebalance}, Changed, Urgent, timeAt(2 * time.Minute)},
		"a hook has no deadline":             {[]notice.Notice{rebalance, hook}, Changed, Urgent, time.Time{}},
		"a start ends a stop":                {[]notice.Notice{newStop(0), started}, Changed, None, time.Time{}},
		"a stop from before the start":       {[]notice.Notice{newStop(0), started, newStop(10 * time.Second)}, Stale, None, time.Time{}},
		"a start from between two stops":     {[]notice.Notice{newStop(0), newStop(30 * time.Second), started}, Changed, Urgent, baseTime},
		"a spot notice from long ago":        {[]notice.Notice{newSpot(-time.Hour)}, Stale, None, time.Time{}},
		"a sender's clock that is ahead":     {[]notice.Notice{newSpot(5 * time.Minute)}, Changed, Urgent, timeAt(3 * time.Minute)},
		"far maintenance":                    {[]notice.Notice{newMaintenance(0, 7*day)}, Changed, Scheduled, time.Time{}},
		"a newer event moves the window":     {[]notice.Notice{newMaintenance(0, 7*day), newMaintenance(time.Second, day/2)}, Changed, Voluntary, timeAt(day / 2)},
		"an older event does not":            {[]notice.Notice{newMaintenance(time.Second, day/2), newMaintenance(0, 7*day)}, Duplicate, Voluntary, timeAt(day / 2)},
		"near maintenance":                   {[]notice.Notice{newMaintenance(0, time.Hour)}, Changed, Urgent, timeAt(time.Hour)},
		"cancelled":                          {[]notice.Notice{newMaintenance(0, day), newClosedMaintenance(time.Second)}, Changed, None, time.Time{}},
		"cancelled before its announcement":  {[]notice.Notice{newClosedMaintenance(time.Second), newMaintenance(0, day)}, Stale, None, time.Time{}},
		"cancelling leaves a spot notice":    {[]notice.Notice{newMaintenance(0, day), newSpot(0), newClosedMaintenance(time.Second)}, Changed, Urgent, timeAt(2 * time.Minute)},
		"a start keeps maintenance":          {[]notice.Notice{newMaintenance(0, day), started}, Changed, Voluntary, timeAt(day)},
	} {
		r, effect := newRecord(c.notices...)
		if plan := r.GetPlan(defaultPolicy, timeAt(time.Minute)); effect != c.effect || plan.Mode != c.mode || !plan.Deadline.Equal(c.deadline) {
			t.Errorf("%s: got effect %d, mode %d, deadline %v", name, effect, plan.Mode, plan.Deadline)
		}
	}
}

func TestNoticeExpiry(t *testing.T) {
	uncordoned := NodeStatus{Ready: true, BootID: "first", Uncordoned: true}
	for name, c := range map[string]struct {
		notice notice.Notice
		node   NodeStatus
		after  time.Duration
		live   bool
	}{
		"just past the deadline":         {newSpot(0), readyNode, 3 * time.Minute, true},
		"still Ready long after":         {newSpot(0), readyNode, 12 * time.Minute, false},
		"NotReady long after":            {newSpot(0), notReadyNode, time.Hour, true},
		"rebooted before the deadline":   {newSpot(0), rebootedNode, 90 * time.Second, true},
		"stopped and started":            {newSpot(0), rebootedNode, 3 * time.Minute, false},
		"uncordoned before the deadline": {newSpot(0), uncordoned, 90 * time.Second, true},
		"a rebalance uncordoned":         {rebalance, uncordoned, 2 * time.Minute, false},
		"a rebalance about to lapse":     {rebalance, readyNode, 29 * time.Minute, true},
		"a rebalance lapsed":             {rebalance, notReadyNode, 30 * time.Minute, false},
		"a pending hook, rebooted":       {hook, rebootedNode, time.Hour, true},
		"a pending hook, uncordoned":     {hook, uncordoned, time.Hour, true},
		"rebooted before the window":     {newMaintenance(0, 2*time.Hour), rebootedNode, time.Hour, true},
		"rebooted in the window":         {newMaintenance(0, 2*time.Hour), rebootedNode, 2 * time.Hour, false},
		"the window long past":           {newMaintenance(0, 2*time.Hour), readyNode, 4 * time.Hour, false},
	} {
		r, _ := newRecord(c.notice)
		if r = r.Expire(c.node, defaultPolicy, timeAt(c.after)); r.IsLive() != c.live {
			t.Errorf("%s: live is %v", name, r.IsLive())
		}
		if _, effect := r.Add(c.notice, c.node, defaultPolicy, timeAt(c.after)); !c.live && effect != Stale {
			t.Errorf("%s: a late copy had effect %d", name, effect)
		}
		if !c.live && len(r.Expire(c.node, defaultPolicy, timeAt(c.after+endedEntryTTL))) > 0 {
			t.Errorf("%s: the ended entry is never dropped", name)
		}
	}
}

func TestFullRecordAcceptsASpotNotice(t *testing.T) {
	var notices []notice.Notice
	for i := range 2 * maxEntries {
		n := newMaintenance(0, 48*time.Hour)
		n.Ref = strings.Repeat("a", i)
		notices = append(notices, n)
	}
	r, _ := newRecord(append(notices, newSpot(0))...)
	if len(r) != maxEntries || r.GetPlan(defaultPolicy, baseTime).Primary.Kind != notice.Spot {
		t.Errorf("got %d entries led by %q", len(r), r.GetPlan(defaultPolicy, baseTime).Primary.Kind)
	}
}
