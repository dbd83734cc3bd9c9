package integration

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// The daemon never excludes the cluster's last load balancer target, so a test
// that expects an exclusion adds a second Node.

// newDefaultExclusionConfig removes HyperShift's EXCLUDE_FROM_LOAD_BALANCERS=false.
func newDefaultExclusionConfig() sandbox.DaemonConfig {
	return sandbox.DaemonConfig{Env: sandbox.Env{"EXCLUDE_FROM_LOAD_BALANCERS": ""}}
}

func isExcluded(node *sandbox.Node) bool {
	_, ok := node.Get().Labels[corev1.LabelNodeExcludeBalancers]
	return ok
}

func waitForExclusion(s *sandbox.Scope, node *sandbox.Node) {
	s.T.Helper()
	s.WaitUntil("Node "+node.Name+" is excluded from load balancers", func() bool { return isExcluded(node) })
}

func assertNotExcluded(s *sandbox.Scope, node *sandbox.Node) {
	s.T.Helper()
	s.AssertHoldsFor(sandbox.ObservationPeriod, "Node "+node.Name+" is not excluded from load balancers", func() bool { return !isExcluded(node) })
}

func addNodePortService(s *sandbox.Scope, app string, policy corev1.ServiceExternalTrafficPolicy) {
	s.T.Helper()
	addService(s, corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, ExternalTrafficPolicy: policy,
		Selector: map[string]string{sandbox.AppLabel: app}, Ports: []corev1.ServicePort{{Port: 8080}},
	})
}

func TestDrainingNodeIsExcludedByDefaultWhileItsPodsStillServe(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	s.AddNode()
	deployWeb(s, newWebDeployment(2, withAntiAffinity(corev1.LabelHostname)))
	addNodePortService(s, "web", corev1.ServiceExternalTrafficPolicyCluster)
	addNodePortService(s, "other", corev1.ServiceExternalTrafficPolicyLocal)
	s.StartLeader(newDefaultExclusionConfig())

	node.Interrupt()

	waitForExclusion(s, node)
	if count := node.CountServingPods("web"); count != 1 {
		t.Errorf("the excluded Node has %d serving pods, expected 1", count)
	}
}

func TestCancelledDrainRemovesTheExclusion(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	s.AddNode()
	s.StartLeader(newDefaultExclusionConfig())
	node.RecommendRebalance()
	waitForExclusion(s, node)

	node.Update(func(n *corev1.Node) { n.Spec.Unschedulable = false })

	s.WaitUntil("the Node is back in service", node.IsInService)
}

func TestNodeIsNotExcludedWhileItHasAWorkloadsLastReadyPod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	deployWeb(s, newWebDeployment(1))
	spareNode := s.AddNode(func(n *corev1.Node) { n.Spec.Unschedulable = true })
	s.StartLeader(newDefaultExclusionConfig())

	node.Interrupt()

	waitForRelease(s, node, 1)
	assertNotExcluded(s, node)
	spareNode.Update(func(n *corev1.Node) { n.Spec.Unschedulable = false })
	waitForExclusion(s, node)
	waitForMove(s, spareNode, 1)
}

func TestNodeIsNotExcludedWhileItServesAServiceWithLocalTrafficPolicy(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	s.AddNode()
	deployWeb(s, newWebDeployment(2, withAntiAffinity(corev1.LabelHostname)))
	addNodePortService(s, "web", corev1.ServiceExternalTrafficPolicyLocal)
	addBlockedPod(s, node, "database") // The exclusion does not wait for the drain to end.
	s.StartLeader(newDefaultExclusionConfig())

	node.Interrupt()

	s.WaitUntil("the pod is released", func() bool { return countReleasedPods(s) == 1 })
	assertNotExcluded(s, node)
	s.AddNode()
	waitForExclusion(s, node)
	s.WaitUntil("the pod has stopped serving", func() bool { return node.CountServingPods("web") == 0 })
}

// The Nodes of other scopes are load balancer targets too, so this test must not
// run in parallel.
func TestLastLoadBalancerTargetIsNotExcludedAndItsHookDoesNotWait(t *testing.T) {
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddNode(sandbox.MarkNotReady)
	s.AddNode(func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = "" })
	s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"EXCLUDE_FROM_LOAD_BALANCERS": "true", "DEREGISTRATION_DELAY": "1h"}})

	s.WaitForHookCompletion(node.StartHook(fakeaws.Hook{}))

	assertNotExcluded(s, node)
}

func TestHookWaitsForTheDeregistrationDelayAfterTheExclusion(t *testing.T) {
	t.Parallel()
	const delay = 5 * time.Second
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddNode()
	unblock := s.BlockEviction(s.AddPod(node, "ingress", withFastLifecycle))
	addNodePortService(s, "ingress", corev1.ServiceExternalTrafficPolicyLocal)
	config := newDefaultExclusionConfig()
	config.Env["DEREGISTRATION_DELAY"] = delay.String()
	s.StartLeader(config)
	hook := node.StartHook(fakeaws.Hook{})
	node.WaitForDrainCondition("Blocked")
	assertNotExcluded(s, node)

	unblockedAt := time.Now()
	unblock()

	if elapsed := s.WaitForHookCompletion(hook).Sub(unblockedAt); elapsed < delay || !isExcluded(node) {
		t.Errorf("the hook was completed %s after the pod could leave and excluded is %t, expected at least %s and true", elapsed, isExcluded(node), delay)
	}
}

func TestExclusionWaitsWhileTheServicesCannotBeRead(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	s.BlockEviction(pod)
	s.AddNode()
	config := newDefaultExclusionConfig()
	config.Proxy = s.NewProxy()
	removeFault := config.Proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("list", "services"), Status: 500})
	s.StartLeader(config)

	node.Interrupt()

	node.WaitForDrainCondition("Blocked")
	assertNotExcluded(s, node)
	removeFault()
	waitForExclusion(s, node)
}
