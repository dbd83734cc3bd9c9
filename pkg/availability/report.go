package availability

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// Outcome is what an interruption did to a workload.
type Outcome string

// The outcomes. Recovering is never final.
const (
	Unaffected   Outcome = "Unaffected"
	Recovering   Outcome = "Recovering"
	Degraded     Outcome = "Degraded"
	Unavailable  Outcome = "Unavailable"
	NotRecovered Outcome = "NotRecovered"
)

var outcomesBySeverity = []Outcome{NotRecovered, Unavailable, Degraded, Recovering, Unaffected}

// Result is what a workload experienced.
type Result struct {
	Kind      string  `json:"kind"`
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Outcome   Outcome `json:"outcome"`
	// ReadySecondsLost is the integral over time of TargetPods less the Ready pods.
	ReadySecondsLost float64 `json:"readySecondsLost"`
	MaxMissingPods   int     `json:"maxMissingPods,omitempty"`
	// DegradedSeconds includes UnavailableSeconds, in which no pod was Ready.
	DegradedSeconds    float64 `json:"degradedSeconds,omitempty"`
	UnavailableSeconds float64 `json:"unavailableSeconds,omitempty"`
	// RecoverySeconds is from the notice until the Node's pods had Ready replacements.
	RecoverySeconds float64 `json:"recoverySeconds,omitempty"`
	// TargetPods is the Ready count before the drain, or the desired count if that is lower.
	ReadyPods  int `json:"readyPods"`
	TargetPods int `json:"targetPods"`
	// Reason is why the workload has not recovered.
	Reason string `json:"reason,omitempty"`
}

// String returns the result as a sentence without its full stop.
func (r Result) String() string {
	subject := fmt.Sprintf("%s %s/%s", r.Kind, r.Namespace, r.Name)
	ready := fmt.Sprintf("%d of %s Ready", r.ReadyPods, FormatPodCount(r.TargetPods))
	switch {
	case r.Outcome == Unaffected:
		return subject + " was unaffected"
	case r.Outcome == Degraded:
		return fmt.Sprintf("%s was degraded by %s for %g s", subject, FormatPodCount(r.MaxMissingPods), r.DegradedSeconds)
	case r.Outcome == NotRecovered:
		return fmt.Sprintf("%s has not recovered, with %s: %s", subject, ready, r.Reason)
	case r.Reason == "":
		return fmt.Sprintf("%s was unavailable for %g s", subject, r.UnavailableSeconds)
	case r.ReadyPods == 0:
		return fmt.Sprintf("%s is unavailable, with %s: %s", subject, ready, r.Reason)
	default:
		return fmt.Sprintf("%s is recovering, with %s: %s", subject, ready, r.Reason)
	}
}

// FormatPodCount returns "1 pod" or "2 pods".
func FormatPodCount(count int) string { return english.Plural(count, "pod", "") }

// PodCounts is what became of a Node's pods. Each pod is in one count.
type PodCounts struct {
	// Saved left in time, and have a controller that replaces them.
	Saved int `json:"saved"`
	// Lost had not left when the Node was terminated, and Remaining when the drain ended without that.
	Lost      int `json:"lost"`
	Remaining int `json:"remaining,omitempty"`
	// These left in time, but at a cost.
	NotRecreated   int `json:"notRecreated,omitempty"`
	JobsCutOff     int `json:"jobsCutOff,omitempty"`
	DeletedPastPDB int `json:"deletedPastPDB,omitempty"`
}

// Report is what one Node's drain cost.
type Report struct {
	// Final is false while a workload is still tracked.
	Final bool `json:"final"`
	// ReadySecondsLost is this Node's part of its workloads' losses.
	ReadySecondsLost float64 `json:"readySecondsLost"`
	// Outcomes counts the workloads, including any that Workloads omits.
	Outcomes map[Outcome]int `json:"outcomes"`
	// Workloads is ordered worst first.
	Workloads []Result  `json:"workloads"`
	Pods      PodCounts `json:"pods"`
}

func (r *Report) sumResults() {
	slices.SortFunc(r.Workloads, func(a, b Result) int {
		return cmp.Or(cmp.Compare(slices.Index(outcomesBySeverity, a.Outcome), slices.Index(outcomesBySeverity, b.Outcome)),
			cmp.Compare(b.ReadySecondsLost, a.ReadySecondsLost), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	r.Outcomes = map[Outcome]int{}
	for _, result := range r.Workloads {
		r.ReadySecondsLost = roundSeconds(r.ReadySecondsLost + result.ReadySecondsLost)
		r.Outcomes[result.Outcome]++
	}
}

// GetWorstOutcome returns Unaffected for a Node without workloads.
func (r Report) GetWorstOutcome() Outcome {
	for _, outcome := range outcomesBySeverity {
		if r.Outcomes[outcome] > 0 {
			return outcome
		}
	}
	return Unaffected
}

// Truncate returns the report with only its maxCount worst workloads, and none that was unaffected.
func (r Report) Truncate(maxCount int) Report {
	if i := slices.IndexFunc(r.Workloads, func(result Result) bool { return result.Outcome == Unaffected }); i >= 0 {
		maxCount = min(maxCount, i)
	}
	r.Workloads = append([]Result{}, r.Workloads[:min(maxCount, len(r.Workloads))]...)
	return r
}

// ListCosts returns a sentence for each workload in Workloads, and for each kind of pod that was not saved.
func (r Report) ListCosts() (sentences []string) {
	affectedCount := -r.Outcomes[Unaffected]
	for _, count := range r.Outcomes {
		affectedCount += count
	}
	for _, result := range r.Workloads {
		sentences = append(sentences, result.String()+".")
	}
	addCount := func(count int, singular, plural string) {
		if count > 0 {
			sentences = append(sentences, english.Plural(count, singular, plural)+".")
		}
	}
	addCount(affectedCount-len(r.Workloads), "more workload is affected", "more workloads are affected")
	addCount(r.Pods.NotRecreated, "pod had no controller to recreate it", "pods had no controller to recreate them")
	addCount(r.Pods.JobsCutOff, "pod of a running Job was cut off", "pods of running Jobs were cut off")
	addCount(r.Pods.DeletedPastPDB, "pod was deleted past its PDB", "pods were deleted past their PDBs")
	return sentences
}

// String returns the worst of ListCosts, or "" if the drain cost nothing.
func (r Report) String() string { return strings.Join(r.Truncate(3).ListCosts(), " ") }
