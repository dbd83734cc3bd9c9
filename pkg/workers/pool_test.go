package workers

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// trace records events from many goroutines.
type trace[T comparable] struct {
	mu     sync.Mutex
	events []T
}

func (tr *trace[T]) addEvent(event T) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.events = append(tr.events, event)
}

func (tr *trace[T]) expectEvents(t *testing.T, expected ...T) {
	t.Helper()
	synctest.Wait()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if !slices.Equal(tr.events, expected) {
		t.Errorf("got %v, expected %v", tr.events, expected)
	}
}

func TestPoolOrdersByClassThenDeadlineThenArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reconciled trace[string]
		priorities := map[string]Priority{
			"no deadline": {Class: Normal}, "raised": {Class: Normal}, "no deadline either": {Class: Normal},
			"late": {Normal, time.Now().Add(time.Hour)}, "soon": {Normal, time.Now().Add(time.Minute)},
		}
		p := NewPool(1, func(_ context.Context, key string) time.Time { reconciled.addEvent(key); return time.Time{} }, func(key string) Priority { return priorities[key] })
		for _, key := range []string{"no deadline", "raised", "no deadline either", "late", "soon", "no deadline"} {
			p.Enqueue(key)
		}
		priorities["raised"] = Priority{Class: High}
		p.Enqueue("raised")
		go p.Run(t.Context())
		reconciled.expectEvents(t, "raised", "soon", "late", "no deadline", "no deadline either")
	})
}

func TestPoolKeepsOnlyTheLatestRequeue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reconciled trace[time.Duration]
		start := time.Now()
		p := NewPool(2, func(context.Context, int) time.Time {
			if reconciled.addEvent(time.Since(start)); time.Since(start) < time.Minute {
				return time.Now().Add(time.Minute)
			}
			return time.Time{}
		}, nil)
		go p.Run(t.Context())
		p.Enqueue(1)
		time.Sleep(time.Second)
		p.Enqueue(1)
		time.Sleep(time.Hour)
		reconciled.expectEvents(t, 0, time.Second, 61*time.Second)
		if len(p.timers) > 0 {
			t.Error("the key still has a timer")
		}
	})
}

func TestPoolNeverOverlapsAKeyOrLosesAnEnqueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, keyCount = 4, 20
		var runningCount atomic.Int32
		var running, dirty [keyCount]atomic.Bool
		p := NewPool(size, func(_ context.Context, key int) time.Time {
			dirty[key].Store(false)
			if runningCount.Add(1) > size || running[key].Swap(true) {
				t.Errorf("key %d overlaps itself, or the pool is over its size", key)
			}
			time.Sleep(time.Duration(key+1) * time.Millisecond)
			running[key].Store(false)
			runningCount.Add(-1)
			return time.Time{}
		}, func(int) Priority { return Priority{Class: Class(time.Now().UnixMilli() % 3)} })
		go p.Run(t.Context())
		random := rand.New(rand.NewPCG(1, 2))
		for range 2000 {
			key := random.IntN(keyCount)
			dirty[key].Store(true)
			p.Enqueue(key)
			time.Sleep(time.Duration(random.IntN(6)) * time.Millisecond)
		}
		time.Sleep(time.Second)
		for key := range keyCount {
			if dirty[key].Load() {
				t.Errorf("key %d was not reconciled after its last enqueue", key)
			}
		}
	})
}

func TestPoolReportsAStalledReconcile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(1, func(ctx context.Context, _ int) time.Time { <-ctx.Done(); return time.Time{} }, nil)
		go p.Run(t.Context())
		p.Enqueue(1)
		p.Enqueue(2)
		time.Sleep(time.Hour)
		if actual, expected := p.GetLoad(), (Load{Running: 1, Queued: 1, MaxReconcileDuration: time.Hour}); actual != expected {
			t.Errorf("got %+v, expected %+v", actual, expected)
		}
	})
}
