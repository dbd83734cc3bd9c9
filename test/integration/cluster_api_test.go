package integration

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// A sandbox Node belongs to a Cluster API Machine, as in HyperShift, unless it is
// added with withoutClusterAPI.

const (
	clusterAPIDrainLabel = "cluster.x-k8s.io/drain"
	// maxTaintDelay bounds the time from an interrupted Node's cordon to its taint.
	maxTaintDelay = 10 * time.Second
	// autoscalerTimeout is how long a replacement may be unschedulable before the
	// daemon looks for a TriggeredScaleUp Event.
	autoscalerTimeout = 20 * time.Second
)

// withoutClusterAPI is an edit for AddNode. Such a Node is tainted with its
// cordon, and its pods wait for capacity beyond autoscalerTimeout.
func withoutClusterAPI(node *corev1.Node) { delete(node.Annotations, "cluster.x-k8s.io/machine") }

func TestClusterAPIDrainLabelIsSetOnlyWhileAPodIsReleased(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		nodeEdits     []func(*corev1.Node)
		podOptions    []sandbox.PodOption
		expectedValue string
	}{
		"Cluster API Node":      {expectedValue: "wait-completed"},
		"other Node":            {nodeEdits: []func(*corev1.Node){withoutClusterAPI}},
		"pod has its own value": {podOptions: []sandbox.PodOption{sandbox.WithLabel(clusterAPIDrainLabel, "skip")}, expectedValue: "skip"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode(tc.nodeEdits...)
			pod := deployWeb(s, newWebDeployment(1, tc.podOptions...))
			s.StartLeader(sandbox.DaemonConfig{})

			node.RecommendRebalance()

			waitForRelease(s, node, 1)
			if value := getPod(s, pod.Name).Labels[clusterAPIDrainLabel]; value != tc.expectedValue {
				t.Errorf("%s is %q, expected %q", clusterAPIDrainLabel, value, tc.expectedValue)
			}
			cancelRebalance(node)
			waitForRestore(s, pod)
		})
	}
}

// interruptAndPauseRelease interrupts a new Node and pauses the release of its
// only pod at proxy, until resume is called.
func interruptAndPauseRelease(s *sandbox.Scope, proxy *sandbox.Proxy, nodeEdits ...func(*corev1.Node)) (node *sandbox.Node, resume func()) {
	s.T.Helper()
	node = s.AddNode(nodeEdits...)
	deployWeb(s, newWebDeployment(1))
	isRelease := sandbox.MatchRequest("patch", "pods")
	resume = proxy.InjectFault(sandbox.Fault{Match: isRelease, Delay: sandbox.Forever})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	node.Interrupt()
	s.WaitUntil("the release reaches the proxy", func() bool { return proxy.CountRequests(isRelease) > 0 })
	return node, resume
}

func waitForTaint(s *sandbox.Scope, node *sandbox.Node, key string) {
	s.T.Helper()
	s.WaitUntil("Node "+node.Name+" has taint "+key, func() bool { return node.HasTaint(key) })
}

func TestClusterAPINodeIsTaintedAfterItsPodsAreReleased(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, resume := interruptAndPauseRelease(s, s.NewProxy())

	s.AssertHoldsFor(time.Second, "the Node has no taint", func() bool { return !node.HasTaint(sandbox.SpotTaint) })
	resume()

	waitForTaint(s, node, sandbox.SpotTaint)
	if count := countReleasedPods(s); count != 1 {
		t.Errorf("%d pods are released once the Node is tainted, expected 1", count)
	}
}

func TestClusterAPINodeIsTaintedInTimeWhileAReleaseHangs(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	proxy := s.NewProxy()
	node, _ := interruptAndPauseRelease(s, proxy)

	waitForTaint(s, node, sandbox.SpotTaint)

	patches := proxy.GetRequests(sandbox.MatchRequest("patch", "nodes"))
	if delay := patches[len(patches)-1].Time.Sub(patches[0].Time); delay < maxTaintDelay/2 || delay > maxTaintDelay {
		t.Errorf("the taint was sent %s after the cordon, expected just under %s", delay, maxTaintDelay)
	}
}

func TestNodeOutsideClusterAPIIsTaintedBeforeItsPodsAreReleased(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)

	node, _ := interruptAndPauseRelease(s, s.NewProxy(), withoutClusterAPI)

	if !node.HasTaint(sandbox.SpotTaint) {
		t.Error("the Node has no taint")
	}
}

func TestClusterAPINodeIsTaintedForARebalanceOnlyOnceItIsDrained(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployWeb(s, newWebDeployment(1))
	s.StartLeader(sandbox.DaemonConfig{})

	node.RecommendRebalance()

	waitForRelease(s, node, 1)
	s.AssertHoldsFor(maxTaintDelay+time.Second, "the Node has no taint", func() bool { return len(node.GetDrainTaints()) == 0 })
	s.AddNode()
	waitForTaint(s, node, sandbox.TaintPrefix+"rebalance-recommendation")
	if pods := s.ListPods("app=web"); len(pods) != 1 || pods[0].Spec.NodeName == node.Name {
		t.Error("the Node was tainted before its pod had left")
	}
}

// The daemon reads TriggeredScaleUp Events in every namespace, so the subtests
// run one after the other, and no other test may depend on there being none.
func TestClusterAPINodeWaitsForCapacityOnlyIfAnAutoscalerAddsIt(t *testing.T) {
	t.Parallel()
	interruptWithoutCapacity := func(s *sandbox.Scope) (*corev1.Pod, sandbox.PodRecord) {
		node := s.AddNode()
		pod := deployWeb(s, newWebDeployment(1))
		s.StartLeader(sandbox.DaemonConfig{})
		node.Interrupt()
		waitForRelease(s, node, 1)
		return pod, s.GetPodRecords("web")[1]
	}

	t.Run("no scale-up", func(t *testing.T) {
		s := sandbox.NewScope(t)
		pod, replacement := interruptWithoutCapacity(s)

		// The eviction deadline is later than the timeout of this wait.
		if delay := s.WaitForEviction(pod).SignalledAt.Sub(replacement.CreatedAt); delay < autoscalerTimeout-time.Second {
			t.Errorf("the pod was evicted %s after its replacement was created, expected at least %s", delay, autoscalerTimeout)
		}
	})

	t.Run("scale-up", func(t *testing.T) {
		s := sandbox.NewScope(t)
		pod, replacement := interruptWithoutCapacity(s)
		events := s.Client.CoreV1().Events(s.Namespace)
		event := s.Must(events.Create(t.Context(), &corev1.Event{
			GenerateName: replacement.Name, Reason: "TriggeredScaleUp", Type: corev1.EventTypeNormal, LastTimestamp: metav1.Now(),
			Source:         corev1.EventSource{Component: "cluster-autoscaler"},
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: s.Namespace, Name: replacement.Name, UID: replacement.UID},
		}, metav1.CreateOptions{}))
		t.Cleanup(func() { s.RequireNoError(events.Delete(context.Background(), event.Name, metav1.DeleteOptions{})) })

		s.AssertHoldsFor(autoscalerTimeout+10*time.Second, "the pod is not signalled", func() bool { return !s.IsSignalled(pod) })
		waitForMove(s, s.AddNode(), 1)
		assertMinServingPods(s, 1)
	})
}
