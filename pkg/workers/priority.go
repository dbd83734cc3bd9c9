// Package workers bounds and orders concurrent work. A Pool reconciles keys, a
// ConcurrencyLimiter bounds the requests in flight, and a Task or a Cache lets
// a reconcile start a request without waiting for its response.
package workers

import (
	"cmp"
	"time"

	"k8s.io/utils/third_party/forked/golang/btree"
)

// Class is the first sort key of a Priority.
type Class uint8

// The classes, highest first.
const (
	High Class = iota
	Normal
	Retry
	Background
)

// Priority orders work by class, then by deadline. Ties are first in, first out.
type Priority struct {
	Class    Class
	Deadline time.Time
}

// CompareDeadlines orders two deadlines. Zero means none, and sorts last.
func CompareDeadlines(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}

type queueItem[T any] struct {
	Priority
	sequence uint64
	value    T
}

func newPriorityQueue[T any]() *btree.BTree[*queueItem[T]] {
	return btree.New(16, func(a, b *queueItem[T]) bool {
		return cmp.Or(cmp.Compare(a.Class, b.Class), CompareDeadlines(a.Deadline, b.Deadline), cmp.Compare(a.sequence, b.sequence)) < 0
	})
}
