package integration

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// permissivePDBs holds the PDB configurations that would allow the eviction of a
// single replica without replace-first.
var permissivePDBs = map[string]*policyv1.PodDisruptionBudget{"no PDB": nil, "maxUnavailable 1": sandbox.NewMaxUnavailablePDB("web", 1)}

// deploySingleReplica runs one pod of "web", under pdb unless that is nil.
func deploySingleReplica(s *sandbox.Scope, pdb *policyv1.PodDisruptionBudget) *corev1.Pod {
	s.T.Helper()
	pod := deployWeb(s, newWebDeployment(1))
	if pdb != nil {
		s.AddSyncedPDB(pdb.DeepCopy(), 1)
	}
	return pod
}

func TestReplaceFirstEvictsAtTheEvictionDeadlineWithoutCapacity(t *testing.T) {
	t.Parallel()
	for name, pdb := range permissivePDBs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := deploySingleReplica(s, pdb)
			d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

			deadline := node.InterruptIn(shortNoticePeriod)

			waitForRelease(s, node, 1)
			assertSignalledAtEvictionDeadline(s, s.WaitForEviction(pod), deadline)
			s.WaitForDrainSummary(d, 1, 0)
		})
	}
}

func TestReplaceFirstBypassesNoPDBWithoutCapacity(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployWeb(s, newWebDeployment(3))
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 1), 3)
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

	node.InterruptIn(shortNoticePeriod)

	s.WaitForDrainSummary(d, 1, 2)
	assertMinServingPods(s, 2)
}

func TestReplaceFirstRestoresThePodIfQuotaAllowsNoReplacement(t *testing.T) {
	t.Parallel()
	for name, pdb := range permissivePDBs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := deploySingleReplica(s, pdb)
			addFullPodQuota(s, 1)
			s.AddNode()
			d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

			node.Interrupt()

			s.WaitForEviction(pod)
			s.WaitForDrainSummary(d, 1, 0)
			s.WaitForMetric(d, 1, "spotdrain_replacements_total", "outcome=released")
			s.WaitForMetric(d, 1, "spotdrain_replacements_total", "outcome=restored")
		})
	}
}

func TestReplaceFirstEvictsEarlyIfThePodMakesItsReplacementUnschedulable(t *testing.T) {
	t.Parallel()
	const rack = "example.com/rack"
	withRack := func(name string) func(*corev1.Node) { return func(n *corev1.Node) { n.Labels[rack] = name } }
	for name, constraint := range map[string]sandbox.PodOption{
		"anti-affinity":                     withAntiAffinity(rack),
		"anti-affinity with matchLabelKeys": withAntiAffinity(rack, podHashLabel),
		"spread":                            withHardSpread("web", rack),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode(withoutClusterAPI)
			node.Update(withRack("a"))
			pod := deployWeb(s, newWebDeployment(1, constraint))
			spareNode := s.AddNode(withRack("a"))
			s.AddNode(withRack("b"), func(n *corev1.Node) { n.Spec.Unschedulable = true })
			s.StartLeader(sandbox.DaemonConfig{})

			node.Interrupt()

			s.WaitForEviction(pod)
			waitForMove(s, spareNode, 1)
		})
	}
}

func TestReplaceFirstEvictsAsUsualIfThePodCannotBeRelabelled(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	pod := deployWeb(s, newWebDeployment(1))
	proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("patch", "pods"), Status: http.StatusForbidden})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	node.Interrupt()

	s.WaitForEviction(pod)
}

func TestReplaceFirstOrphansNoPodAfterTheRelease(t *testing.T) {
	t.Parallel()
	newPatchAction := func(patch string) func(*sandbox.Scope, *sandbox.Daemon) {
		return func(s *sandbox.Scope, _ *sandbox.Daemon) { s.PatchDeployment("web", patch) }
	}
	for name, tc := range map[string]struct {
		action   func(*sandbox.Scope, *sandbox.Daemon)
		replicas int
	}{
		"rollout":            {newPatchAction(`{"spec":{"template":{"metadata":{"labels":{"version":"2"}}}}}`), 2},
		"scaled up":          {newPatchAction(`{"spec":{"replicas":3}}`), 3},
		"scaled down":        {newPatchAction(`{"spec":{"replicas":1}}`), 1},
		"scaled to zero":     {newPatchAction(`{"spec":{"replicas":0}}`), 0},
		"Deployment deleted": {func(s *sandbox.Scope, _ *sandbox.Daemon) { s.DeleteDeployment("web") }, 0},
		"daemon killed":      {func(s *sandbox.Scope, d *sandbox.Daemon) { s.RequireNoError(d.Restart(s.T.Context())) }, 2},
		"Deployment deleted between two daemons": {func(s *sandbox.Scope, d *sandbox.Daemon) {
			s.RequireNoError(d.Stop(s.T.Context()))
			s.DeleteDeployment("web")
			s.RequireNoError(d.Start())
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			deployWeb(s, newWebDeployment(2))
			s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 0), 2)
			d := s.StartLeader(sandbox.DaemonConfig{})
			node.Interrupt()
			waitForRelease(s, node, 2)

			tc.action(s, d)

			waitForMove(s, s.AddNode(), tc.replicas)
			assertMinServingPods(s, min(tc.replicas, 2))
			node.WaitForDrainCondition("Drained")
		})
	}
}

func TestReplaceFirstKeepsASingleReplicaAcrossARestart(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deployWeb(s, newWebDeployment(1))
	d := s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	waitForRelease(s, node, 1)

	s.RequireNoError(d.Stop(t.Context()))
	s.RequireNoError(d.Restart(t.Context()))
	s.RequireNoError(d.WaitForLeadership(t.Context()))

	s.AssertNotSignalled(pod)
	waitForMove(s, s.AddNode(), 1)
	assertMinServingPods(s, 1)
}

func TestReplaceFirstSavesTheOldPodOfAStuckRollout(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deployWeb(s, newWebDeployment(1))
	spareNode := s.AddNode()
	s.PatchDeployment("web", `{"spec":{"template":{"spec":{"nodeSelector":{"example.com/no-such":"node"}}}}}`)
	s.WaitUntil("the rollout has begun", func() bool { return len(s.GetPodRecords("web")) == 2 })
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	s.WaitForEviction(pod)
	assertMinServingPods(s, 1)
	if spareNode.CountServingPods("web") != 1 {
		t.Error("the old version does not serve from the other Node")
	}
}

func TestReplaceFirstKeepsAvailabilityWithAConcurrentEvictor(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployWeb(s, newWebDeployment(3))
	oldPods := s.ListPods("app=web")
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 0), 3)
	spareNode := s.AddNode()
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})

	node.Interrupt()

	s.WaitUntil("the Node is drained", func() bool {
		for _, pod := range oldPods {
			if err := s.TryEvictPod(pod.Name); !apierrors.IsTooManyRequests(err) && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				s.RequireNoError(err)
			}
		}
		return node.IsDrained()
	})
	waitForMove(s, spareNode, 3)
	assertMinServingPods(s, 3)
	s.WaitForDrainSummary(d, 3, 0)
}

func TestReplaceFirstEndsWhenAnotherClientEvictsTheReleasedPod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deployWeb(s, newWebDeployment(1))
	d := s.StartLeader(sandbox.DaemonConfig{JSONLogging: true})
	node.Interrupt()
	waitForRelease(s, node, 1)

	s.RequireNoError(s.TryEvictPod(pod.Name))

	s.WaitForDrainSummary(d, 1, 0)
	waitForMove(s, s.AddNode(), 1)
	if n := len(s.GetPodRecords("web")); n != 2 {
		t.Errorf("%d pods were created, expected the old one and one replacement", n)
	}
}

func TestReplaceFirstRestoresThePodWhenTheNoticeExpires(t *testing.T) {
	t.Parallel()
	const expiry = 15 * time.Second
	for name, action := range map[string]func(*sandbox.Scope, *sandbox.Daemon){
		"under the same daemon": func(*sandbox.Scope, *sandbox.Daemon) {},
		"between two daemons": func(s *sandbox.Scope, d *sandbox.Daemon) {
			s.RequireNoError(d.Stop(s.T.Context()))
			time.Sleep(expiry)
			s.RequireNoError(d.Start())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := deployWeb(s, newWebDeployment(1))
			s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 1), 1)
			d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"REBALANCE_LAPSE": expiry.String()}})
			node.RecommendRebalance()
			waitForRelease(s, node, 1)

			action(s, d)

			s.WaitUntil("the pod is restored", func() bool { return countReleasedPods(s) == 0 })
			// The replacement may start on the uncordoned Node, so the ReplicaSet may delete
			// either pod.
			waitForMove(s, node, 1)
			assertMinServingPods(s, 1)
			remaining := s.ListPods("app=web")[0]
			if remaining.Annotations[sandbox.ReleasedAnnotation] != "" || metav1.GetControllerOf(&remaining) == nil || s.GetPodRecord(pod).Evicted {
				t.Errorf("the pod was not fully restored: %v", remaining.ObjectMeta)
			}
		})
	}
}
