package daemon

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// pingAfter exceeds the longest interval between two requests for the lease,
	// so a healthy replica that takes part in the election sends no ping.
	pingAfter    = 2500 * time.Millisecond
	pingInterval = time.Second
	pingTimeout  = 3 * time.Second
	// unreachableAfter is how long the API server must have sent no response.
	unreachableAfter = 5 * time.Second
)

// apiMonitor tracks whether this replica can reach the API server. One that
// cannot must not receive messages: it would hide them from the other replicas.
type apiMonitor struct {
	lastResponseAt atomic.Pointer[time.Time]
}

// observeStatus records the status code of a request, which is 0 if there was no response.
func (m *apiMonitor) observeStatus(code int) {
	if code != 0 && code != http.StatusUnauthorized && code < http.StatusInternalServerError {
		m.lastResponseAt.Store(new(time.Now()))
	}
}

// runWhileReachable calls run with a context that ends when the API server
// becomes unreachable, and again each time that it is back. It returns when ctx
// ends or run fails. The API server must have responded before, and ping's
// response must reach observeStatus.
func (m *apiMonitor) runWhileReachable(ctx context.Context, ping func(context.Context) error, log logs.Logger, run func(context.Context) error) error {
	for {
		group, groupCtx := errgroup.WithContext(ctx)
		runCtx, cancel := context.WithCancel(groupCtx)
		group.Go(func() error { return run(runCtx) })
		m.waitForReachability(groupCtx, ping, false)
		cancel()
		if err := group.Wait(); err != nil || ctx.Err() != nil {
			return err
		}
		log.Sampled.Warn("cannot reach the API server; leaving messages in the queue")
		if m.waitForReachability(ctx, ping, true); ctx.Err() != nil {
			return nil
		}
		log.Sampled.Info("reached the API server; receiving messages again")
	}
}

// waitForReachability returns when the API server's reachability is expected, or ctx ends.
func (m *apiMonitor) waitForReachability(ctx context.Context, ping func(context.Context) error, expected bool) {
	getIdleDuration := func() time.Duration { return time.Since(*m.lastResponseAt.Load()) }
	for ctx.Err() == nil {
		// The lack of a response alone proves nothing, since this process may have been suspended.
		if getIdleDuration() >= pingAfter {
			pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
			_ = ping(pingCtx) // Even a refusal shows that the API server is reachable.
			cancel()
		}
		if reachable := getIdleDuration() < unreachableAfter; reachable == expected {
			return
		}
		workers.Sleep(ctx, pingInterval)
	}
}
