package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestBothReplicasServeThroughoutWithoutAPDB(t *testing.T) {
	t.Parallel()
	for name, capacityDelay := range map[string]time.Duration{"spare capacity": 0, "capacity after 40s": 40 * time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode(withoutClusterAPI)
			s.AddNode()
			deployWeb(s, newWebDeployment(2, withAntiAffinity(corev1.LabelHostname)))
			s.StartLeader(sandbox.DaemonConfig{})

			if capacityDelay == 0 {
				s.AddNode()
			}
			node.Interrupt()
			if capacityDelay > 0 {
				s.AssertHoldsFor(capacityDelay, "two pods serve", func() bool { return len(s.GetServingPods("web")) == 2 })
				s.AddNode()
			}

			s.WaitUntil("the Node is drained", node.IsDrained)
			assertMinServingPods(s, 2)
		})
	}
}

func TestLastReadyPodWaitsForItsReplacementDespiteALongGracePeriod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deployWeb(s, newWebDeployment(1, sandbox.WithGracePeriod(300*time.Second), sandbox.WithReadyDelay(4*time.Second)))
	spareNode := s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	if gracePeriod := s.WaitForEviction(pod).GracePeriod; gracePeriod < time.Minute {
		t.Errorf("the pod's grace period is %s, expected the time until the deadline", gracePeriod)
	}
	waitForMove(s, spareNode, 1)
	assertMinServingPods(s, 1)
}

func TestOneOldPodIsEvictedForEachReadyReplacement(t *testing.T) {
	t.Parallel()
	const replicas = 3
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	deployWeb(s, newWebDeployment(replicas))
	s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	waitForRelease(s, node, replicas)

	for expectedCount := replicas - 1; expectedCount >= 0; expectedCount-- {
		s.AddNode(func(n *corev1.Node) { n.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("1") })

		description := fmt.Sprintf("%d old pods serve", expectedCount)
		s.WaitUntil(description, func() bool { return node.CountServingPods("web") <= expectedCount })
		s.AssertHoldsFor(time.Second, description, func() bool { return node.CountServingPods("web") == expectedCount })
	}
	assertMinServingPods(s, replicas)
}

func TestUnreadyPodBehindAPDBIsNotReplacedFirst(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deployWeb(s, newWebDeployment(1))
	s.SetPodReady(s.GetPodRecord(pod), false)
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 1), 0)
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	s.AssertContains("the Event", s.WaitForWarning(pod, "EvictionBlocked"), "unhealthyPodEvictionPolicy", "it is not Ready")
	s.AssertHoldsFor(sandbox.ObservationPeriod, "no second pod is created", func() bool { return len(s.GetPodRecords("web")) == 1 })
	s.PatchPDB("web", `{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}`)
	s.WaitForEviction(pod)
}

// deployWebWithCanary runs "web" as two Deployments under one PDB with
// maxUnavailable 0. The returned Node has the canary and one of two stable pods.
func deployWebWithCanary(s *sandbox.Scope) *sandbox.Node {
	s.T.Helper()
	newTrack := func(track string, replicas int32) *appsv1.Deployment {
		deployment := newWebDeployment(replicas, sandbox.WithLabel("track", track), withAntiAffinity(corev1.LabelHostname, "track"))
		deployment.Name, deployment.Spec.Selector.MatchLabels["track"] = "web-"+track, track
		return deployment
	}
	node := s.AddNode()
	s.AddDeployment(newTrack("canary", 1))
	s.AddNode()
	s.AddDeployment(newTrack("stable", 2))
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 0), 3)
	return node
}

func TestPDBOverTwoDeploymentsKeepsEveryPodServing(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := deployWebWithCanary(s)
	s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	s.WaitUntil("the Node is drained", node.IsDrained)
	assertMinServingPods(s, 3)
}

// With creation denied, the released pod stays the canary's only one. A PDB that
// stopped counting the canary would allow a disruption for all of that time.
func TestPDBOverTwoDeploymentsKeepsItsExpectedCountBeforeAReplacementExists(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := deployWebWithCanary(s)
	s.DenyRequests(s.Namespace, registrationv1.Create, "pods", "object.metadata.labels.track == 'canary'")
	d := s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	s.WaitForMetric(d, 2, "spotdrain_replacements_total", "outcome=released")
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the PDB expects three pods, and three serve", func() bool {
		return s.GetPDB("web").Status.ExpectedPods == 3 && len(s.GetServingPods("web")) == 3
	})
}

func TestFullQuotaIsReportedAsTheReasonForNoReplacement(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	deployWeb(s, newWebDeployment(3))
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 3), 3)
	addFullPodQuota(s, 3)
	s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})

	node.Interrupt()

	for _, pod := range s.ListPods("app=web") {
		s.WaitUntil("an Event of pod "+pod.Name+" names the quota", func() bool {
			return slices.ContainsFunc(s.ListDaemonEvents(&pod), func(e corev1.Event) bool {
				return sandbox.ContainsAll(e.Message, "cannot create a replacement", "exceeded quota")
			})
		})
		if message := s.WaitForWarning(&pod, "EvictionBlocked"); !sandbox.ContainsAll(message, "exceeded quota") {
			t.Errorf("the block is reported as %q, expected the quota as its cause", message)
		}
	}
	s.WaitUntil("every pod is restored", func() bool { return countReleasedPods(s) == 0 })
	assertMinServingPods(s, 3)
}
