package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// addStatefulSet adds the StatefulSet "db" and waits until its pods are Ready.
func addStatefulSet(s *sandbox.Scope, replicas int32, opts ...sandbox.PodOption) {
	s.T.Helper()
	template := sandbox.NewPodTemplate("db", append([]sandbox.PodOption{withFastLifecycle, sandbox.WithReadyDelay(time.Second)}, opts...)...)
	s.ApplyNodeSelector(&template)
	s.Must(s.Client.AppsV1().StatefulSets(s.Namespace).Create(s.T.Context(), &appsv1.StatefulSet{Name: "db", Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, PodManagementPolicy: appsv1.ParallelPodManagement, Template: template,
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.AppLabel: "db"}},
	}}, metav1.CreateOptions{}))
	s.WaitUntil("the StatefulSet is Ready", func() bool { return len(s.GetServingPods("db")) == int(replicas) })
}

// withPodCapacity is an edit for AddNode.
func withPodCapacity(podCount int64) func(*corev1.Node) {
	return func(n *corev1.Node) {
		n.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(podCount, resource.DecimalSI)
	}
}

func countSignalled(s *sandbox.Scope) int {
	return len(slices.DeleteFunc(s.GetPodRecords(""), func(p sandbox.PodRecord) bool { return p.SignalledAt.IsZero() }))
}

func assertSignalledCount(s *sandbox.Scope, expected int) {
	s.T.Helper()
	s.AssertHoldsFor(sandbox.ObservationPeriod, "no further pod is signalled", func() bool { return countSignalled(s) == expected })
}

func TestRebalanceLeavesProtectedPodsUntilARealInterruption(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddPod(node, "bare", withFastLifecycle)
	s.AddDeployment(sandbox.NewDeployment("karpenter", 1, withFastLifecycle, sandbox.WithAnnotation("karpenter.sh/do-not-disrupt", "true")))
	s.AddDeployment(sandbox.NewDeployment("autoscaler", 1, withFastLifecycle, sandbox.WithAnnotation("cluster-autoscaler.kubernetes.io/safe-to-evict", " False")))
	addJob(s)
	deployWeb(s, newWebDeployment(1))
	target := s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})

	node.RecommendRebalance()

	waitForMove(s, target, 1)
	assertSignalledCount(s, 1)
	node.WaitForDrainCondition("Blocked", "Protected", "no controller", "running Job", "annotated not to be disrupted")

	node.Interrupt()
	s.WaitUntil("the interrupted Node is drained", node.IsDrained)
}

func TestRebalanceWithNoCapacityKeepsEveryPodServingAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	// With this anti-affinity, an urgent drain would evict the pod for its unschedulable replacement.
	deployWeb(s, newWebDeployment(1, withAntiAffinity(corev1.LabelTopologyZone)))
	singleton := sandbox.NewDeployment("singleton", 1, withFastLifecycle)
	singleton.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	s.AddDeployment(singleton)
	s.StartLeader(sandbox.DaemonConfig{})

	node.RecommendRebalance()

	s.WaitForCordon(node)
	assertSignalledCount(s, 0)
	node.WaitForDrainCondition("Blocked", "NoCapacity", "its replacement is unschedulable")
	s.AssertContains("status", newCommand(s, "status", node.Name).requireExitCode(0).getText(), "its replacement is unschedulable")
}

func TestReleasedPodWaitsForCapacityForAsLongAsTheRebalanceLasts(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deployWeb(s, newWebDeployment(1))
	d := s.StartLeader(sandbox.DaemonConfig{})
	node.RecommendRebalance()
	waitForRelease(s, node, 1)

	s.RequireNoError(d.Stop(t.Context()))
	released := getPod(s, pod.Name)
	before, after, _ := strings.Cut(released.Annotations[sandbox.ReleasedAnnotation], `"time":"`)
	_, after, _ = strings.Cut(after, `"`)
	released.Annotations[sandbox.ReleasedAnnotation] = before + `"time":"` + time.Now().Add(-20*time.Minute).UTC().Format(time.RFC3339) + `"` + after
	s.Must(s.Client.CoreV1().Pods(s.Namespace).Update(t.Context(), released, metav1.UpdateOptions{}))
	s.StartLeader(sandbox.DaemonConfig{})

	s.AssertNotSignalled(pod)
	waitForMove(s, s.AddNode(), 1)
	assertMinServingPods(s, 1)
}

func TestRebalanceMovesOtherPodsOneAtATimeWhileAnotherNodeCanHoldThem(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	addStatefulSet(s, 3)
	s.StartLeader(sandbox.DaemonConfig{})

	node.RecommendRebalance()
	s.WaitForCordon(node)
	assertSignalledCount(s, 0)
	node.WaitForDrainCondition("Blocked", "NoCapacity", "no other node can hold it")

	small := s.AddNode(withPodCapacity(2))
	s.WaitUntil("two pods have moved", func() bool { return small.CountServingPods("db") == 2 })
	assertSignalledCount(s, 2)

	s.AddNode()
	node.WaitForDrainCondition("Drained")
	records := s.GetPodRecords("db")
	for _, pod := range records[:3] {
		isServing := func(p sandbox.PodRecord) bool {
			return !p.ReadyAt.IsZero() && !p.ReadyAt.After(pod.SignalledAt) && (p.SignalledAt.IsZero() || p.SignalledAt.After(pod.SignalledAt))
		}
		if count := len(slices.DeleteFunc(slices.Clone(records), func(p sandbox.PodRecord) bool { return !isServing(p) })); count != 2 {
			t.Errorf("%d pods were Ready once %s was signalled, expected 2", count, pod.Name)
		}
	}
}

func TestVoluntaryDrainStopsAtTheFirstUnschedulableReplacement(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	// The estimate does not consider pod affinity, which here excludes every other Node.
	anchor := s.AddPod(node, "anchor", withFastLifecycle)
	addStatefulSet(s, 3, func(t *corev1.PodTemplateSpec) {
		t.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.AppLabel: anchor.Name}}},
		}}}
	})
	s.AddNode()
	d := s.StartLeader(sandbox.DaemonConfig{})

	node.RecommendRebalance()

	node.WaitForDrainCondition("Blocked", "its replacement is unschedulable")
	assertSignalledCount(s, 1)

	s.RequireNoError(d.Restart(t.Context()))
	node.WaitForDrainCondition("Blocked", "another pod of its controller is missing or not Ready")
	assertSignalledCount(s, 1)
}

func TestVoluntaryDrainStopsIfAMovedPodIsNotRecreated(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddPods(node, "db", 3, withFastLifecycle, s.WithUnscalableController())
	s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})

	node.RecommendRebalance()

	node.WaitForDrainCondition("Blocked", "another pod of its controller is missing or not Ready")
	assertSignalledCount(s, 1)
}

func TestPodIsReplacedFirstOnceItsQuotaHasBeenRaised(t *testing.T) {
	t.Parallel()
	for name, proceed := range map[string]func(*sandbox.Node){"rebalance": func(*sandbox.Node) {}, "interruption": func(n *sandbox.Node) { n.Interrupt() }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := deployWeb(s, newWebDeployment(1))
			addFullPodQuota(s, 1)
			target := s.AddNode()
			s.StartLeader(sandbox.DaemonConfig{})
			node.RecommendRebalance()
			s.WaitForWarning(pod, "ReplacementFailed")

			s.RequireNoError(s.Client.CoreV1().ResourceQuotas(s.Namespace).Delete(t.Context(), "pods", metav1.DeleteOptions{}))
			s.WaitUntil("the ReplicaSet reports no failure", func() bool {
				return len(s.Must(s.Client.AppsV1().ReplicaSets(s.Namespace).Get(t.Context(), metav1.GetControllerOf(pod).Name, metav1.GetOptions{})).Status.Conditions) == 0
			})
			proceed(node)

			waitForMove(s, target, 1)
			assertMinServingPods(s, 1)
		})
	}
}

func TestNodeWithOnlyProtectedPodsLeftFreesItsSlot(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	first, _ := s.AddNodeWithPod()
	second, _ := s.AddNodeWithPod()
	s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"VOLUNTARY_BUDGET": "1"}})

	first.RecommendRebalance()
	first.WaitForDrainCondition("Blocked", "Protected")
	second.RecommendRebalance()

	s.WaitForCordon(second)
}

func TestVoluntaryDrainKeepsAPodWhoseVolumeNoOtherNodeCanUse(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	withRack := func(rack string) func(*corev1.Node) { return func(n *corev1.Node) { n.Labels["rack"] = rack } }
	node, volume := s.AddNode(withRack("a")), withNewVolume(s, corev1.ReadWriteOnce)
	addStatefulSet(s, 1, volume)
	patch := `{"spec":{"nodeAffinity":{"required":{"nodeSelectorTerms":[{"matchExpressions":[{"key":"rack","operator":"In","values":["a"]}]}]}}}}`
	s.Must(s.Client.CoreV1().PersistentVolumes().Patch(t.Context(), s.Namespace, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	s.AddNode(withRack("b"))
	s.StartLeader(sandbox.DaemonConfig{})

	node.RecommendRebalance()
	s.WaitForCordon(node)
	assertSignalledCount(s, 0)
	node.WaitForDrainCondition("Blocked", "no other node can hold it")

	target := s.AddNode(withRack("a"))
	s.WaitUntil("the pod has moved", func() bool { return target.CountServingPods("db") == 1 })
}

func TestRebalancedNodesAreAllDrainedWithinTheBudget(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	var nodes []*sandbox.Node
	for range 6 {
		nodes = append(nodes, s.AddNode(withPodCapacity(1)))
	}
	deployment := newWebDeployment(6)
	deployment.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
		Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "on-demand", Operator: corev1.NodeSelectorOpExists}}},
	}}}}
	deployWeb(s, deployment)
	target := s.AddNode(func(n *corev1.Node) { n.Labels["on-demand"] = "true" })
	s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"VOLUNTARY_BUDGET": "1"}})

	for _, node := range nodes {
		node.RecommendRebalance()
	}

	s.WaitUntil("every pod has moved", func() bool {
		if count := len(slices.DeleteFunc(slices.Clone(nodes), func(n *sandbox.Node) bool { return !n.IsCordoned() || n.IsDrained() })); count > 2 {
			t.Fatalf("%d Nodes are being drained at once, with a budget of 1", count)
		}
		return target.CountServingPods("web") == 6
	})
	assertMinServingPods(s, 6)
}

func TestOnRebalanceCordonsOrIgnores(t *testing.T) {
	t.Parallel()
	t.Run("cordon", func(t *testing.T) {
		t.Parallel()
		s := sandbox.NewScope(t)
		node := s.AddNode()
		deployWeb(s, newWebDeployment(1))
		target := s.AddNode()
		s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"ON_REBALANCE": "Cordon"}})

		node.RecommendRebalance()
		node.WaitForDrainCondition("Cordoned", "ON_REBALANCE")
		assertSignalledCount(s, 0)
		if n := node.Get(); !n.Spec.Unschedulable || len(node.GetDrainTaints()) > 0 || countReleasedPods(s) > 0 {
			t.Errorf("expected a cordon, no taint on a Cluster API Node, and no release; got %+v", n.Spec)
		}

		node.Interrupt()
		waitForMove(s, target, 1)
	})
	t.Run("ignore", func(t *testing.T) {
		t.Parallel()
		s := sandbox.NewScope(t)
		node := s.AddNode()
		d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"ON_REBALANCE": "ignore"}})

		node.RecommendRebalance()

		s.WaitForNoticeCount(d, "ignored", 1)
		s.WaitForEmptyQueue()
		s.AssertHoldsFor(0, "the Node is untouched", node.HasNoDrainState)
	})
}

func TestPauseStopsNewVoluntaryDrainsButNoUrgentOne(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	rebalanced, interrupted := s.AddNode(), s.AddNode()
	s.AssertContains("stderr", newCommand(s, "pause", "-n", s.Namespace).requireExitCode(1).stderr.String(), "no Lease", "--namespace")
	first := s.StartLeader(sandbox.DaemonConfig{})
	newCommand(s, "pause", "-n", s.Namespace).requireExitCode(0)
	s.RequireNoError(first.Stop(t.Context()))
	s.StartLeader(sandbox.DaemonConfig{})

	rebalanced.RecommendRebalance()
	interrupted.Interrupt()

	s.WaitForCordon(interrupted)
	rebalanced.WaitForDrainCondition("Waiting", "paused")
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the rebalanced Node is in service", rebalanced.IsInService)

	newCommand(s, "resume", "-n", s.Namespace).requireExitCode(0)
	s.WaitForCordon(rebalanced)
}

func TestClosedScheduleStopsVoluntaryDrainsButNoUrgentOne(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"VOLUNTARY_SCHEDULE": time.Now().UTC().Add(12 * time.Hour).Format("* 15 * * *")}})

	node.RecommendRebalance()
	node.WaitForDrainCondition("Waiting", "VOLUNTARY_SCHEDULE")
	s.AssertHoldsFor(0, "the Node is in service", node.IsInService)

	node.ScheduleMaintenance(time.Now().Add(30 * time.Minute))
	s.WaitForCordon(node)
}

func TestCheckReportsNoSpareCapacity(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode()
	deployWeb(s, newWebDeployment(2))
	s.AddNode(withPodCapacity(1))
	protectScope(s, sandbox.DaemonConfig{})
	s.AssertContains("check", newCommand(s, "check").requireExitCode(0).getText(), "warning: Capacity", "For 1 of the 2 nodes", "autoscaler")

	s.AddNode(withPodCapacity(1))
	if output := newCommand(s, "check").requireExitCode(0).getText(); strings.Contains(output, "warning: Capacity") {
		t.Errorf("expected no Capacity finding once every pod fits: %s", output)
	}
}
