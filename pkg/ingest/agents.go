package ingest

import (
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
)

// hasNewAgentReport reports whether a change brings a report that may hold a notice.
// A Node with a record is reconciled at every change anyway.
func (c *Controller) hasNewAgentReport(old, node *cluster.Node) bool {
	return c.options.ReadAgents && node.Agent.Reason != "" && node.Agent.Reason != notice.AgentHasNoNotice &&
		(old == nil || old.Agent != node.Agent || old.Instance != node.Instance || !c.Cache.IsSelected(old))
}

// readAgentReport replaces the inbox's notices from the agent if its report has changed.
// They need no acknowledgement and no store, since every replica sees the condition.
func (in *instance) readAgentReport(node *cluster.Node) {
	if !in.options.ReadAgents || node.Agent.Report == in.agentReport || node.Agent.Report == "" {
		return
	}
	in.agentReport = node.Agent.Report
	report, err := notice.DecodeAgentReport(in.agentReport)
	if err == nil && !node.AcceptsAgentInstance(report.Instance) {
		err = fmt.Errorf("it is about instance %s", report.Instance)
	}
	if err != nil {
		in.Metrics.Notices.WithLabelValues(noKind, string(outcomeInvalid)).Inc()
		in.Log.Sampled.Warn("ignoring an agent's report", logs.NewInstanceField(in.id, node.Name), zap.Error(err))
		return
	}
	report.Instance = in.id
	notices := report.ListNotices()
	for _, e := range in.record.Current {
		if report.Complete && isAgentMaintenance(e) && !slices.ContainsFunc(notices, func(n notice.Notice) bool { return n.Ref == e.Ref }) {
			// The event's own time, so that the agent's clock alone orders it before a later one.
			notices = append(notices, notice.Notice{Kind: e.Kind, Instance: in.id, ID: e.ID, Ref: e.Ref, Time: e.Time, Deadline: e.Deadline, Closed: true})
		}
	}
	for _, p := range in.inbox {
		p.done = p.done || p.fromAgent
	}
	for _, n := range notices {
		// The report is on the Node itself, so neither the managed tag nor a limit on the queue's notices applies.
		in.inbox = append(in.inbox, &pendingNotice{Notice: n, fromAgent: true, sentAt: in.now, receivedAt: in.now})
	}
}

func isAgentMaintenance(e record.Entry) bool {
	return e.IsLive() && e.Kind == notice.Maintenance && notice.IsFromMetadata(e.Ref)
}
