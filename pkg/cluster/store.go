package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// object is a pointer to a cached struct. Nil means that there is none.
type object interface {
	comparable
	getMeta() *Meta
}

// Store holds the objects of one kind. Unlike client-go's, it also accepts the
// responses to writes, and never replaces an object with an older version.
type Store[T object] struct {
	updateIndexes func(old, current T)
	// overlay, unless nil, adds local state to an object that is about to be stored or removed.
	overlay func(types.UID, T) T
	synced  chan struct{}

	mu       *sync.RWMutex // The Cache's lock. It guards the indexes and the fields below.
	items    map[types.UID]T
	handlers []subscription[T]
	// watchVersion is the highest resourceVersion that a list or a watch has delivered.
	watchVersion uint64
}

type subscription[T object] struct {
	ctx      context.Context
	onChange func(old, current T)
}

func newStore[T object](mu *sync.RWMutex, updateIndexes func(old, current T)) *Store[T] {
	return &Store[T]{mu: mu, items: map[types.UID]T{}, updateIndexes: updateIndexes, synced: make(chan struct{})}
}

// Subscribe calls onChange after each change, outside the lock, until ctx ends.
// old is nil for a new object, and current for a deleted one.
func (s *Store[T]) Subscribe(ctx context.Context, onChange func(old, current T)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers = append(slices.DeleteFunc(slices.Clone(s.handlers), func(h subscription[T]) bool { return h.ctx.Err() != nil }), subscription[T]{ctx, onChange})
}

// HasSynced reports whether the store has been filled.
func (s *Store[T]) HasSynced() bool {
	select {
	case <-s.synced:
		return true
	default:
		return false
	}
}

// WaitForSync reports whether the store was filled before ctx ended.
func (s *Store[T]) WaitForSync(ctx context.Context) bool {
	select {
	case <-s.synced:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Get returns the object with a UID, or nil.
func (s *Store[T]) Get(uid types.UID) T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.items[uid]
}

// List returns every object, in no order.
func (s *Store[T]) List() []T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.items))
}

// Put stores an object from the watch, unless a newer version is stored.
func (s *Store[T]) Put(obj T) {
	meta := obj.getMeta()
	s.update(meta.UID, obj, func(storedVersion uint64, found bool) bool {
		s.watchVersion = max(s.watchVersion, meta.Version)
		return !found || storedVersion < meta.Version
	})
}

// Refresh stores an object from a response, so that a write is visible before
// the watch delivers it. It never recreates a deleted object.
func (s *Store[T]) Refresh(obj T) {
	s.update(obj.getMeta().UID, obj, func(storedVersion uint64, found bool) bool { return found && storedVersion < obj.getMeta().Version })
}

func (s *Store[T]) Remove(uid types.UID) {
	var none T
	s.update(uid, none, func(_ uint64, found bool) bool { return found })
}

// Replace stores a list that was taken at listVersion, and removes every other
// object. An object written since then is kept, unless the list is older than
// the watch was: that means that etcd has been restored from a backup.
func (s *Store[T]) Replace(list []T, listVersion uint64) {
	s.mu.Lock()
	restored, unlisted := listVersion < s.watchVersion, maps.Clone(s.items)
	s.watchVersion = listVersion
	s.mu.Unlock()
	for _, obj := range list {
		delete(unlisted, obj.getMeta().UID)
	}
	for uid := range unlisted {
		s.Remove(uid)
	}
	for _, obj := range list {
		s.update(obj.getMeta().UID, obj, func(storedVersion uint64, found bool) bool {
			return !found || storedVersion != obj.getMeta().Version && (storedVersion <= listVersion || restored)
		})
	}
	if !s.HasSynced() {
		close(s.synced)
	}
}

// update stores obj, or removes uid if obj is nil, provided that accept returns true.
func (s *Store[T]) update(uid types.UID, obj T, accept func(storedVersion uint64, found bool) bool) {
	var none T
	var storedVersion uint64
	s.mu.Lock()
	old, found := s.items[uid]
	if found {
		storedVersion = old.getMeta().Version
	}
	if !accept(storedVersion, found) {
		s.mu.Unlock()
		return
	}
	if s.overlay != nil {
		obj = s.overlay(uid, obj)
	}
	if s.items[uid] = obj; obj == none {
		delete(s.items, uid)
	}
	s.updateIndexes(old, obj)
	handlers := s.handlers
	s.mu.Unlock()
	for _, h := range handlers {
		if h.ctx.Err() == nil {
			h.onChange(old, obj)
		}
	}
}

// removeFromIndex removes obj from an index, and key too if obj was its last entry.
func removeFromIndex[K, T comparable](index map[K][]T, key K, obj T) {
	if i := slices.Index(index[key], obj); i >= 0 {
		index[key] = slices.Delete(index[key], i, i+1)
	}
	if len(index[key]) == 0 {
		delete(index, key)
	}
}
