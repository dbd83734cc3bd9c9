package workers

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/third_party/forked/golang/btree"
)

// Pool reconciles keys on a fixed number of workers. It has the guarantees of
// client-go's workqueue: duplicates merge, one worker at a time has a key, and
// a key that is enqueued during its reconcile is reconciled again.
type Pool[K comparable] struct {
	size      int
	reconcile func(context.Context, K) (requeueAt time.Time)
	queue     workqueue.TypedInterface[K]

	mu        sync.Mutex // Guards startedAt and timers.
	startedAt map[K]time.Time
	// timers replace workqueue's AddAfter, which cannot cancel a requeue.
	timers map[K]*time.Timer
}

// NewPool returns a pool of size workers. reconcile returns when to run again
// if the key is not enqueued sooner, or the zero time for never. getPriority is
// nil for first in, first out; it runs under the queue's lock.
func NewPool[K comparable](size int, reconcile func(context.Context, K) time.Time, getPriority func(K) Priority) *Pool[K] {
	var config workqueue.TypedQueueConfig[K]
	if getPriority != nil {
		config.Queue = &keyOrder[K]{BTree: newPriorityQueue[K](), getPriority: getPriority, items: map[K]*queueItem[K]{}}
	}
	return &Pool[K]{size: size, reconcile: reconcile, queue: workqueue.NewTypedWithConfig(config), startedAt: map[K]time.Time{}, timers: map[K]*time.Timer{}}
}

// Enqueue schedules a reconcile of key. It does not block.
func (p *Pool[K]) Enqueue(key K) { p.queue.Add(key) }

// Run reconciles keys until ctx ends and the running reconciles have returned.
func (p *Pool[K]) Run(ctx context.Context) {
	context.AfterFunc(ctx, p.queue.ShutDown)
	var wg sync.WaitGroup
	for range p.size {
		wg.Go(func() {
			for key, shutDown := p.queue.Get(); !shutDown && ctx.Err() == nil; key, shutDown = p.queue.Get() {
				p.processKey(ctx, key)
			}
		})
	}
	wg.Wait()
	for _, timer := range p.timers {
		timer.Stop()
	}
}

func (p *Pool[K]) processKey(ctx context.Context, key K) {
	defer p.queue.Done(key)
	p.mu.Lock()
	p.startedAt[key] = time.Now()
	p.mu.Unlock()

	requeueAt := p.reconcile(ctx, key)

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.startedAt, key)
	switch timer := p.timers[key]; {
	case timer != nil && requeueAt.IsZero():
		timer.Stop()
		delete(p.timers, key)
	case timer != nil:
		timer.Reset(time.Until(requeueAt))
	case !requeueAt.IsZero():
		p.timers[key] = time.AfterFunc(time.Until(requeueAt), func() { p.Enqueue(key) })
	}
}

// Load is a snapshot of a pool's work.
type Load struct {
	Running, Queued int
	// MaxReconcileDuration is the age of the oldest running reconcile.
	MaxReconcileDuration time.Duration
}

// GetLoad returns the pool's current load.
func (p *Pool[K]) GetLoad() Load {
	load := Load{Queued: p.queue.Len()}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, startedAt := range p.startedAt {
		load.Running, load.MaxReconcileDuration = load.Running+1, max(load.MaxReconcileDuration, time.Since(startedAt))
	}
	return load
}

// keyOrder implements workqueue.Queue. The workqueue's lock guards it.
type keyOrder[K comparable] struct {
	*btree.BTree[*queueItem[K]]
	getPriority func(K) Priority
	items       map[K]*queueItem[K]
	sequence    uint64
}

func (o *keyOrder[K]) Push(key K) {
	o.sequence++
	o.items[key] = &queueItem[K]{o.getPriority(key), o.sequence, key}
	o.ReplaceOrInsert(o.items[key])
}

func (o *keyOrder[K]) Touch(key K) {
	if item, priority := o.items[key], o.getPriority(key); item.Priority != priority {
		o.Delete(item)
		item.Priority = priority
		o.ReplaceOrInsert(item)
	}
}

func (o *keyOrder[K]) Pop() K {
	item, _ := o.DeleteMin()
	delete(o.items, item.value)
	return item.value
}
