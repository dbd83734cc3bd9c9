package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cluster"
)

const (
	// maxDetailLength is about three lines. `status NODE` prints the whole text.
	maxDetailLength = 220
	// maxHistoryRows keeps the current drains on the screen after a storm.
	maxHistoryRows = 20
)

// The columns have fixed widths, so that a watch's rows line up under one header.
var (
	drainColumns   = []int{37, 14, 9, 6, 4}
	historyColumns = []int{30, 14, 6, 12, 10}
)

func (s *Status) writeText(t *text) {
	if s.options.Drains {
		s.writeDrains(t)
	}
	if s.options.Drains && s.options.History {
		t.addLine("")
	}
	if s.options.History {
		s.writeHistory(t)
	}
}

func (s *Status) writeDrains(t *text) {
	switch {
	case len(s.drains) == 0 && s.options.Node != "":
		t.addLine("Node " + s.options.Node + " has no notice.")
	case len(s.drains) == 0:
		t.addLine("No node has a notice.")
	case !s.continued:
		t.addRow(drainColumns, "NODE", "NOTICE", "STATE", "LEFT", "PODS")
	}
	for _, d := range s.drains {
		timeLeft := "-"
		if d.SecondsLeft != nil {
			timeLeft = duration.HumanDuration(time.Duration(*d.SecondsLeft) * time.Second)
		}
		t.addRow(drainColumns, d.Node, string(d.Kind), string(d.State), timeLeft, strconv.Itoa(d.Pods))
		if d.ReleasedPods+d.StoppingPods > 0 {
			t.addIndented(fmt.Sprintf("%d serving until replaced, %d stopping, %d waiting.", d.ReleasedPods, d.StoppingPods, d.Pods-d.ReleasedPods-d.StoppingPods))
		}
		if detail := cmp.Or(d.Blocked, d.Message); detail != "" {
			t.addIndented(s.truncateDetail(trimNoticeSentence(detail)))
		}
	}
	for _, pod := range s.pods {
		t.addIndented(pod.String() + " " + describePod(pod) + ".")
	}
}

// trimNoticeSentence removes the start of a condition's message, which repeats the row.
func trimNoticeSentence(message string) string {
	if first, rest, ok := strings.Cut(message, "Z. "); ok && !strings.Contains(first, "(") {
		return rest
	}
	return message
}

func (s *Status) truncateDetail(detail string) string {
	if s.options.Node != "" {
		return detail
	}
	return truncateText(detail, maxDetailLength)
}

func describePod(pod *cluster.Pod) string {
	switch {
	case pod.IsTerminating():
		return "is stopping"
	case pod.Release != nil:
		return "serves until its replacement is Ready"
	default:
		return "has yet to be evicted"
	}
}

func (s *Status) writeHistory(t *text) {
	records := s.history.records
	switch {
	case s.history.err != nil:
		t.addLine("The last hour is unknown: " + s.history.err.Error())
		return
	case s.history.disabled:
		t.addLine("The last hour is unknown, because the daemon writes no Events. Set EMIT_KUBERNETES_EVENTS=true, and allow it to create them.")
		return
	case len(records) == 0:
		t.addLine("No drain has ended in the last hour.")
		return
	}
	var totalLoss float64
	for _, r := range records {
		totalLoss += r.Availability.ReadySecondsLost
	}
	t.addLine(fmt.Sprintf("In the last hour, %s cost %.0f Ready-seconds.", english.Plural(len(records), "drain", ""), totalLoss))
	t.addRow(historyColumns, "NODE", "NOTICE", "AGE", "OUTCOME", "COST")
	if s.options.Drains && len(records) > maxHistoryRows {
		defer t.addLine(fmt.Sprintf("For the other %d, run: spotdrain status --history", len(records)-maxHistoryRows))
		records = records[:maxHistoryRows]
	}
	for _, r := range records {
		cost := r.Availability
		t.addRow(historyColumns, r.Node, string(r.Kind), duration.HumanDuration(time.Since(r.StartedAt)), string(cost.GetWorstOutcome()), fmt.Sprintf("%.0f", cost.ReadySecondsLost))
		if details := listDetails(r); len(details) > 0 {
			t.addIndented(s.truncateDetail(strings.Join(details, " ")))
		}
	}
}

func listDetails(r availability.Record) (details []string) {
	if pods := r.Availability.Pods; pods.Lost > 0 {
		details = append(details, "Lost "+availability.FormatPodCount(pods.Lost)+".")
	} else if pods.Remaining > 0 {
		details = append(details, availability.FormatPodCount(pods.Remaining)+" stayed on the node.")
	}
	if r.Resumed {
		details = append(details, "The leader changed, so an earlier part is not counted.")
	}
	return append(details, r.Availability.ListCosts()...)
}
