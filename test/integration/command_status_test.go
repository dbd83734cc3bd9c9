package integration

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

type statusRow struct {
	Node, Instance, Kind, State, Blocked string
	Deadline                             time.Time
	SecondsLeft                          *int
	Pods                                 int
}

// parseStatusRows returns the rows for nodes in the JSON that status has printed
// so far. It drops the rows for the Nodes of other tests.
func parseStatusRows(status *operatorCommand, nodes ...*sandbox.Node) (rows []statusRow) {
	decoder := json.NewDecoder(strings.NewReader(status.stdout.String()))
	for {
		var more []statusRow
		if decoder.Decode(&more) != nil {
			break
		}
		rows = append(rows, more...)
	}
	return slices.DeleteFunc(rows, func(r statusRow) bool {
		return !slices.ContainsFunc(nodes, func(n *sandbox.Node) bool { return n.Name == r.Node })
	})
}

func TestStatusShowsStateTimeLeftAndBlockingCause(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	rebalanced, scheduled, unaffected := s.AddNode(), s.AddNode(), s.AddNode()
	blocked, pod := s.AddNodeWithPod()
	s.BlockEviction(pod)
	d := s.StartDaemon(sandbox.DaemonConfig{})
	rebalanced.RecommendRebalance()
	scheduled.ScheduleMaintenance(time.Now().Add(threeWeeks))
	deadline := blocked.Interrupt()
	rebalanced.WaitForDrainCondition("Drained")
	scheduled.WaitForDrainCondition("Scheduled")
	blocked.WaitForDrainCondition("Blocked")
	s.RequireNoError(d.Stop(t.Context())) // Status reads the cluster, not the daemon.

	rows := parseStatusRows(newCommand(s, "status", "-o", "json").requireExitCode(0), rebalanced, scheduled, unaffected, blocked)

	var actual []string
	for _, r := range rows {
		actual = append(actual, r.Instance+" "+r.Kind+" "+r.State)
	}
	expected := []string{blocked.Instance.ID + " spot Blocked", scheduled.Instance.ID + " maintenance Scheduled", rebalanced.Instance.ID + " rebalance Drained"}
	if !slices.Equal(actual, expected) {
		t.Fatalf("the rows are %q, expected %q", actual, expected)
	}
	if r := rows[0]; !r.Deadline.Equal(deadline) || r.SecondsLeft == nil || *r.SecondsLeft <= 0 || *r.SecondsLeft > 120 || r.Pods != 1 || !strings.Contains(r.Blocked, "PDB "+pod.Name) {
		t.Errorf("the blocked drain is %+v", r)
	}
	if rows[2].SecondsLeft != nil {
		t.Error("the rebalance row has SecondsLeft, expected none")
	}
	status := newCommand(s, "status").requireExitCode(0)
	s.AssertContains("stdout", status.getText(), "NODE", blocked.Name, "PDB "+pod.Name)
	status.assertFitsTerminal()
	host, _, _ := strings.Cut(blocked.Name, ".")
	if text := newCommand(s, "status", strings.ToUpper(host)).requireExitCode(0).getText(); !strings.Contains(text, pod.Name+" has yet to be evicted") || strings.Contains(text, scheduled.Name) {
		t.Errorf("expected only the blocked Node and its pod: %s", text)
	}
}

func TestStatusWatchFollowsADrainToItsEnd(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	unblock := s.BlockEviction(pod)
	s.StartDaemon(sandbox.DaemonConfig{})
	watch := newCommand(s, "status", "--watch", "-o", "json")
	textWatch := newCommand(s, "status", "--watch", node.Name)
	s.RequireNoError(errors.Join(watch.Start(), textWatch.Start()))
	s.WaitUntil("the watch has printed its first output", func() bool { return watch.stdout.String() != "" })
	waitForRow := func(state string) {
		s.WaitUntil("the watch shows "+state, func() bool {
			rows := parseStatusRows(watch, node)
			return len(rows) > 0 && rows[len(rows)-1].State == state
		})
	}

	node.Interrupt()
	waitForRow("Blocked")
	printed := len(parseStatusRows(watch, node))
	s.AssertHoldsFor(sandbox.ObservationPeriod, "a row is not repeated as time passes", func() bool {
		return len(parseStatusRows(watch, node)) == printed
	})
	unblock()
	waitForRow("Drained")
	node.Delete()
	waitForRow("Ended")

	s.WaitUntil("the text shows the end", func() bool { return strings.Contains(textWatch.getText(), "Ended") })

	s.RequireNoError(errors.Join(watch.Process.Signal(os.Interrupt), textWatch.Process.Signal(os.Interrupt)))
	watch.requireExitCode(0)
	if textWatch.requireExitCode(0).assertFitsTerminal(); strings.Count(textWatch.getText(), "NOTICE") != 1 {
		t.Error("expected one header")
	}
}

func TestCommandsPrintClusterTextWithoutTerminalEscapes(t *testing.T) {
	t.Parallel()
	const text = "before\x1b[31m\u009b0m\r\u202eafter"
	s := sandbox.NewScope(t)
	node, other := s.AddNode(), s.AddNode(func(n *corev1.Node) { n.Spec.ProviderID = "aws:" + text })
	d := s.StartDaemon(sandbox.DaemonConfig{})
	node.Interrupt()
	node.WaitForDrainCondition("Drained")
	s.RequireNoError(d.Stop(t.Context()))
	node.UpdateStatus(func(n *corev1.Node) {
		i := slices.IndexFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == sandbox.DrainCondition })
		n.Status.Conditions[i].Reason, n.Status.Conditions[i].Message = "Blocked", text
	})

	for _, output := range []*syncBuffer{
		&newCommand(s, "status", node.Name).requireExitCode(0).stdout,
		&newCommand(s, "status", "-o", "json").requireExitCode(0).stdout,
		&newCommand(s, "drill", other.Name).requireExitCode(1).stderr,
	} {
		s.AssertContains("the output", output.String(), "before", "after")
		if strings.ContainsFunc(output.String(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("the output has a control character: %q", output)
		}
	}
}
