package load

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// summarizeRuns combines one handler's runs. Times, requests, CPU and memory
// are medians. Everything else comes from the worst run, so that a median
// cannot hide a lost pod. Availability comes from the run with the median
// Ready-seconds lost, so that its figures match its curve.
func summarizeRuns(runs []Result) Result {
	summary := slices.MaxFunc(runs, compareFailures)
	summary.Run = 0
	summary.Cordoned.LastSeconds = computeMedian(runs, func(r Result) float64 { return r.Cordoned.LastSeconds })
	summary.Signalled.LastSeconds = computeMedian(runs, func(r Result) float64 { return r.Signalled.LastSeconds })
	summary.Gone.LastSeconds = computeMedian(runs, func(r Result) float64 { return r.Gone.LastSeconds })
	summary.Hooks.LastSeconds = computeMedian(runs, func(r Result) float64 { return r.Hooks.LastSeconds })
	summary.Requests = int(math.Round(computeMedian(runs, func(r Result) float64 { return float64(r.Requests) })))
	median := summary
	if summary.Availability != nil {
		sorted := slices.SortedFunc(slices.Values(runs), func(a, b Result) int {
			return cmp.Compare(a.Availability.ReadySecondsLost, b.Availability.ReadySecondsLost)
		})
		median = sorted[len(sorted)/2]
		summary.Availability = median.Availability
	}
	if summary.Process != nil {
		summary.Process = &Process{
			ReadySeconds:      computeMedian(runs, func(r Result) float64 { return r.Process.ReadySeconds }),
			StartUpCPUSeconds: computeMedian(runs, func(r Result) float64 { return r.Process.StartUpCPUSeconds }),
			CPUSeconds:        computeMedian(runs, func(r Result) float64 { return r.Process.CPUSeconds }),
			MeanMillicores:    computeMedian(runs, func(r Result) float64 { return r.Process.MeanMillicores }),
			PeakMiB:           computeMedian(runs, func(r Result) float64 { return r.Process.PeakMiB }),
			BinaryMiB:         computeMedian(runs, func(r Result) float64 { return r.Process.BinaryMiB }),
			Exited:            slices.ContainsFunc(runs, func(r Result) bool { return r.Process.Exited }),
			ReportedLoss:      median.Process.ReportedLoss,
			CommandSeconds:    maps.Clone(median.Process.CommandSeconds),
		}
		for name := range summary.Process.CommandSeconds {
			summary.Process.CommandSeconds[name] = computeMedian(runs, func(r Result) float64 { return r.Process.CommandSeconds[name] })
		}
	}
	return summary
}

// compareFailures orders runs by lost pods, then by PDB violations, then by
// whether they finished.
func compareFailures(a, b Result) int {
	return cmp.Or(
		cmp.Compare(a.Lost, b.Lost),
		cmp.Compare(cmp.Or(a.PDBs, &PDBResult{}).Bypassed, cmp.Or(b.PDBs, &PDBResult{}).Bypassed),
		cmp.Compare(boolToInt(!a.isFinished()), boolToInt(!b.isFinished())),
	)
}

func computeMedian(runs []Result, getValue func(Result) float64) float64 {
	values := sortValues(runs, getValue)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// sortValues returns each run's value, in ascending order.
func sortValues(runs []Result, getValue func(Result) float64) []float64 {
	values := make([]float64, len(runs))
	for i, run := range runs {
		values[i] = getValue(run)
	}
	slices.Sort(values)
	return values
}
