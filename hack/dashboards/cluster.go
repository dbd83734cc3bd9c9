package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const clusterUID = "spotdrain-cluster"

// newClusterDashboard builds the dashboard of one installation.
func newClusterDashboard() *dashboard.DashboardBuilder {
	return newDashboard(clusterUID, "spotdrain / Cluster", newNamespaceVariable()).
		WithRow(dashboard.NewRowBuilder("Workloads")).
		WithPanel(newGraphPanel("Ready-seconds lost per minute", units.Short,
			query{"{{workload_namespace}}", queryRatePerMinute("namespace_ready_seconds_lost_total", "workload_namespace") + " > 0"}).NoValue("None")).
		WithPanel(newGraphPanel("Workloads that lack Ready pods", units.Short,
			query{"{{state}}", queryPeak("impaired_workloads", "state")},
			query{"not recovered", queryPeak("unrecovered_workloads", "")})).
		WithPanel(newLatencyPanel("From notice to replacement Ready", "recovery_duration_seconds")).
		WithRow(dashboard.NewRowBuilder("Pods")).
		WithPanel(newGraphPanel("Pods saved and lost per minute", units.Short,
			query{"saved", queryRatePerMinute("pods_saved_total", "")},
			query{"not saved: {{cause}}", queryRatePerMinute("pods_disrupted_total", "cause")},
			query{"lost: {{cause}}", queryRatePerMinute("pods_lost_total", "cause") + " > 0"})).
		WithPanel(newGraphPanel("Blocked pods", units.Short,
			query{"{{cause}}", queryPeak("blocked_pods", "cause") + " > 0"}).NoValue("None")).
		WithPanel(newGraphPanel("Replacements per minute", units.Short,
			query{"{{outcome}}", queryRatePerMinute("replacements_total", "outcome")})).
		WithRow(dashboard.NewRowBuilder("Notices and nodes")).
		WithPanel(newGraphPanel("Notices per minute", units.Short,
			query{"{{kind}}: {{outcome}}", queryRatePerMinute("notices_total", "kind, outcome") + " > 0"},
			query{"hooks completed", queryRatePerMinute("hooks_completed_total", "")})).
		WithPanel(newGraphPanel("Nodes with a notice", units.Short,
			query{"{{state}}", queryPeak("nodes", "state")})).
		WithPanel(newGraphPanel("Deadline margin", units.Seconds,
			query{"median", queryQuantile(.5, "deadline_margin_seconds")},
			query{"closest call", queryMinMargin("$__rate_interval", "")})).
		WithPanel(newGraphPanel("Interruptions per minute by zone", units.Short,
			query{"{{zone}}", queryRatePerMinute("interruptions_total", "zone")})).
		WithPanel(newGraphPanel("Interruptions per minute by instance type", units.Short,
			query{"{{instance_type}}", queryRatePerMinute("interruptions_total", "instance_type")})).
		WithPanel(newGraphPanel("Blocked pods by namespace", units.Short,
			query{"{{workload_namespace}}", queryPeak("namespace_blocked_pods", "workload_namespace") + " > 0"}).NoValue("None")).
		WithRow(dashboard.NewRowBuilder("Latency by stage")).
		WithPanel(newLatencyPanel("In the queue", "queue_delay_seconds")).
		WithPanel(newLatencyPanel("From receipt to cordon", "cordon_duration_seconds")).
		WithPanel(newLatencyPanel("Draining", "drain_duration_seconds")).
		WithRow(dashboard.NewRowBuilder("The daemon")).
		WithPanel(newGraphPanel("Workers and backlog", units.Short,
			query{"workers", queryPeak("workers", "")},
			query{"busy", queryPeak("workers_busy", "")},
			query{"waiting {{queue}}", queryPeak("backlog", "queue")})).
		WithPanel(newGraphPanel("Kubernetes API requests per minute", units.Short,
			query{"{{code}}", queryRatePerMinute("api_requests_total", "code")})).
		WithPanel(newGraphPanel("AWS and webhook failures per minute", units.Short,
			query{"{{operation}}", queryRatePerMinute("aws_errors_total", "operation")},
			query{"webhook", queryRatePerMinute("webhook_failures_total", "")})).
		WithPanel(newGraphPanel("Leader", units.Short, query{"{{pod}}", selectSeries("leader")})).
		WithPanel(newGraphPanel("Time since the last poll", units.Seconds, query{"{{pod}}", queryPollAge("pod")})).
		WithPanel(newGraphPanel("Memory", units.BytesIEC, query{"{{pod}}", "process_resident_memory_bytes" + installationSelector}))
}

func newLatencyPanel(title, histogram string) *timeseries.PanelBuilder {
	return newGraphPanel(title, units.Seconds,
		query{"median", queryQuantile(.5, histogram)},
		query{"99th percentile", queryQuantile(.99, histogram)})
}
