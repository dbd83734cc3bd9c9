package integration

import (
	"maps"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// customWorkload is a kind of workload whose own controller does not run in the
// sandbox. The test creates the ReplicaSet or ReplicationController for it.
type customWorkload struct {
	kind schema.GroupVersionKind
	// podLabels are those that its controller adds and selects on.
	podLabels map[string]string
	// permissions are those that its release needs.
	permissions []string
	// surgeStrategy allows an extra pod, and noSurgeStrategy does not.
	surgeStrategy, noSurgeStrategy map[string]any
}

var customWorkloads = []customWorkload{
	{
		kind:            schema.GroupVersionKind{Group: "argoproj.io", Version: "v1alpha1", Kind: "Rollout"},
		podLabels:       map[string]string{"rollouts-pod-template-hash": "6cf78c66c5"},
		permissions:     []string{"get rollouts"},
		surgeStrategy:   map[string]any{"canary": map[string]any{}},
		noSurgeStrategy: map[string]any{"canary": map[string]any{"maxSurge": 0}},
	},
	{
		kind:            schema.GroupVersionKind{Group: "apps.openshift.io", Version: "v1", Kind: "DeploymentConfig"},
		podLabels:       map[string]string{"deploymentconfig": "web", "deployment": "web-1"},
		permissions:     []string{"get deploymentconfigs", "get replicationcontrollers"},
		surgeStrategy:   map[string]any{"type": "Rolling", "rollingParams": map[string]any{"maxSurge": "25%"}},
		noSurgeStrategy: map[string]any{"type": "Recreate"},
	},
}

// deployCustomWorkload runs one pod of "web" under a workload with strategy and
// under pdb. It returns the pod and the workload's UID.
func deployCustomWorkload(s *sandbox.Scope, w customWorkload, strategy map[string]any, pdb *policyv1.PodDisruptionBudget) (*corev1.Pod, types.UID) {
	s.T.Helper()
	workload := s.AddCustomResource(w.kind, "web", map[string]any{"replicas": 1, "strategy": strategy})
	meta := metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(workload, w.kind)}}
	spec := newWebDeployment(1, s.ApplyNodeSelector).Spec
	maps.Copy(spec.Template.Labels, w.podLabels)
	maps.Copy(spec.Selector.MatchLabels, w.podLabels)
	if w.kind.Kind == "Rollout" {
		meta.Name = "web-" + w.podLabels["rollouts-pod-template-hash"]
		replicaSet := &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Selector: spec.Selector, Template: spec.Template}}
		s.Must(s.Client.AppsV1().ReplicaSets(s.Namespace).Create(s.T.Context(), replicaSet, metav1.CreateOptions{}))
	} else {
		meta.Name = w.podLabels["deployment"]
		controller := &corev1.ReplicationController{ObjectMeta: meta, Spec: corev1.ReplicationControllerSpec{Selector: spec.Selector.MatchLabels, Template: &spec.Template}}
		s.Must(s.Client.CoreV1().ReplicationControllers(s.Namespace).Create(s.T.Context(), controller, metav1.CreateOptions{}))
	}
	s.WaitUntil("the pod is Ready", func() bool { return len(s.GetServingPods("web")) == 1 })
	s.AddSyncedPDB(pdb, 1)
	return &s.ListPods("app=web")[0], workload.GetUID()
}

func TestCustomWorkloadsOnlyPodBehindAPDBIsReplacedFirst(t *testing.T) {
	t.Parallel()
	for _, w := range customWorkloads {
		t.Run(w.kind.Kind, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode(withoutClusterAPI)
			pod, workloadUID := deployCustomWorkload(s, w, w.surgeStrategy, sandbox.NewMinAvailablePDB("web", 1))
			s.StartLeader(sandbox.DaemonConfig{})

			node.Interrupt()

			waitForRelease(s, node, 1)
			released := getPod(s, pod.Name)
			assertOnlyOwner(s, released, workloadUID)
			if !maps.Equal(released.Labels, pod.Labels) {
				t.Errorf("the released pod's labels are %v, expected %v", released.Labels, pod.Labels)
			}
			waitForMove(s, s.AddNode(), 1)
			s.WaitForEviction(pod)
			assertMinServingPods(s, 1)
		})
	}
}

func TestCustomWorkloadsPodIsRestoredWhenTheDrainIsCancelled(t *testing.T) {
	t.Parallel()
	for _, w := range customWorkloads {
		t.Run(w.kind.Kind, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod, _ := deployCustomWorkload(s, w, w.surgeStrategy, sandbox.NewMinAvailablePDB("web", 1))
			s.StartLeader(sandbox.DaemonConfig{})
			node.RecommendRebalance()
			waitForRelease(s, node, 1)

			cancelRebalance(node)

			waitForRestore(s, pod)
		})
	}
}

func TestCustomWorkloadReportsWhyItsPodIsNotReplacedFirst(t *testing.T) {
	t.Parallel()
	type testCase struct {
		strategy       map[string]any
		pdb            *policyv1.PodDisruptionBudget
		revoked        []string
		expectedDetail string
	}
	for _, w := range customWorkloads {
		cases := map[string]testCase{
			"maxUnavailable PDB": {w.surgeStrategy, sandbox.NewMaxUnavailablePDB("web", 0), nil, "whole-number minAvailable"},
			"no surge":           {w.noSurgeStrategy, sandbox.NewMinAvailablePDB("web", 1), nil, "accepts no extra pod"},
		}
		for _, permission := range w.permissions {
			cases["cannot "+permission] = testCase{w.surgeStrategy, sandbox.NewMinAvailablePDB("web", 1), []string{permission}, "lacks a permission"}
		}
		for name, tc := range cases {
			t.Run(w.kind.Kind+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := sandbox.NewScope(t)
				node, proxy := s.AddNode(), s.NewProxy()
				pod, _ := deployCustomWorkload(s, w, tc.strategy, tc.pdb)
				s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Account: s.NewAccount(sandbox.Permissions{Revoked: tc.revoked})})

				node.Interrupt()

				s.AssertContains("the Event", s.WaitForWarning(pod, "EvictionBlocked"), "not replaced first", tc.expectedDetail)
				s.DeletePDB("web")
				s.WaitForEviction(pod)
				assertNoRelease(s, proxy)
			})
		}
	}
}
