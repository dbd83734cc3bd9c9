package termination

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// nodeDrain is a Node's drain under one leader. Each primary notice has its
// start and its result reported once.
type nodeDrain struct {
	// movesConfirmed is set once a live list agrees that a voluntary drain has moved every pod.
	movesConfirmed bool
	confirmTask    workers.Task[struct{}]

	// session and interruption are nil if the Node is only cordoned.
	session *drain.Session
	// interruption measures the cost, from trackedSince. resumed is set if an earlier leader began the drain.
	interruption *availability.Interruption
	trackedSince time.Time
	resumed      bool
	podCounts    availability.PodCounts
	// plan and status are those of the last reconcile that drained.
	status                     drain.Status
	plan                       record.Plan
	startedAt, conditionExpiry time.Time
	// blockedCount is how many pods the condition names.
	blockedCount int
	// overdue is the condition to keep once pods have been lost.
	overdue cluster.Condition
	// reported is set once the primary notice's result has been reported.
	reported, startedWithRequestBacklog bool
}

// reportProgress reports what has changed since the last reconcile.
func (n *nodeState) reportProgress(ctx context.Context, status drain.Status) (requeueAt time.Time) {
	d, previous := n.drain, n.drain.plan
	if d.plan = n.plan; previous.Mode == record.None {
		n.reportStart(ctx)
	} else if previous.Primary.GetKey() != n.plan.Primary.GetKey() {
		d.startedAt = n.now
		n.reportStart(ctx)
	}
	for _, b := range status.NewlyBlocked {
		message := b.Explain(record.GetEarliest(n.plan.Deadline, n.record.Current.GetHookDeadline()), n.now)
		log, logMessage := n.Log.Warn, "a pod is blocked"
		if b.AwaitsReplacement {
			log, logMessage = n.Log.Info, "a pod is waiting for its replacement"
		}
		log(logMessage, logs.NewInstanceField(n.id, n.node.Name), zap.Stringer("pod", b.Pod), zap.String("pdb", b.PDB), zap.String("cause", string(b.Cause)), zap.String("detail", message))
		n.Events.RecordPodEvent(ctx, b.Pod, report.Event{Warning: !b.AwaitsReplacement, Reason: "EvictionBlocked", Message: message, Key: describeNotice(n.plan.Primary) + string(b.Cause) + b.PDB + b.Note})
	}
	for _, w := range status.Warnings {
		n.reportWarning(ctx, w)
	}
	drained, overdue := status.RemainingCount == 0, n.isPastDeadline() && d.overdue.Reason == ""
	if !status.Unverified && (drained && (!d.reported || status.HasNewLoss) || !drained && overdue) {
		n.reportResult(ctx, n.isPastDeadline())
	}
	return n.updateDrainCondition(status)
}

// reportWarning may be called from any goroutine.
func (d *Dependencies) reportWarning(ctx context.Context, w drain.Warning) {
	d.Log.Sampled.Warn("a pod needs its owner's attention", zap.String("node", w.Pod.NodeName), zap.Stringer("pod", w.Pod), zap.String("reason", w.Reason), zap.String("detail", w.Message))
	d.Events.RecordPodEvent(ctx, w.Pod, report.Event{Warning: true, Reason: w.Reason, Message: w.Message})
}

// reportStart reports a new primary notice, unless the Node's condition shows
// that an earlier leader has already reported its result.
func (n *nodeState) reportStart(ctx context.Context) {
	d, stored := n.drain, n.node.Condition
	// A condition without a key can only be about the current notice.
	d.reported = stored.Reason.IsFinal() && (stored.NoticeKey == "" || stored.NoticeKey == d.plan.Primary.GetKey())
	d.overdue, d.conditionExpiry, d.startedWithRequestBacklog = cluster.Condition{}, n.now, n.Requests.CountQueued() > n.MaxInFlight
	if !d.reported {
		n.Metrics.Actions.WithLabelValues("pre-drain", "success").Inc()
		n.getInterruptionCounters(n.node).WithLabelValues(string(d.plan.Primary.Kind)).Inc()
		n.recordNodeEvent(ctx, report.Event{Reason: nthcompat.GetNames(d.plan.Primary.Kind).Reason, Message: describeNotice(d.plan.Primary) + n.describeCordon()})
	} else if stored.Reason == cluster.Overdue {
		d.overdue = stored
	}
}

var departureFields = map[drain.Departure]string{drain.NoController: "notRecreated", drain.JobCutOff: "jobsCutOff", drain.PDBBypassed: "deletedPastPDB"}

// reportResult writes the summary log line, which outlives the Node, the Events
// and the webhook. instanceTerminated says that the pods still on the Node are lost.
func (n *nodeState) reportResult(ctx context.Context, instanceTerminated bool) {
	d, result := n.drain, drain.Result{}
	action, event := "cordon", report.Event{Reason: "Cordon", Message: "The node is cordoned and its pods stay."}
	if d.session != nil {
		result = d.session.CollectResult(instanceTerminated, n.now)
		action, event = "cordon-and-drain", report.Event{Reason: "CordonAndDrain", Message: "The node is drained; " + availability.FormatPodCount(len(result.PodNames)) + " left it."}
	}
	if d.reported && len(result.Lost) == 0 {
		return
	}
	d.reported = true
	post := nthcompat.DrainSummary{Node: n.node, Notice: d.plan.Primary, PodNames: result.PodNames, Complete: len(result.Lost)+len(result.Remaining) == 0}
	cost := availability.Record{Availability: availability.Report{Final: true}}
	if d.session != nil {
		cost = n.collectCost(ctx, result, post)
	}

	duration := n.now.Sub(d.startedAt)
	n.Metrics.DrainTime.Observe(duration.Seconds())
	fields := []zap.Field{logs.NewInstanceField(n.id, n.node.Name), zap.String("kind", string(d.plan.Primary.Kind)),
		zap.Duration("took", duration.Round(time.Millisecond)), zap.Int("saved", result.DepartureCounts[drain.Saved]), zap.Int("lost", len(result.Lost))}
	for _, departure := range []drain.Departure{drain.NoController, drain.JobCutOff, drain.PDBBypassed} {
		if count := result.DepartureCounts[departure]; count > 0 {
			fields = append(fields, zap.Int(departureFields[departure], count))
		}
	}
	fields = append(fields, newCostFields(cost.Availability)...)
	if margin := d.plan.Deadline.Sub(n.now); !d.plan.Deadline.IsZero() {
		fields = append(fields, zap.Duration("margin", margin.Round(time.Millisecond)))
		if d.plan.Enforced && d.session != nil && d.startedAt.Before(d.plan.Deadline) {
			n.Metrics.Margin.Observe(max(margin, 0).Seconds())
		}
	}
	if len(result.Lost) > 0 {
		summary := drain.Summarize(result.Lost)
		event = report.Event{Warning: true, Reason: "CordonAndDrainError", Message: fmt.Sprintf("Lost %s: %s.", availability.FormatPodCount(len(result.Lost)), summary)}
		d.overdue = newCondition(cluster.Overdue, d.plan.Primary, event.Message)
		n.Log.Error("drain ended", append(fields, zap.String("why", summary))...)
		n.Metrics.Actions.WithLabelValues(action, "error").Inc()
	} else {
		if summary := drain.Summarize(result.Remaining); summary != "" {
			fields = append(fields, zap.Int("stayed", len(result.Remaining)), zap.String("why", summary))
			event = report.Event{Reason: "CancelDrain", Message: fmt.Sprintf("The drain ended with %s still on the node: %s.", availability.FormatPodCount(len(result.Remaining)), summary)}
		}
		n.Log.Info("drain ended", fields...)
		n.Metrics.Actions.WithLabelValues(action, "success").Inc()
		n.Metrics.Actions.WithLabelValues("post-drain", "success").Inc()
	}

	if event.Message = strings.TrimSpace(event.Message + " " + cost.Availability.String()); d.session != nil {
		event.GetAnnotations = newRecordAnnotator(cost)
	}
	n.recordNodeEvent(ctx, event)
	for _, b := range result.Lost {
		n.Events.RecordPodEvent(ctx, b.Pod, report.Event{Warning: true, Reason: "PodLost",
			Message: fmt.Sprintf("Pod %s was lost with node %s: %s. %s", b.Pod, b.Pod.NodeName, b.Detail, b.Cause.GetRemedy())})
	}
	post.Availability, post.Description = cost.Availability, describeNotice(d.plan.Primary)+event.Message
	n.Webhook.Send(post)
}

func (n *nodeState) recordNodeEvent(ctx context.Context, event report.Event) {
	event.Key = describeNotice(n.drain.plan.Primary)
	n.Events.RecordNodeEvent(ctx, n.node, event)
}
