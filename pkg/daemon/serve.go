package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
)

// stallTimeout is far above the timeouts of the calls that one reconcile makes.
const stallTimeout = 3 * time.Minute

func (d *daemon) serve(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	listen := func(address, setting string) {
		server := &http.Server{Addr: address, Handler: d.newHandler(address), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		group.Go(func() error {
			if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
				return fmt.Errorf("serving on %s: %w", setting, err)
			}
			return nil
		})
	}
	if d.Servers.Metrics != "" {
		listen(d.Servers.Metrics, "PROMETHEUS_SERVER_PORT")
	}
	if d.Servers.Probes != "" && d.Servers.Probes != d.Servers.Metrics {
		listen(d.Servers.Probes, "PROBES_SERVER_PORT")
	}
	return group.Wait()
}

func (d *daemon) newHandler(address string) http.HandlerFunc {
	s := d.Servers
	// Compression would cost a megabyte of memory to save a few kilobytes.
	metricsHandler := promhttp.HandlerFor(d.registry, promhttp.HandlerOpts{DisableCompression: true})
	return func(w http.ResponseWriter, r *http.Request) {
		profile, profiling := strings.CutPrefix(r.URL.Path, "/debug/pprof/")
		switch path := r.URL.Path; {
		case address == s.Probes && path == s.LivenessPath:
			writeProbeResponse(w, d.checkLiveness())
		case address == s.Probes && path == "/readyz":
			writeProbeResponse(w, d.checkReadiness())
		case address == s.Metrics && path == "/metrics":
			if c := d.controllers.Load(); c != nil {
				load := c.getLoad()
				d.metrics.WorkersBusy.Set(float64(load.Running))
				d.metrics.Backlog.WithLabelValues("steps").Set(float64(load.Queued))
				d.metrics.Backlog.WithLabelValues("requests").Set(float64(c.deps.Requests.CountQueued()))
			}
			metricsHandler.ServeHTTP(w, r)
		case address != s.Metrics || !s.Profiling || !profiling:
			http.NotFound(w, r)
		case profile == "profile":
			pprof.Profile(w, r)
		default:
			pprof.Index(w, r)
		}
	}
}

// checkLiveness returns which loop has stalled, or "". An outage of AWS or the
// API server is not a stall, since a restart would not end it.
func (d *daemon) checkLiveness() string {
	switch c := d.controllers.Load(); {
	case d.Sources.Queue && d.queue.IsStalled():
		return "a queue poller has stalled"
	case c != nil && c.getLoad().MaxReconcileDuration > stallTimeout:
		return "a worker has stalled"
	default:
		return ""
	}
}

func (d *daemon) checkReadiness() string {
	switch {
	case !d.cache.HasSynced():
		return "the caches have not synced"
	case d.Sources.Queue && !d.queue.HasResponded():
		return "the queue has not responded"
	default:
		return ""
	}
}

func writeProbeResponse(w http.ResponseWriter, problem string) {
	w.Header().Set("Content-Type", "application/json")
	if problem == "" {
		problem = "OK"
	} else {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = fmt.Fprintf(w, `{"health":%q}`, problem)
}
