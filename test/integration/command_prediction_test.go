package integration

import (
	"cmp"
	"maps"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// workloadShape adds one workload to the scope's only Node.
type workloadShape struct {
	expected string
	deploy   func(*sandbox.Scope, *sandbox.Node)
}

func listWorkloadShapes() map[string]workloadShape {
	newShape := func(expected string, replicas int32, opts ...sandbox.PodOption) workloadShape {
		return workloadShape{expected, func(s *sandbox.Scope, _ *sandbox.Node) { s.AddDeployment(newWebDeployment(replicas, opts...)) }}
	}
	withStrategy := func(strategy appsv1.DeploymentStrategy) workloadShape {
		return workloadShape{"Unavailable", func(s *sandbox.Scope, _ *sandbox.Node) {
			deployment := newWebDeployment(1)
			deployment.Spec.Strategy = strategy
			s.AddDeployment(deployment)
		}}
	}
	withPDB := func(expected string, shape workloadShape, app string, minAvailable, healthyCount int32) workloadShape {
		return workloadShape{expected, func(s *sandbox.Scope, node *sandbox.Node) {
			shape.deploy(s, node)
			s.AddSyncedPDB(sandbox.NewMinAvailablePDB(app, minAvailable), healthyCount)
		}}
	}
	statefulSet := workloadShape{"Unavailable", func(s *sandbox.Scope, _ *sandbox.Node) { addStatefulSet(s, 2) }}
	pinned := workloadShape{"NotRecovered", func(s *sandbox.Scope, node *sandbox.Node) {
		s.AddDeployment(newRecreateDeployment("web", 1, withHostname(node)))
	}}
	shapes := map[string]workloadShape{
		"Deployment":                      newShape("Unaffected", 2),
		"Deployment behind a PDB":         withPDB("Unaffected", newShape("", 1), "web", 1, 1),
		"opted out":                       newShape("Unavailable", 2, sandbox.WithAnnotation("spotdrain/replace-first", "false")),
		"Recreate":                        withStrategy(appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}),
		"maxSurge 0":                      withStrategy(newSurgeStrategy(0)),
		"long grace period, one replica":  newShape("Unaffected", 1, sandbox.WithGracePeriod(5*time.Minute)),
		"long grace period, two replicas": newShape("Degraded", 2, sandbox.WithGracePeriod(5*time.Minute)),
		"hard spread":                     newShape("Degraded", 2, withHardSpread("web", corev1.LabelTopologyZone)),
		"hard spread with matchLabelKeys": newShape("Unaffected", 2, withHardSpread("web", corev1.LabelTopologyZone, podHashLabel)),
		"anti-affinity in the only zone":  newShape("Unavailable", 1, withAntiAffinity(corev1.LabelTopologyZone)),
		"StatefulSet":                     statefulSet,
		"StatefulSet with a PDB":          withPDB("Degraded", statefulSet, "db", 1, 2),
		"StatefulSet that its PDB blocks": withPDB("Lost", statefulSet, "db", 2, 2),
		"pinned to its Node":              pinned,
		"Job":                             {"JobCutOff", func(s *sandbox.Scope, _ *sandbox.Node) { addJob(s) }},
		"no controller":                   {"NotRecreated", func(s *sandbox.Scope, node *sandbox.Node) { s.AddPod(node, "web", withFastLifecycle) }},
		"ReadWriteOnce claim": {"Unavailable", func(s *sandbox.Scope, _ *sandbox.Node) {
			s.AddDeployment(newWebDeployment(1, withNewVolume(s, corev1.ReadWriteOnce)))
		}},
		"not Ready": {"Unaffected", func(s *sandbox.Scope, _ *sandbox.Node) {
			s.AddDeployment(newWebDeployment(1))
			s.SetPodReady(s.GetPodRecords("web")[0], false)
		}},
	}
	for _, w := range customWorkloads {
		shapes[w.kind.Kind] = workloadShape{"Unaffected", func(s *sandbox.Scope, _ *sandbox.Node) {
			deployCustomWorkload(s, w, maps.Clone(w.surgeStrategy), sandbox.NewMinAvailablePDB("web", 1))
		}}
	}
	return shapes
}

func withHostname(node *sandbox.Node) sandbox.PodOption {
	return func(t *corev1.PodTemplateSpec) {
		t.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node.Get().Labels[corev1.LabelHostname]}
	}
}

func TestCheckPredictsWhatADrillDoes(t *testing.T) {
	t.Parallel()
	for name, shape := range listWorkloadShapes() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode(inOneZone)
			shape.deploy(s, node)
			s.AddNode(inOneZone)
			protectScope(s, sandbox.DaemonConfig{})

			var prediction struct {
				Workloads []struct{ Node, Outcome, Reason, Remedy string }
			}
			newCommand(s, "check", "-o", "json", "--namespace", s.Namespace).requireExitCode(map[string]int{"Lost": 2}[shape.expected]).decodeOutput(&prediction)
			if w := prediction.Workloads; len(w) != 1 || w[0].Outcome != shape.expected || w[0].Node != node.Name || (w[0].Remedy == "") != (shape.expected == "Unaffected") {
				t.Errorf("check predicts %+v, expected %s, with a remedy unless it is Unaffected", w, shape.expected)
			}

			// The other workloads end the drill by recovering.
			timeout := cmp.Or(map[string]string{"Lost": "12s", "NotRecovered": "12s"}[shape.expected], "1m")
			if actual := runDrill(s, node, "--timeout", timeout); actual != shape.expected {
				t.Errorf("the drill gave %s, expected %s", actual, shape.expected)
			}
		})
	}
}

// runDrill returns the result for a Node with one workload, in the terms of check.
func runDrill(s *sandbox.Scope, node *sandbox.Node, args ...string) string {
	s.T.Helper()
	var results []struct {
		Availability struct {
			Workloads []struct{ Outcome string }
			Pods      struct{ Remaining, NotRecreated, JobsCutOff int }
		}
	}
	newCommand(s, append([]string{"drill", "--yes", "-o", "json", node.Name}, args...)...).requireExitCode(0).decodeOutput(&results)
	switch report := results[0].Availability; {
	case report.Pods.Remaining > 0:
		return "Lost"
	case report.Pods.NotRecreated > 0:
		return "NotRecreated"
	case report.Pods.JobsCutOff > 0:
		return "JobCutOff"
	default:
		return report.Workloads[0].Outcome
	}
}

func TestCheckPredictsThatAHardSpreadNeedsANodeInTheSameZone(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	_, spareNodes := deployWebInThreeZones(s, podHashLabel)
	protectScope(s, sandbox.DaemonConfig{})
	s.AssertContains("stdout", newCommand(s, "check").requireExitCode(0).getText(), "Unaffected: "+s.Namespace+"/web")

	spareNodes[0].Delete()
	s.AssertContains("stdout", newCommand(s, "check").requireExitCode(0).getText(), "NotRecovered: "+s.Namespace+"/web")
}

func TestCheckPredictsALostPodIfItsPDBNeedsAReplacementThatCannotRun(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.AddNode()
	s.AddDeployment(newWebDeployment(1))
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 1), 1)
	protectScope(s, sandbox.DaemonConfig{})
	// The spare capacity of other scopes does not match the pod's node selector.
	s.AssertContains("stdout", newCommand(s, "check").requireExitCode(0).getText(), "Lost: "+s.Namespace+"/web")
}

func TestCheckReportsAPinnedPodAndPodsThatCannotAllLeaveInTime(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddDeployment(newWebDeployment(1, withHostname(node)))
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB("web", 1), 1)
	addStatefulSet(s, 3, sandbox.WithGracePeriod(time.Minute))
	s.AddSyncedPDB(sandbox.NewMaxUnavailablePDB("db", 1), 3)
	s.AddNode()
	protectScope(s, sandbox.DaemonConfig{})

	assertFindings(s, newCommand(s, "check", "-o", "json"), 2, "error Stranded "+s.Namespace+"/web", "warning SerialEviction "+s.Namespace+"/db")
	newCommand(s, "check").requireExitCode(2).assertFitsTerminal()
	s.AssertContains("stderr", newCommand(s, "check", "--namespace", "typo").requireExitCode(1).stderr.String(), `"typo"`)
}
