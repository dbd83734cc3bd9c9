package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func withRKE2ProviderID(n *corev1.Node) { n.Spec.ProviderID = "rke2://" + n.Name }

func TestNodeWithoutAnAWSProviderIDIsMatchedWithinItsVPC(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, foreign := s.AddNode(withRKE2ProviderID), s.LaunchInstance()
	s.AddNode(withRKE2ProviderID)
	foreign.UpdateInstance(func(in *fakeaws.Instance) {
		in.VPC, in.PrivateIP, in.PrivateDNSName = "vpc-0b2", node.Instance.PrivateIP, node.Instance.PrivateDNSName
	})
	pod := s.AddPod(node, "web", sandbox.WithStopDelay(0))
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"NODE_WAIT": "1s"}})

	foreign.Interrupt()
	s.WaitForNoticeCount(d, "no-node", 1)
	if !node.HasNoDrainState() {
		t.Fatal("the notice of another VPC's instance drained the Node")
	}

	hook := node.StartHook(fakeaws.Hook{})
	s.WaitForEviction(pod)
	s.WaitForHookCompletion(hook)

	joined := s.AddNode(withRKE2ProviderID)
	joined.StartHook(fakeaws.Hook{})
	s.WaitForCordon(joined)
}

func TestDrainOfANodeMatchedByAddressResumesWithoutEC2(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withRKE2ProviderID)
	pod := s.AddPod(node, "web", withFastLifecycle)
	unblock := s.BlockEviction(pod)
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"POD_NAME": "spotdrain"}})
	node.Interrupt()
	node.WaitForDrainCondition("Blocked")
	s.WaitForEmptyQueue()

	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Error: fakeaws.ErrUnavailable})
	s.RequireNoError(d.Restart(t.Context()))
	unblock()

	s.WaitForEviction(pod)
	s.AssertContains("the status", newCommand(s, "status", "-o", "json").requireExitCode(0).getText(), node.Instance.ID)
}

func TestCommandsFindANodeMatchedByAddress(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withRKE2ProviderID)
	protectScope(s, sandbox.DaemonConfig{})

	assertFindings(s, newCommand(s, "check", "-o", "json"), 0)
	s.AssertContains("the output", newCommand(s, "drill", "--yes", "-o", "json", node.Name).requireExitCode(0).getText(), node.Instance.ID)
}

func TestHookWaitsForThePodsOfEveryNodeOfItsInstance(t *testing.T) {
	t.Parallel()
	for name, isReady := range map[string]bool{"neither is Ready": false, "both are Ready": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			first := s.AddNode()
			second := *first
			second.Register(func(n *corev1.Node) { n.Name += "-renamed" })
			var pods []*corev1.Pod
			var unblockers []func()
			for i, node := range []*sandbox.Node{first, &second} {
				pods = append(pods, s.AddPod(node, []string{"first", "second"}[i], withFastLifecycle))
				unblockers = append(unblockers, s.BlockEviction(pods[i]))
				node.SetReady(isReady)
			}
			s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"DEREGISTRATION_DELAY": "0s"}})

			hook := first.StartHook(fakeaws.Hook{})

			s.WaitForCordon(first)
			unblockers[0]()
			s.WaitForEviction(pods[0])
			s.AssertHookStaysPending(hook, "a pod on the other Node is blocked")
			unblockers[1]()
			s.WaitForEviction(pods[1])
			s.WaitForHookCompletion(hook)
		})
	}
}
