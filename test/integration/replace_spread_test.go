package integration

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// withHardSpread spreads the pods of app evenly over the values of the Node label topologyKey.
func withHardSpread(app, topologyKey string, matchLabelKeys ...string) sandbox.PodOption {
	return func(t *corev1.PodTemplateSpec) {
		t.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			TopologyKey: topologyKey, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, MatchLabelKeys: matchLabelKeys,
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.AppLabel: app}},
		}}
	}
}

// deployWebInThreeZones runs one pod of "web" on each of nodes. The Nodes at the
// same index of nodes and spareNodes share a zone.
func deployWebInThreeZones(s *sandbox.Scope, matchLabelKeys ...string) (nodes, spareNodes []*sandbox.Node) {
	s.T.Helper()
	addNodeInEachZone := func() (nodes []*sandbox.Node) {
		for _, zone := range []string{"a", "b", "c"} {
			nodes = append(nodes, s.AddNode(func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = zone }))
		}
		return nodes
	}
	nodes = addNodeInEachZone()
	deployWeb(s, newWebDeployment(3, withHardSpread("web", corev1.LabelTopologyZone, matchLabelKeys...)))
	return nodes, addNodeInEachZone()
}

func inOneZone(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = "a" }

func waitForOnePodOnEachNode(s *sandbox.Scope, nodes ...*sandbox.Node) {
	s.T.Helper()
	s.WaitUntil("each expected Node has one serving pod, and there is no other pod", func() bool {
		return len(s.ListPods("app=web")) == len(nodes) && !slices.ContainsFunc(nodes, func(n *sandbox.Node) bool { return n.CountServingPods("web") != 1 })
	})
}

func TestZoneSpreadWithMatchLabelKeysIsReplacedFirstInTheSameZone(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes, spareNodes := deployWebInThreeZones(s, podHashLabel)
	s.StartLeader(sandbox.DaemonConfig{})

	nodes[0].Interrupt()

	waitForOnePodOnEachNode(s, spareNodes[0], nodes[1], nodes[2])
	assertMinServingPods(s, 3)
}

func TestZoneSpreadWithoutMatchLabelKeysWaitsForThePDBAndStaysEven(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes, spareNodes := deployWebInThreeZones(s)
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 1), 3)
	proxy := s.NewProxy()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	nodes[0].Interrupt()
	nodes[1].Interrupt()

	s.WaitUntil("both Nodes are drained", func() bool { return nodes[0].IsDrained() && nodes[1].IsDrained() })
	assertNoRelease(s, proxy)
	waitForOnePodOnEachNode(s, spareNodes[0], spareNodes[1], nodes[2])
	assertMinServingPods(s, 2)
}

func TestZoneSpreadIsSkewedWithAWarningRatherThanLoseAPod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes, _ := deployWebInThreeZones(s)
	pods := s.ListPods("app=web")
	pod := &pods[slices.IndexFunc(pods, func(p corev1.Pod) bool { return p.Spec.NodeName == nodes[0].Name })]
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("web", 0), 3)
	s.StartLeader(sandbox.DaemonConfig{})

	nodes[0].Interrupt()

	s.WaitForEviction(pod)
	assertMinServingPods(s, 3)
	s.AssertContains("the Event", s.WaitForWarning(pod, "SpreadSkewed"), "another zone", "matchLabelKeys")
}

func TestCheckRecommendsMatchLabelKeysForAHardZoneSpread(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode(inOneZone)
	s.AddDeployment(sandbox.NewDeployment("zonal", 2, withFastLifecycle, withHardSpread("zonal", corev1.LabelTopologyZone)))
	s.AddDeployment(sandbox.NewDeployment("by-revision", 2, withFastLifecycle, withHardSpread("by-revision", corev1.LabelTopologyZone, podHashLabel)))
	s.AddDeployment(sandbox.NewDeployment("by-host", 2, withFastLifecycle, withHardSpread("by-host", corev1.LabelHostname)))

	for range 2 {
		s.AddNode(inOneZone)
	}
	protectScope(s, sandbox.DaemonConfig{})

	check := newCommand(s, "check", "-o", "json")

	assertFindings(s, check, 0, "warning TopologySpread "+s.Namespace+"/zonal")
	s.AssertContains("stdout", check.stdout.String(), "matchLabelKeys", podHashLabel)
}
