package termination

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// budgetRecheckInterval is how often refused drains are reconsidered without an
// event: a pause ends, a schedule opens, and a percentage grows with the cluster.
const budgetRecheckInterval = 5 * time.Second

// slotState is a Node's claim on VOLUNTARY_BUDGET. A slot is occupied from the
// moment it is granted, which is before the cache can show the drain.
type slotState uint8

const (
	slotNone slotState = iota
	slotRequested
	slotGranted
	// The rest are refusals.
	slotBudgetFull
	slotPaused
	slotOffSchedule
	slotNodeNotReady
)

func (s slotState) isRefused() bool { return s > slotGranted }

func isReadyAndNotDeleting(node *cluster.Node) bool { return node.Ready && !node.Deleting }

func isInVoluntaryDrain(node *cluster.Node) bool {
	return nodepatch.IsVoluntary(node) && isReadyAndNotDeleting(node)
}

// occupiesSlot reports whether the Node counts against VOLUNTARY_BUDGET. It
// stops once the pods that may leave have left and their replacements are Ready.
func (n *nodeState) occupiesSlot() bool {
	d := n.drain
	recovered := d != nil && d.session != nil && d.plan.Mode == record.Voluntary && d.movesConfirmed
	return isInVoluntaryDrain(n.node) && !recovered
}

// confirmMoves keeps the Node's slot until a live list shows no pod that the cache
// lacks. After a broken watch, the cache can make a Node look empty.
func (n *nodeState) confirmMoves(ctx context.Context) (requeueAt time.Time) {
	d, nodeName := n.drain, n.node.Name
	if n.desired.Mode != record.Voluntary || n.plan.Mode != record.Voluntary || d.session == nil || !d.status.HasMovedAll() {
		d.movesConfirmed = false
		return time.Time{}
	}
	if d.movesConfirmed {
		return time.Time{}
	}
	_, result := d.confirmTask.StartOrCollect(n.newRunner(n.Requests, workers.Normal, 5*time.Second), n.now, func() (none struct{}, _ error) {
		pods, err := n.API.ListLivePods(ctx, nodeName)
		for _, pod := range pods {
			if cached := n.Cache.Pods.Get(pod.UID); cached == nil || cached.NodeName != nodeName {
				return none, fmt.Errorf("the cache lacks pod %s", pod)
			}
		}
		return none, err
	})
	d.movesConfirmed = result.Done
	return result.RequeueAt
}

// explainWait says why a voluntary drain has not been admitted.
func (n *nodeState) explainWait() string {
	switch n.admission {
	case slotPaused:
		return "Voluntary drains are paused until `spotdrain resume`."
	case slotOffSchedule:
		return "Waiting for VOLUNTARY_SCHEDULE to allow a drain."
	default:
		return "Waiting for room in the budget of " + n.VoluntaryBudget.String() + " of nodes for voluntary drains, which only a Ready node can take."
	}
}

// requestSlot returns the state of the Node's request. The earliest priority is granted first.
func (n *nodeState) requestSlot(priority time.Time) slotState {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.slotPriority = priority; n.slot == slotNone {
		n.slot = slotRequested
		n.Enqueue(voluntaryBudgetKey)
	}
	return n.slot
}

// syncSlot withdraws any request, and keeps a slot only if occupied is set.
func (n *nodeState) syncSlot(occupied bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.slot == slotGranted && !occupied {
		n.Enqueue(voluntaryBudgetKey)
	}
	if n.slot = slotNone; occupied {
		n.slot = slotGranted
	}
}

// reconcileVoluntaryBudget grants the free slots, and refuses the other requests.
func (c *Controller) reconcileVoluntaryBudget() (requeueAt time.Time) {
	limit, _ := intstr.GetScaledValueFromIntOrPercent(&c.VoluntaryBudget, c.Cache.CountSelectedNodes(), false)
	c.mu.Lock()
	defer c.mu.Unlock()
	freeCount, requests := max(limit, 1), []*nodeState{}
	for _, n := range c.nodes {
		if n.slot == slotGranted {
			freeCount--
		} else if n.slot != slotNone && c.slotsCounted {
			requests = append(requests, n)
		}
	}
	refusal := slotBudgetFull
	switch {
	case c.Paused.Load():
		freeCount, refusal = 0, slotPaused
	case !c.VoluntarySchedule.IsOpen(time.Now()):
		freeCount, refusal = 0, slotOffSchedule
	}
	slices.SortFunc(requests, func(a, b *nodeState) int { return a.slotPriority.Compare(b.slotPriority) })
	for i, n := range requests {
		slot := slotGranted
		if i >= freeCount {
			slot, requeueAt = refusal, time.Now().Add(budgetRecheckInterval)
		}
		if n.slot != slot {
			n.slot = slot
			n.enqueue()
		}
	}
	return requeueAt
}

// countInheritedSlots lists the voluntary drains that earlier leaders admitted,
// which the cache may not show yet. No slot is granted before it has succeeded.
func (c *Controller) countInheritedSlots(ctx context.Context) {
	for failureCount := 1; ctx.Err() == nil; failureCount++ {
		nodes, err := c.API.RefreshNodes(ctx, metav1.ListOptions{LabelSelector: nodepatch.VoluntarySelector})
		if err != nil {
			c.Log.RateLimited.Warn("cannot list Nodes; voluntary drains wait", zap.Error(err))
			workers.Sleep(ctx, workers.GetBackoff(failureCount, 5*time.Second))
			continue
		}
		for _, node := range nodes {
			if c.isSelectedOrOwned(node) && isInVoluntaryDrain(node) {
				c.getNodeState(node.Instance).syncSlot(true)
				c.Enqueue(node.Instance) // Its reconcile frees the slot if the drain has just ended.
			}
		}
		c.mu.Lock()
		c.slotsCounted = true
		c.mu.Unlock()
		c.Enqueue(voluntaryBudgetKey)
		return
	}
}
