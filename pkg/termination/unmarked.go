package termination

import (
	"cmp"
	"context"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// isUnmarked reports whether the Node has an urgent notice that ingest keeps
// failing to write. ingest goes on trying, so the leader sends no patch.
func (n *nodeState) isUnmarked() bool { return n.node.UnwrittenRecord != "" }

// readRecord updates n.record from the Node's annotation, or from the record that it should have.
func (n *nodeState) readRecord() {
	if n.wasUnmarked && !n.isUnmarked() {
		n.record = record.Tracker{} // The tracker would take this for a lost annotation.
	}
	n.wasUnmarked = n.isUnmarked()
	_ = n.record.Update(cmp.Or(n.node.UnwrittenRecord, n.node.Record), n.id, n.now) // ingest logs the error.
}

// waitForOwnCordon gives the patch of an unmarked Node time to succeed. After
// that, evicting without a cordon is better than losing the pods.
func (n *nodeState) waitForOwnCordon(ctx context.Context, progress stageProgress) workers.Result {
	if !n.isUnmarked() || n.node.Unschedulable || n.drain != nil || progress.done {
		return done
	}
	result := workers.WaitUntil(progress.since.Add(n.getCordonTimeout(progress.since)), n.now)
	if result.Done {
		n.Log.Sampled.Error("cannot cordon a node; draining it regardless", logs.NewInstanceField(n.id, n.node.Name))
		n.Events.RecordNodeEvent(ctx, n.node, report.Event{
			Warning: true, Reason: "CordonError", Key: describeNotice(n.plan.Primary),
			Message: describeNotice(n.plan.Primary) + "The node's patch keeps failing, so new pods may still be scheduled to it. spotdrain's log has the error.",
		})
	}
	return result
}

// describeCordon returns the second sentence of the Event that starts a drain.
func (n *nodeState) describeCordon() string {
	if n.isUnmarked() && !n.node.Unschedulable {
		return "The node is drained without a cordon."
	}
	return "The node is cordoned."
}
