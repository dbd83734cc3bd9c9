package integration

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// Reset acts on the whole cluster, so this test must not run in parallel.
func TestResetRestoresPodsClearsExpiredNoticesAndListsActiveOnes(t *testing.T) {
	s := sandbox.NewScope(t)
	hooked := s.AddNode()
	s.AddDeployment(sandbox.NewDeployment("web", 1, sandbox.WithReadyDelay(0), func(template *corev1.PodTemplateSpec) {
		template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: hooked.Name} // No replacement can start.
	}))
	s.AddPDB(sandbox.NewMinAvailablePDB("web", 1))
	name := s.GetPodRecords("web")[0].Name
	isOwned := func() bool {
		pod := s.Must(s.Client.CoreV1().Pods(s.Namespace).Get(t.Context(), name, metav1.GetOptions{}))
		return pod.Labels[podHashLabel] != "" && metav1.GetControllerOf(pod) != nil && pod.Annotations[sandbox.ReleasedAnnotation] == ""
	}
	expired, scheduled := s.AddNode(), s.AddNode()
	foreign := s.AddNode(func(n *corev1.Node) { n.Spec.Unschedulable = true })
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"EXCLUDE_FROM_LOAD_BALANCERS": "true", "VOLUNTARY_BUDGET": "2", "REBALANCE_LAPSE": "2h"}})
	hooked.StartHook(fakeaws.Hook{})
	scheduled.ScheduleMaintenance(time.Now().Add(threeWeeks))
	for _, node := range []*sandbox.Node{expired, foreign} {
		// The notice is active for this daemon, but expired under the default
		// REBALANCE_LAPSE that reset uses.
		s.Queue.Send(fakeaws.NewRebalanceEvent(node.Instance.ID, time.Now().Add(-time.Hour)))
		node.WaitForDrainCondition("Drained")
	}
	scheduled.WaitForDrainCondition("Scheduled")
	s.WaitUntil("the pod is released", func() bool { return !isOwned() && len(s.GetPodRecords("web")) == 2 })
	s.RequireNoError(d.Stop(t.Context()))

	s.AssertContains("stdout", newCommand(s, "reset", "--dry-run").requireExitCode(0).getText(), name, expired.Name, "hook drain of group workers")
	if isOwned() || expired.IsInService() {
		t.Fatal("reset --dry-run changed a pod or a Node")
	}

	type pending struct{ Node, Kind string }
	var result struct {
		RestoredPods, ClearedNodes []string
		Pending                    []pending
	}
	newCommand(s, "reset", "-o", "json").requireExitCode(0).decodeOutput(&result)
	if !slices.Contains(result.RestoredPods, s.Namespace+"/"+name) || !isOwned() {
		t.Error("the released pod was not restored")
	}
	if !slices.Contains(result.ClearedNodes, expired.Name) || !expired.HasNoDrainState() || expired.GetCondition(sandbox.DrainCondition).Reason != "" {
		t.Error("the Node with an expired notice was not cleared")
	}
	if !foreign.Get().Spec.Unschedulable || len(foreign.GetDrainTaints()) > 0 {
		t.Error("expected the foreign cordon to remain and the drain taint to be removed")
	}
	if !slices.Contains(result.Pending, pending{hooked.Name, "terminate-hook"}) || !slices.Contains(result.Pending, pending{scheduled.Name, "maintenance"}) || hooked.IsInService() {
		t.Error("expected the active notices to be listed and their Nodes to stay cordoned")
	}

	s.AssertContains("stdout", newCommand(s, "reset", "--all").requireExitCode(0).getText(), hooked.Name)
	if !hooked.HasNoDrainState() || !scheduled.HasNoDrainState() {
		t.Error("reset --all left drain state on a Node")
	}
}
