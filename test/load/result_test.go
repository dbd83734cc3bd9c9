package load

import (
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func toTime(seconds int64) time.Time { return time.Unix(seconds, 0) }

func TestAPodIsSavedOnlyWithItsWholeShutdownTime(t *testing.T) {
	const shutdown = 10 * time.Second
	for name, test := range map[string]struct {
		pod      sandbox.PodRecord
		expected bool
	}{
		"signalled at the latest safe time": {sandbox.PodRecord{SignalledAt: toTime(110), GracePeriod: shutdown}, true},
		"signalled too late":                {sandbox.PodRecord{SignalledAt: toTime(111), GracePeriod: shutdown}, false},
		"grace period too short":            {sandbox.PodRecord{SignalledAt: toTime(1), GracePeriod: time.Second}, false},
		"never signalled":                   {sandbox.PodRecord{}, false},
	} {
		if actual := isSaved(test.pod, shutdown, toTime(120)); actual != test.expected {
			t.Errorf("%s: isSaved = %t, expected %t", name, actual, test.expected)
		}
	}
}

func TestAPDBIsBypassedByADeleteOrByTooFewReadyPods(t *testing.T) {
	evicted := sandbox.PodRecord{ReadyAt: toTime(1), SignalledAt: toTime(10), Evicted: true}
	deleted := sandbox.PodRecord{ReadyAt: toTime(1), SignalledAt: toTime(10)}
	for name, test := range map[string]struct {
		pod, other sandbox.PodRecord
		expected   bool
	}{
		"evicted after its replacement was Ready":  {evicted, sandbox.PodRecord{ReadyAt: toTime(9)}, false},
		"evicted before its replacement was Ready": {evicted, sandbox.PodRecord{ReadyAt: toTime(11)}, true},
		"evicted after the other had left":         {evicted, sandbox.PodRecord{ReadyAt: toTime(1), SignalledAt: toTime(9)}, true},
		"deleted":                                  {deleted, sandbox.PodRecord{ReadyAt: toTime(9)}, true},
		"deleted before it was ever Ready":         {sandbox.PodRecord{SignalledAt: toTime(10)}, sandbox.PodRecord{}, false},
	} {
		if actual := isPDBBypassed(test.pod, []sandbox.PodRecord{test.pod, test.other}, 1); actual != test.expected {
			t.Errorf("%s: isPDBBypassed = %t, expected %t", name, actual, test.expected)
		}
	}
}
