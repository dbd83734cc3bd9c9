package load

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// row is a figure for each handler. An empty cell does not apply.
type row struct {
	title string
	cell  func(Result) string
}

// FormatTable returns the figures, with a column for each handler.
func (r *Report) FormatTable() string {
	return r.formatRows(slices.Concat(r.buildOutcomeRows(), r.buildDetailRows()))
}

// FormatOutcomeTable returns only the figures that applications are affected by.
func (r *Report) FormatOutcomeTable() string {
	return r.formatRows(r.buildOutcomeRows())
}

func (r *Report) formatRows(rows []row) string {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		var cells []string
		for _, result := range r.Results {
			cells = append(cells, cmp.Or(row.cell(result), "-"))
		}
		if slices.ContainsFunc(cells, func(cell string) bool { return cell != "-" }) {
			_, _ = fmt.Fprintf(w, "%s\t%s\n", row.title, strings.Join(cells, "\t")) // a Builder does not fail
		}
	}
	_ = w.Flush()
	return table.String()
}

func (r *Report) buildOutcomeRows() []row {
	peer, _ := r.GetResult(PeerName)
	return []row{
		{r.Options.FormatTitle(), func(x Result) string { return x.Name }},
		newAvailabilityRow("Ready-seconds lost", func(a Availability) string { return fmt.Sprintf("%.0f", a.ReadySecondsLost) }),
		r.newRangeRow(func(x Result) float64 { return cmp.Or(x.Availability, &Availability{}).ReadySecondsLost }),
		newAvailabilityRow("  against the peer", func(a Availability) string {
			if peer.Availability == nil || peer.Availability.ReadySecondsLost == 0 {
				return ""
			}
			return fmt.Sprintf("%.1f%%", 100*a.ReadySecondsLost/peer.Availability.ReadySecondsLost)
		}),
		newAvailabilityRow("most pods missing", func(a Availability) string { return formatFraction(a.MaxMissingPods, a.DesiredPods) }),
		newAvailabilityRow("time to recovery", func(a Availability) string {
			if !a.Recovered {
				return fmt.Sprintf("over %.0f s", a.MeasuredSeconds)
			}
			return fmt.Sprintf("%.1f s", a.RecoverySeconds)
		}),
		newAvailabilityRow("nodes added", func(a Availability) string { return fmt.Sprintf("%d (%d needed)", a.NodesAdded, a.NodesNeeded) }),
		{"pods lost", func(x Result) string { return formatFraction(x.Lost, x.Pods) }},
	}
}

func (r *Report) buildDetailRows() []row {
	floor, _ := r.GetResult(FloorName)
	nodes := r.Options.Nodes
	return []row{
		{"Ready-seconds reported", func(x Result) string {
			if x.Process == nil || x.Process.ReportedLoss == nil {
				return ""
			}
			return fmt.Sprintf("%.0f", *x.Process.ReportedLoss)
		}},
		{"nodes in time", func(x Result) string { return formatFraction(x.NodesInTime, x.Cordoned.Total) }},
		{"last cordon", func(x Result) string { return x.Cordoned.String() }},
		{"last signal", func(x Result) string { return x.Signalled.String() }},
		r.newRangeRow(func(x Result) float64 { return x.Signalled.LastSeconds }),
		{"  against the floor", func(x Result) string {
			if x.Name == FloorName || floor.Pods == 0 || !floor.Signalled.IsComplete() || !x.Signalled.IsComplete() {
				return ""
			}
			return fmt.Sprintf("%.2fx", x.Signalled.LastSeconds/floor.Signalled.LastSeconds)
		}},
		{"last pod gone", func(x Result) string { return x.Gone.String() }},
		{"last hook completed", func(x Result) string { return x.Hooks.String() }},
		newPDBRow("PDBs bypassed", func(p PDBResult) string { return strconv.Itoa(p.Bypassed) }),
		newPDBRow("replacements on interrupted nodes", func(p PDBResult) string { return formatFraction(p.OnInterruptedNodes, p.Replacements) }),
		newPDBRow("saved under maxUnavailable 0", func(p PDBResult) string { return formatFraction(p.ZeroDisruptionPodsSaved, p.ZeroDisruptionPods) }),
		{"API requests", func(x Result) string {
			return fmt.Sprintf("%d (%.1f a node)", x.Requests, float64(x.Requests)/float64(nodes))
		}},
		newProcessRow("CPU", "%.2f s", func(p Process) float64 { return p.CPUSeconds }),
		r.newRangeRow(func(x Result) float64 { return cmp.Or(x.Process, &Process{}).CPUSeconds }),
		newProcessRow("  mean", "%.1fm", func(p Process) float64 { return p.MeanMillicores }),
		newProcessRow("peak memory", "%.1f MiB", func(p Process) float64 { return p.PeakMiB }),
		newProcessRow("  the mapped binary", "%.1f MiB", func(p Process) float64 { return p.BinaryMiB }),
		newProcessRow("time to ready", "%.2f s", func(p Process) float64 { return p.ReadySeconds }),
		newProcessRow("CPU to start", "%.2f s", func(p Process) float64 { return p.StartUpCPUSeconds }),
		newProcessRow("spotdrain check", "%.2f s", func(p Process) float64 { return p.CommandSeconds["check"] }),
		newProcessRow("spotdrain status", "%.2f s", func(p Process) float64 { return p.CommandSeconds["status"] }),
		newIdleAgentsRow("an idle agent's CPU", func(a IdleAgents) string { return fmt.Sprintf("%.2fm", a.MeanMillicores) }),
		newIdleAgentsRow("an idle agent's peak memory", func(a IdleAgents) string { return fmt.Sprintf("%.1f MiB", a.PeakMiB) }),
		newIdleAgentsRow("the idle agents' API requests", func(a IdleAgents) string { return strconv.Itoa(a.Requests) }),
		{"exited early", func(x Result) string {
			if x.Process == nil || !x.Process.Exited {
				return ""
			}
			return "yes"
		}},
	}
}

// newRangeRow shows the minimum and maximum of a duration over a handler's runs,
// which indicates whether a difference between two medians is noise.
func (r *Report) newRangeRow(getSeconds func(Result) float64) row {
	return row{fmt.Sprintf("  range of %d runs", r.Options.Runs), func(x Result) string {
		values := sortValues(r.getRuns(x.Name), getSeconds)
		if len(values) < 2 || slices.Max(values) == 0 {
			return ""
		}
		return fmt.Sprintf("%.2f to %.2f s", values[0], values[len(values)-1])
	}}
}

func newAvailabilityRow(title string, cell func(Availability) string) row {
	return row{title, func(x Result) string {
		if x.Availability == nil {
			return ""
		}
		return cell(*x.Availability)
	}}
}

func newIdleAgentsRow(title string, cell func(IdleAgents) string) row {
	return row{title, func(x Result) string {
		if x.IdleAgents == nil {
			return ""
		}
		return cell(*x.IdleAgents)
	}}
}

func newPDBRow(title string, cell func(PDBResult) string) row {
	return row{title, func(x Result) string {
		if x.PDBs == nil {
			return ""
		}
		return cell(*x.PDBs)
	}}
}

func newProcessRow(title, format string, value func(Process) float64) row {
	return row{title, func(x Result) string {
		if x.Process == nil || value(*x.Process) == 0 {
			return ""
		}
		return fmt.Sprintf(format, value(*x.Process))
	}}
}

// String returns LastSeconds if the milestone is complete, and the count otherwise.
func (m Milestone) String() string {
	switch {
	case m.Total == 0:
		return ""
	case !m.IsComplete():
		return "only " + formatFraction(m.Reached, m.Total)
	case m.LastSeconds < 1:
		return fmt.Sprintf("%.0f ms", 1000*m.LastSeconds)
	default:
		return fmt.Sprintf("%.2f s", m.LastSeconds)
	}
}

func formatFraction(part, whole int) string {
	if whole == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d", part, whole)
}
