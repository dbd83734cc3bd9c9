package daemon

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/pkg/agent"
	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/config"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/ingest"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/noticestore"
	"github.com/spotdrain/spotdrain/pkg/queue"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/termination"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// shutdownTimeout is how long requests in flight get to finish at shutdown.
	shutdownTimeout = 2 * time.Second
	// agentQuietPeriod covers the agents' different phases in their poll interval.
	agentQuietPeriod = agent.PollInterval + 250*time.Millisecond
)

// API is every request to Kubernetes that the controllers make.
type API interface {
	termination.API
	nodepatch.API
	ListAttachments(context.Context) (map[string][]*cluster.VolumeAttachment, error)
	CreateEvent(context.Context, *corev1.Event) error
}

// Clients is the controllers' access to the outside. The simulation replaces it with a model.
type Clients struct {
	Cache   *cluster.Cache
	API     API
	Queue   ingest.Queue
	EC2     cloud.Describer
	Hooks   lifecyclehook.API
	Webhook *report.Webhook
	Log     logs.Logger
	Metrics *metrics.Metrics
	// UpdateStore is nil if notices cannot be stored on the Lease.
	UpdateStore noticestore.UpdateFunc
}

// Controllers connects ingest, which always runs, and termination, which runs on the leader.
type Controllers struct {
	Ingest *ingest.Controller
	deps   *termination.Dependencies
	// termination is nil unless this replica leads.
	termination atomic.Pointer[termination.Controller]
}

// NewControllers returns controllers that last until ctx ends. c.Cache must still be empty.
func NewControllers(ctx context.Context, cfg config.Config, c Clients) *Controllers {
	barrier, requests := &nodepatch.CordonBarrier{}, workers.NewConcurrencyLimiter(cfg.Termination.MaxInFlight)
	if cfg.Sources.Agents {
		barrier.MinQuietPeriod = agentQuietPeriod
	}
	c.Cache.Nodes.Subscribe(ctx, barrier.HandleNodeChange)
	listAttachments := func(ctx context.Context, _ struct{}) (map[string][]*cluster.VolumeAttachment, error) {
		return c.API.ListAttachments(ctx)
	}
	deps := &termination.Dependencies{
		Options: cfg.Termination, Cache: c.Cache, API: c.API, EC2: c.EC2, Barrier: barrier, Webhook: c.Webhook, Log: c.Log, Metrics: c.Metrics,
		Requests: requests, NodePatches: workers.NewConcurrencyLimiter(cfg.Termination.Workers),
		Attachments: workers.NewCache(requests, 2*time.Second, listAttachments, func(struct{}) {}),
		Nodes:       &nodepatch.Writer{Options: cfg.Marks, API: c.API, Cache: c.Cache, Log: c.Log, Metrics: c.Metrics},
		Hooks:       lifecyclehook.NewClient(cfg.Hooks, c.Hooks, cfg.Termination.Workers, c.Log, c.Metrics),
		Events:      &report.EventRecorder{EventOptions: cfg.Events, CreateEvent: c.API.CreateEvent, Limiter: requests, Log: c.Log},
	}
	ingestDeps := ingest.Dependencies{
		Cache: c.Cache, Queue: c.Queue, EC2: c.EC2, Nodes: deps.Nodes, Hooks: deps.Hooks, Barrier: barrier, Events: deps.Events, Log: c.Log, Metrics: c.Metrics,
		UpdateStore: c.UpdateStore,
		NewHookCompleter: func(id notice.InstanceID, enqueue func()) ingest.HookCompleter {
			return termination.NewNodelessHookCompleter(deps, id, enqueue)
		},
	}
	if cfg.DryRun {
		ingestDeps.Queue, ingestDeps.DryRun = nopQueue{}, newDryRunLogger(deps)
	}
	c.Metrics.Workers.Set(float64(cfg.Ingest.Workers))
	metrics.InitSeries(c.Metrics.Nodes, cluster.Reasons...)
	drain.InitMetrics(c.Metrics)
	availability.InitMetrics(c.Metrics)
	return &Controllers{Ingest: ingest.NewController(ctx, cfg.Ingest, ingestDeps), deps: deps}
}

// Run runs ingest from when the Nodes have synced until ctx ends.
func (c *Controllers) Run(ctx context.Context) {
	if c.deps.Cache.Nodes.WaitForSync(ctx) {
		c.Ingest.Run(ctx)
	}
	shutdown, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	go func() {
		defer cancel()
		c.deps.Hooks.Limiter.WaitUntilIdle()
		c.deps.Requests.WaitUntilIdle()
	}()
	<-shutdown.Done()
}

// Lead runs termination until ctx ends. No state carries over to the next term.
func (c *Controllers) Lead(ctx context.Context) {
	controller := termination.NewController(ctx, c.deps)
	c.termination.Store(controller)
	c.deps.Metrics.Leader.Set(1)
	c.deps.Log.Info("became the leader")
	controller.Lead(ctx)
	if c.termination.CompareAndSwap(controller, nil) {
		c.deps.Metrics.Leader.Set(0)
		c.deps.Log.Info("stepped down as the leader")
	}
}

// getLoad combines the pools: the backlog of both, and the workers of the busier one.
func (c *Controllers) getLoad() workers.Load {
	load := c.Ingest.GetLoad()
	if controller := c.termination.Load(); controller != nil {
		other := controller.GetLoad()
		load = workers.Load{Running: max(load.Running, other.Running), Queued: load.Queued + other.Queued, MaxReconcileDuration: max(load.MaxReconcileDuration, other.MaxReconcileDuration)}
	}
	return load
}

// nopQueue deletes no message.
type nopQueue struct{}

func (nopQueue) Delete(queue.ReceiptHandle) {}
func (nopQueue) IsFIFO() bool               { return false }

// newDryRunLogger returns a function that logs, in the background, what a plan would do to a Node's pods.
func newDryRunLogger(deps *termination.Dependencies) func(context.Context, *cluster.Node, record.Plan) {
	scheduler := drain.NewScheduler(deps.Drain, deps.API, deps.Cache, deps.Requests, deps.Log, deps.Metrics)
	return func(ctx context.Context, node *cluster.Node, plan record.Plan) {
		deps.NodePatches.Go(workers.Priority{}, func() {
			if plan.Mode < record.Voluntary || !deps.Cache.WaitForSync(ctx) {
				return
			}
			forecasts, err := scheduler.ForecastPods(ctx, deps.Cache.ListPodsOnInstance(&node.Meta))
			if deps.CordonOnly {
				forecasts = nil
			}
			var podNames []string
			var blocked []drain.BlockedPod
			for _, f := range forecasts {
				if podNames = append(podNames, f.Pod.String()); f.Cause != "" {
					blocked = append(blocked, f.BlockedPod)
				}
			}
			deps.Log.Info("dry run: would cordon and drain a node", logs.NewInstanceField(node.Instance, node.Name), zap.String("kind", string(plan.Primary.Kind)),
				logs.NewDeadlineField(plan.Deadline), zap.Strings("pods", podNames), zap.String("blocked", drain.Summarize(blocked)), zap.Error(err))
		})
	}
}
