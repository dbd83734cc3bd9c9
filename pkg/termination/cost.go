package termination

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
)

// beginTracking starts to measure what the Node's drain costs its workloads.
func (n *nodeState) beginTracking() {
	// A voluntary drain may have waited for hours, at no cost.
	noticeAt := n.plan.GetUrgentSince()
	if n.plan.Mode != record.Urgent {
		noticeAt = n.now
	}
	d := n.drain
	d.interruption, d.trackedSince, d.resumed = n.tracker.Begin(&n.node.Meta, noticeAt), n.now, n.startedByPreviousLeader
}

func (c *Controller) getInterruptionCounters(node *cluster.Node) *prometheus.CounterVec {
	return c.Metrics.GetInterruptionCounters(node.Labels.Get(corev1.LabelTopologyZone), node.Labels.Get(corev1.LabelInstanceTypeStable))
}

// collectCost returns the drain's cost so far. If a workload has yet to recover, the
// final cost is reported later, with summary updated.
func (n *nodeState) collectCost(ctx context.Context, result drain.Result, summary nthcompat.DrainSummary) availability.Record {
	d, deps := n.drain, n.Dependencies
	pods := &d.podCounts
	pods.Saved += result.DepartureCounts[drain.Saved]
	pods.NotRecreated += result.DepartureCounts[drain.NoController]
	pods.JobsCutOff += result.DepartureCounts[drain.JobCutOff]
	pods.DeletedPastPDB += result.DepartureCounts[drain.PDBBypassed]
	pods.Lost, pods.Remaining = pods.Lost+len(result.Lost), len(result.Remaining)

	initial := availability.Record{Node: n.node.Name, Instance: n.id, Kind: d.plan.Primary.Kind, StartedAt: d.trackedSince.UTC(), Resumed: d.resumed}
	counts := *pods
	newRecord := func(reportedAt time.Time, cost availability.Report) availability.Record {
		r := initial
		r.Availability, r.ReportedAt = cost, reportedAt.UTC()
		r.Availability.Pods = counts
		return r
	}
	// The time is read first, so that this record sorts before the final one.
	return newRecord(time.Now(), d.interruption.GetReport(func(cost availability.Report) { deps.reportFinalCost(ctx, newRecord(time.Now(), cost), summary) }))
}

// reportFinalCost follows reportResult if a workload was still recovering then. The Node may be gone.
func (d *Dependencies) reportFinalCost(ctx context.Context, r availability.Record, summary nthcompat.DrainSummary) {
	cost := r.Availability
	d.Log.Info("recovery ended", append(newCostFields(cost), logs.NewInstanceField(r.Instance, r.Node), zap.String("kind", string(r.Kind)))...)
	message := strings.TrimSpace(fmt.Sprintf("The drain cost %g Ready-seconds. %s", cost.ReadySecondsLost, cost))
	d.Events.RecordNodeEvent(ctx, summary.Node, report.Event{
		Warning: cost.GetWorstOutcome() != availability.Unaffected, Reason: "RecoveryEnded", Message: message,
		Key: describeNotice(summary.Notice), GetAnnotations: newRecordAnnotator(r),
	})
	if summary.Availability, summary.Description = cost, describeNotice(summary.Notice)+message; d.WebhookFollowUp {
		d.Webhook.Send(summary)
	}
}

func newCostFields(cost availability.Report) []zap.Field {
	fields := []zap.Field{zap.Float64("readySecondsLost", cost.ReadySecondsLost), zap.String("outcome", string(cost.GetWorstOutcome()))}
	if text := cost.String(); text != "" {
		fields = append(fields, zap.String("cost", text))
	}
	return fields
}

func newRecordAnnotator(r availability.Record) func() map[string]string {
	r.Availability = r.Availability.Truncate(availability.MaxRecordWorkloads)
	return func() map[string]string { return map[string]string{availability.RecordAnnotation: r.Encode()} }
}

// reportWorkload writes a workload's result to the log and to an Event on the workload.
func (d *Dependencies) reportWorkload(ctx context.Context, n availability.Notification) {
	log := d.Log.Sampled.Warn
	if n.Outcome == availability.Unaffected {
		log = d.Log.Debug
	}
	log("a workload's availability", zap.String("workload", n.Kind+" "+n.Namespace+"/"+n.Name), zap.String("outcome", string(n.Outcome)),
		zap.Bool("final", n.Final), zap.Float64("readySecondsLost", n.ReadySecondsLost), zap.Stringer("detail", n.Result))
	d.Events.RecordOwnerEvent(ctx, n.Owner, report.Event{
		Warning: n.Outcome != availability.Unaffected, Reason: "Workload" + string(n.Outcome), Key: fmt.Sprint(n.Since.UnixNano(), n.Final),
		Message: fmt.Sprintf("In a node's drain, %s. Ready-seconds lost: %g.", n.Result, n.ReadySecondsLost),
	})
}
