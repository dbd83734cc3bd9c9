package load

import (
	"context"
	"fmt"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// interruptedNode is a node that gets a notice.
type interruptedNode struct {
	node       string
	instanceID string
	noticeTime time.Time
	hook       *fakeaws.Hook // nil unless the notice is a lifecycle hook
}

func (n *interruptedNode) getDeadline() time.Time {
	return n.noticeTime.Truncate(time.Second).Add(fakeaws.SpotNoticePeriod)
}

// indexInterruptedNodes returns the interrupted nodes by name.
func (t *trial) indexInterruptedNodes() map[string]*interruptedNode {
	byName := make(map[string]*interruptedNode, len(t.interrupted))
	for _, n := range t.interrupted {
		byName[n.node] = n
	}
	return byName
}

// indexDeadlines returns the interrupted nodes' deadlines by node name.
func (t *trial) indexDeadlines() map[string]time.Time {
	deadlines := make(map[string]time.Time, len(t.interrupted))
	for _, n := range t.interrupted {
		deadlines[n.node] = n.getDeadline()
	}
	return deadlines
}

// getHookCompletionTime returns when a node's hook was completed, or zero.
func (t *trial) getHookCompletionTime(n *interruptedNode) time.Time {
	return t.aws.(*fakeBackend).GetHookStatus(*n.hook).CompletedAt
}

// noticeBatch is a set of notices that are sent together.
type noticeBatch struct {
	at     time.Time
	nodes  []string
	bodies []string
}

// scheduleNotices builds the notices in advance, outside the measured interval.
func (t *trial) scheduleNotices() []noticeBatch {
	batches := []noticeBatch{{at: t.start}}
	if t.opts.Workload == Foreign {
		for _, instance := range newInstances(t.opts.Foreign) {
			batches[0].bodies = append(batches[0].bodies, fakeaws.NewSpotInterruptionEvent(instance.ID, t.start))
		}
	}
	spread := t.opts.getNoticeSpread()
	for i, n := range t.interrupted {
		if spread > 0 && i > 0 {
			batches = append(batches, noticeBatch{at: t.start.Add(spread * time.Duration(i) / time.Duration(len(t.interrupted)))})
		}
		batch := &batches[len(batches)-1]
		n.noticeTime = batch.at
		batch.nodes, batch.bodies = append(batch.nodes, n.node), append(batch.bodies, t.buildNotice(n))
	}
	return batches
}

func (t *trial) buildNotice(n *interruptedNode) string {
	if t.opts.Workload != Hooks || t.daemon == nil {
		return fakeaws.NewSpotInterruptionEvent(n.instanceID, n.noticeTime)
	}
	n.hook = new(t.aws.(*fakeBackend).StartHook(fakeaws.Hook{InstanceID: n.instanceID, Time: n.noticeTime}))
	return n.hook.FormatEvent()
}

// deliverNotices sends each batch at its scheduled time, to the queue, the floor or the instances' metadata.
func (t *trial) deliverNotices(ctx context.Context, batches []noticeBatch) error {
	return forEach(ctx, len(batches), len(batches), func(ctx context.Context, i int) error {
		if err := sleep(ctx, time.Until(batches[i].at)); err != nil {
			return err
		}
		if t.floor != nil {
			return t.floor.drainNodes(ctx, batches[i].nodes)
		}
		if t.agents != nil {
			for _, node := range batches[i].nodes {
				t.agents[node].metadata.Interrupt(batches[i].at.Add(fakeaws.SpotNoticePeriod))
			}
			return nil
		}
		if err := t.aws.sendMessages(ctx, batches[i].bodies); err != nil {
			return fmt.Errorf("send notices: %w", err)
		}
		return nil
	})
}
