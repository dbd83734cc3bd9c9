package termination

import (
	"context"
	"fmt"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// blockedMessageTTL is how long a Blocked condition may name a pod that has since left.
const blockedMessageTTL = 10 * time.Second

// getIdleCondition returns the condition of a Node that is not being drained.
func (n *nodeState) getIdleCondition() cluster.Condition {
	switch n.plan.Mode {
	case record.Scheduled:
		return newCondition(cluster.Scheduled, n.plan.Primary, "Pods stay until "+formatTime(n.plan.Primary.Deadline.Add(-n.Policy.GetMaintenanceLead(n.plan.Primary)))+".")
	case record.Voluntary:
		return newCondition(cluster.Waiting, n.plan.Primary, n.explainWait())
	default:
		return cluster.Condition{}
	}
}

// updateDrainCondition sets the condition of a Node that is being drained.
func (n *nodeState) updateDrainCondition(status drain.Status) (requeueAt time.Time) {
	d, current := n.drain, *n.condition.Load()
	isUnchanged := current.Reason == cluster.Blocked && current.NoticeKey == d.plan.Primary.GetKey() && len(status.NewlyBlocked) == 0
	reason, message := cluster.Draining, "Pods are leaving."
	switch {
	case d.overdue.Reason != "":
		n.setCondition(d.overdue)
		return requeueAt
	case d.session == nil && !n.CordonOnly:
		reason, message = cluster.Cordoned, "Pods stay, since ON_REBALANCE is cordon."
	case d.session == nil:
		reason, message = cluster.Cordoned, "Pods stay, since CORDON_ONLY is set."
	case status.RemainingCount == 0 && len(status.Blocked) == 0:
		reason, message = cluster.Drained, "Every pod has left."
	case status.RemainingCount == 0:
		reason, message = cluster.Drained, "Every pod has left but "+drain.Summarize(status.Blocked)+"."
	case len(status.Blocked) == 0:
	case isUnchanged && len(status.Blocked) == d.blockedCount:
		return requeueAt
	case isUnchanged && n.now.Before(d.conditionExpiry):
		return d.conditionExpiry // Pods that leave one by one do not cost a write each.
	default:
		reason, message = cluster.Blocked, "Blocked: "+drain.Summarize(status.Blocked)+"."
	}
	d.blockedCount = len(status.Blocked)
	if condition := newCondition(reason, d.plan.Primary, message); condition != current {
		n.setCondition(condition)
		d.conditionExpiry = n.now.Add(blockedMessageTTL)
	}
	return requeueAt
}

// setCondition sets the desired condition, and the gauge of Nodes by reason.
func (n *nodeState) setCondition(condition cluster.Condition) {
	if old := n.condition.Swap(&condition); old.Reason != "" {
		n.Metrics.Nodes.WithLabelValues(string(old.Reason)).Dec()
	}
	if condition.Reason != "" {
		n.Metrics.Nodes.WithLabelValues(string(condition.Reason)).Inc()
	}
}

// writeCondition starts a write if the Node's condition is not the desired one.
func (n *nodeState) writeCondition(ctx context.Context) (requeueAt time.Time) {
	node, desired := n.node, *n.condition.Load()
	undecided := n.drain == nil && n.desired.Mode >= record.Voluntary
	// In a storm, the cordon and its Event already say that pods are leaving.
	redundant := desired.Reason == cluster.Draining && node.Condition.Reason == "" && n.drain.startedWithRequestBacklog
	if !n.WriteCondition || desired == node.Condition || undecided || redundant {
		return requeueAt
	}
	return n.conditionTask.Start(n.newRunner(n.Requests, workers.Background, time.Minute), n.now, func() error {
		return n.Nodes.SetCondition(ctx, node, *n.condition.Load())
	})
}

func newCondition(reason cluster.Reason, primary record.Entry, message string) cluster.Condition {
	return cluster.Condition{Reason: reason, NoticeKey: primary.GetKey(), Message: describeNotice(primary) + message}
}

// describeNotice returns the first sentence of a condition's or an Event's message.
func describeNotice(e record.Entry) string {
	switch reason := nthcompat.GetNames(e.Kind).Reason; {
	case e.Kind == "":
		return "The notice on this node cannot be read. "
	case e.Deadline.IsZero():
		return fmt.Sprintf("%s of %s. ", reason, formatTime(e.Time))
	default:
		return fmt.Sprintf("%s with deadline %s. ", reason, formatTime(e.Deadline))
	}
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
