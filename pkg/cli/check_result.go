package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/delivery"
)

// Severity classifies a finding.
type Severity string

// An Error means that a notice today would lose pods; a Warning, that it might.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Topic is what a finding or a step is about.
type Topic string

// The steps on a notice's path.
const (
	EventRules    Topic = "EventRules"
	QueuePolicy   Topic = "QueuePolicy"
	QueueKey      Topic = "QueueKey"
	Agents        Topic = "Agents"
	Leader        Topic = "Leader"
	Receiving     Topic = "Receiving"
	Permissions   Topic = "Permissions"
	AWSRole       Topic = "AWSRole"
	Nodes         Topic = "Nodes"
	Instances     Topic = "Instances"
	LifecycleHook Topic = "LifecycleHook"
	Capacity      Topic = "Capacity"
)

// The topics that only findings have.
const (
	Access          Topic = "Access"
	Events          Topic = "Events"
	QueueDelay      Topic = "QueueDelay"
	Stranded        Topic = "Stranded"
	Pinned          Topic = "Pinned"
	SerialEviction  Topic = "SerialEviction"
	OverlappingPDBs Topic = "TwoBudgets"
	GracePeriod     Topic = "GracePeriod"
	TopologySpread  Topic = "TopologySpread"
	Untagged        Topic = "Untagged"
	ProviderID      Topic = "ProviderID"
	StormSize       Topic = "StormSize"
)

var (
	pathOrder = []Topic{EventRules, QueuePolicy, QueueKey, Agents, Leader, Receiving, Permissions, AWSRole, Nodes, Instances, LifecycleHook, Capacity}
	// advisorySteps do not decide whether a spot notice leads to a drain.
	advisorySteps = []Topic{AWSRole, LifecycleHook, Capacity}
)

// Step is one part of a notice's path.
type Step struct {
	Name   Topic          `json:"name"`
	State  delivery.State `json:"state"`
	Detail string         `json:"detail"`
	Remedy string         `json:"remedy,omitempty"`
}

// stateWarning is the state of an advisory step that has a finding.
const stateWarning delivery.State = "warning"

// Finding is one problem and its remedy.
type Finding struct {
	Severity Severity `json:"severity"`
	Topic    Topic    `json:"topic"`
	Subject  string   `json:"subject"`
	// Pods is how many of the subject's pods it applies to.
	Pods    int    `json:"pods,omitempty"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

// Verdict says whether a spot notice would lead to a drain.
type Verdict string

const (
	Protected            Verdict = "protected"
	Unprotected          Verdict = "unprotected"
	ProtectionUnverified Verdict = "unverified"
)

var verdictSentences = map[Verdict]string{
	Protected:            "Protected: a spot notice would reach the daemon and start a drain.",
	Unprotected:          "Unprotected: a spot notice would not lead to a drain.",
	ProtectionUnverified: "Unverified: nothing failed, but a part of a notice's path could not be read.",
}

// CheckResult is what a two-minute notice would do today.
type CheckResult struct {
	Verdict   Verdict      `json:"verdict"`
	Path      []Step       `json:"path"`
	Nodes     int          `json:"nodes"`
	Pods      int          `json:"pods"`
	Storm     Storm        `json:"storm"`
	Findings  []Finding    `json:"findings"`
	Hooks     []Hook       `json:"hooks,omitempty"`
	Workloads []Prediction `json:"workloads"`

	listsEveryName bool
}

func (r *CheckResult) HasErrors() bool {
	return r.Verdict == Unprotected || slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Error })
}

func formatNodeCount(count int) string { return english.Plural(count, "node", "") }

func (r *CheckResult) writeText(t *text) {
	for _, step := range r.Path {
		detail := step.Detail
		if step.State == delivery.Unverified {
			detail += " " + step.Remedy
		}
		t.addParagraph(fmt.Sprintf("%-13s  %-10s  ", step.Name, step.State), detail)
	}
	t.addLine("")
	writeHooks(t, r.Hooks)
	r.writePredictions(t)
	for _, f := range r.Findings {
		title := fmt.Sprintf("%s: %s: %s", f.Severity, f.Topic, f.Subject)
		if f.Pods > 1 {
			title += " (" + availability.FormatPodCount(f.Pods) + ")"
		}
		t.addLine(title)
		t.addIndented(f.Problem, "Remedy: "+f.Remedy)
		t.addLine("")
	}
	t.addLine(fmt.Sprintf("Nodes: %d. Pods: %d. Findings: %d.", r.Nodes, r.Pods, len(r.Findings)))
	if r.Pods > 0 && r.Storm.Rate > 0 {
		t.addLine(r.Storm.String())
	}
	t.addLine(verdictSentences[r.Verdict])
}

// writePredictions writes one paragraph for the workloads that share an outcome and its reason.
func (r *CheckResult) writePredictions(t *text) {
	const maxNames = 5
	if len(r.Workloads) > 0 {
		t.addLine("If one node were interrupted now, at worst:")
		t.addLine("")
	}
	for rest := r.Workloads; len(rest) > 0; {
		first := rest[0]
		var names []string
		for ; len(rest) > 0 && rest[0].Outcome == first.Outcome && rest[0].Reason == first.Reason; rest = rest[1:] {
			names = append(names, rest[0].Namespace+"/"+rest[0].Name)
		}
		if len(names) > maxNames && !r.listsEveryName {
			names = append(names[:maxNames], fmt.Sprintf("and %d more", len(names)-maxNames))
		}
		t.addParagraph(string(first.Outcome)+": ", strings.Join(names, ", "))
		if t.addIndented(first.Reason); first.Remedy != "" {
			t.addIndented("Remedy: " + first.Remedy)
		}
		t.addLine("")
	}
}
