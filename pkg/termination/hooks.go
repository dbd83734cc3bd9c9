package termination

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/leader"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// completionLead is the time allowed for a hook's completion before its timeout.
const completionLead = 3 * time.Second

// NodelessHookCompleter completes the terminate hooks of an instance that has no Node.
// It implements ingest.HookCompleter, and needs no leader.
type NodelessHookCompleter struct{ state nodeState }

// NewNodelessHookCompleter returns the state of one such instance.
func NewNodelessHookCompleter(deps *Dependencies, id notice.InstanceID, enqueue func()) *NodelessHookCompleter {
	return &NodelessHookCompleter{nodeState{Controller: &Controller{Dependencies: deps}, id: id, enqueue: enqueue}}
}

// Reconcile runs deletedNodeStages.
func (d *NodelessHookCompleter) Reconcile(ctx context.Context, nodeName string, rec record.Record, now time.Time) (record.Record, time.Time) {
	n := &d.state
	if node := n.Cache.GetNode(nodeName); node != nil && node.Instance == n.id {
		return rec, now // The instance has just registered again.
	} else if node != nil {
		nodeName = "" // Another instance has taken the name.
	}
	n.node, n.record.Current, n.now = &cluster.Node{Name: nodeName}, rec, now
	requeueAt := n.runStages(ctx, deletedNodeStages)
	return n.record.Current, requeueAt
}

func (n *nodeState) waitForPodGarbageCollection(context.Context, stageProgress) workers.Result {
	return workers.Result{Done: n.Cache.HasSynced() && hasNoMovablePods(n.Cache.ListPodsOnNode(n.node.Name)), RequeueAt: n.now.Add(recheckInterval)}
}

func hasNoMovablePods(pods []*cluster.Pod) bool { return !slices.ContainsFunc(pods, drain.IsMovable) }

func (n *nodeState) stopUnlessHookPending(context.Context, stageProgress) workers.Result {
	return workers.Result{Done: slices.ContainsFunc(n.record.Current, record.Entry.IsOwnPendingHook)}
}

// waitWithinHookTimeout waits until end, or until just before the hook times out.
// By default a timeout abandons the instance's other hooks, and a completion does not.
func (n *nodeState) waitWithinHookTimeout(end time.Time) workers.Result {
	if deadline := n.record.Current.GetHookDeadline(); !deadline.IsZero() {
		end = record.GetEarliest(end, deadline.Add(-completionLead))
	}
	return workers.WaitUntil(end, n.now)
}

// hookIgnoresPods reports whether there is no Node to look at, or CORDON_ONLY leaves its pods on it.
func (n *nodeState) hookIgnoresPods() bool {
	return n.node.Name == "" || n.drain != nil && n.drain.session == nil
}

func (n *nodeState) waitForCompletionDelay(_ context.Context, progress stageProgress) workers.Result {
	return n.waitWithinHookTimeout(progress.since.Add(n.Hooks.CompletionDelay))
}

// waitForDeregistration gives load balancers time to stop using an excluded Node.
func (n *nodeState) waitForDeregistration(_ context.Context, progress stageProgress) workers.Result {
	if !n.ExcludeFromLoadBalancers || n.excludedAt.IsZero() && !n.Cache.HasLoadBalancerTargets() {
		return done
	}
	return n.waitWithinHookTimeout(cmp.Or(n.excludedAt, progress.since).Add(n.DeregistrationDelay))
}

// completeHook completes one hook, if a live list confirms that the pods have left.
func (n *nodeState) completeHook(ctx context.Context, _ stageProgress) workers.Result {
	hook := n.record.Current[slices.IndexFunc(n.record.Current, record.Entry.IsOwnPendingHook)]
	nodes, isDrained := n.Cache.ListInstanceNodes(&n.node.Meta), hasNoMovablePods
	if n.hookIgnoresPods() {
		nodes = nil
	} else if n.drain != nil {
		isDrained = n.drain.session.IsDrained
	}
	completed, result := n.hookTask.StartOrCollect(n.Hooks.NewRunner(workers.Normal, n.enqueue), n.now, func() (record.Entry, error) {
		for _, node := range nodes {
			if pods, err := n.listReachableLivePods(ctx, node.Name); err != nil {
				n.Log.RateLimited.Error("cannot complete a lifecycle hook; retrying", zap.String("node", node.Name), zap.Error(err))
				return hook, err
			} else if !isDrained(pods) {
				return hook, errors.New("a live list shows pods on " + node.Name + " that must be evicted")
			}
		}
		if err := leader.CheckTerm(ctx); err != nil {
			return hook, err
		}
		return hook, n.Hooks.Complete(ctx, cloud.Hook{Instance: n.id, Group: hook.Group, Name: hook.Ref})
	})
	if result.Done {
		n.record.Current = n.record.Current.CompleteHook(completed)
	}
	return result
}
