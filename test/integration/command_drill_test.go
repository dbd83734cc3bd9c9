package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestDrillSendsNothingWithoutConfirmation(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddPod(node, "bare")
	addJob(s)
	s.AddDeployment(newWebDeployment(1))

	for _, answer := range []string{"", "\n", "no\n", "yesterday\n"} {
		drill := newCommand(s, "drill", node.Name)
		drill.Stdin = strings.NewReader(answer)
		s.AssertContains("stderr", strings.Join(strings.Fields(drill.requireExitCode(1).stderr.String()), " "),
			node.Name, "/bare WILL NOT COME BACK", "WILL BE CUT OFF", "/web-", "will move", "[y/N]")
	}

	if sent := s.Queue.GetStats().Sent; sent > 0 {
		t.Errorf("%d messages were sent", sent)
	}
}

func TestDrillDrainsThroughTheQueueAndSetsNoTaint(t *testing.T) {
	t.Parallel()
	for _, queue := range []string{"standard", "queue.fifo"} {
		t.Run(queue, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			s.Queue = s.AWS.CreateQueue(queue)
			first, firstPod := s.AddNodeWithPod()
			second, secondPod := s.AddNodeWithPod()
			drill := newCommand(s, "drill", "--wait=false", "-o", "json", first.Name, "node/"+second.Name, first.Name)
			drill.Stdin = strings.NewReader("y\n")

			var sent []struct{ Node, Instance string }
			drill.requireExitCode(0).decodeOutput(&sent)

			if len(sent) != 2 || sent[1].Node != second.Name || sent[1].Instance != second.Instance.ID || s.Queue.Len() != 2 || !first.HasNoDrainState() {
				t.Fatalf("the drill should only have queued one message for each Node; it reports %v", sent)
			}
			s.StartDaemon(sandbox.DaemonConfig{})
			s.WaitForEviction(firstPod)
			s.WaitForEviction(secondPod)
			s.WaitForEvent(first.Get(), "Drill")
			if taints := first.GetDrainTaints(); len(taints) > 0 || !first.IsCordoned() {
				t.Errorf("cordoned is %t and the taints are %v, expected only a cordon", first.IsCordoned(), taints)
			}
		})
	}
}

func TestDrillFailsIfNoDaemonActs(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, _ := s.AddNodeWithPod()
	d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"NODE_SELECTOR": "pool=other"}})

	s.AssertContains("stderr", newCommand(s, "drill", "--yes", "--timeout=3s", node.Name).requireExitCode(1).stderr.String(), "no daemon acted", "NODE_SELECTOR")

	s.RequireNoError(d.Stop(t.Context()))
	s.AssertContains("stderr", newCommand(s, "drill", "--yes", node.Name).requireExitCode(1).stderr.String(), "no daemon would act", "nothing was sent")
	if sent := s.Queue.GetStats().Sent; sent != 1 {
		t.Errorf("%d messages were sent, expected only the first drill's", sent)
	}
}

func TestDrillExpires(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})

	sendDrillEndingIn(s, node, 15*time.Second)

	node.WaitForDrainCondition("Drained")
	s.WaitUntil("the Node is back in service", node.IsInService)
}

// sendDrillEndingIn sends the message that `drill` sends, backdated so that the
// drill ends after timeLeft.
func sendDrillEndingIn(s *sandbox.Scope, node *sandbox.Node, timeLeft time.Duration) {
	end := time.Now().Add(timeLeft).Truncate(time.Second)
	s.Queue.Send(fmt.Sprintf(`{"source":"spotdrain","detail-type":"Drill","time":%q,"detail":{"instance-id":%q}}`,
		end.Add(-fakeaws.SpotNoticePeriod).Format(time.RFC3339), node.Instance.ID))
}
