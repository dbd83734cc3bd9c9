package workers

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrPending means that a value has been requested and has not arrived yet.
var ErrPending = errors.New("the request is pending")

// Cache loads values in the background, so that a reconcile never waits for a
// read and many reconciles share one.
type Cache[K comparable, V any] struct {
	limiter *ConcurrencyLimiter
	ttl     time.Duration
	load    func(context.Context, K) (V, error)
	onLoad  func(K)

	mu      sync.Mutex // Guards entries.
	entries map[K]cacheEntry[V]
}

type cacheEntry[V any] struct {
	value V
	err   error
}

// NewCache returns a cache that keeps a value for ttl and an error for a
// second. It calls onLoad once Get would return either.
func NewCache[K comparable, V any](limiter *ConcurrencyLimiter, ttl time.Duration, load func(context.Context, K) (V, error), onLoad func(K)) *Cache[K, V] {
	return &Cache[K, V]{limiter: limiter, ttl: ttl, load: load, onLoad: onLoad, entries: map[K]cacheEntry[V]{}}
}

// Get returns the result of a recent load, or starts one and returns ErrPending.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, found := c.entries[key]
	if !found {
		entry.err = ErrPending
		c.entries[key] = entry
		c.limiter.Go(Priority{Class: High}, func() { c.loadEntry(ctx, key) })
	}
	return entry.value, entry.err
}

func (c *Cache[K, V]) loadEntry(ctx context.Context, key K) {
	defer c.onLoad(key)
	value, err := c.load(ctx, key)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[key] = cacheEntry[V]{value, err}
	ttl := c.ttl
	if err != nil {
		ttl = time.Second
	}
	time.AfterFunc(ttl, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.entries, key)
	})
}
