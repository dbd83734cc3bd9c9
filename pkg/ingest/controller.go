// Package ingest gets each notice onto its Node. It matches the instance to a
// Node or waits for one, checks the managed tag, writes the record and the
// cordon in one patch, and then deletes the message. Every replica runs it.
package ingest

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/utils/lru"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/noticestore"
	"github.com/spotdrain/spotdrain/pkg/queue"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// Options are the settings of ingestion.
type Options struct {
	Workers int
	Policy  record.Policy
	// CheckTag skips instances without the managed tag.
	CheckTag bool
	// ClusterTag says that EC2 can tell this cluster's instances from others.
	ClusterTag bool
	// DedicatedQueue says that no other cluster reads the queue, so no message need stay in it for one.
	DedicatedQueue bool
	// ReadAgents takes notices from the condition that each Node's agent writes.
	ReadAgents bool
	// NodeWait is how long a notice waits for its Node to appear.
	NodeWait time.Duration
}

// Queue is where messages come from.
type Queue interface {
	Delete(queue.ReceiptHandle)
	IsFIFO() bool
}

// CordonBarrier is told which instances have a cordon outstanding.
type CordonBarrier interface {
	SetOutstanding(id notice.InstanceID, outstanding bool)
}

// HookCompleter completes the terminate hooks of one instance that has no Node.
type HookCompleter interface {
	// Reconcile returns rec with the completed hooks marked, and when to call it
	// again. deletedNode is the name of the instance's former Node, if any.
	Reconcile(ctx context.Context, deletedNode string, rec record.Record, now time.Time) (record.Record, time.Time)
}

// Dependencies is everything outside the controller.
type Dependencies struct {
	Cache            *cluster.Cache
	Queue            Queue
	EC2              cloud.Describer
	Nodes            *nodepatch.Writer
	Hooks            *lifecyclehook.Client
	Barrier          CordonBarrier
	NewHookCompleter func(id notice.InstanceID, enqueue func()) HookCompleter
	// UpdateStore is nil if notices cannot be stored on the Lease.
	UpdateStore noticestore.UpdateFunc
	// DryRun, unless nil, is called instead of patching a Node.
	DryRun  func(context.Context, *cluster.Node, record.Plan)
	Events  *report.EventRecorder
	Log     logs.Logger
	Metrics *metrics.Metrics
}

// Controller reconciles the instances that have notices. Its workers wait for
// their Node patches, and no drain depends on them.
type Controller struct {
	Dependencies
	*workers.Pool[notice.InstanceID]
	// Store holds the notices that must outlive this process and are not on a Node.
	Store   *noticestore.Store
	options Options
	counts  *noticeCounts
	// startTimes holds the time of the latest Start notice, by instance ID.
	startTimes *lru.Cache

	mu        sync.Mutex // Guards instances and each instance's updates.
	instances map[notice.InstanceID]*instance
}

// NewController returns a controller that follows the cache's Nodes until ctx
// ends. The cache must still be empty. Call Run once the Nodes have synced.
func NewController(ctx context.Context, options Options, deps Dependencies) *Controller {
	c := &Controller{Dependencies: deps, options: options, counts: newNoticeCounts(), startTimes: lru.New(maxStartTimes), instances: map[notice.InstanceID]*instance{}}
	c.Pool = workers.NewPool(options.Workers, c.reconcileInstance, c.getPriority)
	c.Store = noticestore.New(c.UpdateStore, c.adoptNotice, c.Log)
	c.Cache.Nodes.Subscribe(ctx, c.handleNodeChange)
	initNoticeCounters(c.Metrics)
	return c
}

// Run reconciles instances and writes the store until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { c.Store.Run(ctx) })
	c.Pool.Run(ctx)
	wg.Wait()
}

// HandleMessage enqueues the instances that a message names. It does not block.
func (c *Controller) HandleMessage(m queue.Message) {
	now := time.Now()
	if !m.Redelivered {
		c.Metrics.QueueDelay.Observe(max(now.Sub(m.SentAt), 0).Seconds())
	}
	notices, err := notice.Parse(m.Body, m.SentAt)
	if len(notices) == 0 {
		result := outcomeIgnored
		if err != nil {
			result = outcomeInvalid
			c.Metrics.PollErrors.Inc()
			c.Log.Sampled.Warn("discarding a message that is not a notice", zap.String("id", m.ID), zap.Error(err))
		}
		c.Metrics.Notices.WithLabelValues(noKind, string(result)).Inc()
		c.Queue.Delete(m.Handle)
		return
	}
	d := &delivery{queue: c.Queue, handle: m.Handle}
	d.referenceCount.Store(int64(len(notices)))
	for _, n := range notices {
		p := &pendingNotice{Notice: n, messageID: m.ID, sentAt: record.GetEarliest(m.SentAt, now), receivedAt: now, delivery: d}
		if !c.enqueueNotice(p) {
			c.handleNoticeOverLimit(p)
		}
	}
}

// enqueueNotice passes p to its instance. It reports false if p is over its limit.
func (c *Controller) enqueueNotice(p *pendingNotice) bool {
	node := c.Cache.GetNodeByInstance(p.Instance)
	c.mu.Lock()
	in := c.instances[p.Instance]
	if !c.counts.tryAdd(p, node != nil || in != nil && in.updates.hadNode || p.stored != nil && p.stored.NodeName != "") {
		c.mu.Unlock()
		return false
	}
	updates := &c.getInstance(p.Instance).updates
	updates.notices = append(updates.notices, p)
	if node != nil {
		updates.priority = workers.Priority{Class: workers.High, Deadline: record.GetEarliest(updates.priority.Deadline, p.Deadline)}
		if !node.HasDrainLabel() && p.Kind.EndsInstance() {
			c.Barrier.SetOutstanding(p.Instance, true)
		}
	}
	c.mu.Unlock()
	c.Enqueue(p.Instance)
	return true
}

func (c *Controller) handleNodeChange(old, node *cluster.Node) {
	deleted := node == nil
	switch {
	case deleted:
		node = old
	case old == nil || old.Instance != node.Instance:
		for _, e := range c.Store.List(node.Instance) {
			c.adoptNotice(e)
		}
	case old.Version == node.Version && old.UnwrittenRecord != node.UnwrittenRecord:
		return // The instance's own reconcile made this change.
	}
	reported := !deleted && c.hasNewAgentReport(old, node)
	c.mu.Lock()
	// A deleted Node is remembered in case its instance's hook is still to come.
	relevant := node.Instance != "" && (c.instances[node.Instance] != nil || (deleted || reported || node.Record != "") && c.Cache.IsSelected(node))
	if relevant && deleted && c.Cache.IsSelected(node) {
		updates := &c.getInstance(node.Instance).updates
		updates.deletedNode, updates.hadNode = node, true
	}
	if relevant && reported {
		c.getInstance(node.Instance).updates.priority.Class = workers.High
	}
	c.mu.Unlock()
	if relevant {
		c.Enqueue(node.Instance)
	}
}

// getInstance returns an instance, which it creates if necessary. The caller holds c.mu.
func (c *Controller) getInstance(id notice.InstanceID) *instance {
	if c.instances[id] == nil {
		c.instances[id] = &instance{Controller: c, id: id, updates: updates{priority: defaultPriority}}
	}
	return c.instances[id]
}

// getPriority puts the notices of this cluster's Nodes first, by deadline.
func (c *Controller) getPriority(id notice.InstanceID) workers.Priority {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.getInstance(id).updates.priority
}

func (c *Controller) reconcileInstance(ctx context.Context, id notice.InstanceID) time.Time {
	c.mu.Lock()
	in := c.getInstance(id)
	received, deletedNode := in.updates.notices, in.updates.deletedNode
	in.updates.notices, in.updates.deletedNode = nil, nil
	c.mu.Unlock()

	cordonOutstanding := in.reconcile(ctx, received, deletedNode)

	c.mu.Lock()
	defer c.mu.Unlock()
	if len(in.updates.notices) > 0 || in.updates.deletedNode != nil {
		return in.requeueAt // The key has been enqueued again.
	}
	if c.Barrier.SetOutstanding(id, cordonOutstanding); !cordonOutstanding {
		in.updates.priority = defaultPriority
	}
	if len(in.inbox)+len(in.record.Current) == 0 && in.deletedAt.IsZero() && in.record.Err == nil {
		delete(c.instances, id)
		return time.Time{}
	}
	return in.requeueAt
}
