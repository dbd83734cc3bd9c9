package integration

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestNodeIsFoundByProviderIDAndNeverByName(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.StartDaemon(sandbox.DaemonConfig{})

	for _, prefix := range []string{"aws:///us-east-1a/", "aws:////", ""} {
		node := s.LaunchInstance()
		// otherNode has the instance's DNS name and address, as if EC2 had reused them.
		otherNode := *node
		otherNode.Register(func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/" + s.LaunchInstance().Instance.ID })
		node.Register(func(n *corev1.Node) { n.Name, n.Spec.ProviderID = node.Instance.ID, prefix+node.Instance.ID }, withoutClusterAPI)
		pod := s.AddPod(node, node.Name, sandbox.WithStopDelay(0))

		node.Interrupt()

		s.WaitForEviction(pod)
		if !node.IsCordoned() || !node.HasTaint(sandbox.SpotTaint) || !otherNode.HasNoDrainState() {
			t.Errorf("with providerID %s, expected only the matching Node to be cordoned and tainted", node.Get().Spec.ProviderID)
		}
	}
}

func TestNoticeWaitsInTheQueueForItsNode(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.LaunchInstance()
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"SQS_MSG_VISIBILITY_TIMEOUT_SEC": "1"}})

	node.Interrupt()
	s.WaitForDeliveries(2)
	s.RequireNoError(d.Restart(t.Context()))
	node.Register(withoutClusterAPI)

	s.WaitForEmptyQueue()
	if !node.Get().Spec.Unschedulable || !node.HasTaint(sandbox.SpotTaint) {
		t.Error("the message was deleted before the Node was cordoned and tainted")
	}
}

func TestNoticeIsHandledAsSoonAsItsNodeGetsAProviderID(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(func(n *corev1.Node) { n.Spec.ProviderID = "" })
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"SQS_MSG_VISIBILITY_TIMEOUT_SEC": "119"}}) // No redelivery happens within the test.

	node.Interrupt()
	s.WaitForDeliveries(1)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the message is kept", func() bool { return s.Queue.Len() == 1 && node.HasNoDrainState() })
	node.Update(func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/" + node.Instance.ID })

	s.WaitForCordon(node)
	s.WaitForEmptyQueue()
}

func TestFIFOMessageWithoutANodeDoesNotBlockTheQueue(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.UseFIFOQueue()
	late, foreign, present := s.LaunchInstance(), s.LaunchInstance(), s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})

	late.Interrupt()
	hook := foreign.StartHook(fakeaws.Hook{})
	s.WaitForEmptyQueue()
	present.Interrupt()
	s.WaitForCordon(present)

	late.Register()
	s.WaitForCordon(late)
	if s.IsHookCompleted(hook) {
		t.Error("another cluster's hook was completed")
	}
}

func TestAnotherClustersNoticeIsDeletedAndItsHookIsNotCompleted(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	local, foreign := s.AddNode(), s.LaunchInstance()
	foreign.UpdateInstance(func(in *fakeaws.Instance) { in.Tags["cluster"] = "green" })
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"NODE_WAIT": "1s", "CLUSTER_TAG": "cluster=blue"}})

	foreign.Interrupt()
	s.WaitForNoticeCount(d, "no-node", 1)
	s.WaitForEmptyQueue()
	if calls := s.AWS.GetCalls(fakeaws.DescribeInstances); len(calls) > 0 {
		t.Errorf("DescribeInstances was called %d times for another cluster's instance", len(calls))
	}

	hook := foreign.StartHook(fakeaws.Hook{})
	s.WaitUntil("the cluster tag is looked up", func() bool { return len(s.AWS.GetCalls(fakeaws.DescribeInstances)) > 0 })
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the hook waits for a Node", func() bool { return !s.IsHookCompleted(hook) && s.Queue.Len() == 1 })
	if !local.HasNoDrainState() {
		t.Error("this cluster's Node has drain state")
	}
}

func TestAnotherClustersHookMessageIsDeletedAnHourAfterItWasSent(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	foreign := s.LaunchInstance()
	hooks := []fakeaws.Hook{foreign.StartHook(fakeaws.Hook{}), foreign.StartHook(fakeaws.Hook{Name: "join", Transition: fakeaws.Launching})}
	s.Queue.BackdateMessages(time.Hour - 5*time.Second)

	d := s.StartDaemon(sandbox.DaemonConfig{})

	s.WaitForNoticeCount(d, "no-node", 2)
	s.WaitForEmptyQueue()
	if s.IsHookCompleted(hooks[0]) || s.IsHookCompleted(hooks[1]) {
		t.Error("a hook was completed")
	}
}

func TestDedicatedQueueKeepsNoMessageWithoutANode(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"DELETE_SQS_MSG_IF_NODE_NOT_FOUND": "true"}})

	s.LaunchInstance().Interrupt()
	hook := startDirectHook(s, s.LaunchInstance(), fakeaws.Hook{})

	s.WaitForHookCompletion(hook)
	s.WaitForEmptyQueue()
}

func TestNodeOutsideTheSelectorIsIgnored(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	canary := s.AddNode(func(n *corev1.Node) { n.Labels["canary"] = "true" })
	other, pod := s.AddNodeWithPod()
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"NODE_SELECTOR": s.GetNodeSelector() + ",canary", "DELETE_SQS_MSG_IF_NODE_NOT_FOUND": "true"}})

	other.Interrupt()
	hook := other.StartHook(fakeaws.Hook{})
	canary.Interrupt()

	canary.WaitForDrainCondition("Drained")
	s.WaitForNoticeCount(d, "unselected", 2)
	s.WaitForEmptyQueue()
	if !other.HasNoDrainState() || !s.GetPodRecord(pod).Serving || s.IsHookCompleted(hook) {
		t.Error("the Node outside the selector, its pod or its hook was changed")
	}
}

func TestManagedTagDecidesWhichInstancesAreDrained(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		env     sandbox.Env
		tags    map[string]string
		drained bool
	}{
		"no tag":                          {nil, nil, false},
		"any value":                       {nil, map[string]string{fakeaws.ManagedTag: "false"}, true},
		"custom key":                      {sandbox.Env{"MANAGED_TAG": "drain"}, map[string]string{"drain": ""}, true},
		"default key when another is set": {sandbox.Env{"MANAGED_TAG": "drain"}, map[string]string{fakeaws.ManagedTag: ""}, false},
		"check disabled":                  {sandbox.Env{"CHECK_TAG_BEFORE_DRAINING": "false"}, nil, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			node.UpdateInstance(func(in *fakeaws.Instance) { in.Tags = tc.tags })
			d := s.StartDaemon(sandbox.DaemonConfig{Env: tc.env})

			node.StartHook(fakeaws.Hook{}) // Unlike a spot notice, a hook waits for a slow DescribeInstances.

			s.WaitForEmptyQueue()
			if tc.drained {
				s.WaitForCordon(node)
				return
			}
			s.WaitForNoticeCount(d, "unmanaged", 1)
			s.WaitForWarning(node.Get(), "NotManaged")
			if !node.HasNoDrainState() || len(s.AWS.GetCalls(fakeaws.CompleteLifecycleAction)) > 0 {
				t.Error("the Node has drain state or its hook was completed")
			}
		})
	}
}

func TestManagedTagIsLookedUpInBatches(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes := s.AddNodes(30)
	s.AWS.RemoveInstance(nodes[0].Instance.ID) // EC2 is eventually consistent for new instances.
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Delay: 500 * time.Millisecond})
	for _, node := range nodes {
		node.Interrupt()
	}

	s.StartDaemon(sandbox.DaemonConfig{})

	s.WaitUntil("every Node is cordoned", func() bool { return len(filterCordoned(nodes)) == len(nodes) })
	if calls := len(s.AWS.GetCalls(fakeaws.DescribeInstances)); calls == 0 || calls > len(nodes)/2 {
		t.Errorf("%d notices took %d calls to EC2", len(nodes), calls)
	}
}

func TestOnlyANoticeWithADeadlineIsHandledWhileEC2IsUnavailable(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]fakeaws.Fault{
		"throttled": {Action: fakeaws.DescribeInstances, Error: fakeaws.ErrEC2Throttled},
		"hanging":   {Action: fakeaws.DescribeInstances, Delay: fakeaws.Forever},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			interrupted, rebalanced := s.AddNode(), s.AddNode()
			removeFault := s.AWS.InjectFault(fault)
			s.StartDaemon(sandbox.DaemonConfig{})

			rebalanced.RecommendRebalance()
			interrupted.Interrupt()

			s.WaitForCordon(interrupted)
			s.AssertHoldsFor(sandbox.ObservationPeriod, "the rebalance waits for EC2", rebalanced.HasNoDrainState)
			removeFault()
			s.WaitForCordon(rebalanced)
		})
	}
}

func TestNodesWithoutAProviderIDAreReported(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(func(n *corev1.Node) { n.Spec.ProviderID = "" })
	d := protectScope(s, sandbox.DaemonConfig{})

	s.WaitForLogLine(d, "no EC2 instance in spec.providerID")
	assertFindings(s, newCommand(s, append([]string{"check", "-o", "json"}, newKubeconfigFlags(s, s.NewProxy())...)...), 2, "error ProviderID node "+node.Name)
}

func TestRejectedNodePatchDoesNotBlockAFIFOQueue(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	s.UseFIFOQueue()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	removeFault := proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("patch", "nodes"), Status: http.StatusForbidden})

	node.Interrupt()
	s.WaitForEmptyQueue()
	removeFault()
	s.WaitForCordon(node)
}
