package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

// installationLabels lists the labels that identify an installation.
const installationLabels = "cluster, namespace"

// newFleetDashboard builds the dashboard of many installations, such as hosted control planes.
func newFleetDashboard() *dashboard.DashboardBuilder {
	queryTopTen := func(expr string) query {
		return query{"{{cluster}} {{namespace}}", "topk(10, " + expr + " > 0)"}
	}
	return newDashboard("spotdrain-fleet", "spotdrain / Fleet", newNamespaceVariable().Multi(true).IncludeAll(true).AllValue(".*")).
		WithRow(dashboard.NewRowBuilder("Installations")).
		WithPanel(newInstallationsTable()).
		WithRow(dashboard.NewRowBuilder("The ten busiest")).
		WithPanel(newGraphPanel("Ready-seconds lost per minute", units.Short, queryTopTen(queryRatePerMinute("ready_seconds_lost_total", installationLabels))).NoValue("None")).
		WithPanel(newGraphPanel("Pods lost per minute", units.Short, queryTopTen(queryRatePerMinute("pods_lost_total", installationLabels))).NoValue("None")).
		WithPanel(newGraphPanel("Notices per minute", units.Short, queryTopTen(queryRatePerMinute("notices_total", installationLabels))).NoValue("None"))
}

// newInstallationsTable builds a table with a row for each installation, linked
// to the cluster dashboard.
func newInstallationsTable() *table.PanelBuilder {
	const lossColumn = "Ready-seconds lost"
	panel := table.NewPanelBuilder().
		Title("Worst first").
		Datasource(datasource).
		Span(24).Height(12).
		Decimals(0).
		SortBy([]cog.Builder[common.TableSortByFieldState]{common.NewTableSortByFieldStateBuilder().DisplayName(lossColumn).Desc(true)}).
		OverrideByName("namespace", []dashboard.DynamicConfigValue{{Id: "links", Value: []map[string]string{{
			"title": "Open this installation",
			"url": "/d/" + clusterUID + "?${datasource:queryparam}&${__url_time_range}" +
				"&${cluster:queryparam}&var-namespace=${__data.fields.namespace}",
		}}}})

	// Grafana calls a query's column "Value #" and its refId.
	names := map[string]string{}
	for i, column := range []query{
		{lossColumn, queryTotal("ready_seconds_lost_total", installationLabels)},
		{"Not recovered now", "sum by (" + installationLabels + ") (" + selectSeries("unrecovered_workloads") + ")"},
		{"Notice to Ready (s)", queryRecoveryTime(installationLabels)},
		{"Pods lost", queryTotal("pods_lost_total", installationLabels)},
		{"Smallest margin (s)", queryMinMargin("$__range", installationLabels)},
		{"Pods saved", queryTotal("pods_saved_total", installationLabels)},
		{"Nodes gone without notice", queryTotal("nodes_vanished_total", installationLabels)},
		{"Blocked now", "sum by (" + installationLabels + ") (" + selectSeries("blocked_pods") + ")"},
		{"Replicas up", "sum by (" + installationLabels + ") (up" + installationSelector + ")"},
		{"Leaders", "sum by (" + installationLabels + ") (" + selectSeries("leader") + ")"},
		{"Since last poll (s)", queryPollAge(installationLabels)},
	} {
		names["Value #"+formatRefID(i)] = column.legend
		panel.WithTarget(prometheus.NewDataqueryBuilder().RefId(formatRefID(i)).Expr(column.expr).Format(prometheus.PromQueryFormatTable).Instant())
	}
	return panel.
		WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: map[string]any{
			"excludeByName": map[string]bool{"Time": true},
			"renameByName":  names,
		}})
}
