package ingest

import (
	"context"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
)

const (
	// hookNodeTimeout is how long a hook waits for its Node, and how long a
	// deleted Node's instance is known to have been this cluster's.
	hookNodeTimeout = time.Hour
	// registrationTimeout is how long an instance with the cluster tag may take
	// to register before its terminate hook is completed without a drain.
	registrationTimeout = 30 * time.Second
)

// reconcileWithoutNode handles an instance that belongs to another cluster, has
// yet to register, or has lost its Node.
func (in *instance) reconcileWithoutNode(ctx context.Context) {
	hadNode := in.nodeName != ""
	if hadNode && in.deletedAt.IsZero() {
		in.deletedAt = in.now
	}
	in.record.Current = in.record.Current.Expire(record.NodeStatus{}, in.options.Policy, in.now)
	for _, p := range in.inbox {
		switch {
		case !p.needsRecording():
		case p.fromAgent:
			p.finish(in.Metrics, outcomeNoNode)
		case (p.Kind == notice.TerminateHook || p.WarmPool) && in.belongsToCluster(p):
			if in.validateNotice(ctx, p, nil) {
				in.finishRecorded(in.addInMemory(p), in.record.Current, false)
			}
		case p.Kind == notice.Start && (hadNode || len(in.inbox) == 1):
			in.addInMemory(p).finish(in.Metrics, outcomeIgnored) // Every instance starts before it has a Node.
		case p.Kind == notice.Stop && hadNode:
			p.finish(in.Metrics, outcomeIgnored)
		case !p.Kind.IsHook() && in.options.DedicatedQueue, in.requeueUnlessReached(in.getExpiry(p)):
			p.finish(in.Metrics, outcomeNoNode)
		}
	}
	if !slices.ContainsFunc(in.record.Current, record.Entry.IsPendingHook) && (!hadNode || in.requeueUnlessReached(in.deletedAt.Add(hookNodeTimeout))) {
		in.clearNode()
	}
	in.reconcileHooks(ctx, nil, in.record.Current)
}

func (in *instance) addInMemory(p *pendingNotice) (a addedNotice) {
	a.pendingNotice = p
	in.record.Current, a.effect = in.record.Current.Add(p.Notice, record.NodeStatus{}, in.options.Policy, in.now)
	return a
}

// getExpiry returns when a notice stops waiting. It counts from when the
// message was sent, so that restarts and replicas agree.
func (c *Controller) getExpiry(p *pendingNotice) time.Time {
	if p.Kind.IsHook() {
		return p.sentAt.Add(hookNodeTimeout)
	}
	return p.sentAt.Add(c.options.NodeWait)
}

// belongsToCluster reports whether this cluster should complete a hook that has
// no Node. The managed tag cannot tell, because every cluster's default is the same.
// Nor can a dedicated queue, if EventBridge forwards the hooks of the whole account.
func (in *instance) belongsToCluster(p *pendingNotice) bool {
	if in.nodeName != "" || in.options.DedicatedQueue && p.Direct {
		return true
	}
	if !in.options.ClusterTag || !in.requeueUnlessReached(p.sentAt.Add(min(registrationTimeout, in.options.NodeWait))) {
		return false
	}
	ec2, err := in.describeInstance(p.receivedAt)
	return err == nil && ec2.InCluster
}
