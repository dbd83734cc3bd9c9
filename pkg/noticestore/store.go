// Package noticestore keeps the notices that are not on a Node yet in an
// annotation on the Lease, where every replica sees them and a restart finds
// them. A message can then leave a FIFO queue, where it would block those behind it.
package noticestore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// A write can conflict with the Lease's renewal, so their rate is limited.
	writesPerSecond = 2
	writeBurst      = 50
	// batchDelay collects the notices of one poll, and cleanUpDelay the removals.
	batchDelay   = 10 * time.Millisecond
	cleanUpDelay = 2 * time.Second
	maxBackoff   = 2 * time.Second
	flushTimeout = 2 * time.Second
)

// UpdateFunc reads the annotation and replaces it with edit's result. It fails
// if the Lease has changed in between.
type UpdateFunc func(ctx context.Context, edit func(text string) string) error

// Store is one replica's access to the stored notices.
type Store struct {
	update  UpdateFunc
	adopt   func(Entry)
	log     logs.Logger
	limiter *rate.Limiter
	dirty   chan struct{}

	mu sync.Mutex // Guards the fields below.
	// stored is text, decoded. It is replaced and never modified.
	text   string
	stored entrySet
	// added and removed are the changes that have yet to be written.
	added, removed entrySet
	// callbacks are those of Add that have yet to be called.
	callbacks                 map[key][]func()
	failing, cleanUpScheduled bool
}

// New returns a store that calls adopt with each entry that another process has
// added. With a nil update it stores nothing.
func New(update UpdateFunc, adopt func(Entry), log logs.Logger) *Store {
	return &Store{
		update: update, adopt: adopt, log: log, limiter: rate.NewLimiter(writesPerSecond, writeBurst), dirty: make(chan struct{}, 1),
		added: entrySet{}, removed: entrySet{}, callbacks: map[key][]func(){},
	}
}

// Add stores e in the background. It calls acknowledge, unless that is nil, once e
// has been stored, dropped at a limit or removed. acknowledge must not block.
func (s *Store) Add(e Entry, acknowledge func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := e.getKey()
	if acknowledge != nil {
		s.callbacks[k] = append(s.callbacks[k], acknowledge)
	}
	if s.update == nil {
		s.acknowledge(k)
		return
	}
	if delete(s.removed, k); !s.added[k].supersedes(e) {
		s.added[k] = e
	}
	// A backlog of other clusters' notices must not delay this cluster's, which are behind it.
	if e.NodeName == "" && !s.failing && s.limiter.Tokens() < 1 {
		s.acknowledge(k)
	}
	if len(s.added) >= 2*MaxEntries {
		for _, dropped := range s.added.sortByPriority()[MaxEntries:] {
			delete(s.added, dropped.getKey())
			s.acknowledge(dropped.getKey())
		}
	}
	s.requestWrite()
}

// Remove removes e in the background, unless another replica has since found its Node.
func (s *Store) Remove(e Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := e.getKey()
	_, added := s.added[k]
	if _, stored := s.stored[k]; added || stored {
		s.removed[k] = e
		s.scheduleCleanUp()
	}
	delete(s.added, k)
	s.acknowledge(k)
}

// List returns an instance's entries, including those that have yet to be written.
func (s *Store) List(id notice.InstanceID) (entries []Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, set := range []entrySet{s.stored, s.added} {
		for k, e := range set {
			if k.instance != id {
				continue
			}
			if _, removed := s.removed[k]; !removed {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// Observe takes the annotation as it was just read. An outdated text only makes
// the store repeat calls to adopt.
func (s *Store) Observe(text string) { s.observe(text) }

func (s *Store) observe(text string) entrySet {
	s.mu.Lock()
	var adopted []Entry
	if text != s.text {
		entries, err := Decode(text)
		if err != nil {
			s.log.RateLimited.Warn("cannot read the notices stored on the lease", zap.Error(err))
		}
		adopted = slices.DeleteFunc(slices.Clone(entries), s.isKnown)
		s.text, s.stored = text, make(entrySet, len(entries))
		for _, e := range entries {
			s.stored[e.getKey()] = e
		}
	}
	stored, now := s.stored, time.Now()
	for _, e := range stored {
		if e.IsExpired(now) {
			s.scheduleCleanUp()
		}
	}
	s.mu.Unlock()
	for _, e := range adopted {
		s.adopt(e)
	}
	return stored
}

// isKnown reports whether e says nothing new to this replica. The caller holds s.mu.
func (s *Store) isKnown(e Entry) bool {
	return slices.ContainsFunc([]entrySet{s.stored, s.added, s.removed}, func(set entrySet) bool {
		known, found := set[e.getKey()]
		return found && !e.supersedes(known)
	})
}

// acknowledge calls an entry's callbacks, once. The caller holds s.mu.
func (s *Store) acknowledge(k key) {
	for _, callback := range s.callbacks[k] {
		callback()
	}
	delete(s.callbacks, k)
}

// scheduleCleanUp requests a write after cleanUpDelay. The caller holds s.mu.
func (s *Store) scheduleCleanUp() {
	if !s.cleanUpScheduled {
		s.cleanUpScheduled = true
		time.AfterFunc(cleanUpDelay, s.requestWrite)
	}
}

func (s *Store) requestWrite() {
	select {
	case s.dirty <- struct{}{}:
	default:
	}
}

// Run writes the changes until ctx ends, and then those that are still pending.
func (s *Store) Run(ctx context.Context) {
	for failureCount := 0; ; {
		select {
		case <-ctx.Done():
			s.flush(ctx)
			return
		case <-s.dirty:
		}
		workers.Sleep(ctx, max(batchDelay, s.limiter.Reserve().Delay()))
		err := s.write(ctx)
		if err == nil || ctx.Err() != nil {
			failureCount = 0
			continue
		}
		// The election creates a Lease that is missing.
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			s.log.RateLimited.Error("cannot store notices on the lease; retrying", zap.Error(err))
		}
		if failureCount++; failureCount > 1 || !apierrors.IsConflict(err) {
			workers.Sleep(ctx, workers.GetBackoff(failureCount, maxBackoff))
		}
		s.requestWrite()
	}
}

// flush makes the last write, since an entry's message may already have been deleted.
func (s *Store) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	s.mu.Lock()
	pendingCount := len(s.added)
	s.mu.Unlock()
	if pendingCount == 0 {
		return
	}
	// The election releases the Lease at the same time.
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return s.write(ctx) }); err != nil {
		s.log.Error("cannot store notices on the lease at shutdown", zap.Int("notices", pendingCount), zap.Error(err))
	}
}

// write applies the pending changes to the annotation.
func (s *Store) write(ctx context.Context) error {
	s.mu.Lock()
	added, removed := maps.Clone(s.added), maps.Clone(s.removed)
	s.cleanUpScheduled = false
	s.mu.Unlock()

	var written string
	err := s.update(ctx, func(text string) string {
		written = s.applyChanges(s.observe(text), added, removed)
		return written
	})
	if err == nil {
		s.observe(written)
	}

	// A denial may last, and the queue must not stay blocked meanwhile.
	denied := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failing = err != nil && !denied && !apierrors.IsConflict(err)
	for k, e := range added {
		if s.added[k] != e {
			continue
		}
		if err == nil {
			delete(s.added, k)
		}
		if err == nil || denied {
			s.acknowledge(k)
		}
	}
	maps.DeleteFunc(s.removed, func(k key, e Entry) bool { return removed[k] == e && (err == nil || denied) })
	return err
}

func (s *Store) applyChanges(stored, added, removed entrySet) string {
	next, now := make(entrySet, len(stored)+len(added)), time.Now()
	for k, e := range stored {
		if old, found := removed[k]; !e.IsExpired(now) && (!found || e.supersedes(old)) {
			next[k] = e
		}
	}
	for k, e := range added {
		if !next[k].supersedes(e) {
			next[k] = e
		}
	}
	text, count := encodeEntries(next)
	if count < len(next) {
		s.log.RateLimited.Warn("too many notices are waiting; not storing all of them on the lease", zap.Int("stored", count))
	}
	return text
}
