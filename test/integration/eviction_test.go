package integration

import (
	"errors"
	"net/http"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestEvictionOfADeletedPodIsNotAnError(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	pod := s.AddPod(node, "web", withFastLifecycle)
	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true})
	resumeEviction := interruptAndPauseEviction(s, node, proxy, "web")

	s.ForceDeletePod("web")

	if status := resumeEviction(); status != http.StatusNotFound {
		t.Errorf("the eviction returned status %d, expected 404", status)
	}
	s.WaitForDrainSummary(d, 1, 0)
	if proxy.CountRequests(sandbox.IsEviction) != 1 || len(s.ListDaemonEvents(pod)) > 0 {
		t.Error("the eviction was retried or reported")
	}
}

func TestEvictionSkipsAStatefulSetPodRecreatedOnAnotherNode(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*sandbox.Scope, *sandbox.Node, *sandbox.Proxy) (finish func()){
		"while the eviction is in flight": func(s *sandbox.Scope, node *sandbox.Node, proxy *sandbox.Proxy) func() {
			resumeEviction := interruptAndPauseEviction(s, node, proxy, "db-0")
			return func() {
				if status := resumeEviction(); status != http.StatusConflict {
					s.T.Errorf("the eviction returned status %d, expected 409", status)
				}
			}
		},
		"while a PDB blocks it": func(s *sandbox.Scope, node *sandbox.Node, _ *sandbox.Proxy) func() {
			s.AddSyncedPDB(sandbox.NewMinAvailablePDB("db", 1), 1)
			node.Interrupt()
			node.WaitForDrainCondition("Blocked", "db-0")
			return func() { s.DeletePDB("db") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			deployment := sandbox.NewDeployment("db", 1, withFastLifecycle, s.ApplyNodeSelector)
			set := &appsv1.StatefulSet{ObjectMeta: deployment.ObjectMeta, Spec: appsv1.StatefulSetSpec{Selector: deployment.Spec.Selector, Template: deployment.Spec.Template}}
			s.Must(s.Client.AppsV1().StatefulSets(s.Namespace).Create(t.Context(), set, metav1.CreateOptions{}))
			s.WaitUntil("the pod is Ready", func() bool { return len(s.GetServingPods("db")) == 1 })
			spareNode := s.AddNode()
			d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true})
			finish := begin(s, node, proxy)

			s.ForceDeletePod("db-0")
			s.WaitUntil("the pod is recreated on the other Node", func() bool { return spareNode.CountServingPods("db") == 1 })
			finish()

			node.WaitForDrainCondition("Drained")
			s.WaitForDrainSummary(d, 1, 0)
			s.AssertHoldsFor(sandbox.ObservationPeriod, "the new pod keeps serving", func() bool {
				return len(s.GetPodRecords("db")) == 2 && spareNode.CountServingPods("db") == 1
			})
		})
	}
}

func TestEvictionIsRetriedAfterATransientFailure(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]sandbox.Fault{
		"PDB write conflict": {Times: 3, Error: apierrors.NewConflict(policyv1.Resource("poddisruptionbudgets"), "web", errors.New("the object has been modified"))},
		"server error":       {Times: 3, Status: http.StatusServiceUnavailable},
		"throttling":         {Times: 2, Status: http.StatusTooManyRequests},
		"no response":        {Times: 1, Delay: sandbox.Forever},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			pod := s.AddPod(node, "web", withFastLifecycle)
			s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 0), 1)
			fault.Match = sandbox.IsEviction
			proxy.InjectFault(fault)
			d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true})

			node.Interrupt()

			s.WaitForEviction(pod)
			s.WaitForDrainSummary(d, 1, 0)
			if n := proxy.CountRequests(sandbox.IsEviction); n != fault.Times+1 {
				t.Errorf("%d evictions were sent, expected %d", n, fault.Times+1)
			}
		})
	}
}

func TestEvictionSkipsThePDBsOfPodsThatAreNotRunning(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	web := sandbox.WithLabel(sandbox.AppLabel, "web")
	createPodInPhase(s, node, "pending", corev1.PodPending, web)
	createPodInPhase(s, node, "succeeded", corev1.PodSucceeded, web)
	createPodInPhase(s, node, "failed", corev1.PodFailed, web)
	stopping := s.AddPod(node, "stopping", withFastLifecycle, web, sandbox.WithGracePeriod(time.Minute), sandbox.WithStopDelay(sandbox.Forever))
	s.RequireNoError(s.TryEvictPod("stopping"))
	s.AddPDB(sandbox.NewMinAvailablePDB("web", 5))
	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true})

	node.Interrupt()

	s.WaitUntil("only the terminating pod is left", func() bool { return len(s.ListPods("")) == 1 })
	node.WaitForDrainCondition("Draining")
	if proxy.CountRequests(sandbox.MatchEviction(stopping.Name)) > 0 || len(s.FindLogEntries(d, "a pod is blocked")) > 0 {
		t.Error("a pod was evicted twice or reported as blocked")
	}
}

func TestEvictionOfAnUnreadyPodFollowsThePDBsPolicy(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		policy       policyv1.UnhealthyPodEvictionPolicyType
		minAvailable int32
		evicted      bool
	}{
		"always allowed":       {policyv1.AlwaysAllow, 2, true},
		"enough healthy pods":  {policyv1.IfHealthyBudget, 1, true},
		"too few healthy pods": {policyv1.IfHealthyBudget, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := s.AddPod(node, "web", withFastLifecycle, sandbox.WithReadyDelay(sandbox.Forever))
			s.AddPods(s.AddNode(), "web", 1)
			pdb := sandbox.NewMinAvailablePDB("web", tc.minAvailable)
			pdb.Spec.UnhealthyPodEvictionPolicy = &tc.policy
			s.AddSyncedPDB(pdb, 1)
			d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

			node.Interrupt()

			if !tc.evicted {
				node.WaitForDrainCondition("Blocked", "needs 2 healthy pods and has 1")
				s.AssertNotSignalled(pod)
				return
			}
			s.WaitForEviction(pod)
			if lines := s.FindLogEntries(d, "a pod is blocked"); len(lines) > 0 {
				t.Errorf("the pod was reported as blocked: %+v", lines)
			}
		})
	}
}

func TestEvictionInATerminatingNamespaceBlocksNothingElse(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	namespace := &corev1.Namespace{Name: s.Namespace + "-closing"}
	s.Must(s.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{}))
	template := sandbox.NewPodTemplate("closing", withFastLifecycle)
	template.Name, template.Spec.NodeName = "closing", node.Name
	s.Must(s.Client.CoreV1().Pods(namespace.Name).Create(t.Context(), &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{}))
	removePolicy := s.DenyPodDeletion(namespace.Name)
	s.RequireNoError(s.Client.CoreV1().Namespaces().Delete(t.Context(), namespace.Name, metav1.DeleteOptions{}))
	other := s.AddPod(node, "web", withFastLifecycle)
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	s.WaitForEviction(other)
	node.WaitForDrainCondition("Blocked", namespace.Name+"/closing", "NamespaceTerminating")
	removePolicy()
	// The namespace controller has backed off for up to a minute. An update makes it retry.
	s.Must(s.Client.CoreV1().Namespaces().Patch(t.Context(), namespace.Name, types.MergePatchType, []byte(`{"metadata":{"labels":{"retry":"now"}}}`), metav1.PatchOptions{}))
	node.WaitForDrainCondition("Drained")
}
