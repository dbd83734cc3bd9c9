package load

import (
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

const (
	progressBarWidth = 10
	// logInterval is how often progress is printed where a line cannot be redrawn.
	logInterval = 10 * time.Second
)

// display shows one handler's progress: on a terminal as one line that is
// redrawn, and elsewhere as a line every logInterval.
type display struct {
	out         io.Writer
	name        string
	width       int // of the terminal; 0 if out is not one
	lineOpen    bool
	lastPrinted time.Time
}

// newDisplay returns a handler's display. Handlers that run in parallel share
// out, so they cannot redraw a line.
func newDisplay(out io.Writer, name string, opts Options) *display {
	nameWidth := 0
	for _, h := range opts.listHandlers() {
		nameWidth = max(nameWidth, len(h.name))
	}
	d := &display{out: out, name: fmt.Sprintf("%-*s", nameWidth, name)}
	if file, ok := out.(*os.File); ok && !opts.Parallel {
		d.width, _, _ = term.GetSize(int(file.Fd())) // fails if it is not a terminal
	}
	return d
}

func (d *display) printStep(description string) {
	d.print("%s %s\n", d.name, description)
}

func (d *display) printProgress(r Result, elapsed, limit time.Duration, last bool) {
	if d.width == 0 && !last && time.Since(d.lastPrinted) < logInterval {
		return
	}
	d.lastPrinted = time.Now()
	passed := int(math.Ceil(progressBarWidth * min(1, elapsed.Seconds()/limit.Seconds())))
	line := fmt.Sprintf("%s [%-*s] %3.0f/%.0fs", d.name, progressBarWidth, strings.Repeat("#", passed), elapsed.Seconds(), limit.Seconds())
	if a := r.Availability; a != nil {
		line += fmt.Sprintf("  Ready %d/%d  Ready-seconds lost %.0f  nodes added %d",
			a.Curve[len(a.Curve)-1].ReadyPods, a.DesiredPods, a.ReadySecondsLost, a.NodesAdded)
	} else if r.Cordoned.Total > 0 {
		line += fmt.Sprintf("  cordoned %d  signalled %d  gone %d/%d", r.Cordoned.Reached, r.Signalled.Reached, r.Gone.Reached, r.Pods)
	}
	if d.width == 0 {
		d.print("%s\n", line)
		return
	}
	const clearLine = "\r\x1b[K"
	d.print(clearLine+"%.*s", d.width-1, line)
	d.lineOpen = true
}

func (d *display) endLine() {
	if d.lineOpen {
		d.print("\n")
	}
}

func (d *display) print(format string, args ...any) {
	_, _ = fmt.Fprintf(d.out, format, args...) // a failure to print must not abort the run
}
