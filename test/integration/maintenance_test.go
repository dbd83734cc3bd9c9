package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

const threeWeeks = 21 * 24 * time.Hour

func TestMaintenanceEvictsNothingUntilItsLeadTime(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	distant, distantPod := s.AddNodeWithPod()
	near, nearPod := s.AddNodeWithPod()
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"POD_NAME": "spotdrain", "VOLUNTARY_BUDGET": "2"}})
	due := time.Now().Add(8 * time.Second).Truncate(time.Second)

	distant.ScheduleMaintenance(time.Now().Add(threeWeeks))
	near.ScheduleMaintenance(due.Add(24 * time.Hour))
	s.WaitForEmptyQueue()
	s.RequireNoError(d.Restart(t.Context()))

	s.WaitForEviction(nearPod)
	if early := due.Sub(near.GetRecord().CordonedAt); early > 0 {
		t.Errorf("the Node was cordoned %s before the lead time", early)
	}
	distant.WaitForDrainCondition("Scheduled")
	if !distant.IsInService() || !s.GetPodRecord(distantPod).Serving {
		t.Error("a Node was drained weeks ahead of its window")
	}
}

func TestMaintenanceCanBeDrainedOnItsAnnouncement(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"DRAIN_MAINTENANCE_AT_ONCE": "true"}})

	node.ScheduleMaintenance(time.Now().Add(threeWeeks))

	s.WaitForEviction(pod)
}

func TestMaintenanceBypassesTheVoluntaryDrainLimitNearItsWindow(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	slotOwner, node := s.AddUndrainableNodes(1)[0], s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})
	slotOwner.RecommendRebalance()
	s.WaitUntil("the voluntary drain limit is reached", slotOwner.IsCordoned)
	urgent := time.Now().Add(4 * time.Second).Truncate(time.Second)

	node.ScheduleMaintenance(urgent.Add(time.Hour))

	s.WaitForCordon(node)
	if early := urgent.Sub(node.GetRecord().CordonedAt); early > 0 {
		t.Errorf("the Node bypassed the voluntary drain limit %s early", early)
	}
}

func TestHealthEventDrainsEveryInstanceOnEveryPage(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes := s.AddNodes(3)
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"VOLUNTARY_BUDGET": "100%", "NODE_WAIT": "1s"}})
	at := time.Now()
	newPage := func(number string, entities ...string) string {
		body := fakeaws.Maintenance{ID: "paged", Entities: entities, Start: at.Add(5 * time.Hour)}.FormatEvent(at)
		return strings.NewReplacer(`"page":"1"`, `"page":"`+number+`"`, `"totalPages":"1"`, `"totalPages":"2"`).Replace(body)
	}

	s.Queue.Send(
		newPage("2", nodes[2].Instance.ID, nodes[2].Instance.ID),
		newPage("1", "vol-0a1", nodes[0].Instance.ID, s.LaunchInstance().Instance.ID, "arn:aws:ec2:us-east-1:123456789012:instance/"+nodes[1].Instance.ID),
	)

	s.WaitUntil("every Node is cordoned", func() bool { return len(filterCordoned(nodes)) == len(nodes) })
	s.WaitForEmptyQueue()
}

func TestOnlyANewerHealthEventMovesOrCancelsItsOwnWindow(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})
	now := time.Now()
	soon, later := now.Add(5*time.Hour), now.Add(threeWeeks)

	for _, step := range []struct {
		description string
		event       fakeaws.Maintenance
		minutesAgo  time.Duration
		state       string
	}{
		{"the announcement", fakeaws.Maintenance{ID: "a", Start: later}, 9, "Scheduled"},
		{"a move to an earlier window", fakeaws.Maintenance{ID: "a", Start: soon}, 8, "Drained"},
		{"a delayed duplicate of the announcement", fakeaws.Maintenance{ID: "a", Start: later}, 9, "Drained"},
		{"the end of another event", fakeaws.Maintenance{ID: "b", Start: soon, Closed: true}, 7, "Drained"},
		{"a move to a later window", fakeaws.Maintenance{ID: "a", Start: later}, 6, "Scheduled"},
		{"a second move to an earlier window", fakeaws.Maintenance{ID: "a", Start: soon}, 5, "Drained"},
		{"the cancellation", fakeaws.Maintenance{ID: "a", Start: soon, Closed: true}, 4, ""},
		{"a delayed duplicate of the move", fakeaws.Maintenance{ID: "a", Start: soon}, 5, ""},
	} {
		step.event.Entities = []string{node.Instance.ID}
		s.Queue.Send(step.event.FormatEvent(now.Add(-step.minutesAgo * time.Minute)))
		s.WaitForEmptyQueue()
		s.WaitUntil("after "+step.description+" the state is "+step.state, func() bool {
			return node.GetCondition(sandbox.DrainCondition).Reason == step.state && node.IsInService() == (step.state != "Drained")
		})
	}
}

func TestRebootInTheWindowEndsMaintenanceAndOneBeforeItDoesNot(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	inWindow, before := s.AddNode(), s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})
	inWindow.ScheduleMaintenance(time.Now().Add(-time.Minute))
	before.ScheduleMaintenance(time.Now().Add(30 * time.Minute))

	for _, node := range []*sandbox.Node{before, inWindow} {
		node.WaitForDrainCondition("Drained")
		node.Reboot()
	}

	s.WaitUntil("the maintained Node is back in service", inWindow.IsInService)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the Node that rebooted before its window stays cordoned", before.IsCordoned)
}
