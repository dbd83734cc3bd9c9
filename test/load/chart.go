package load

import (
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/template"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

//go:embed chart.svg.tmpl
var chartSource string

var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

// The plot's size. The template puts its origin at the bottom left.
const plotWidth, plotHeight = 680, 280

var colors = map[string]string{FloorName: "#8b949e", BaselineName: "#8250df", SpotdrainName: "#0969da", PeerName: "#d1570a"}

// variantColors are assigned to the --variant handlers in order.
var variantColors = []string{"#1a7f37", "#bf3989", "#9a6700"}

func (o Options) getColor(handlerName string) string {
	if i := slices.Index(o.Variants, handlerName); i >= 0 {
		return variantColors[i%len(variantColors)]
	}
	return colors[handlerName]
}

type chartData struct {
	Title, Subtitle string
	Width, Height   int
	XTicks, YTicks  []tick
	Deadline        int
	DeadlineLabel   string
	Lines           []line
}

type tick struct{ Value, Position int }

type line struct {
	Label, Color           string
	LegendX                int
	Remaining, Unsignalled string // points
}

// renderChart plots the remaining pods over time, as SVG.
func (r *Report) renderChart() (string, error) {
	deadline := fakeaws.SpotNoticePeriod.Seconds()
	seconds, label, pods := deadline, "deadline", 1
	for _, result := range r.Results {
		pods = max(pods, result.Pods)
	}
	if r.Options.Workload == Trickle {
		seconds, label = deadline+r.Options.Duration.Seconds(), "first deadline"
	}
	step := computeTickStep(pods)
	top := (pods + step - 1) / step * step
	x := func(s float64) float64 { return s / seconds * plotWidth }
	y := func(n int) float64 { return float64(-n) / float64(top) * plotHeight }

	data := chartData{
		Title:    r.Options.FormatTitle() + ": pods still on interrupted nodes",
		Subtitle: fmt.Sprintf("Dashed: not yet signalled. Pods take %s to stop. Kubernetes %s, %d cores.", r.Options.Shutdown, r.Kubernetes, r.Cores),
		Width:    plotWidth, Height: plotHeight, Deadline: int(x(deadline)), DeadlineLabel: label,
	}
	for s := 0; s <= int(seconds); s += computeTickStep(int(seconds)) {
		data.XTicks = append(data.XTicks, tick{s, int(x(float64(s)))})
	}
	for n := 0; n <= top; n += step {
		data.YTicks = append(data.YTicks, tick{n, int(y(n))})
	}
	for i, result := range r.Results {
		var remaining, unsignalled strings.Builder
		for _, p := range result.Curve {
			if p.Seconds <= seconds {
				fmt.Fprintf(&remaining, "%.1f,%.1f ", x(p.Seconds), y(p.Remaining))
				fmt.Fprintf(&unsignalled, "%.1f,%.1f ", x(p.Seconds), y(p.Unsignalled))
			}
		}
		data.Lines = append(data.Lines, line{
			Label: fmt.Sprintf("%s: %s lost", result.Name, formatFraction(result.Lost, result.Pods)),
			Color: r.Options.getColor(result.Name), LegendX: i * plotWidth / max(3, len(r.Results)),
			Remaining: remaining.String(), Unsignalled: unsignalled.String(),
		})
	}
	var svg strings.Builder
	err := chartTemplate.Execute(&svg, data)
	return svg.String(), err
}

// computeTickStep returns 1, 2 or 5 times a power of ten, for at most six steps.
func computeTickStep(limit int) int {
	for power := 0; ; power++ {
		for _, digit := range []int{1, 2, 5} {
			if step := digit * int(math.Pow10(power)); 6*step >= limit {
				return step
			}
		}
	}
}
