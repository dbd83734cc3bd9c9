package sandbox

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Fault delays or fails requests at a Proxy.
type Fault struct {
	Match Matcher // nil for every request
	Times int     // the number of requests affected; 0 for all until the fault is removed

	// Delay is applied first. With Forever, requests hang until the fault is removed.
	Delay time.Duration
	// Status is returned instead of the API server's response. A 429 imitates API
	// Priority and Fairness, with a Retry-After of 1 s. Zero forwards the request.
	Status int
	// Error replaces Status when the reason, message or causes matter.
	Error *apierrors.StatusError

	removed chan struct{}
}

// InjectFault applies f to later requests. Every matching fault applies, oldest
// first, until one returns an error response. remove releases delayed requests.
func (p *Proxy) InjectFault(f Fault) (remove func()) {
	f.removed = make(chan struct{})
	if f.Times == 0 {
		f.Times = -1
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, &f)
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.faults = slices.DeleteFunc(p.faults, func(other *Fault) bool { return other == &f })
		close(f.removed)
	})
}

// BreakWatches resets the stream of every open watch.
func (p *Proxy) BreakWatches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, cancel := range p.watches {
		cancel()
	}
}

// ExpireWatches breaks every open watch and makes its resumption fail with an
// expired resource version, so that the client must list again.
func (p *Proxy) ExpireWatches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r, cancel := range p.watches {
		p.expired.Insert(r.URL.Path)
		cancel()
	}
}

// PartitionNetwork breaks every open watch and makes every new request hang.
func (p *Proxy) PartitionNetwork() (restore func()) {
	defer p.BreakWatches()
	return p.InjectFault(Fault{Delay: Forever})
}

// applyFaults applies the matching faults, and reports whether the request is
// finished and must not be forwarded.
func (p *Proxy) applyFaults(w http.ResponseWriter, r *http.Request, record *Request) bool {
	for _, f := range p.takeFaults(*record) {
		select {
		case <-time.After(f.Delay):
		case <-f.removed:
		case <-r.Context().Done():
			return true
		}
		if failure := f.getStatusError(record); failure != nil {
			p.recordStatus(record, int(failure.ErrStatus.Code))
			writeStatus(w, failure.ErrStatus)
			return true
		}
	}
	return false
}

func (p *Proxy) takeFaults(r Request) []Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	var faults []Fault
	for _, f := range p.faults {
		if f.Times == 0 || f.Match != nil && !f.Match(r) {
			continue
		}
		f.Times--
		faults = append(faults, *f)
		if f.Status != 0 || f.Error != nil {
			break
		}
	}
	return faults
}

func (f Fault) getStatusError(r *Request) *apierrors.StatusError {
	switch f.Status {
	case 0:
		return f.Error
	case http.StatusTooManyRequests:
		return apierrors.NewTooManyRequests("Too many requests, please try again later.", 1)
	default:
		return apierrors.NewGenericServerResponse(f.Status, r.Verb, schema.GroupResource{Resource: r.Resource}, r.Name, "injected fault", 0, false)
	}
}

func writeStatus(w http.ResponseWriter, status metav1.Status) {
	status.APIVersion, status.Kind = "v1", "Status"
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // fails only if the client has disconnected
}

// trackWatch registers an open watch. If ExpireWatches has marked its path, it
// first rewrites the request to an expired resource version.
func (p *Proxy) trackWatch(r *http.Request, cancel context.CancelFunc) (untrack func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if query := r.URL.Query(); p.expired.Has(r.URL.Path) && !query.Has("sendInitialEvents") {
		query.Set("resourceVersion", "1")
		r.URL.RawQuery = query.Encode()
	}
	p.expired.Delete(r.URL.Path)
	p.watches[r] = cancel
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watches, r)
	}
}
