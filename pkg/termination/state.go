package termination

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// nodeState is what the leader holds about one Node between reconciles.
type nodeState struct {
	*Controller
	id     notice.InstanceID
	node   *cluster.Node
	record record.Tracker
	// wasUnmarked is isUnmarked as of the previous reconcile.
	wasUnmarked bool
	// startedByPreviousLeader is set if the Node's drain began under an earlier leader.
	startedByPreviousLeader bool
	enqueue                 func()
	progress                []stageProgress
	// drain is nil unless the Node is being drained, and drainEndedAt is when it last was.
	drain        *nodeDrain
	drainEndedAt time.Time
	// excludedAt is when this leader first saw the Node excluded from load balancers.
	excludedAt time.Time
	hookTask   workers.Task[record.Entry]
	ec2        cloud.Lookup

	retainedVolumes retainedVolumes

	patchTask, restoreTask, conditionTask workers.Task[struct{}]
	// condition is the desired one. A queued write reads the latest.
	condition atomic.Pointer[cluster.Condition]

	// Controller.mu guards these, which the keys that span Nodes read.
	atBarrier    bool
	slot         slotState
	slotPriority time.Time

	// The first stages set these for the later ones.
	now       time.Time
	plan      record.Plan
	admission slotState
	desired   nodepatch.Marks
}

// stage is one step in the life of a Node. It must not block.
type stage func(*nodeState, context.Context, stageProgress) workers.Result

// stageProgress is a stage's history. It is reset when an earlier stage is not done.
type stageProgress struct {
	// since is when the stage was first reached.
	since time.Time
	// done is its result in the previous reconcile.
	done bool
}

// runStages runs stages in order until one is not done. It returns the earliest requeue time.
func (n *nodeState) runStages(ctx context.Context, stages []stage) (requeueAt time.Time) {
	for i, run := range stages {
		if i == len(n.progress) {
			n.progress = append(n.progress, stageProgress{since: n.now})
		}
		result := run(n, ctx, n.progress[i])
		requeueAt = record.GetEarliest(requeueAt, result.RequeueAt)
		if n.progress[i].done = result.Done; !result.Done {
			n.progress = n.progress[:i+1]
			break
		}
	}
	return requeueAt
}

// endDrain reports the drain's result, unless that has been done, and closes
// it. nodeDeleted says that the pods still on the Node are lost.
func (n *nodeState) endDrain(ctx context.Context, nodeDeleted bool) {
	if n.drain == nil {
		return
	}
	if n.drain.session != nil {
		n.drain.interruption.End(nodeDeleted)
	}
	if !n.drain.reported {
		n.reportResult(ctx, nodeDeleted)
	}
	n.closeSession()
	n.drain, n.drainEndedAt, n.startedByPreviousLeader = nil, n.now, false
}

// closeSession removes the Node from the scheduler and the gauges.
func (n *nodeState) closeSession() {
	if n.drain != nil && n.drain.session != nil {
		n.drain.session.Close()
	}
	n.setCondition(cluster.Condition{})
}

// isCordonOnly reports whether the pods are to stay on the cordoned Node.
func (n *nodeState) isCordonOnly() bool {
	return n.CordonOnly || n.Policy.OnRebalance == record.CordonOnRebalance && n.plan.IsRebalanceOnly()
}

func (n *nodeState) isRecordUnreadable() bool {
	return n.record.Err != nil && len(n.record.Current) == 0
}

func (n *nodeState) isPastDeadline() bool { return n.plan.Enforced && !n.now.Before(n.plan.Deadline) }

func (n *nodeState) newRunner(limiter *workers.ConcurrencyLimiter, class workers.Class, maxBackoff time.Duration) workers.Runner {
	return workers.Runner{Limiter: limiter, Class: class, MaxBackoff: maxBackoff, Enqueue: n.enqueue}
}
