package cloud

import (
	"errors"
	"sync"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// ErrNotFound means that EC2 does not list the instance, which is also the
// case for a while after a launch.
var ErrNotFound = errors.New("EC2 does not list the instance")

// Describer describes an instance in the background and calls onResult once.
type Describer interface {
	DescribeAsync(id notice.InstanceID, onResult func(Instance, error))
}

// Lookup holds EC2's latest response about one instance.
type Lookup struct {
	mu           sync.Mutex // Guards the fields below.
	running      bool
	instance     Instance
	err          error
	failureCount int
	// requestedAt is when the request for instance and err was made.
	requestedAt, retryAt time.Time
}

// Get returns the response to a request made no earlier than since. Until
// there is one, it returns the previous instance and workers.ErrPending, and
// calls enqueue on the response. A failed request is repeated at retryAt.
func (l *Lookup) Get(ec2 Describer, id notice.InstanceID, since time.Time, enqueue func()) (_ Instance, retryAt time.Time, _ error) {
	l.mu.Lock()
	now, instance, err := time.Now(), l.instance, l.err
	switch {
	case l.requestedAt.Before(since):
		err = workers.ErrPending
	case err == nil || errors.Is(err, ErrDenied):
		l.mu.Unlock()
		return instance, retryAt, err
	case now.Before(l.retryAt):
		retryAt = l.retryAt
	}
	start := !l.running && retryAt.IsZero()
	l.running = l.running || start
	l.mu.Unlock()
	if start {
		ec2.DescribeAsync(id, func(instance Instance, err error) {
			l.storeResponse(now, instance, err)
			enqueue()
		})
	}
	return instance, retryAt, err
}

// GetLatest returns the last response, or the zero Instance.
func (l *Lookup) GetLatest() Instance {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.instance
}

func (l *Lookup) storeResponse(requestedAt time.Time, instance Instance, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && !instance.Found {
		err = ErrNotFound
	}
	l.running, l.instance, l.err, l.requestedAt = false, instance, err, requestedAt
	if l.failureCount++; err == nil {
		l.failureCount = 0
	}
	l.retryAt = time.Now().Add(workers.GetBackoff(l.failureCount, 30*time.Second))
}
