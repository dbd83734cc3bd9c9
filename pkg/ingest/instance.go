package ingest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

var defaultPriority = workers.Priority{Class: workers.Normal}

// updates is what has arrived for an instance since its last reconcile.
type updates struct {
	notices     []*pendingNotice
	deletedNode *cluster.Node
	priority    workers.Priority
	// hadNode stays set once deletedNode has been.
	hadNode bool
}

// instance is the state of one EC2 instance. Apart from updates, only its reconcile touches it.
type instance struct {
	*Controller
	id      notice.InstanceID
	updates updates

	// nodeName is that of its current or last Node. It is empty if it has had none.
	nodeName  string
	deletedAt time.Time
	inbox     []*pendingNotice
	record    record.Tracker
	// agentReport is the last one that has been read.
	agentReport string
	ec2         cloud.Lookup
	hooks       *hookState

	patchFailure   patchFailure
	now, requeueAt time.Time
}

// addedNotice is a notice that has been merged into the record in memory.
type addedNotice struct {
	*pendingNotice
	effect record.Effect
}

// reconcile processes the inbox. It reports whether an urgent cordon is still outstanding.
func (in *instance) reconcile(ctx context.Context, received []*pendingNotice, deletedNode *cluster.Node) (cordonOutstanding bool) {
	in.now, in.requeueAt = time.Now(), time.Time{}
	if deletedNode != nil {
		in.readNode(deletedNode)
		in.agentReport = "" // A recreated Node gets the same report again.
	}
	for _, p := range received {
		in.addToInbox(p)
	}
	node, failureCount := in.Cache.GetNodeByInstance(in.id), in.patchFailure.count
	switch {
	case node == nil:
		in.reconcileWithoutNode(ctx)
	case in.Cache.IsSelected(node):
		in.reconcileWithNode(ctx, node)
		cordonOutstanding = !node.HasDrainLabel() && slices.ContainsFunc(in.inbox, func(p *pendingNotice) bool {
			return p.outcome == "" && p.Kind.EndsInstance() && time.Since(p.receivedAt) < nodepatch.MaxBarrierDelay
		})
	default:
		for _, p := range in.inbox {
			p.finish(in.Metrics, outcomeUnselected)
		}
		in.clearNode()
	}
	if in.patchFailure.count == failureCount {
		in.clearPatchFailure()
	}
	for _, p := range in.inbox {
		in.syncStore(p, node != nil)
	}
	in.removeFinished()
	return cordonOutstanding
}

func (in *instance) reconcileWithNode(ctx context.Context, node *cluster.Node) {
	in.readNode(node)
	in.readAgentReport(node)
	status := nodepatch.GetNodeStatus(node)
	rec := in.record.Current.Expire(status, in.options.Policy, in.now)
	var added []addedNotice
	for _, p := range in.inbox {
		if p.needsRecording() && (p.validated || in.validateNotice(ctx, p, node)) {
			p.validated = true
			// The record carries what EC2 said to the leader, for the webhook.
			a, n, ec2 := addedNotice{pendingNotice: p}, p.Notice, in.ec2.GetLatest()
			n.Group, n.InstanceType = cmp.Or(n.Group, ec2.Group), ec2.Type
			rec, a.effect = rec.Add(n, status, in.options.Policy, in.now)
			added = append(added, a)
		}
	}

	// The Node is also patched if it lacks what this replica remembers, or an urgent drain's marks.
	// Entries that merely expire are left to the leader.
	changed := slices.ContainsFunc(added, func(a addedNotice) bool { return a.effect == record.Changed })
	rec, resolved := in.resolveHooks(ctx, rec)
	plan := rec.GetPlan(in.options.Policy, in.now)
	switch {
	case in.DryRun != nil:
		if in.record.Current = rec; changed {
			in.DryRun(ctx, node, plan)
		}
	case !changed && !resolved && !in.record.NeedsWrite(in.record.Current) && !lacksUrgentMarks(node, plan):
	case in.writeRecord(ctx, node, rec, plan):
		in.record.Current = rec
	default:
		rec, added = in.handlePatchFailure(node, rec, plan), nil
	}
	current := in.Cache.Nodes.Get(node.UID)
	for _, a := range added {
		in.finishRecorded(a, rec, !node.HasDrainLabel() && current != nil && current.HasDrainLabel())
	}
	in.requeue(plan.NextChange)
	in.reconcileHooks(ctx, node, rec)
}

// writeRecord writes rec and the marks that plan requires, in one patch. It
// reports whether the Node now has them.
func (in *instance) writeRecord(ctx context.Context, node *cluster.Node, rec record.Record, plan record.Plan) bool {
	marks := nodepatch.Marks{
		Record: rec.Encode(in.id), Mode: plan.Mode, Notices: plan.Active, Owned: true,
		// These depend on the Node's pods or on EC2, so they are left to the leader.
		DeferTaints: node.ClusterAPI, ExcludeFromLoadBalancers: nodepatch.IsExcluded(node), OutOfService: nodepatch.IsOutOfService(node),
	}
	if plan.Mode == record.Voluntary && !nodepatch.IsVoluntary(node) {
		// Only the leader admits a voluntary drain, so the Node keeps its mode.
		if marks.Mode = record.None; node.HasDrainLabel() {
			marks.Mode = record.Urgent
		}
	}
	if in.Nodes.ApplyPatch(ctx, node, in.Nodes.BuildPatch(node, marks)) != nil {
		return false
	}
	if current := in.Cache.Nodes.Get(node.UID); current != nil && (marks.Record != node.Record && current.Record == node.Record || lacksUrgentMarks(current, plan)) {
		in.Log.RateLimited.Error("cannot mark a node; retrying", logs.NewInstanceField(in.id, node.Name), zap.Error(nodepatch.ErrNoEffect))
		return false
	}
	return true
}

func lacksUrgentMarks(node *cluster.Node, plan record.Plan) bool {
	return plan.Mode == record.Urgent && !node.HasDrainLabel()
}

// finishRecorded counts a notice that is stored in rec, and acknowledges it
// unless it is a hook that has yet to be completed.
func (in *instance) finishRecorded(a addedNotice, rec record.Record, cordoned bool) {
	result := outcomeStale
	switch {
	case a.effect == record.Changed, a.Kind == notice.LaunchHook:
		result = outcomeAccepted
	case a.Kind == notice.Start, in.options.Policy.Ignores(a.Kind):
		result = outcomeIgnored
	case a.effect == record.Duplicate:
		result = outcomeDuplicate
	}
	if result == outcomeAccepted && a.outcome == "" {
		in.Log.Info("accepted a notice", logs.NewInstanceField(in.id, in.nodeName), zap.String("kind", string(a.Kind)), logs.NewDeadlineField(a.Deadline))
		if cordoned {
			in.Metrics.CordonTime.Observe(time.Since(a.receivedAt).Seconds())
		}
	}
	if a.Kind == notice.LaunchHook || a.Kind == notice.TerminateHook && rec.HasPendingHook(a.Ref) {
		a.setOutcome(in.Metrics, result)
	} else {
		a.finish(in.Metrics, result)
	}
}

func (in *instance) readNode(node *cluster.Node) {
	in.nodeName, in.deletedAt = node.Name, time.Time{}
	if err := in.record.Update(node.Record, in.id, in.now); err != nil {
		in.Log.Sampled.Warn("cannot read a Node's record", logs.NewInstanceField(in.id, node.Name), zap.Error(err))
	}
}

func (in *instance) clearNode() {
	in.nodeName, in.deletedAt, in.record, in.agentReport = "", time.Time{}, record.Tracker{}, ""
}

func (in *instance) enqueue() { in.Enqueue(in.id) }

func (in *instance) requeue(at time.Time) { in.requeueAt = record.GetEarliest(in.requeueAt, at) }

// requeueUnlessReached reports whether a time has come, and otherwise requeues the instance for it.
func (in *instance) requeueUnlessReached(at time.Time) bool {
	result := workers.WaitUntil(at, in.now)
	in.requeue(result.RequeueAt)
	return result.Done
}
