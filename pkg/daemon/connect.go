package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/leader"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// connection is a client of an API server that has responded, and the permissions that it lacks.
type connection struct {
	config  *rest.Config
	client  *cluster.Client
	lease   types.NamespacedName
	user    cluster.User
	missing []cluster.Permission
}

func (c *connection) cannotWrite(resource string) bool {
	return slices.ContainsFunc(c.missing, func(p cluster.Permission) bool { return p.Resource == resource && p.IsWrite() })
}

// connect waits for the service account's files and the API server for as long
// as it takes. It fails on a bad kubeconfig or a missing permission.
func (d *daemon) connect(ctx context.Context) (*connection, error) {
	for failures := 1; ctx.Err() == nil; failures++ {
		conn, err := d.newConnection()
		if err != nil && !errors.Is(err, cluster.ErrNoToken) {
			return nil, err
		}
		if err == nil {
			conn.user, err = conn.client.GetUser(ctx)
		}
		if err == nil {
			if conn.missing, err = conn.client.ListMissingPermissions(ctx, conn.lease, nil); err == nil {
				return conn, d.reportMissingPermissions(conn.missing)
			}
		}
		if ctx.Err() == nil {
			d.log.RateLimited.Warn("waiting for the cluster", zap.Error(err))
		}
		workers.Sleep(ctx, workers.GetBackoff(failures, 2*time.Second))
	}
	return nil, ctx.Err()
}

func (d *daemon) newConnection() (*connection, error) {
	// By default client-go takes 45 s to notice a connection that has died silently.
	for name, seconds := range map[string]string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS": "5", "HTTP2_PING_TIMEOUT_SECONDS": "10"} {
		if err := os.Setenv(name, cmp.Or(os.Getenv(name), seconds)); err != nil {
			return nil, err
		}
	}
	config, namespace, err := d.Cluster.LoadConfig()
	if err != nil {
		return nil, err
	}
	config.UserAgent = "spotdrain/" + d.version
	config.DisableCompression = true // Under its limit, the daemon has less CPU than bandwidth.
	config.QPS, config.Burst = float32(d.QPS), d.Burst
	metrics.InitSeries(d.metrics.APIRequests, "0", "429", "500")
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return apiTransport{next, d.metrics.APIRequests, &d.apiMonitor}
	})
	client, err := cluster.NewClient(config, d.cache)
	return &connection{config: config, client: client, lease: types.NamespacedName{Namespace: namespace, Name: d.Lease}}, err
}

func (d *daemon) reportMissingPermissions(missing []cluster.Permission) error {
	var required, effects []string
	optional := map[string][]string{}
	for _, p := range missing {
		switch {
		case d.DryRun && p.IsWrite():
		case p.EffectIfMissing == "":
			required = append(required, p.String())
		default:
			effects = append(effects, p.EffectIfMissing)
			optional[p.EffectIfMissing] = append(optional[p.EffectIfMissing], p.String())
		}
	}
	if len(required) > 0 {
		return fmt.Errorf("missing permission to %s; bind the spotdrain ClusterRole to this service account (see manifests/base/rbac.yaml)", strings.Join(required, ", "))
	}
	for _, effect := range slices.Compact(effects) {
		d.log.Warn("missing an optional permission", zap.Strings("missing", optional[effect]), zap.String("effect", effect))
	}
	return nil
}

// apiTransport refuses the requests of a leader whose lease has expired, and
// records the status codes of the others.
type apiTransport struct {
	next     http.RoundTripper
	requests *prometheus.CounterVec
	monitor  *apiMonitor
}

func (c apiTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := leader.CheckTerm(request.Context()); err != nil {
		return nil, err
	}
	response, err := c.next.RoundTrip(request)
	code := 0
	if err == nil {
		code = response.StatusCode
	}
	c.requests.WithLabelValues(strconv.Itoa(code)).Inc()
	c.monitor.observeStatus(code)
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (c apiTransport) WrappedRoundTripper() http.RoundTripper { return c.next }
