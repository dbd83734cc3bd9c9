package workers

import (
	"sync"
	"time"
)

// Result is the outcome of one part of a reconcile.
type Result struct {
	Done bool
	// RequeueAt is when to reconcile again. Zero means only after an event.
	RequeueAt time.Time
}

// WaitUntil returns a Result that is done once now has reached deadline.
func WaitUntil(deadline, now time.Time) Result {
	if now.Before(deadline) {
		return Result{RequeueAt: deadline}
	}
	return Result{Done: true}
}

// Runner is where a key's tasks run.
type Runner struct {
	Limiter *ConcurrencyLimiter
	Class   Class
	// MaxBackoff bounds the delay before a failed task is retried.
	MaxBackoff time.Duration
	// Enqueue is called when a task finishes.
	Enqueue func()
}

// Task is a blocking call that a reconcile starts and a later one collects.
// The zero value is idle.
type Task[T any] struct {
	mu           sync.Mutex // Guards the fields below.
	running      bool
	value        *T
	failureCount int
	retryAt      time.Time
}

// StartOrCollect starts run, unless the task is running or backing off. After run has
// succeeded, the next StartOrCollect returns its value instead, with a Result that is
// done and requeues at once so that the caller's new state is reconciled.
func (t *Task[T]) StartOrCollect(runner Runner, now time.Time, run func() (T, error)) (value T, result Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.value != nil:
		value, t.value = *t.value, nil
		return value, Result{Done: true, RequeueAt: now}
	case t.running:
		return value, Result{}
	case now.Before(t.retryAt):
		return value, Result{RequeueAt: t.retryAt}
	}
	t.running = true
	runner.Limiter.Go(Priority{Class: runner.Class}, func() {
		defer runner.Enqueue()
		value, err := run()
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.running = false; err == nil {
			t.value, t.failureCount = &value, 0
			return
		}
		t.failureCount++
		t.retryAt = time.Now().Add(GetBackoff(t.failureCount, runner.MaxBackoff))
	})
	return value, Result{}
}

// Start is StartOrCollect for a call whose effect the caller observes in a cache. It
// returns when to reconcile again.
func (t *Task[T]) Start(runner Runner, now time.Time, run func() error) time.Time {
	_, result := t.StartOrCollect(runner, now, func() (zero T, _ error) { return zero, run() })
	return result.RequeueAt
}

// IsRunning reports whether a call is queued or in flight.
func (t *Task[T]) IsRunning() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.running
}
