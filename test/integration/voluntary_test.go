package integration

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// assertAdmittedCount asserts that exactly count of nodes are cordoned and that
// the others are Waiting and in service. It returns the others.
func assertAdmittedCount(s *sandbox.Scope, nodes []*sandbox.Node, count int) []*sandbox.Node {
	s.T.Helper()
	s.WaitForEmptyQueue()
	s.WaitUntil("the voluntary drain limit is reached", func() bool { return len(filterCordoned(nodes)) >= count })
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the voluntary drain limit is not exceeded", func() bool { return len(filterCordoned(nodes)) == count })
	waiting := slices.DeleteFunc(slices.Clone(nodes), (*sandbox.Node).IsCordoned)
	for _, node := range waiting {
		node.WaitForDrainCondition("Waiting")
		s.AssertHoldsFor(0, node.Name+" is in service while it waits", node.IsInService)
	}
	return waiting
}

func TestRebalanceBurstStaysWithinTheVoluntaryDrainLimitWhileTheCacheLags(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes, proxy := s.AddUndrainableNodes(20), s.NewProxy()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	stallWatch(s, proxy, "nodes")
	proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("patch", "nodes"), Delay: time.Second})

	for _, node := range nodes {
		node.RecommendRebalance()
	}
	waiting := assertAdmittedCount(s, nodes, 2)

	pod := s.AddPod(waiting[0], "web", sandbox.WithStopDelay(0))
	waiting[0].Interrupt()
	s.WaitForEviction(pod)
	assertAdmittedCount(s, nodes, 3)
}

func TestReplicasShareOneVoluntaryDrainLimitAcrossAFailover(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes, env := s.AddUndrainableNodes(12), sandbox.Env{"VOLUNTARY_BUDGET": "3", "SQS_MSG_VISIBILITY_TIMEOUT_SEC": "2"}
	leader := s.StartLeader(sandbox.DaemonConfig{Env: env})
	follower := s.StartDaemon(sandbox.DaemonConfig{Env: env})

	for i, node := range nodes {
		if i%2 == 0 {
			node.RecommendRebalance()
		} else {
			node.ScheduleMaintenance(time.Now().Add(5 * time.Hour))
		}
	}
	assertAdmittedCount(s, nodes, 3)

	s.RequireNoError(leader.Stop(t.Context()))
	s.RequireNoError(follower.WaitForLeadership(t.Context()))
	assertAdmittedCount(s, nodes, 3)
}

func TestUnreachableOrDeletedNodeFreesItsVoluntaryDrainSlot(t *testing.T) {
	t.Parallel()
	for name, failNode := range map[string]func(*sandbox.Scope, *sandbox.Node){
		"unreachable": func(_ *sandbox.Scope, n *sandbox.Node) { n.Disconnect() },
		"deleted":     func(_ *sandbox.Scope, n *sandbox.Node) { n.Delete() },
		"held by a finalizer": func(s *sandbox.Scope, n *sandbox.Node) {
			n.Update(func(node *corev1.Node) { node.Finalizers = []string{"example.com/hold"} })
			s.T.Cleanup(func() { removeNodeFinalizers(s, n) })
			n.Delete()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			slotOwner, next := s.AddUndrainableNodes(1)[0], s.AddNode()
			s.StartDaemon(sandbox.DaemonConfig{})
			slotOwner.RecommendRebalance()
			s.WaitForCordon(slotOwner)
			next.RecommendRebalance()
			next.WaitForDrainCondition("Waiting")

			failNode(s, slotOwner)

			s.WaitForCordon(next)
		})
	}
}

// removeNodeFinalizers uses a background context, because it runs as a cleanup
// after the test's context is cancelled.
func removeNodeFinalizers(s *sandbox.Scope, node *sandbox.Node) {
	s.T.Helper()
	patch := []byte(`{"metadata":{"finalizers":null}}`)
	if _, err := s.Client.CoreV1().Nodes().Patch(context.Background(), node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		s.T.Error(err)
	}
}

func TestBlockedRebalanceExpiresAndFreesItsVoluntaryDrainSlot(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	blocked, pod := s.AddNodeWithPod(s.WithUnscalableController())
	s.BlockEviction(pod)
	next := s.AddNode()
	d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"EXCLUDE_FROM_LOAD_BALANCERS": "true"}})
	nearlyExpired := fakeaws.NewRebalanceEvent(blocked.Instance.ID, time.Now().Add(-30*time.Minute+15*time.Second))

	s.Queue.Send(nearlyExpired)
	blocked.WaitForDrainCondition("Blocked")
	next.RecommendRebalance()

	s.WaitForCordon(next)
	if !blocked.IsInService() || !s.GetPodRecord(pod).Serving {
		t.Error("expected the blocked Node to be in service, with its pod serving, before the next is admitted")
	}
	blocked.WaitForDrainCondition("")
	s.Queue.Send(nearlyExpired)
	s.WaitForNoticeCount(d, "stale", 1)
}

func TestExpiryKeepsForeignCordonsTaintsAndLabels(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	foreign := corev1.Taint{Key: sandbox.TaintPrefix + "rebalance-recommendation", Value: "foreign", Effect: corev1.TaintEffectNoSchedule}
	node := s.AddNode(func(n *corev1.Node) {
		n.Spec.Unschedulable, n.Spec.Taints = true, []corev1.Taint{foreign}
		n.Labels[corev1.LabelNodeExcludeBalancers] = "foreign"
	})
	s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"REBALANCE_LAPSE": "15s", "EXCLUDE_FROM_LOAD_BALANCERS": "true"}})

	node.RecommendRebalance()

	node.WaitForDrainCondition("Drained")
	node.WaitForDrainCondition("")
	n := node.Get()
	if !n.Spec.Unschedulable || formatTaints(node.GetDrainTaints()) != foreign.ToString() || n.Labels[corev1.LabelNodeExcludeBalancers] != "foreign" {
		t.Errorf("the foreign cordon, taint or label changed: %+v, labels %v", n.Spec, n.Labels)
	}
}

func TestUncordoningEndsAVoluntaryDrainButNotASpotDrain(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	rebalanced, interrupted := s.AddNode(), s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})
	rebalanced.RecommendRebalance()
	interrupted.Interrupt()

	for _, node := range []*sandbox.Node{rebalanced, interrupted} {
		node.WaitForDrainCondition("Drained")
		node.Update(func(n *corev1.Node) { n.Spec.Unschedulable = false })
	}

	s.WaitUntil("the rebalanced Node is back in service", rebalanced.IsInService)
	s.WaitUntil("the interrupted Node is cordoned again", func() bool { return interrupted.Get().Spec.Unschedulable })
}
