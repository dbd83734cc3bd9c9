package workers

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxQueuedItems       = 6000
	maxConcurrentBatches = 8
)

// Batcher groups items into calls. A single item is sent at once; after that, a
// call waits until it is full or interval has passed since the one before.
type Batcher[T any] struct {
	size     int
	interval time.Duration
	send     func(context.Context, []T)
	items    chan T
}

// NewBatcher returns a batcher that passes up to size items to each send.
func NewBatcher[T any](size int, interval time.Duration, send func(context.Context, []T)) *Batcher[T] {
	return &Batcher[T]{size: size, interval: interval, send: send, items: make(chan T, maxQueuedItems)}
}

// Add queues an item. It never blocks, and reports false if the backlog is full.
func (b *Batcher[T]) Add(item T) bool {
	select {
	case b.items <- item:
		return true
	default:
		return false
	}
}

// Run sends batches until ctx ends, and returns when the last has finished.
func (b *Batcher[T]) Run(ctx context.Context) {
	var calls errgroup.Group
	calls.SetLimit(maxConcurrentBatches)
	defer calls.Wait() //nolint:errcheck // The calls return no error.
	var sendAt time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-b.items:
			batch := b.collectBatch(first, sendAt)
			calls.Go(func() error { b.send(ctx, batch); return nil })
			sendAt = time.Now().Add(b.interval)
		}
	}
}

func (b *Batcher[T]) collectBatch(first T, sendAt time.Time) []T {
	batch, timeout := []T{first}, time.After(time.Until(sendAt))
	for len(batch) < b.size {
		if len(b.items) > 0 {
			batch = append(batch, <-b.items)
			continue
		}
		select {
		case item := <-b.items:
			batch = append(batch, item)
		case <-timeout:
			return batch
		}
	}
	return batch
}
