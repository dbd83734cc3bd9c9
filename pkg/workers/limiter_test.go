package workers

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func queueRequests(l *ConcurrencyLimiter, namespace string, class Class, count int, duration time.Duration) {
	for range count {
		l.GoInNamespace(namespace, Priority{Class: class}, func() { time.Sleep(duration) })
	}
}

// timeRequests returns how long l takes for count requests of a second each.
func timeRequests(l *ConcurrencyLimiter, namespace string, class Class, count int) time.Duration {
	start := time.Now()
	queueRequests(l, namespace, class, count, time.Second)
	l.WaitUntilIdle()
	return time.Since(start)
}

func TestLimitHalvesOnThrottlingAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewConcurrencyLimiter(40)
		var durations trace[time.Duration]
		durations.addEvent(timeRequests(l, "", Normal, 80))
		durations.addEvent(timeRequests(l, "", Background, 80))
		l.DecreaseLimit()
		l.DecreaseLimit() // The same overload.
		durations.addEvent(timeRequests(l, "", Normal, 80))
		for range 1000 {
			l.IncreaseLimit()
		}
		durations.addEvent(timeRequests(l, "", Normal, 80))
		durations.expectEvents(t, 2*time.Second, 20*time.Second, 4*time.Second, 2*time.Second)
	})
}

func TestLimiterRunsBackgroundRequestsLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewConcurrencyLimiter(1)
		var started trace[Class]
		for _, class := range []Class{Normal, Background, Retry, Normal, High} {
			l.Go(Priority{Class: class}, func() { started.addEvent(class); time.Sleep(time.Second) })
		}
		l.WaitUntilIdle()
		started.expectEvents(t, Normal, High, Normal, Retry, Background)
	})
}

func TestOneNamespaceUsesNineTenthsOfTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if duration := timeRequests(NewConcurrencyLimiter(200), "busy", Normal, 1800); duration != 10*time.Second {
			t.Errorf("1800 requests took %v, expected 10s", duration)
		}
	})
}

func TestHangingNamespacesLeaveASlotForAnother(t *testing.T) {
	for _, hangingCount := range []int{1, 2, 3, 10} {
		synctest.Test(t, func(t *testing.T) {
			l := NewConcurrencyLimiter(200)
			for i := range 600 {
				queueRequests(l, fmt.Sprint("hanging-", i%hangingCount), High, 1, 15*time.Second)
			}
			var started trace[string]
			l.GoInNamespace("other", Priority{Class: Retry}, func() { started.addEvent("other") })
			started.expectEvents(t, "other")
			l.WaitUntilIdle()
			if len(l.shares) > 0 || l.CountQueued() > 0 {
				t.Errorf("%d shares and %d requests are left", len(l.shares), l.CountQueued())
			}
		})
	}
}
