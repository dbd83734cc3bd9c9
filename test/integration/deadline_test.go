package integration

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestGracePeriodIsCappedAtTheTimeLeft(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := s.AddPod(node, "web", withFastLifecycle, sandbox.WithGracePeriod(time.Hour))
	s.StartLeader(sandbox.DaemonConfig{})

	sent := time.Now()
	deadline := node.InterruptIn(70 * time.Second)

	record := s.WaitForEviction(pod)
	if minimum, maximum := deadline.Sub(record.SignalledAt)-time.Second, deadline.Sub(sent); record.GracePeriod < minimum || record.GracePeriod > maximum {
		t.Errorf("grace period is %s, expected %s to %s", record.GracePeriod, minimum, maximum)
	}
}

func TestGracePeriodIsNeverZeroAndOtherwiseUnchanged(t *testing.T) {
	t.Parallel()
	interrupt := func(n *sandbox.Node) { n.Interrupt() }
	for name, tc := range map[string]struct {
		podGracePeriod, expected time.Duration
		setting                  string
		notify                   func(*sandbox.Node)
	}{
		"deadline passed":          {podGracePeriod: time.Hour, expected: time.Second, notify: func(n *sandbox.Node) { n.InterruptIn(-10 * time.Second) }},
		"pod grace period of zero": {podGracePeriod: 0, expected: time.Second, notify: interrupt},
		"setting of zero":          {podGracePeriod: time.Hour, expected: time.Second, setting: "0", notify: interrupt},
		"setting":                  {podGracePeriod: time.Hour, expected: 7 * time.Second, setting: "7", notify: interrupt},
		"no deadline":              {podGracePeriod: time.Hour, expected: time.Hour, notify: func(n *sandbox.Node) { n.ScheduleMaintenance(time.Now().Add(5 * time.Hour)) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := s.AddPod(node, "web", withFastLifecycle, sandbox.WithGracePeriod(tc.podGracePeriod))
			s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"POD_TERMINATION_GRACE_PERIOD": tc.setting}})

			tc.notify(node)

			if actual := s.WaitForEviction(pod).GracePeriod; actual != tc.expected {
				t.Errorf("grace period is %s, expected %s", actual, tc.expected)
			}
		})
	}
}

func TestPodThatExceedsACappedGracePeriodCountsAsLost(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := s.AddPod(node, "slow", withFastLifecycle, sandbox.WithGracePeriod(time.Hour), sandbox.WithStopDelay(sandbox.Forever))
	s.AddPod(node, "quick", withFastLifecycle, sandbox.WithGracePeriod(time.Hour))
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

	node.InterruptIn(shortNoticePeriod)

	s.AssertContains("the summary", s.WaitForDrainSummary(d, 1, 1).Why, s.Namespace+"/slow (StillStopping)")
	s.AssertContains("the Event", s.WaitForWarning(pod, "PodLost"), "had not finished")
}

func TestOnDeadlineDeletesOnlyPodsThatOptIn(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ setting, deleted, kept string }{
		"by annotation": {deleted: "delete"},
		"by setting":    {setting: "delete", kept: "wait"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			deleted := addBlockedPod(s, node, "deleted", sandbox.WithGracePeriod(shortGracePeriod), withOnDeadline(tc.deleted))
			kept := addBlockedPod(s, node, "kept", sandbox.WithGracePeriod(shortGracePeriod), withOnDeadline(tc.kept))
			unblocked := s.AddPod(node, "free", withFastLifecycle, sandbox.WithGracePeriod(shortGracePeriod), withOnDeadline(tc.deleted))
			d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true, Env: sandbox.Env{"ON_DEADLINE": tc.setting}})

			deadline := node.InterruptIn(shortNoticePeriod)

			s.WaitForEviction(unblocked)
			assertSignalledAtEvictionDeadline(s, s.WaitForSignal(deleted), deadline)
			s.WaitForDrainSummary(d, 2, 1)
			s.AssertNotSignalled(kept)
			if n := proxy.CountRequests(sandbox.MatchRequest("delete", "pods")); n != 1 {
				t.Errorf("%d pods were deleted, expected 1", n)
			}
		})
	}
}

func TestOnDeadlineBypassesNoPDBUnlessAWSEnforcesTheDeadline(t *testing.T) {
	t.Parallel()
	for name, notify := range map[string]func(*sandbox.Node){
		"rebalance": (*sandbox.Node).RecommendRebalance,
		"maintenance that leaves the instance running": func(n *sandbox.Node) { n.ScheduleNetworkMaintenance(time.Now().Add(10 * time.Second)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := addBlockedPod(s, node, "web", withOnDeadline("delete"))
			s.StartLeader(sandbox.DaemonConfig{Args: []string{"--on-deadline=delete"}})

			notify(node)

			node.WaitForDrainCondition("Blocked")
			s.AssertNotSignalled(pod)
		})
	}
}

// withOnDeadline sets the annotation spotdrain/on-deadline, unless value is
// empty.
func withOnDeadline(value string) sandbox.PodOption {
	if value == "" {
		return func(*corev1.PodTemplateSpec) {}
	}
	return sandbox.WithAnnotation("spotdrain/on-deadline", value)
}
