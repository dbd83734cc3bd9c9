package termination

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// nodeStages is the life of a Node. Every reconcile runs the stages from the
// top and stops at the first that is not done, so each must be idempotent. It
// then writes the Node's condition.
//
// The Node's record is the annotation that lists its notices. Its marks are the
// cordon, taints, labels and annotations that spotdrain sets. A pod is released
// when it is detached from its ReplicaSet, so that its replacement starts first.
var nodeStages = []stage{
	(*nodeState).computePlan,              // What do the Node's notices require now?
	(*nodeState).admitDrain,               // A voluntary drain needs a slot in VOLUNTARY_BUDGET, and no pause.
	(*nodeState).excludeFromLoadBalancers, // As soon as no pod depends on the Node for its traffic.
	(*nodeState).deferTaints,              // Beside Cluster API, a taint starts a second drain.
	(*nodeState).confirmInstanceStopped,   // Only a stopped instance gets the out-of-service taint.
	(*nodeState).applyMarks,               // Write the cordon and the marks decided above, or remove them.
	(*nodeState).cancelUnlessDraining,     // A Node that is not to be drained stops here.
	(*nodeState).waitForOwnCordon,         // If the Node's patch keeps failing, go on without it.
	(*nodeState).waitForCordons,           // Let the other interrupted Nodes be cordoned first.
	(*nodeState).drainPods,                // Release and evict the pods, and report the result.
	(*nodeState).stopUnlessHookPending,    // A Node without a terminate hook of ours stops here.
	(*nodeState).waitForVolumes,           // For at most NODE_TERMINATION_GRACE_PERIOD.
	(*nodeState).waitForCompletionDelay,   // For COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS.
	(*nodeState).waitForDeregistration,    // For DEREGISTRATION_DELAY after the exclusion.
	(*nodeState).completeHook,             // Auto Scaling then terminates the instance.
}

// deletedNodeStages replace nodeStages for a terminate hook that has no Node.
var deletedNodeStages = []stage{
	(*nodeState).waitForPodGarbageCollection, // Deleting a Node does not stop its pods.
	(*nodeState).stopUnlessHookPending,
	(*nodeState).waitForVolumes,
	(*nodeState).waitForCompletionDelay,
	(*nodeState).completeHook,
}

const (
	recheckInterval  = 2 * time.Second
	minNameReuseTime = 30 * time.Second
	// maxTaintDelay leaves a second of the ten for the patch.
	maxTaintDelay = 9 * time.Second
	// instancePollInterval is how often EC2 is asked whether an instance has stopped.
	instancePollInterval = 10 * time.Second
)

var done = workers.Result{Done: true}

// computePlan works out what the Node's notices require now. A Node that has
// left NODE_SELECTOR has no notices, so the later stages undo its drain.
func (n *nodeState) computePlan(context.Context, stageProgress) workers.Result {
	selected, status := n.Cache.IsSelected(n.node), nodepatch.GetNodeStatus(n.node)
	n.readRecord()
	rec := n.record.Current.Expire(status, n.Policy, n.now)
	if n.desired = (nodepatch.Marks{Record: n.node.Record}); !selected {
		n.record, rec, n.desired.Record = record.Tracker{}, nil, ""
	} else if n.record.NeedsWrite(rec) {
		n.desired.Record = rec.Encode(n.id)
	}
	n.plan = rec.GetPlan(n.Policy, n.now)
	if n.isRecordUnreadable() && n.node.IsDraining() && !status.Uncordoned {
		n.plan.Mode = record.Urgent // The drain label replaces the record; a kubelet cannot forge it.
	}
	// The owner annotation is removed last, so that a restart finishes the clean-up.
	// A release that was in flight when the drain ended may still take effect.
	requestTimeout := workers.WaitUntil(n.drainEndedAt.Add(cluster.RequestTimeout), n.now)
	n.desired.Owned = len(rec) > 0 || n.node.Owner == n.Nodes.Owner &&
		(n.node.IsDraining() || n.node.Condition.Reason != "" || !requestTimeout.Done || n.hasReleasedPods(n.node))
	return workers.Result{Done: true, RequeueAt: record.GetEarliest(n.plan.NextChange, requestTimeout.RequeueAt)}
}

// admitDrain decides whether the Node is to be drained. An urgent drain always
// is. A voluntary one needs a Ready Node and a slot in VOLUNTARY_BUDGET, which
// is not granted during a pause or outside VOLUNTARY_SCHEDULE.
func (n *nodeState) admitDrain(context.Context, stageProgress) workers.Result {
	n.desired.Mode, n.desired.Notices = n.plan.Mode, n.plan.Active
	if n.plan.Mode != record.Voluntary || nodepatch.IsVoluntary(n.node) {
		return done
	}
	slot := slotNodeNotReady
	if isReadyAndNotDeleting(n.node) {
		slot = n.requestSlot(cmp.Or(n.plan.Deadline, n.plan.Primary.Time))
	}
	if n.admission = slot; slot.isRefused() {
		n.desired.Mode = record.None
	}
	// A drain that was urgent goes on while its request is pending.
	if slot == slotRequested && n.node.IsDraining() {
		n.desired.Mode = record.Urgent
	}
	return workers.Result{Done: slot != slotRequested || n.node.IsDraining()}
}

// excludeFromLoadBalancers decides on the exclusion label. The last Nodes that
// load balancers can use never get it, since they would then have no target.
func (n *nodeState) excludeFromLoadBalancers(context.Context, stageProgress) workers.Result {
	if !nodepatch.IsExcluded(n.node) {
		n.excludedAt = time.Time{}
	} else if n.excludedAt.IsZero() {
		n.excludedAt = n.now
	}
	n.desired.ExcludeFromLoadBalancers = n.ExcludeFromLoadBalancers &&
		(nodepatch.IsExcluded(n.node) || n.drain != nil && n.drain.session != nil && !n.drain.status.NeedsTraffic && n.Cache.HasLoadBalancerTargets())
	return done
}

// deferTaints delays the taints of a Cluster API Node, because a taint deletes
// its Machine and cannot be undone. An interruption waits until the pods are
// released, for at most maxTaintDelay. A voluntary drain must have succeeded.
func (n *nodeState) deferTaints(context.Context, stageProgress) (result workers.Result) {
	switch d := n.drain; {
	case !n.node.ClusterAPI:
	case d == nil:
		n.desired.DeferTaints = true
	case n.plan.Mode == record.Voluntary:
		n.desired.DeferTaints = d.status.RemainingCount > 0 || d.session == nil && !n.CordonOnly
	case d.plan.Primary.GetKey() != n.plan.Primary.GetKey():
		n.desired.DeferTaints = true // The status is that of the previous notice.
	case d.status.ReleasesPending:
		result = workers.WaitUntil(d.startedAt.Add(maxTaintDelay), n.now)
		n.desired.DeferTaints = !result.Done
	}
	result.Done = true
	return result
}

// confirmInstanceStopped decides on the out-of-service taint. The taint
// force-detaches volumes, so only a definite response from EC2 changes it.
func (n *nodeState) confirmInstanceStopped(context.Context, stageProgress) workers.Result {
	if !n.OutOfService || n.CordonOnly || n.plan.Mode < record.Voluntary {
		return done
	}
	if n.desired.OutOfService = nodepatch.IsOutOfService(n.node); n.node.Ready && !n.desired.OutOfService && !n.isPastDeadline() {
		return done
	}
	instance, retryAt, err := n.ec2.Get(n.EC2, n.id, n.now.Add(time.Second-instancePollInterval), n.enqueue)
	if err == nil {
		n.desired.OutOfService = instance.Stopped
	}
	return workers.Result{Done: true, RequeueAt: record.GetEarliest(retryAt, n.now.Add(instancePollInterval))}
}

// applyMarks starts the patch that sets or removes the cordon, the taints and
// the load balancer exclusion. It does not wait: until the patch succeeds, the
// later stages follow the record that the Node already has.
func (n *nodeState) applyMarks(ctx context.Context, _ stageProgress) workers.Result {
	node, desired := n.node, n.desired
	if n.isUnmarked() || n.Nodes.BuildPatch(node, desired).IsEmpty() || n.isRecordUnreadable() && n.desired.Mode != record.None {
		if n.plan.Mode != record.Voluntary || n.desired.Mode == record.Voluntary || !isReadyAndNotDeleting(node) {
			n.syncSlot(n.occupiesSlot())
		}
		return done
	}
	if n.desired.Record != node.Record && n.record.Current != nil {
		n.plan = n.record.Current.GetPlan(n.Policy, n.now)
	}
	requeueAt := n.patchTask.Start(n.newRunner(n.NodePatches, workers.Normal, recheckInterval), n.now, func() error { return n.Nodes.ApplyMarks(ctx, node, desired) })
	return workers.Result{Done: true, RequeueAt: requeueAt}
}

// cancelUnlessDraining is the last stage for a Node that is not to be drained.
// It ends any drain and cleans up its released pods.
func (n *nodeState) cancelUnlessDraining(ctx context.Context, _ stageProgress) workers.Result {
	if n.plan.Mode >= record.Voluntary && n.node.IsDraining() {
		return done
	}
	if n.endDrain(ctx, false); n.desired.Mode < record.Voluntary {
		n.setCondition(n.getIdleCondition())
	}
	return workers.Result{RequeueAt: n.cleanUpReleasedPods(ctx)}
}

func (n *nodeState) cleanUpReleasedPods(ctx context.Context) (requeueAt time.Time) {
	if !n.hasReleasedPods(n.node) {
		return requeueAt
	}
	node, runner := n.node, n.newRunner(n.Requests, workers.Normal, 15*time.Second)
	return n.restoreTask.Start(runner, n.now, func() error {
		return n.scheduler.CleanUpReleasedPods(ctx, node, func(w drain.Warning) { n.reportWarning(ctx, w) })
	})
}

// waitForCordons waits until the other Nodes of a storm are cordoned, so that
// no replacement is scheduled to them.
func (n *nodeState) waitForCordons(ctx context.Context, progress stageProgress) workers.Result {
	timeout := n.getCordonTimeout(progress.since)
	if n.drain != nil && n.isCordonOnly() == (n.drain.session == nil) {
		return done
	}
	n.endDrain(ctx, false)
	// While cordons queue for a worker, evictions would only take their CPU.
	if n.Barrier.CountOutstanding() > n.Workers {
		timeout *= 2
	}
	if result := workers.WaitUntil(progress.since.Add(timeout), n.now); !result.Done && !n.isCordonOnly() && n.Barrier.GetDelay() > 0 {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.atBarrier = true
		n.Enqueue(barrierKey)
		return result
	}
	if n.drain = (&nodeDrain{startedAt: progress.since}); !n.isCordonOnly() {
		// No other instance can have taken the Node's name so soon after the notice.
		justCordoned := !n.startedByPreviousLeader && n.now.Sub(n.plan.Primary.Time) < minNameReuseTime
		n.drain.session = n.scheduler.StartSession(ctx, n.node.Meta, justCordoned, n.enqueue)
		n.beginTracking()
	}
	return done
}

// getCordonTimeout returns how long a drain may wait for a cordon, starting at since.
func (n *nodeState) getCordonTimeout(since time.Time) time.Duration {
	if n.plan.Deadline.IsZero() {
		return nodepatch.MaxBarrierDelay
	}
	return min(nodepatch.MaxBarrierDelay, n.plan.Deadline.Sub(since)/20)
}

// drainPods moves the pods (see drain.decide) and reports on them. It is done
// while no pod has to leave.
func (n *nodeState) drainPods(ctx context.Context, _ stageProgress) workers.Result {
	var status drain.Status
	if session := n.drain.session; session != nil {
		goal := drain.Goal{
			Voluntary: n.plan.Mode == record.Voluntary, Rebalance: n.plan.IsRebalanceOnly(),
			Deadline: n.plan.Deadline, UrgentSince: n.plan.GetUrgentSince(), Enforced: n.plan.Enforced, HookPending: slices.ContainsFunc(n.record.Current, record.Entry.IsPendingHook),
			Orderly: n.plan.Orderly, Disruptive: n.plan.Disruptive,
			Terminating: slices.ContainsFunc(n.record.Current, record.Entry.IsTerminateHook), HookDeadline: n.record.Current.GetHookDeadline(),
			ClusterAPI: n.node.ClusterAPI, MachineDeleting: n.node.ClusterAPI && nodepatch.IsTainted(n.node), ForeignDrain: n.node.IsDisruptedByKarpenter(),
			CheckTraffic: n.ExcludeFromLoadBalancers && !nodepatch.IsExcluded(n.node),
		}
		if goal.Voluntary {
			goal.Deadline = time.Time{} // The drain becomes urgent well before it.
		}
		if n.drain.interruption.SetDeadline(record.GetEarliest(goal.Deadline, goal.HookDeadline)); n.isPastDeadline() {
			n.drain.interruption.End(true)
		}
		status = session.Reconcile(goal, n.now)
	} else {
		status.RequeueAt = n.cleanUpReleasedPods(ctx)
	}
	// The stages that decide on the marks come earlier, so they see a new status in the next reconcile.
	previous, drained := n.drain.status, status.RemainingCount == 0
	isNewNotice := n.drain.plan.Mode == record.None || n.drain.plan.Primary.GetKey() != n.plan.Primary.GetKey()
	if (n.ExcludeFromLoadBalancers || n.node.ClusterAPI || n.plan.Mode == record.Voluntary) && (isNewNotice || drained != (previous.RemainingCount == 0) || status.HasMovedAll() != previous.HasMovedAll() ||
		status.NeedsTraffic != previous.NeedsTraffic || status.ReleasesPending != previous.ReleasesPending) {
		status.RequeueAt = n.now
	}
	n.drain.status = drain.Status{RemainingCount: status.RemainingCount, ProtectedCount: status.ProtectedCount, NeedsTraffic: status.NeedsTraffic, ReleasesPending: status.ReleasesPending}
	status.RequeueAt = record.GetEarliest(status.RequeueAt, n.confirmMoves(ctx))
	return n.ignoreUnreachablePods(workers.Result{Done: drained, RequeueAt: record.GetEarliest(n.reportProgress(ctx, status), status.RequeueAt)})
}
