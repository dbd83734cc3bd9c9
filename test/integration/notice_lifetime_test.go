package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestShutdownWithoutAWarningLeavesPodsTheirGracePeriod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.StartDaemon(sandbox.DaemonConfig{})

	for _, state := range []fakeaws.State{fakeaws.ShuttingDown, fakeaws.Stopping} {
		node, pod := s.AddNodeWithPod(sandbox.WithGracePeriod(90 * time.Second))
		node.ChangeState(state)
		if actual := s.WaitForEviction(pod).GracePeriod; actual != 90*time.Second {
			t.Errorf("%s: the grace period was %s, expected 1m30s", state, actual)
		}
	}
}

func TestUncordonPostponesMaintenanceUntilItIsUrgent(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"POD_NAME": "spotdrain"}})
	uncordon := func(n *corev1.Node) { n.Spec.Unschedulable = false }
	maintenance := node.ScheduleMaintenance(time.Now().Add(5 * time.Hour))
	node.WaitForDrainCondition("Drained")

	node.Update(uncordon)

	s.WaitUntil("the Node is back in service", node.IsInService)
	node.WaitForDrainCondition("Scheduled", "Pods stay until "+maintenance.Start.Add(-time.Hour).UTC().Format(time.RFC3339))
	s.RequireNoError(d.Restart(t.Context()))
	pod := s.AddPod(node, "web", sandbox.WithStopDelay(0))

	// Moving the window saves the test a wait of four hours.
	urgentAt := time.Now().Add(5 * time.Second).Truncate(time.Second)
	maintenance.Start = urgentAt.Add(time.Hour)
	s.Queue.Send(maintenance.FormatEvent(time.Now().Add(time.Second)))
	if early := urgentAt.Sub(s.WaitForEviction(pod).SignalledAt); early > 0 {
		t.Errorf("the pod was evicted %s before the maintenance became urgent", early)
	}
	node.Update(uncordon)
	s.WaitUntil("the Node is cordoned again", func() bool { return node.Get().Spec.Unschedulable })
}

func TestBlockedPodIsDeletedOnRequestBeforeMaintenanceThatStopsItsInstance(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	retired, maintained := s.AddNode(), s.AddNode()
	optIn, grace := sandbox.WithAnnotation("spotdrain/on-deadline", "delete"), sandbox.WithGracePeriod(shortGracePeriod)
	pod, defaultPod := addBlockedPod(s, retired, "opted-in", optIn, grace), addBlockedPod(s, retired, "default", grace)
	maintainedPod := addBlockedPod(s, maintained, "maintained", optIn, grace)
	s.StartLeader(sandbox.DaemonConfig{})
	windowStart := time.Now().Add(shortGracePeriod + deadlineMargin + 5*time.Second).Truncate(time.Second)

	for node, code := range map[*sandbox.Node]string{retired: "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", maintained: "AWS_EC2_INSTANCE_NETWORK_MAINTENANCE_SCHEDULED"} {
		s.Queue.Send(fakeaws.Maintenance{Code: code, Entities: []string{node.Instance.ID}, Start: windowStart}.FormatEvent(time.Now()))
	}

	assertSignalledAtEvictionDeadline(s, s.WaitForSignal(pod), windowStart)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the other pods keep running", func() bool { return !s.IsSignalled(defaultPod) && !s.IsSignalled(maintainedPod) })
}

func TestStopFromBeforeARestartLeavesTheNodeUntouched(t *testing.T) {
	t.Parallel()
	for name, breakLookup := range map[string]func(*sandbox.Scope, *sandbox.Node){
		"EC2 denies the lookup": func(s *sandbox.Scope, _ *sandbox.Node) {
			s.AWS.AllowOnly(fakeaws.ReceiveMessage, fakeaws.DeleteMessage)
		},
		"EC2 does not respond": func(s *sandbox.Scope, _ *sandbox.Node) {
			s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Delay: fakeaws.Forever})
		},
		"EC2 still reports pending": func(_ *sandbox.Scope, node *sandbox.Node) {
			node.UpdateInstance(func(in *fakeaws.Instance) { in.State, in.LaunchTime = fakeaws.Pending, time.Now() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, pod := s.AddNodeWithPod()
			breakLookup(s, node)
			d := s.StartDaemon(sandbox.DaemonConfig{})

			s.Queue.Send(fakeaws.NewStateChangeEvent(node.Instance.ID, fakeaws.Stopped, time.Now().Add(-2*time.Minute)))

			s.WaitForEmptyQueue()
			if !node.HasNoDrainState() || s.IsSignalled(pod) {
				t.Fatal("the Node was drained")
			}
			s.WaitForNoticeCount(d, "stale", 1)
			node.ChangeState(fakeaws.Stopping)
			s.WaitForEviction(pod)
		})
	}
}

func TestHookOrRebalanceFromBeforeARestartLeavesTheNodeUntouched(t *testing.T) {
	t.Parallel()
	for name, setStartTime := range map[string]func(*sandbox.Scope, *sandbox.Node, time.Time){
		"running event": func(s *sandbox.Scope, node *sandbox.Node, startedAt time.Time) {
			s.AWS.AllowOnly(fakeaws.ReceiveMessage, fakeaws.DeleteMessage)
			s.Queue.Send(fakeaws.NewStateChangeEvent(node.Instance.ID, fakeaws.Running, startedAt))
			s.WaitForEmptyQueue()
		},
		"launch time": func(_ *sandbox.Scope, node *sandbox.Node, startedAt time.Time) {
			node.UpdateInstance(func(in *fakeaws.Instance) { in.LaunchTime = startedAt })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, pod := s.AddNodeWithPod()
			d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"REBALANCE_LAPSE": "4h", "CHECK_TAG_BEFORE_DRAINING": "false"}})
			setStartTime(s, node, time.Now().Add(-time.Hour))

			node.StartHook(fakeaws.Hook{Time: time.Now().Add(-3 * time.Hour)})
			s.Queue.Send(fakeaws.NewRebalanceEvent(node.Instance.ID, time.Now().Add(-3*time.Hour)))

			s.WaitUntil("the messages are deleted or the Node is cordoned", func() bool { return s.Queue.Len() == 0 || node.IsCordoned() })
			if !node.HasNoDrainState() || s.IsSignalled(pod) {
				t.Fatal("the Node was drained")
			}
			s.WaitForNoticeCount(d, "stale", 2)
			node.StartHook(fakeaws.Hook{Time: time.Now().Add(-10 * time.Minute)})
			s.WaitForEviction(pod)
		})
	}
}

func TestLaunchEventsDoNotCancelASpotNotice(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})
	launchedAt := node.InterruptIn(100 * time.Second).Add(10*time.Second - fakeaws.SpotNoticePeriod)
	s.WaitForCordon(node)

	node.StartHook(fakeaws.Hook{Transition: fakeaws.Launching, Time: launchedAt})
	s.Queue.Send(fakeaws.NewStateChangeEvent(node.Instance.ID, fakeaws.Running, launchedAt))

	s.WaitForEmptyQueue()
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the Node stays cordoned", node.IsCordoned)
}

func TestForgedRecordDoesNotSuppressASpotNotice(t *testing.T) {
	t.Parallel()
	now, future := time.Now().UTC().Format(time.RFC3339), time.Now().Add(30*time.Minute).UTC().Format(time.RFC3339)
	for name, entry := range map[string]string{
		"oversized ref":      fmt.Sprintf(`{"kind":"rebalance","time":%q,"ended":%[1]q,"ref":%q}`, now, strings.Repeat("<", 50_000)),
		"future start":       fmt.Sprintf(`{"kind":"start","time":%q,"ended":%q}`, future, now),
		"future spot notice": fmt.Sprintf(`{"kind":"spot","time":%q,"ended":%q}`, future, now),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, pod := s.AddNodeWithPod()
			node.Update(func(n *corev1.Node) {
				n.Annotations[sandbox.NoticeAnnotation] = fmt.Sprintf(`{"v":1,"instance":%q,"notices":[%s]}`, node.Instance.ID, entry)
			})
			s.StartDaemon(sandbox.DaemonConfig{})

			deadline := node.Interrupt()

			s.WaitForEviction(pod)
			if actual := node.GetRecordedNotices()["spot"].Deadline; !actual.Equal(deadline) {
				t.Errorf("the deadline is %s, expected %s", actual, deadline)
			}
		})
	}
}
