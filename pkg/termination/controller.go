// Package termination takes each Node that has a record through the stages in
// stages.go. It runs on the leader, and its reconciles never block.
package termination

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/leader"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// Decisions that span Nodes have keys of their own in the work queue.
const (
	barrierKey         notice.InstanceID = "cordon-barrier"
	voluntaryBudgetKey notice.InstanceID = "voluntary-admission"
)

// Options are the settings of termination.
type Options struct {
	Workers int
	// MaxInFlight is the size of Dependencies.Requests.
	MaxInFlight int
	Policy      record.Policy
	Drain       drain.Options
	// VoluntaryBudget is a number or a percentage of the selected Nodes.
	VoluntaryBudget   intstr.IntOrString
	VoluntarySchedule Schedule
	// VolumeTimeout bounds a hook's wait for volumes to detach.
	VolumeTimeout time.Duration
	// DeregistrationDelay passes between the exclusion from load balancers and a hook's completion.
	DeregistrationDelay                                                time.Duration
	CordonOnly, ExcludeFromLoadBalancers, OutOfService, WriteCondition bool
	// WebhookFollowUp asks for a second post if workloads are still recovering at the first.
	WebhookFollowUp bool
}

// API is the requests that termination makes, directly or through drain.
type API interface {
	drain.API
	availability.API
	ListLivePods(ctx context.Context, nodeName string) ([]*cluster.Pod, error)
	ListVolumesInUse(ctx context.Context, nodeName string) ([]string, error)
}

// CordonBarrier says how much longer drains must wait for outstanding cordons.
type CordonBarrier interface {
	GetDelay() time.Duration
	CountOutstanding() int
}

// Dependencies is everything outside the controller. It outlives a leader's term.
type Dependencies struct {
	Options
	Cache *cluster.Cache
	API   API
	// Node patches do not share Requests, so that slow ones starve no drain.
	Requests, NodePatches *workers.ConcurrencyLimiter
	// Attachments lists VolumeAttachments where RBAC allows no watch.
	Attachments *workers.Cache[struct{}, map[string][]*cluster.VolumeAttachment]
	EC2         cloud.Describer
	Nodes       *nodepatch.Writer
	Hooks       *lifecyclehook.Client
	Barrier     CordonBarrier
	Events      *report.EventRecorder
	Webhook     *report.Webhook
	Log         logs.Logger
	Metrics     *metrics.Metrics
	// Paused is set while `spotdrain pause` is in effect.
	Paused atomic.Bool
}

// Controller reconciles Nodes for one term as the leader.
type Controller struct {
	*Dependencies
	*workers.Pool[notice.InstanceID]
	scheduler *drain.Scheduler
	tracker   *availability.Tracker

	mu           sync.Mutex // Guards the fields below, and those of nodeState that say so.
	slotsCounted bool
	nodes        map[notice.InstanceID]*nodeState
}

// NewController returns a controller for the term that ends with ctx.
func NewController(ctx context.Context, deps *Dependencies) *Controller {
	c := &Controller{Dependencies: deps, nodes: map[notice.InstanceID]*nodeState{}}
	c.Pool = workers.NewPool(c.Workers, c.reconcile, nil)
	c.scheduler = drain.NewScheduler(c.Drain, c.API, c.Cache, c.Requests, c.Log, c.Metrics)
	c.tracker = availability.NewTracker(ctx, availability.Dependencies{
		Cache: c.Cache, API: c.API, Limiter: c.Requests, Metrics: c.Metrics, Notify: func(n availability.Notification) { c.reportWorkload(ctx, n) },
	})
	return c
}

// Lead reconciles Nodes until ctx ends. The caches must have synced.
func (c *Controller) Lead(ctx context.Context) {
	for _, node := range c.Cache.Nodes.List() {
		if node.IsDraining() && c.isSelectedOrOwned(node) {
			c.getNodeState(node.Instance).startedByPreviousLeader = true
		}
	}
	c.Cache.Nodes.Subscribe(ctx, c.handleNodeChange)
	c.Cache.Pods.Subscribe(ctx, c.handlePodChange)
	c.Cache.VolumeAttachments.Subscribe(ctx, c.handleAttachmentChange)
	for _, node := range c.Cache.Nodes.List() {
		c.handleNodeChange(nil, node)
	}
	var wg sync.WaitGroup
	wg.Go(func() { c.scheduler.Run(ctx) })
	wg.Go(c.tracker.Run)
	wg.Go(func() { c.countInheritedSlots(ctx) })
	c.Run(ctx)
	wg.Wait()
	for _, n := range c.nodes {
		n.closeSession()
	}
}

// isSelectedOrOwned reports whether node is selected, or was when this installation marked it.
func (c *Controller) isSelectedOrOwned(node *cluster.Node) bool {
	return node != nil && node.Instance != "" && (c.Cache.IsSelected(node) || node.Owner == c.Nodes.Owner)
}

func (c *Controller) getNodeState(id notice.InstanceID) *nodeState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[id] == nil {
		c.nodes[id] = &nodeState{Controller: c, id: id, enqueue: func() { c.Enqueue(id) }}
		c.nodes[id].condition.Store(&cluster.Condition{})
	}
	return c.nodes[id]
}

func (c *Controller) reconcile(ctx context.Context, id notice.InstanceID) time.Time {
	switch {
	case leader.CheckTerm(ctx) != nil:
		return time.Time{}
	case id == barrierKey:
		return c.reconcileBarrier()
	case id == voluntaryBudgetKey:
		return c.reconcileVoluntaryBudget()
	}
	n, node := c.getNodeState(id), c.Cache.GetNodeByInstance(id)
	n.now = time.Now()
	if c.isSelectedOrOwned(node) && (n.node == nil || n.node.UID == node.UID) {
		n.node = node
		requeueAt := record.GetEarliest(n.runStages(ctx, nodeStages), n.writeCondition(ctx))
		if node.IsMarked() || n.drain != nil || !requeueAt.IsZero() || n.patchTask.IsRunning() || n.restoreTask.IsRunning() || n.conditionTask.IsRunning() {
			return requeueAt
		}
	} else if n.node != nil {
		n.endDrain(ctx, c.Cache.Nodes.Get(n.node.UID) == nil)
		c.Enqueue(id) // The instance may have a new Node.
	}
	n.closeSession()
	n.syncSlot(false)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.nodes, id)
	return time.Time{}
}

// reconcileBarrier enqueues the Nodes at the cordon barrier once it has opened.
func (c *Controller) reconcileBarrier() time.Time {
	if delay := c.Barrier.GetDelay(); delay > 0 {
		return time.Now().Add(delay)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if n.atBarrier {
			n.atBarrier = false
			n.enqueue()
		}
	}
	return time.Time{}
}
