package integration

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestReplaceFirstMovesADeploymentWithoutDowntime(t *testing.T) {
	t.Parallel()
	allAvailablePDB := sandbox.NewMinAvailablePDB("web", 0)
	allAvailablePDB.Spec.MinAvailable = new(intstr.FromString("100%"))
	for name, tc := range map[string]struct {
		replicas int
		pdb      *policyv1.PodDisruptionBudget
		option   func(*sandbox.Scope) sandbox.PodOption
	}{
		"one replica and no PDB":           {replicas: 1},
		"one replica and minAvailable 1":   {replicas: 1, pdb: sandbox.NewMinAvailablePDB("web", 1)},
		"one replica and maxUnavailable 1": {replicas: 1, pdb: sandbox.NewMaxUnavailablePDB("web", 1)},
		"every replica on the node":        {replicas: 3},
		"maxUnavailable 0":                 {replicas: 3, pdb: sandbox.NewMaxUnavailablePDB("web", 0)},
		"maxUnavailable 1":                 {replicas: 4, pdb: sandbox.NewMaxUnavailablePDB("web", 1)},
		"minAvailable 100%":                {replicas: 2, pdb: allAvailablePDB},
		"shared volume":                    {replicas: 1, option: func(s *sandbox.Scope) sandbox.PodOption { return withNewVolume(s, corev1.ReadWriteMany) }},
		"one pod per host":                 {replicas: 1, option: func(*sandbox.Scope) sandbox.PodOption { return withAntiAffinity(corev1.LabelHostname) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			deployment := newWebDeployment(int32(tc.replicas))
			if tc.option != nil {
				tc.option(s)(&deployment.Spec.Template)
			}
			deployWeb(s, deployment)
			oldPods := s.ListPods("app=web")
			if tc.pdb != nil {
				s.AddSyncedPDB(tc.pdb, int32(tc.replicas))
			}
			spareNode := s.AddNode()
			d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

			node.Interrupt()

			waitForMove(s, spareNode, tc.replicas)
			assertMinServingPods(s, tc.replicas)
			for _, pod := range oldPods {
				s.WaitForEviction(&pod)
			}
			if n := len(s.GetPodRecords("web")); n != 2*tc.replicas {
				t.Errorf("%d pods were created, expected one replacement for each of %d", n, tc.replicas)
			}
			deployment = s.Must(s.Client.AppsV1().Deployments(s.Namespace).Get(t.Context(), "web", metav1.GetOptions{}))
			if deployment.Generation != 1 {
				t.Error("the Deployment was changed")
			}
			s.WaitForDrainSummary(d, tc.replicas, 0)
			released := s.GetMetric(d, "spotdrain_replacements_total", "outcome=released")
			s.WaitForMetric(d, max(released, 1), "spotdrain_replacements_total", "outcome=evicted")
		})
	}
}

func TestReplaceFirstStartsEveryReplacementAtOnceUnderADeadline(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployment := newWebDeployment(4)
	deployment.Spec.Strategy = newSurgeStrategy(1)
	pod := deployWeb(s, deployment)
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 0), 4)
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	waitForRelease(s, node, 4)
	for _, released := range s.ListPods("!" + podHashLabel) {
		s.AssertContains("the annotation", released.Annotations[sandbox.ReleasedAnnotation], pod.Labels[podHashLabel])
	}
	s.AssertContains("the Event", s.WaitForEvent(pod, "EvictionBlocked").Message, "A replacement is being started")
}

func TestReplaceFirstStaysWithinMaxSurgeWithoutADeadline(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployment := newWebDeployment(5)
	deployment.Spec.Strategy = newSurgeStrategy(2)
	deployWeb(s, deployment)
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 0), 5)
	s.StartLeader(sandbox.DaemonConfig{})

	node.RecommendRebalance()

	waitForRelease(s, node, 2)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "two pods are released", func() bool { return countReleasedPods(s) == 2 })
	waitForMove(s, s.AddNode(), 5)
	assertMinServingPods(s, 5)
	for _, pod := range s.GetPodRecords("web") {
		if n := countPodsAt(s, pod.CreatedAt, func(p sandbox.PodRecord) time.Time { return p.CreatedAt }); n > 5+2 {
			t.Errorf("there were %d pods once %s was created", n, pod.Name)
		}
	}
}

func TestReplaceFirstReleasesAPodThatItsPDBWouldLetGo(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddNode()
	deployWeb(s, newWebDeployment(2, withAntiAffinity(corev1.LabelHostname)))
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 1), 2)
	s.AddNode()
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

	node.Interrupt()

	s.WaitForDrainSummary(d, 1, 0)
	s.WaitUntil("the Node is drained", node.IsDrained)
	assertMinServingPods(s, 2)
}

func TestReplaceFirstWaitsForEveryCordonOfAStorm(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	deployWeb(s, newWebDeployment(1))
	slow := s.AddNode()
	isSlowNodePatch := func(r sandbox.Request) bool { return r.Resource == "nodes" && r.Name == slow.Name }
	proxy.InjectFault(sandbox.Fault{Match: isSlowNodePatch, Delay: time.Second})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	s.Queue.Send(fakeaws.NewSpotInterruptionEvent(slow.Instance.ID, time.Now()), fakeaws.NewSpotInterruptionEvent(node.Instance.ID, time.Now()))

	waitForRelease(s, node, 1)
	s.WaitForCordon(slow)
	if release := proxy.GetRequests(sandbox.MatchRequest("patch", "pods"))[0]; release.Time.Sub(proxy.GetRequests(isSlowNodePatch)[0].Time) < time.Second {
		t.Error("the pod was released while a cordon was in flight")
	}
	waitForMove(s, s.AddNode(), 1)
	for _, pod := range s.GetPodRecords("web") {
		if pod.NodeName == slow.Name {
			t.Errorf("replacement %s was scheduled on a draining Node", pod.Name)
		}
	}
}

func TestReplaceFirstContinuesWhenTheReplacementsNodeIsInterrupted(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployWeb(s, newWebDeployment(1))
	second := s.AddNode()
	second.Disconnect() // Its pods do not start.
	s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	waitForRelease(s, node, 1)
	s.WaitUntil("the replacement is scheduled", func() bool { return s.GetPodRecords("web")[1].NodeName == second.Name })

	second.Interrupt()

	s.WaitUntil("the replacement is evicted", func() bool { return s.GetPodRecords("web")[1].Evicted })
	second.Reconnect()
	waitForMove(s, s.AddNode(), 1)
	assertMinServingPods(s, 1)
}

func TestReplaceFirstReportsWhyAPodIsIneligible(t *testing.T) {
	t.Parallel()
	const optOut = "spotdrain/replace-first"
	deployDefault := func(s *sandbox.Scope) { deployWeb(s, newWebDeployment(1)) }
	deployWith := func(edit func(*appsv1.Deployment)) func(*sandbox.Scope) {
		return func(s *sandbox.Scope) {
			deployment := newWebDeployment(1)
			edit(deployment)
			deployWeb(s, deployment)
		}
	}
	for name, tc := range map[string]struct {
		arrange        func(*sandbox.Scope)
		env            sandbox.Env
		expectedDetail string
	}{
		"switched off": {expectedDetail: "switched off", env: sandbox.Env{"REPLACE_FIRST": "false"}, arrange: deployDefault},
		"pod opts out": {expectedDetail: optOut, arrange: func(s *sandbox.Scope) { deployWeb(s, newWebDeployment(1, sandbox.WithAnnotation(optOut, "false"))) }},
		"Deployment opts out": {expectedDetail: optOut, arrange: deployWith(func(d *appsv1.Deployment) {
			d.Annotations = map[string]string{optOut: "false"}
		})},
		"namespace opts out": {expectedDetail: optOut, arrange: func(s *sandbox.Scope) {
			patch := []byte(`{"metadata":{"annotations":{"` + optOut + `":"false"}}}`)
			s.Must(s.Client.CoreV1().Namespaces().Patch(s.T.Context(), s.Namespace, types.MergePatchType, patch, metav1.PatchOptions{}))
			deployWeb(s, newWebDeployment(1))
		}},
		"Recreate": {expectedDetail: "accepts no extra pod", arrange: deployWith(func(d *appsv1.Deployment) {
			d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
		})},
		"maxSurge 0":           {expectedDetail: "accepts no extra pod", arrange: deployWith(func(d *appsv1.Deployment) { d.Spec.Strategy = newSurgeStrategy(0) })},
		"ReadWriteOnce volume": {expectedDetail: "only one node", arrange: func(s *sandbox.Scope) { deployWeb(s, newWebDeployment(1, withNewVolume(s, corev1.ReadWriteOnce))) }},
		"ReplicaSet of another controller": {expectedDetail: "does not belong to a Deployment", arrange: func(s *sandbox.Scope) {
			deployment := newWebDeployment(1, s.ApplyNodeSelector, sandbox.WithLabel(podHashLabel, "abc"))
			deployment.Spec.Selector.MatchLabels[podHashLabel] = "abc"
			s.Must(s.Client.AppsV1().ReplicaSets(s.Namespace).Create(s.T.Context(), &appsv1.ReplicaSet{
				Name: "web-abc", OwnerReferences: sandbox.NewPodTemplate("", s.WithUnscalableController()).OwnerReferences,
				Spec: appsv1.ReplicaSetSpec{Selector: deployment.Spec.Selector, Template: deployment.Spec.Template},
			}, metav1.CreateOptions{}))
			s.WaitUntil("the pod is Ready", func() bool { return len(s.GetServingPods("web")) == 1 })
		}},
		"Deployment being deleted": {expectedDetail: "does not belong to a Deployment", arrange: func(s *sandbox.Scope) {
			deployWith(func(d *appsv1.Deployment) { d.Finalizers = []string{"example.com/keep"} })(s)
			s.DeleteDeployment("web")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			tc.arrange(s)
			pod := &s.ListPods("app=web")[0]
			s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 1), 1)
			s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: tc.env})

			node.Interrupt()

			s.AssertContains("the Event", s.WaitForWarning(pod, "EvictionBlocked"), "not replaced first", tc.expectedDetail)
			s.DeletePDB("web")
			s.WaitForEviction(pod)
			assertNoRelease(s, proxy)
		})
	}
}
