package workers

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTaskRunsOnceAtATimeAndBacksOffAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var task Task[int32]
		var callCount, enqueueCount atomic.Int32
		runner := Runner{Limiter: NewConcurrencyLimiter(5), MaxBackoff: time.Minute, Enqueue: func() { enqueueCount.Add(1) }}
		pollTask := func() (int32, Result) {
			return task.StartOrCollect(runner, time.Now(), func() (int32, error) {
				time.Sleep(time.Second)
				if callCount.Add(1) == 1 {
					return 0, errors.New("timeout")
				}
				return callCount.Load(), nil
			})
		}
		pollTask()
		pollTask()
		synctest.Sleep(time.Second)
		_, result := pollTask()
		if result.Done || !result.RequeueAt.After(time.Now()) || task.IsRunning() {
			t.Fatalf("got %+v after a failure, expected a backoff", result)
		}
		time.Sleep(time.Until(result.RequeueAt))
		pollTask()
		synctest.Sleep(time.Second)
		if value, result := pollTask(); value != 2 || !result.Done || enqueueCount.Load() != 2 {
			t.Errorf("got %d and %+v after %d enqueues, expected the second call's value", value, result, enqueueCount.Load())
		}
	})
}

func TestCacheSharesOneLoadUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loadCount, notifyCount atomic.Int32
		cache := NewCache(NewConcurrencyLimiter(1), time.Minute, func(context.Context, string) (int32, error) {
			time.Sleep(time.Second)
			return loadCount.Add(1), nil
		}, func(string) { notifyCount.Add(1) })
		for expected := int32(1); expected <= 2; expected++ {
			for range 3 {
				if _, err := cache.Get(t.Context(), "key"); !errors.Is(err, ErrPending) {
					t.Fatalf("got %v before the load", err)
				}
			}
			time.Sleep(2 * time.Second)
			if actual, err := cache.Get(t.Context(), "key"); actual != expected || err != nil || notifyCount.Load() != expected {
				t.Errorf("got %d, %v after %d notifications, expected %d", actual, err, notifyCount.Load(), expected)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestBatcherSendsASingleItemAtOnceAndGroupsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes trace[int]
		b := NewBatcher(10, time.Second, func(_ context.Context, batch []int) { sizes.addEvent(len(batch)) })
		go b.Run(t.Context())
		b.Add(0)
		sizes.expectEvents(t, 1)
		for i := range 23 {
			b.Add(i)
		}
		sizes.expectEvents(t, 1, 10, 10)
		time.Sleep(time.Second)
		sizes.expectEvents(t, 1, 10, 10, 3)
	})
}

func TestBackoffGrowsToItsMaximum(t *testing.T) {
	for failureCount, maximum := range map[int]time.Duration{1: 250 * time.Millisecond, 3: time.Second, 100_000: 5 * time.Second} {
		if actual := GetBackoff(failureCount, 5*time.Second); actual > maximum || actual < maximum*3/4 {
			t.Errorf("%d failures: got %v, expected just under %v", failureCount, actual, maximum)
		}
	}
}
