// Package daemon connects the other packages, and serves the metrics and probes.
package daemon

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/go-logr/zapr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/config"
	"github.com/spotdrain/spotdrain/pkg/leader"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/nodematch"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
	"github.com/spotdrain/spotdrain/pkg/queue"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// initialMatchTimeout bounds the delay of the first poll while EC2 does not respond.
const initialMatchTimeout = 2 * time.Second

type daemon struct {
	config.Config
	version    string
	log        logs.Logger
	registry   *prometheus.Registry
	metrics    *metrics.Metrics
	cache      *cluster.Cache
	apiMonitor apiMonitor
	// queue and instances are nil unless Sources.Queue is set.
	queue     *queue.Queue
	instances *cloud.Instances
	// controllers is nil until the API server has responded.
	controllers atomic.Pointer[Controllers]
}

// Run runs the daemon until ctx ends or it finds that it cannot work.
func Run(ctx context.Context, cfg config.Config, version string) error {
	d := &daemon{Config: cfg, version: version, log: logs.New(os.Stderr, cfg.LogLevel, cfg.JSONLogs), registry: prometheus.NewRegistry(), cache: cluster.NewCache(cfg.Selector)}
	klog.SetLoggerWithOptions(zapr.NewLogger(d.log.RateLimited), klog.ContextualLogger(true))
	d.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	d.metrics = metrics.New(d.registry, version)
	d.tuneRuntime()

	clients, region := Clients{Cache: d.cache, Queue: nopQueue{}, EC2: cloud.NoAccount{}, Hooks: cloud.NoAccount{}, Log: d.log, Metrics: d.metrics}, cfg.Account.Region
	if cfg.Sources.Queue {
		account, err := cfg.Account.LoadConfig(ctx)
		if err != nil {
			return err
		}
		d.queue = queue.New(sqs.NewFromConfig(account), cfg.Account.QueueURL, cfg.VisibilityTimeout, d.newQueueLogger(), d.metrics)
		d.instances = cloud.NewInstances(account, cfg.Tags, d.log, d.metrics)
		clients.Queue, clients.EC2, clients.Hooks, region = d.queue, d.instances, cloud.NewHooks(account, d.metrics), account.Region
	} else {
		d.cache.MatchByAgent = true
		d.registry.Unregister(d.metrics.LastPoll) // Its alert would fire for ever.
	}
	webhook, err := report.NewWebhook(cfg.Webhook, clients.EC2, region, d.log, d.metrics)
	if err != nil {
		return err
	}
	clients.Webhook = webhook
	d.log.Info("starting", zap.String("version", version), zap.String("queue", cfg.Account.QueueURL), zap.Bool("agents", cfg.Sources.Agents),
		zap.String("region", region), zap.Int("workers", cfg.Ingest.Workers), zap.Bool("dryRun", cfg.DryRun))
	if len(cfg.IgnoredSwitches) > 0 {
		d.log.Warn("these settings are false but have no effect, as in NTH's queue mode; to ignore a kind of notice, remove its EventBridge rule, or set ON_REBALANCE=ignore",
			zap.Strings("settings", cfg.IgnoredSwitches))
	}

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return d.serve(running) })
	if cfg.Sources.Queue {
		group.Go(func() error { d.instances.Run(running); return nil })
	}
	group.Go(func() error { return d.runControllers(running, clients) })
	err = group.Wait()
	stopped := ctx.Err() != nil
	// The lease has been released, so this delays no successor.
	if webhook.Flush(context.WithoutCancel(ctx)); !stopped {
		return err
	}
	d.log.Info("stopped")
	return nil
}

// newQueueLogger adds the fields by which NTH's log lines name the queue monitor.
func (d *daemon) newQueueLogger() logs.Logger {
	if d.LogFormat < 2 {
		return d.log.With(zap.String("event_type", nthcompat.Monitor))
	}
	return d.log.With(zap.String("monitor_type", nthcompat.Monitor), zap.String("monitor", nthcompat.Monitor))
}

// runControllers connects to the cluster and then runs everything that needs it.
func (d *daemon) runControllers(ctx context.Context, clients Clients) error {
	conn, err := d.connect(ctx)
	if err != nil {
		return err
	}
	cfg := d.Config
	cfg.Events.Enabled = cfg.Events.Enabled && !conn.cannotWrite("events")
	cfg.Termination.WriteCondition, cfg.Marks.Owner = !conn.cannotWrite("nodes/status"), conn.lease.String()
	clients.API = conn.client
	if !d.DryRun && !conn.cannotWrite("leases") {
		clients.UpdateStore = func(ctx context.Context, edit func(string) string) error {
			return conn.client.UpdateStoredNotices(ctx, conn.lease, edit)
		}
	}
	c := NewControllers(ctx, cfg, clients)
	d.controllers.Store(c)

	group, running := errgroup.WithContext(ctx)
	// client-go would log each request that shutdown cancels as an error.
	untilStop := zap.LevelEnablerFunc(func(l zapcore.Level) bool { return l >= d.LogLevel && running.Err() == nil })
	ctx = klog.NewContext(running, zapr.NewLogger(d.log.RateLimited.WithOptions(zap.IncreaseLevel(untilStop))))
	group.Go(func() error { conn.client.Watch(ctx, conn.missing); return nil })
	group.Go(func() error { c.Run(ctx); return nil })
	if d.Sources.Queue {
		group.Go(func() error {
			matcher := &nodematch.Matcher{Cache: d.cache, EC2: d.instances, Log: d.log}
			d.matchInitialNodes(ctx, matcher)
			group.Go(func() error { matcher.Run(ctx); return nil })
			return d.apiMonitor.runWhileReachable(ctx, conn.client.Ping, d.log, func(ctx context.Context) error { return d.receiveMessages(ctx, c) })
		})
	}
	group.Go(func() error {
		if !d.cache.WaitForSync(ctx) {
			return nil
		}
		d.log.Info("caches synced", zap.Int("nodes", d.cache.CountSelectedNodes()))
		switch {
		case d.DryRun:
			d.metrics.Leader.Set(1) // It takes no lease, and that is nothing to alert on.
		case conn.cannotWrite("leases"):
			c.Lead(ctx)
		default:
			observe := func(lease *coordinationv1.Lease) {
				c.Ingest.Store.Observe(lease.Annotations[cluster.StoredNoticesAnnotation])
				c.deps.Paused.Store(metav1.HasAnnotation(lease.ObjectMeta, cluster.PausedAnnotation))
			}
			annotate := func(lease *coordinationv1.Lease) { d.getStatus(conn, cfg.Events.Enabled).AnnotateLease(lease) }
			return leader.Run(ctx, conn.config, conn.lease, d.Identity, leader.LeaseHooks{Observe: observe, Annotate: annotate}, c.Lead)
		}
		return nil
	})
	return group.Wait()
}

// getStatus returns what `spotdrain check` needs to know of this replica.
func (d *daemon) getStatus(conn *connection, eventsEnabled bool) cluster.DaemonStatus {
	status := cluster.DaemonStatus{Leader: d.Identity, User: conn.user, Settings: d.SharedSettings, EventsDisabled: !eventsEnabled}
	if d.Sources.Queue {
		status.QueueError, status.QueueResponded = d.queue.GetLastError(), d.queue.HasResponded()
	}
	return status
}

// matchInitialNodes matches the listed Nodes by address where necessary, so that
// the first messages find them.
func (d *daemon) matchInitialNodes(ctx context.Context, matcher *nodematch.Matcher) {
	if !d.cache.Nodes.WaitForSync(ctx) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, initialMatchTimeout)
	defer cancel()
	err := matcher.MatchNodes(ctx)
	if names := d.cache.ListNodesWithoutInstance(); len(names) > 0 {
		d.log.Warn("some nodes have no EC2 instance in spec.providerID, and cannot be drained until their address matches one",
			zap.Int("nodes", len(names)), zap.String("first", names[0]), zap.Error(err))
	}
}

// receiveMessages polls the queue once the Nodes are known. A queue that can never
// work ends the daemon, but not while it has a drain to finish.
func (d *daemon) receiveMessages(ctx context.Context, c *Controllers) error {
	if !d.cache.Nodes.WaitForSync(ctx) {
		return nil
	}
	isUnfinished := func(n *cluster.Node) bool {
		return n.IsDraining() && d.cache.IsSelected(n) && !n.Condition.Reason.IsFinal()
	}
	for {
		err := d.queue.Run(ctx, c.Ingest.HandleMessage)
		if err == nil || !slices.ContainsFunc(d.cache.Nodes.List(), isUnfinished) {
			return err
		}
		d.log.RateLimited.Error("cannot use the queue; finishing the drains under way first", zap.Error(err))
		workers.Sleep(ctx, 5*time.Second)
	}
}
