package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

var datasource = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

// newDashboard returns a builder with the variables and the top rows that both
// dashboards share.
func newDashboard(uid, title string, namespace *dashboard.QueryVariableBuilder) *dashboard.DashboardBuilder {
	return dashboard.NewDashboardBuilder(title).
		Uid(uid).
		Tags([]string{"spotdrain"}).
		Time("now-6h", "now").
		Refresh("30s").
		Tooltip(dashboard.DashboardCursorSyncCrosshair).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Type("prometheus")).
		// "All" also matches series with no cluster label.
		WithVariable(newLabelVariable("cluster", `{job="spotdrain"}`).IncludeAll(true).AllValue(".*")).
		WithVariable(namespace).
		WithRow(dashboard.NewRowBuilder("Did applications notice?")).
		WithPanel(newStatPanel("Ready-seconds lost", "One Ready pod that a workload lacked for one second, because of a drain.",
			queryTotal("ready_seconds_lost_total", ""), newThresholds("green", newThreshold(1, "orange")))).
		WithPanel(newStatPanel("Workloads not recovered", "Workloads that still lack Ready pods now, after their node's deadline.",
			"sum("+selectSeries("unrecovered_workloads")+")", newThresholds("green", newThreshold(1, "red")))).
		WithPanel(newStatPanel("Notice to replacement Ready", "The 90th percentile. Above two minutes, a spot node is gone first.",
			queryRecoveryTime(""), newThresholds("green", newThreshold(90, "orange"), newThreshold(120, "red"))).
			Unit(units.Seconds).NoValue("No drains")).
		WithPanel(newStatPanel("Outages", "Workloads that had no Ready pod for a time, or never recovered.",
			queryTotalOf(`spotdrain_workloads_total{outcome=~"Unavailable|NotRecovered", `+installationSelector[1:], ""), newThresholds("green", newThreshold(1, "red")))).
		WithRow(dashboard.NewRowBuilder("Did we lose a pod, and how close was it?")).
		WithPanel(newStatPanel("Pods lost", "Pods that had not left when their node was taken.",
			queryTotal("pods_lost_total", ""), newThresholds("green", newThreshold(1, "red")))).
		WithPanel(newStatPanel("Smallest margin", "The least time between the end of a drain and its deadline, rounded down to a histogram bucket.",
			queryMinMargin("$__range", ""), newThresholds("text", newThreshold(0, "red"), newThreshold(10, "orange"), newThreshold(30, "green"))).
			Unit(units.Seconds).NoValue("No deadlines")).
		WithPanel(newStatPanel("Pods saved", "Pods that left a noticed node in time, and that their controller replaces.",
			queryTotal("pods_saved_total", ""), newThresholds("green"))).
		WithPanel(newStatPanel("Nodes gone without notice", "Nodes deleted with pods on them and no notice. Their pods are not counted as lost.",
			queryTotal("nodes_vanished_total", ""), newThresholds("green", newThreshold(1, "orange"))))
}

func newLabelVariable(label, selector string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(label).
		Datasource(datasource).
		Query(dashboard.StringOrMap{String: new("label_values(up" + selector + ", " + label + ")")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).
		Sort(dashboard.VariableSortAlphabeticalAsc)
}

func newNamespaceVariable() *dashboard.QueryVariableBuilder {
	return newLabelVariable("namespace", `{job="spotdrain", cluster=~"$cluster"}`)
}

// newStatPanel builds a single-value panel, a quarter of the page wide.
func newStatPanel(title, description, expr string, thresholds *dashboard.ThresholdsConfigBuilder) *stat.PanelBuilder {
	return stat.NewPanelBuilder().
		Title(title).
		Description(description).
		Datasource(datasource).
		Span(6).Height(4).
		Decimals(0).
		Orientation(common.VizOrientationAuto).
		Thresholds(thresholds).
		GraphMode(common.BigValueGraphModeNone).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		WithTarget(prometheus.NewDataqueryBuilder().RefId("A").Expr(expr).Instant())
}

func newThresholds(base string, steps ...dashboard.Threshold) *dashboard.ThresholdsConfigBuilder {
	return dashboard.NewThresholdsConfigBuilder().
		Mode(dashboard.ThresholdsModeAbsolute).
		Steps(append([]dashboard.Threshold{{Color: base}}, steps...))
}

func newThreshold(from float64, color string) dashboard.Threshold {
	return dashboard.Threshold{Value: &from, Color: color}
}

// formatRefID returns the refId of a panel's query at index i: A, B, C and so on.
func formatRefID(i int) string { return string(rune('A' + i)) }

// query is a PromQL expression and its legend.
type query struct{ legend, expr string }

// newGraphPanel builds a time series panel, a third of the page wide.
func newGraphPanel(title, unit string, queries ...query) *timeseries.PanelBuilder {
	panel := timeseries.NewPanelBuilder().
		Title(title).
		Datasource(datasource).
		Span(8).Height(8).
		Unit(unit).
		Min(0).
		FillOpacity(10).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).
			DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom))
	for i, q := range queries {
		panel.WithTarget(prometheus.NewDataqueryBuilder().RefId(formatRefID(i)).Expr(q.expr).LegendFormat(q.legend).Range())
	}
	return panel
}
