package record

import (
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

var hookTime = time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC)

func newHookEntry(name string, owner HookOwner, timeout time.Duration) Entry {
	e := Entry{Kind: notice.TerminateHook, Time: hookTime, Ref: name, Owner: owner}
	if timeout != 0 {
		e.TimeoutAt = hookTime.Add(timeout)
	}
	return e
}

func TestGetHookDeadline(t *testing.T) {
	own, other := newHookEntry("drain", OwnerSelf, time.Hour), newHookEntry("logs", OwnerOther, time.Minute)
	for _, test := range []struct {
		name     string
		record   Record
		expected time.Time
	}{
		{"spotdrain's hook holds the instance", Record{other, own}, own.TimeoutAt},
		{"the earlier of two", Record{own, newHookEntry("second", OwnerSelf, time.Minute)}, hookTime.Add(time.Minute)},
		{"only another owner's", Record{other}, other.TimeoutAt},
		{"beside a hook that may be spotdrain's", Record{other, newHookEntry("drain", OwnerUnknown, 0)}, time.Time{}},
		{"completed", Record{own}.CompleteHook(own), time.Time{}},
	} {
		if actual := test.record.GetHookDeadline(); !actual.Equal(test.expected) {
			t.Errorf("%s: got %v, expected %v", test.name, actual, test.expected)
		}
	}
}

func TestCopyOfAHookChangesItsOwnerOnlyIfItIsDirect(t *testing.T) {
	for _, test := range []struct {
		stored   HookOwner
		direct   bool
		expected HookOwner
	}{
		{OwnerUnknown, true, OwnerSelf},
		{OwnerOther, true, OwnerSelf},
		{OwnerOther, false, OwnerOther},
		{OwnerSelf, false, OwnerSelf},
	} {
		n := notice.Notice{Kind: notice.TerminateHook, Time: hookTime, Ref: "drain", Direct: test.direct}
		if rec, _ := (Record{newHookEntry("drain", test.stored, time.Hour)}).Add(n, NodeStatus{}, Policy{}, hookTime); rec[0].Owner != test.expected {
			t.Errorf("stored owner %q and Direct=%t: got owner %q, expected %q", test.stored, test.direct, rec[0].Owner, test.expected)
		}
	}
}

func TestDecodeClampsAHooksOwnerAndTimeout(t *testing.T) {
	valid, unknown := newHookEntry("drain", OwnerOther, time.Hour), newHookEntry("drain", OwnerUnknown, 0)
	for stored, expected := range map[Entry]Entry{
		valid: valid,
		newHookEntry("drain", "anyone", -time.Second):            unknown,
		newHookEntry("drain", OwnerUnknown, hookTTL+time.Second): unknown,
	} {
		if rec, err := Decode(Record{stored}.Encode("i-1"), "i-1", hookTime); err != nil || rec[0] != expected {
			t.Errorf("%+v: got %+v and error %v, expected %+v", stored, rec, err, expected)
		}
	}
}
