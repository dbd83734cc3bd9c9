package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

const logTopicARN = "arn:aws:sns:" + fakeaws.Region + ":" + fakeaws.AccountID + ":logs"

// denyDescribeHooks leaves the daemon with the IAM policy of the first release.
func denyDescribeHooks(s *sandbox.Scope) {
	s.AWS.AllowOnly(fakeaws.ReceiveMessage, fakeaws.DeleteMessage, fakeaws.DescribeInstances, fakeaws.CompleteLifecycleAction, fakeaws.RecordHeartbeat)
}

// startDirectHook begins a lifecycle action whose notification comes through a topic.
func startDirectHook(s *sandbox.Scope, node *sandbox.Node, hook fakeaws.Hook) fakeaws.Hook {
	hook.InstanceID, hook.Target = node.Instance.ID, "arn:aws:sns:"+fakeaws.Region+":"+fakeaws.AccountID+":notices"
	hook = s.AWS.StartHook(hook)
	s.Queue.Send(fakeaws.WrapInSNS(hook.FormatNotification()))
	return hook
}

func TestOnlySpotdrainsOwnHookIsCompleted(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		transition             fakeaws.Transition
		otherTarget, hookNames string
		isDescribeDenied       bool
	}{
		"the only one with no target":        {otherTarget: logTopicARN},
		"a launch hook":                      {otherTarget: logTopicARN, transition: fakeaws.Launching},
		"named in HOOK_NAMES":                {hookNames: "join, ours"},
		"named, with the earlier IAM policy": {hookNames: "ours", isDescribeDenied: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			if tc.isDescribeDenied {
				denyDescribeHooks(s)
			}
			own := s.AWS.PutHook(fakeaws.Hook{Name: "ours", Transition: tc.transition})
			other := s.AWS.PutHook(fakeaws.Hook{Name: "ship-logs", Transition: tc.transition, Target: tc.otherTarget})
			d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"HOOK_NAMES": tc.hookNames}})

			var otherActions []fakeaws.Hook
			for _, node := range s.AddNodes(3) {
				otherActions = append(otherActions, node.StartHook(other))
				s.WaitForHookCompletion(node.StartHook(own))
			}

			s.WaitForEmptyQueue()
			s.AssertHoldsFor(sandbox.ObservationPeriod, "the other owner's hooks are pending", func() bool { return !slices.ContainsFunc(otherActions, s.IsHookCompleted) })
			if lines := d.FindLogLines("leaving a lifecycle hook", other.Name); len(lines) != 1 {
				t.Errorf("got log lines %q about the other hook, expected one", lines)
			}
			if count := len(s.AWS.GetCalls(fakeaws.DescribeLifecycleHooks)); count > 2 {
				t.Errorf("got %d calls of DescribeLifecycleHooks, expected at most one for each hook", count)
			}
			if count := s.GetMetric(d, "spotdrain_aws_errors_total"); count != 0 {
				t.Errorf("spotdrain_aws_errors_total is %v, expected 0", count)
			}
		})
	}
}

func TestEveryHookIsCompletedWithoutThePermissionOrHookNames(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	denyDescribeHooks(s)
	node := s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})

	first, second := node.StartHook(fakeaws.Hook{}), node.StartHook(fakeaws.Hook{Name: "another"})

	s.WaitForHookCompletion(first)
	s.WaitForHookCompletion(second)
}

func TestAmbiguousHooksDrainTheNodeAndWaitForHookNames(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	own, other := s.AWS.PutHook(fakeaws.Hook{}), s.AWS.PutHook(fakeaws.Hook{Name: "ship-logs"})
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"POD_NAME": "spotdrain"}})

	own, other = node.StartHook(own), node.StartHook(other)

	s.WaitForEviction(pod)
	node.WaitForDrainCondition("Drained")
	s.WaitForEmptyQueue()
	s.AssertHookStaysPending(own, "either hook may be another owner's")

	s.RequireNoError(d.Kill())
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"POD_NAME": "spotdrain", "HOOK_NAMES": own.Name}})
	s.WaitForHookCompletion(own)
	s.AssertHookStaysPending(other, "HOOK_NAMES does not name it")
}

func TestDirectCopyOfAHookMakesItSpotdrains(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})

	hook := node.StartHook(fakeaws.Hook{Target: logTopicARN, Time: time.Now().Truncate(time.Second)})
	s.WaitForEmptyQueue()
	s.AssertHookStaysPending(hook, "its topic may not feed the queue")

	s.Queue.Send(fakeaws.WrapInSNS(hook.FormatNotification()))
	s.WaitForHookCompletion(hook)
}

func TestNodeIsDrainedWhileItsHookCannotBeDescribed(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	removeFault := s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeLifecycleHooks, Error: fakeaws.ErrThrottled})
	s.StartDaemon(sandbox.DaemonConfig{})

	hook := node.StartHook(fakeaws.Hook{})

	s.WaitForHookCompletion(startDirectHook(s, s.AddNode(), fakeaws.Hook{Group: "direct"}))
	s.WaitForEviction(pod)
	node.WaitForDrainCondition("Drained")
	s.AssertHookStaysPending(hook, "its owner is unknown")
	removeFault()
	s.WaitForHookCompletion(hook)
}

func TestBlockedPodIsDeletedBeforeItsHookTimesOut(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, extendedNode := s.AddNode(), s.AddNode()
	options := []sandbox.PodOption{sandbox.WithGracePeriod(shortGracePeriod), sandbox.WithAnnotation("spotdrain/on-deadline", "delete")}
	pod, extendedPod := addBlockedPod(s, node, "web", options...), addBlockedPod(s, extendedNode, "extended", options...)
	d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"POD_NAME": "spotdrain", "HEARTBEAT_INTERVAL": "30"}})

	hook := node.StartHook(fakeaws.Hook{HeartbeatTimeout: shortNoticePeriod, Time: time.Now().Truncate(time.Second)})
	// Without its heartbeats, this hook would time out before the other.
	extendedNode.StartHook(fakeaws.Hook{Group: "extended", HeartbeatTimeout: time.Minute, Time: time.Now().Add(-45 * time.Second)})
	node.WaitForDrainCondition("Blocked")
	s.AssertNotSignalled(pod)
	// The new process can learn the timeout only from the record.
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeLifecycleHooks, Error: fakeaws.ErrUnavailable})
	s.RequireNoError(d.Restart(t.Context()))

	assertSignalledAtEvictionDeadline(s, s.WaitForSignal(pod), hook.Time.Add(shortNoticePeriod))
	s.WaitForHookCompletion(hook)
	if s.IsSignalled(extendedPod) {
		t.Error("the pod of a hook that heartbeats extend was signalled")
	}
}

func TestHookTimeoutBoundsTheWaitForAReplacement(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	s.AddDeployment(sandbox.NewDeployment("web", 1, withFastLifecycle, sandbox.WithGracePeriod(shortGracePeriod)))
	pod := s.ListPods("app=web")[0]
	s.StartLeader(sandbox.DaemonConfig{})

	hook := node.StartHook(fakeaws.Hook{HeartbeatTimeout: shortNoticePeriod, Time: time.Now().Truncate(time.Second)})

	assertSignalledAtEvictionDeadline(s, s.WaitForEviction(&pod), hook.Time.Add(shortNoticePeriod))
	s.WaitForHookCompletion(hook)
}

func TestHookIsCompletedBeforeItsTimeoutThoughAVolumeIsAttached(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	attachVolume(s, node)
	s.StartLeader(sandbox.DaemonConfig{})

	hook := node.StartHook(fakeaws.Hook{HeartbeatTimeout: 10 * time.Second})

	if waited := s.WaitForHookCompletion(hook).Sub(hook.Time); waited < 5*time.Second {
		t.Errorf("the hook waited only %s for the volume", waited)
	}
}

func TestLaunchHookIntoAWarmPoolDoesNotWaitForReady(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(sandbox.MarkNotReady)
	s.StartDaemon(sandbox.DaemonConfig{})

	s.WaitForHookCompletion(node.StartHook(fakeaws.Hook{Transition: fakeaws.Launching, Destination: "WarmPool"}))
	s.WaitForEmptyQueue()
}

func TestCheckListsHookOwnersAndTimeouts(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, _ := s.AddNodeWithPod(sandbox.WithGracePeriod(100 * time.Second))
	node.UpdateInstance(func(in *fakeaws.Instance) { in.Tags["aws:autoscaling:groupName"] = "workers" })
	s.AWS.PutHook(fakeaws.Hook{HeartbeatTimeout: time.Minute})
	s.AWS.PutHook(fakeaws.Hook{Name: "ship-logs"})
	protectScope(s, sandbox.DaemonConfig{})
	newCheck := func(args ...string) *operatorCommand {
		return newCommand(s, append([]string{"check", "--check-tag-before-draining=false"}, args...)...)
	}
	const drainFinding = "warning LifecycleHook hook workers/drain"

	assertFindings(s, newCheck("-o", "json"), 0, drainFinding, "warning LifecycleHook hook workers/ship-logs")
	assertFindings(s, newCheck("-o", "json", "--hook-names=drain,typo"), 0, "warning LifecycleHook hook typo", drainFinding)
	assertFindings(s, newCheck("-o", "json", "--hook-names=drain", "--heartbeat-interval=60"), 0, drainFinding)
	assertFindings(s, newCheck("-o", "json", "--hook-names=drain", "--heartbeat-interval=30"), 0)
	s.AssertContains("stdout", newCheck("--hook-names=drain").requireExitCode(0).getText(),
		"workers/drain times out after 1m0s. spotdrain completes it", "workers/ship-logs times out after 1h0m0s. spotdrain leaves it")
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeLifecycleHooks, Error: fakeaws.ErrUnavailable})
	assertFindings(s, newCheck("-o", "json"), 0, "warning Access Auto Scaling")
}
