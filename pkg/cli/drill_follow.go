package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// reactionTimeout allows for one redelivery of the message, or one change of leader.
	reactionTimeout = 25 * time.Second
	followInterval  = 100 * time.Millisecond
)

// RequireLeader returns an error if the Lease exists and nobody renews it, so
// that no drill waits in the queue for the daemon's next start.
func (i *Installation) RequireLeader(ctx context.Context) error {
	if holder, err := i.getLeader(ctx); i.readErr == nil && err == nil && holder == "" {
		return fmt.Errorf("no daemon would act, since no replica is renewing Lease %s; nothing was sent", i.Lease)
	}
	return nil
}

// Run sends the drill and measures its cost as the daemon does, until every
// workload has recovered or timeout has passed. It fails if no daemon acts.
func (d *Drill) Run(ctx context.Context, timeout time.Duration, progress io.Writer) (DrillResult, error) {
	// An interrupt ends the wait, but not the tracking that the report needs.
	tracking, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	missing, err := d.client.ListMissingPermissions(ctx, types.NamespacedName{}, nil)
	if err == nil {
		err = d.client.LoadPods(ctx, "") // Any prompt may have waited for long.
	}
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(missing, func(p cluster.Permission) bool { return p.Verb == "watch" && p.EffectIfMissing == "" }) {
		return nil, errors.New("following a drill needs watch on Nodes, pods and PDBs; --wait=false only sends it")
	}
	go d.client.Watch(tracking, missing)
	tracker := availability.NewTracker(tracking, availability.Dependencies{
		Cache: d.cache, API: d.client, Limiter: workers.NewConcurrencyLimiter(maxConcurrentReads), Metrics: d.metrics, Notify: func(availability.Notification) {},
	})
	go tracker.Run()
	startedAt := time.Now()
	deadline := startedAt.Add(min(timeout, notice.SpotNoticePeriod-time.Second))
	for _, n := range d.nodes {
		n.pods, n.interruption = d.listMovablePods(n.Node), tracker.Begin(&cluster.Meta{Name: n.Node}, startedAt)
		n.interruption.SetDeadline(deadline)
	}
	if _, err := d.Send(ctx); err != nil {
		return nil, err
	}
	if n := d.waitForNodes(ctx, startedAt.Add(min(timeout, reactionTimeout)), d.hasDaemonActed); n != nil {
		return nil, d.explainInaction(n)
	}
	_, _ = fmt.Fprintln(progress, "The daemon is draining. Waiting for the workloads to recover.")
	d.waitForNodes(ctx, deadline, func(n *DrillNode) bool { return len(d.listRemainingPods(n)) == 0 })
	// The workloads of pods that stay are reported as they are now, since the drill's end would restore them.
	for _, n := range d.nodes {
		if remaining := d.listRemainingPods(n); len(remaining) > 0 {
			n.interruption.SetDeadline(time.Now())
			d.finishNode(n, remaining)
		}
	}
	d.waitForNodes(ctx, startedAt.Add(timeout), func(n *DrillNode) bool { return n.Availability != nil || n.interruption.GetReport(nil).Final })
	for _, n := range d.nodes {
		if n.Availability == nil {
			d.finishNode(n, nil)
		}
	}
	return d.nodes, nil
}

// waitForNodes returns nil once every Node meets condition, or else one that does not at deadline.
func (d *Drill) waitForNodes(ctx context.Context, deadline time.Time, condition func(*DrillNode) bool) *DrillNode {
	for pending := slices.Clone(d.nodes); ; workers.Sleep(ctx, followInterval) {
		if pending = slices.DeleteFunc(pending, condition); len(pending) == 0 {
			return nil
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return pending[0]
		}
	}
}

func (d *Drill) isRecorded(n *DrillNode) bool {
	node := d.cache.GetNode(n.Node)
	if node == nil || !node.IsDraining() {
		return false
	}
	rec, _ := record.Decode(node.Record, n.Instance, time.Now())
	return slices.ContainsFunc(rec, func(e record.Entry) bool { return e.Kind == notice.Drill && e.IsLive() })
}

// hasDaemonActed reports whether the leader has begun the drain. A standby only cordons.
func (d *Drill) hasDaemonActed(n *DrillNode) bool {
	node := d.cache.GetNode(n.Node)
	return node != nil && d.isRecorded(n) && (node.Condition.Reason != "" || len(n.pods) == 0 || slices.ContainsFunc(n.pods, func(pod *cluster.Pod) bool {
		current := d.cache.Pods.Get(pod.UID)
		return current == nil || current.IsTerminating() || current.Release != nil
	}))
}

func (d *Drill) explainInaction(n *DrillNode) error {
	if d.isRecorded(n) {
		return fmt.Errorf("no daemon acted: node %s is cordoned, but no leader has begun to drain it; run spotdrain check", n.Node)
	}
	if !d.sources.Queue {
		return fmt.Errorf("no daemon acted: node %s is not cordoned. Either none holds Lease %s, or the node is outside its NODE_SELECTOR; run spotdrain check", n.Node, d.lease)
	}
	return fmt.Errorf("no daemon acted: node %s is not cordoned. Either none reads this queue, or the node is outside its NODE_SELECTOR or lacks the managed tag; run spotdrain check. A daemon that receives the drill within two minutes will still drain the node", n.Node)
}

func (d *Drill) listRemainingPods(n *DrillNode) []*cluster.Pod {
	return slices.DeleteFunc(slices.Clone(n.pods), func(pod *cluster.Pod) bool {
		current := d.cache.Pods.Get(pod.UID)
		return current == nil || current.IsTerminating() || current.Finished
	})
}

func (d *Drill) finishNode(n *DrillNode, remaining []*cluster.Pod) {
	report, departureCounts := n.interruption.GetReport(nil), map[drain.Departure]int{}
	for _, pod := range n.pods {
		if slices.Contains(remaining, pod) {
			n.RemainingPods = append(n.RemainingPods, pod.String())
		} else {
			departureCounts[drain.GetDeparture(pod)]++
		}
	}
	report.Pods = availability.PodCounts{
		Saved: departureCounts[drain.Saved], NotRecreated: departureCounts[drain.NoController], JobsCutOff: departureCounts[drain.JobCutOff], Remaining: len(remaining),
	}
	n.Availability = &report
}
