package termination

import (
	"context"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// unreachableTimeout is how long a hook waits for a kubelet that has stopped
// reporting. It exceeds the default grace period, so that most such drains end as usual.
const unreachableTimeout = 35 * time.Second

// waitForKubelet is done once node has been unreachable for unreachableTimeout.
func waitForKubelet(node *cluster.Node, now time.Time) workers.Result {
	if node == nil || !node.Unreachable {
		return workers.Result{}
	}
	return workers.WaitUntil(time.Unix(node.ReadyChangedAt, 0).Add(unreachableTimeout), now)
}

// ignoreUnreachablePods lets a hook pass drainPods, whose result is given, once
// the only pods left are those that no kubelet will stop.
func (n *nodeState) ignoreUnreachablePods(result workers.Result) workers.Result {
	if result.Done || !slices.ContainsFunc(n.record.Current, record.Entry.IsOwnPendingHook) {
		return result
	}
	wait := workers.WaitUntil(n.drain.startedAt.Add(unreachableTimeout), n.now)
	if wait.Done {
		pods, requeueAt := n.excludeUnreachablePods(n.Cache.ListPodsOnInstance(&n.node.Meta), n.now)
		wait = workers.Result{Done: n.drain.session.IsDrained(pods), RequeueAt: requeueAt}
	}
	return workers.Result{Done: wait.Done, RequeueAt: record.GetEarliest(result.RequeueAt, wait.RequeueAt)}
}

// excludeUnreachablePods removes from pods those that are out of service on an
// unreachable Node. A Ready pod stays, since its PDB may still count on it.
func (d *Dependencies) excludeUnreachablePods(pods []*cluster.Pod, now time.Time) (_ []*cluster.Pod, requeueAt time.Time) {
	pods = slices.DeleteFunc(pods, func(pod *cluster.Pod) bool {
		result := waitForKubelet(d.Cache.GetNode(pod.NodeName), now)
		requeueAt = record.GetEarliest(requeueAt, result.RequeueAt)
		return result.Done && (pod.IsTerminating() || !pod.Ready)
	})
	return pods, requeueAt
}

// listReachableLivePods is excludeUnreachablePods for a live read of a Node and its pods. It blocks.
func (d *Dependencies) listReachableLivePods(ctx context.Context, nodeName string) ([]*cluster.Pod, error) {
	if node := d.Cache.GetNode(nodeName); node != nil && node.Unreachable {
		if _, err := d.API.RefreshNodes(ctx, cluster.SelectByName(nodeName)); err != nil {
			return nil, err
		}
	}
	pods, err := d.API.ListLivePods(ctx, nodeName)
	pods, _ = d.excludeUnreachablePods(pods, time.Now())
	return pods, err
}
