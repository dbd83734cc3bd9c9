package load

import (
	"cmp"
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

//go:embed ready_chart.svg.tmpl
var readyChartSource string

var readyChartTemplate = template.Must(template.New("readyChart").Parse(readyChartSource))

// The legend is a table below the plot, with a row for each handler.
const legendTop, legendRowHeight = 408, 22

type readyChartData struct {
	Title, Subtitle, Footer    string
	Width, Height, ImageHeight int
	XTicks, YTicks             []tick
	LegendTop, Deadline        int
	DeadlineLabel              string
	Lines                      []readyLine
}

type readyLine struct {
	Label, Color string
	Points, Area string // Area is the polygon between Points and the desired count
	LegendY      int

	ReadySecondsLost, MaxMissingPods, PodsLost string
}

// renderReadyChart plots the full workload's Ready pods over time, as SVG.
func (r *Report) renderReadyChart() (string, error) {
	o := r.Options
	deadline := fakeaws.SpotNoticePeriod.Seconds()
	seconds, desiredPods := deadline, o.countDesiredPods()
	for _, result := range r.Results {
		seconds = max(seconds, result.Availability.MeasuredSeconds)
	}
	seconds = 10 * math.Ceil(seconds/10)
	x := func(s float64) float64 { return s / seconds * plotWidth }
	y := func(n int) float64 { return float64(-n) / float64(desiredPods) * plotHeight }

	data := readyChartData{
		Title:    fmt.Sprintf("Ready pods while %d of %d nodes are interrupted", o.Nodes, 2*o.Nodes),
		Subtitle: o.describeFullWorkload(),
		Footer: fmt.Sprintf("Shaded: Ready-seconds lost. Surplus pods are not counted. Kubernetes %s with simulated kubelets, %d cores.",
			r.Kubernetes, r.Cores),
		Width: plotWidth, Height: plotHeight, ImageHeight: legendTop + legendRowHeight*len(r.Results) + 42,
		LegendTop: legendTop, Deadline: int(x(deadline)), DeadlineLabel: "instances terminated",
	}
	if o.Spread > 0 {
		data.DeadlineLabel = "first instance terminated"
	}
	for s := 0; s <= int(seconds); s += 30 * computeTickStep(int(seconds)/40) {
		data.XTicks = append(data.XTicks, tick{s, int(x(float64(s)))})
	}
	for n := 0; n <= desiredPods; n += computeTickStep(desiredPods) {
		data.YTicks = append(data.YTicks, tick{n, int(y(n))})
	}

	// The handler that lost least is first in the legend, and is drawn last.
	results := slices.SortedStableFunc(slices.Values(r.Results), func(a, b Result) int {
		return cmp.Compare(a.Availability.ReadySecondsLost, b.Availability.ReadySecondsLost)
	})
	for i, result := range slices.Backward(results) {
		a := result.Availability
		curve := a.Curve
		if a.Recovered { // the run ended early because nothing more would change
			curve = append(slices.Clone(curve), ReadyPoint{seconds, desiredPods})
		}
		var points strings.Builder
		for j, p := range curve {
			if j == 0 || j == len(curve)-1 || p.ReadyPods != curve[j-1].ReadyPods || p.ReadyPods != curve[j+1].ReadyPods {
				fmt.Fprintf(&points, "%.1f,%.1f ", x(p.Seconds), y(p.ReadyPods))
			}
		}
		data.Lines = append(data.Lines, readyLine{
			Label: cmp.Or(o.Labels[result.Name], result.Name), Color: o.getColor(result.Name), LegendY: (i + 1) * legendRowHeight,
			Points:           points.String(),
			Area:             fmt.Sprintf("0,%d %s%.1f,%[1]d", -plotHeight, points.String(), x(curve[len(curve)-1].Seconds)),
			ReadySecondsLost: formatCount(int(math.Round(a.ReadySecondsLost))),
			MaxMissingPods:   formatCount(a.MaxMissingPods),
			PodsLost:         formatCount(result.Lost),
		})
	}
	var svg strings.Builder
	err := readyChartTemplate.Execute(&svg, data)
	return svg.String(), err
}

func (o Options) describeFullWorkload() string {
	scaling := fmt.Sprintf("A new node joins in %.0f s", o.Join.Seconds())
	switch o.Scaling {
	case FixedPool:
		scaling = fmt.Sprintf("A node joins %.0f s after an old one is deleted", o.Join.Seconds())
	case NoScaling:
		scaling = "No node is added"
	}
	return fmt.Sprintf("The cluster is %.0f%% full. %s, and a pod starts in %.0f s.",
		100*float64(o.Pods)/float64(o.Capacity), scaling, o.Startup.Seconds())
}

// formatCount formats a non-negative number with thousands separators.
func formatCount(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", formatCount(n/1000), n%1000)
}
