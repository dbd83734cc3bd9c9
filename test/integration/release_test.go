package integration

import (
	"fmt"
	"maps"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// CEL expressions that match the pod updates of a release and of a restore.
const (
	isReleaseExpression = "!('" + sandbox.ReleasedAnnotation + "' in oldObject.metadata.annotations) && '" + sandbox.ReleasedAnnotation + "' in object.metadata.annotations"
	isRestoreExpression = "'" + sandbox.ReleasedAnnotation + "' in oldObject.metadata.annotations && !('" + sandbox.ReleasedAnnotation + "' in object.metadata.annotations)"
)

func TestReleaseKeepsTheHashLabelOnlyWhereItIsSelected(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ selectedByService, selectedByPDB bool }{
		"not selected": {}, "selected by a Service": {selectedByService: true}, "selected by a PDB": {selectedByPDB: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode(withoutClusterAPI)
			deployment := s.AddDeployment(newWebDeployment(1))
			pod := &s.ListPods("app=web")[0]
			serviceSelector, pdb := map[string]string{sandbox.AppLabel: "web"}, sandbox.NewMaxUnavailablePDB("web", 0)
			var expectedHash string
			if tc.selectedByService {
				expectedHash, serviceSelector[podHashLabel] = pod.Labels[podHashLabel], pod.Labels[podHashLabel]
			}
			if tc.selectedByPDB {
				expectedHash, pdb.Spec.Selector.MatchLabels[podHashLabel] = pod.Labels[podHashLabel], pod.Labels[podHashLabel]
			}
			addService(s, corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: serviceSelector})
			s.AddSyncedPDB(pdb, 1)
			s.StartLeader(sandbox.DaemonConfig{})

			node.Interrupt()

			waitForRelease(s, node, 1)
			released := getPod(s, pod.Name)
			if hash := released.Labels[podHashLabel]; hash != expectedHash {
				t.Errorf("%s is %q, expected %q", podHashLabel, hash, expectedHash)
			}
			assertOnlyOwner(s, released, deployment.UID)
			waitForMove(s, s.AddNode(), 1)
			s.WaitForEviction(pod)
			assertMinServingPods(s, 1)
		})
	}
}

func TestDeletedDeploymentCollectsItsReleasedPodWithoutADaemon(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	deployWeb(s, newWebDeployment(1))
	d := s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	waitForRelease(s, node, 1)
	s.RequireNoError(d.Kill())

	s.DeleteDeployment("web")

	s.WaitUntil("every pod is collected", func() bool { return len(s.ListPods("app=web")) == 0 })
}

func TestReleasedPodIsNotAdoptedByAnOverlappingSelector(t *testing.T) {
	t.Parallel()
	// Neither controller runs a pod of its own, so each would delete one that it adopted.
	for name, addController := range map[string]func(*sandbox.Scope){
		"DaemonSet": func(s *sandbox.Scope) {
			set := sandbox.NewDaemonSet("web")
			set.Spec.Template.Spec.NodeSelector = map[string]string{"example.com/no-such": "node"}
			s.Must(s.Client.AppsV1().DaemonSets(s.Namespace).Create(s.T.Context(), set, metav1.CreateOptions{}))
		},
		"ReplicaSet": func(s *sandbox.Scope) {
			// The Deployment would adopt a ReplicaSet that had its labels.
			spec := newWebDeployment(0).Spec
			s.Must(s.Client.AppsV1().ReplicaSets(s.Namespace).Create(s.T.Context(), &appsv1.ReplicaSet{
				Name: "bare", Labels: map[string]string{sandbox.AppLabel: "bare"},
				Spec: appsv1.ReplicaSetSpec{Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template},
			}, metav1.CreateOptions{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode(withoutClusterAPI)
			pod := deploySingleReplica(s, sandbox.NewMinAvailablePDB("web", 1))
			addController(s)
			s.StartLeader(sandbox.DaemonConfig{})

			node.Interrupt()

			s.WaitUntil("the replacement is created", func() bool { return len(s.GetPodRecords("web")) == 2 })
			s.AssertNotSignalled(pod)
			waitForMove(s, s.AddNode(), 1)
			s.WaitForEviction(pod)
			assertMinServingPods(s, 1)
		})
	}
}

func TestReleasedPodOfAScaledDownReplicaSetServesUntilItsDeploymentRecovers(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deploySingleReplica(s, sandbox.NewMinAvailablePDB("web", 1))
	rollOut := func(readyDelay time.Duration) {
		s.PatchDeployment("web", fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, sandbox.ReadyDelayAnnotation, readyDelay))
	}
	s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"REBALANCE_LAPSE": "20s"}})
	node.RecommendRebalance()
	waitForRelease(s, node, 1)

	rollOut(sandbox.Forever)
	s.WaitUntil("the first rollout has created a pod", func() bool { return len(s.GetPodRecords("web")) == 3 })
	rollOut(2 * sandbox.Forever)
	s.WaitUntil("the second rollout has scaled the pod's ReplicaSet to zero", func() bool {
		return *s.Must(s.Client.AppsV1().ReplicaSets(s.Namespace).Get(t.Context(), metav1.GetControllerOf(pod).Name, metav1.GetOptions{})).Spec.Replicas == 0
	})
	s.WaitUntil("the rebalance has expired", node.IsInService)

	s.AssertNotSignalled(pod)
	rollOut(0)
	s.WaitForEviction(pod)
	assertMinServingPods(s, 1)
}

func TestPodWithACorruptReleaseAnnotationIsRestoredWithAWarning(t *testing.T) {
	t.Parallel()
	for name, annotation := range map[string]string{"invalid JSON": `"{"`, "no fields": `"{}"`, "removed": "null"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := deployWeb(s, newWebDeployment(1))
			s.StartLeader(sandbox.DaemonConfig{})
			node.RecommendRebalance()
			waitForRelease(s, node, 1)
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, sandbox.ReleasedAnnotation, annotation)
			s.Must(s.Client.CoreV1().Pods(s.Namespace).Patch(t.Context(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}))
			s.AssertNotSignalled(pod)

			cancelRebalance(node)

			waitForRestore(s, pod)
			s.AssertContains("the Event", s.WaitForWarning(pod, "ReleaseCorrupt"), sandbox.ReleasedAnnotation)
		})
	}
}

func TestPodIsEvictedAsUsualIfAdmissionDeniesItsRelease(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(withoutClusterAPI), s.NewProxy()
	pod := deployWeb(s, newWebDeployment(1))
	s.DenyRequests(s.Namespace, registrationv1.Update, "pods", isReleaseExpression)
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	node.Interrupt()

	s.WaitForEviction(pod)
	if count := proxy.CountRequests(sandbox.MatchRequest("patch", "pods")); count != 1 {
		t.Errorf("the daemon sent %d releases, expected 1", count)
	}
}

func TestPodServesUntilItsReplacementIsReadyIfAdmissionDeniesItsRestore(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	pod := deployWeb(s, newWebDeployment(1))
	s.DenyRequests(s.Namespace, registrationv1.Update, "pods", isRestoreExpression)
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	node.RecommendRebalance()
	waitForRelease(s, node, 1)

	cancelRebalance(node)

	s.WaitUntil("a restore is sent", func() bool { return proxy.CountRequests(sandbox.MatchRequest("patch", "pods")) > 1 })
	s.AssertNotSignalled(pod)
	waitForMove(s, s.AddNode(), 1)
	s.WaitForEviction(pod)
	assertMinServingPods(s, 1)
}

func TestPodWithNoReplacementIsEvictedInTimeIfAdmissionDeniesItsRestore(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deployWeb(s, newWebDeployment(1))
	addFullPodQuota(s, 1)
	s.DenyRequests(s.Namespace, registrationv1.Update, "pods", isRestoreExpression)
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

	node.InterruptIn(shortNoticePeriod)

	s.WaitForEviction(pod)
	s.WaitForDrainSummary(d, 1, 0)
	s.WaitForMetric(d, 1, "spotdrain_replacements_total", "outcome=released")
}

func TestNoPodIsReleasedOnANodeThatKarpenterIsDeleting(t *testing.T) {
	t.Parallel()
	for name, disruptNode := range map[string]func(*sandbox.Scope, *sandbox.Node){
		"tainted": func(_ *sandbox.Scope, node *sandbox.Node) {
			node.Update(func(n *corev1.Node) {
				n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "karpenter.sh/disrupted", Effect: corev1.TaintEffectNoSchedule})
			})
		},
		"deleted": func(s *sandbox.Scope, node *sandbox.Node) {
			node.Update(func(n *corev1.Node) { n.Finalizers = []string{"karpenter.sh/termination"} })
			s.T.Cleanup(func() { removeNodeFinalizers(s, node) })
			node.Delete()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(withoutClusterAPI, func(n *corev1.Node) { n.Labels["karpenter.sh/nodepool"] = "spot" }), s.NewProxy()
			pod := deployWeb(s, newWebDeployment(1))
			s.AddNode()
			disruptNode(s, node)
			s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

			node.Interrupt()

			s.WaitForEviction(pod)
			assertNoRelease(s, proxy)
		})
	}
}

// cancelRebalance uncordons node, which ends its voluntary drain. A taint keeps
// the replacements unschedulable, so that a ReplicaSet deletes them and not the
// restored pods.
func cancelRebalance(node *sandbox.Node) {
	node.Update(func(n *corev1.Node) {
		n.Spec.Unschedulable, n.Spec.Taints = false, append(n.Spec.Taints, corev1.Taint{Key: "example.com/full", Effect: corev1.TaintEffectNoSchedule})
	})
}

// waitForRestore waits until the only pod of "web" is original, with the labels
// and the controller that it had before its release.
func waitForRestore(s *sandbox.Scope, original *corev1.Pod) {
	s.T.Helper()
	var pods []corev1.Pod
	s.WaitUntil("the pod is restored and its replacement deleted", func() bool {
		pods = s.ListPods("app=web")
		return len(pods) == 1 && !isReleased(pods[0])
	})
	if pods[0].UID != original.UID || !maps.Equal(pods[0].Labels, original.Labels) {
		s.T.Errorf("the remaining pod is %s with labels %v, expected %s with %v", pods[0].Name, pods[0].Labels, original.Name, original.Labels)
	}
	assertOnlyOwner(s, &pods[0], metav1.GetControllerOf(original).UID)
}

// assertOnlyOwner asserts that pod has one owner, which is the controller with uid.
func assertOnlyOwner(s *sandbox.Scope, pod *corev1.Pod, uid types.UID) {
	s.T.Helper()
	if controller := metav1.GetControllerOf(pod); len(pod.OwnerReferences) != 1 || controller == nil || controller.UID != uid {
		s.T.Errorf("the owners of pod %s are %v, expected only the controller %s", pod.Name, pod.OwnerReferences, uid)
	}
}
