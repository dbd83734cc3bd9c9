package daemon

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spotdrain/spotdrain/pkg/logs"
)

func TestRunIsSuspendedWhileTheAPIServerIsUnreachable(t *testing.T) {
	for name, test := range map[string]struct {
		// status is that of a ping during the fault. With 0 it hangs.
		status    int64
		suspended bool
	}{
		"no response":     {0, true},
		"server error":    {http.StatusServiceUnavailable, true},
		"invalid token":   {http.StatusUnauthorized, true},
		"ping is refused": {http.StatusForbidden, false},
		"throttled":       {http.StatusTooManyRequests, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var monitor apiMonitor
				var status atomic.Int64
				var running atomic.Bool
				monitor.observeStatus(http.StatusOK)
				ping := func(ctx context.Context) error {
					if status.Load() == 0 {
						<-ctx.Done()
						return ctx.Err()
					}
					monitor.observeStatus(int(status.Load()))
					return nil
				}
				status.Store(test.status)
				go monitor.runWhileReachable(t.Context(), ping, logs.NewNop(), func(ctx context.Context) error { //nolint:errcheck // It ends with the test.
					running.Store(true)
					<-ctx.Done()
					running.Store(false)
					return nil
				})
				assertRunningAfter := func(d time.Duration, expected bool) {
					t.Helper()
					if synctest.Sleep(d); running.Load() != expected {
						t.Errorf("running is %t, expected %t", !expected, expected)
					}
				}

				assertRunningAfter(4*time.Second, true)
				assertRunningAfter(2*time.Second, !test.suspended)
				assertRunningAfter(time.Minute, !test.suspended)
				status.Store(http.StatusOK)
				assertRunningAfter(pingTimeout+pingInterval, true)
			})
		})
	}
}

func TestErrorFromRunIsReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var monitor apiMonitor
		monitor.observeStatus(http.StatusOK)
		expected := errors.New("the queue does not exist")
		if err := monitor.runWhileReachable(t.Context(), nil, logs.NewNop(), func(context.Context) error { return expected }); !errors.Is(err, expected) {
			t.Errorf("got %v, expected %v", err, expected)
		}
	})
}
