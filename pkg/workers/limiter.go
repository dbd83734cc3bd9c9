package workers

import (
	"sync"
	"time"

	"k8s.io/utils/third_party/forked/golang/btree"
)

const (
	// RequestsPerWorker is how many requests may be in flight for each worker.
	RequestsPerWorker = 10
	// shareFactor bounds a namespace's requests in flight to this multiple of
	// the free slots. One namespace can fill 90% of the limit, and several
	// converge on equal shares, so a slot is left for the next one.
	shareFactor = 9
)

// ConcurrencyLimiter runs requests in priority order, a limited number at a
// time. The limit halves when the server throttles and recovers as it responds.
type ConcurrencyLimiter struct {
	maxLimit int

	mu       sync.Mutex // Guards the fields below.
	idle     sync.Cond
	ready    *btree.BTree[*queueItem[request]]
	shares   map[string]*share
	sequence uint64
	limit    float64
	// queuedCount includes the requests that a share has deferred.
	queuedCount, runningCount, backgroundCount int
	decreasedAt                                time.Time
}

type request struct {
	namespace string
	run       func()
}

// share is the state of a namespace that has requests in flight.
type share struct {
	runningCount int
	deferred     *btree.BTree[*queueItem[request]]
}

// NewConcurrencyLimiter returns a limiter of up to maxLimit requests in flight.
func NewConcurrencyLimiter(maxLimit int) *ConcurrencyLimiter {
	l := &ConcurrencyLimiter{maxLimit: maxLimit, limit: float64(maxLimit), ready: newPriorityQueue[request](), shares: map[string]*share{}}
	l.idle.L = &l.mu
	return l
}

// Go queues run and returns at once. run must enforce its own timeout.
func (l *ConcurrencyLimiter) Go(priority Priority, run func()) { l.GoInNamespace("", priority, run) }

// GoInNamespace is Go for a request that counts against a namespace's share.
func (l *ConcurrencyLimiter) GoInNamespace(namespace string, priority Priority, run func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sequence++
	l.queuedCount++
	l.ready.ReplaceOrInsert(&queueItem[request]{priority, l.sequence, request{namespace, run}})
	l.startRequests()
}

func (l *ConcurrencyLimiter) startRequests() {
	for next := l.acquireSlot(); next != nil; next = l.acquireSlot() {
		go l.runRequests(next)
	}
}

// acquireSlot returns the next request that may start, or nil.
func (l *ConcurrencyLimiter) acquireSlot() *queueItem[request] {
	for free := int(l.limit) - l.runningCount; free > 0 && l.ready.Len() > 0; {
		next, _ := l.ready.Min()
		// Background requests get a tenth of the limit, or one slot while any other request is deferred.
		if next.Class == Background {
			if l.backgroundCount >= max(int(l.limit)/10, 1) || l.backgroundCount > 0 && l.queuedCount > l.ready.Len() {
				return nil
			}
			l.backgroundCount++
		}
		l.ready.DeleteMin()
		switch s := l.shares[next.value.namespace]; {
		case next.value.namespace == "":
		case s == nil:
			l.shares[next.value.namespace] = &share{runningCount: 1, deferred: newPriorityQueue[request]()}
		case s.runningCount < shareFactor*free:
			s.runningCount++
		default:
			s.deferred.ReplaceOrInsert(next)
			continue
		}
		l.queuedCount--
		l.runningCount++
		return next
	}
	return nil
}

func (l *ConcurrencyLimiter) releaseSlot(finished *queueItem[request]) {
	l.runningCount--
	if finished.Class == Background {
		l.backgroundCount--
	}
	if s := l.shares[finished.value.namespace]; s != nil {
		s.runningCount--
		// Promoting two requests for each one that finishes lets the share grow.
		for i := 0; s.deferred.Len() > 0 && (i < 2 || s.runningCount == 0); i++ {
			item, _ := s.deferred.DeleteMin()
			l.ready.ReplaceOrInsert(item)
		}
		if s.runningCount == 0 {
			delete(l.shares, finished.value.namespace)
		}
	}
}

// runRequests reuses its goroutine while there is work, because growing a new
// stack costs more CPU than most requests do.
func (l *ConcurrencyLimiter) runRequests(next *queueItem[request]) {
	for next != nil {
		next.value.run()
		l.mu.Lock()
		l.releaseSlot(next)
		next = l.acquireSlot()
		l.startRequests()
		if l.runningCount == 0 {
			l.idle.Broadcast()
		}
		l.mu.Unlock()
	}
}

// DecreaseLimit halves the limit. It acts at most once a second, because one
// overload throttles many requests together.
func (l *ConcurrencyLimiter) DecreaseLimit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.decreasedAt) >= time.Second {
		l.decreasedAt, l.limit = time.Now(), max(l.limit/2, float64(min(l.maxLimit, RequestsPerWorker)))
	}
}

// IncreaseLimit raises the limit by a quarter of a slot after a successful request.
func (l *ConcurrencyLimiter) IncreaseLimit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.limit = min(l.limit+0.25, float64(l.maxLimit))
}

// GetLimit returns how many requests may now be in flight.
func (l *ConcurrencyLimiter) GetLimit() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return int(l.limit)
}

// CountQueued returns the number of requests that have not started.
func (l *ConcurrencyLimiter) CountQueued() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queuedCount
}

// WaitUntilIdle returns when no request is running or queued.
func (l *ConcurrencyLimiter) WaitUntilIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.runningCount > 0 {
		l.idle.Wait()
	}
}
