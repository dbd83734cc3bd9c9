package integration

import (
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// Reset acts on the whole cluster, so these tests must not run in parallel.

func TestResetRefusesWhileADaemonHoldsItsLease(t *testing.T) {
	s := sandbox.NewScope(t)
	node := s.AddNode()
	// The Lease is not in the command's namespace, so only the Node leads to it.
	d := s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	node.WaitForDrainCondition("Drained")

	s.AssertContains("stderr", newCommand(s, "reset", "--all").requireExitCode(1).stderr.String(), d.GetPodName(), s.Namespace+"/spotdrain")
	newCommand(s, "reset", "--all", "--dry-run").requireExitCode(0)

	s.RequireNoError(d.Stop(t.Context()))
	if !node.IsCordoned() {
		t.Fatal("a refused reset uncordoned the Node")
	}
	newCommand(s, "reset", "--all").requireExitCode(0)
	if !node.HasNoDrainState() {
		t.Error("reset --all left drain state on the Node")
	}
	if leases := s.Must(s.Client.CoordinationV1().Leases(s.Namespace).List(t.Context(), metav1.ListOptions{})).Items; len(leases) > 0 {
		t.Error("reset --all left the Lease")
	}
}

func TestResetKeepsAnotherProgramsLeaseThatANodeNames(t *testing.T) {
	s := sandbox.NewScope(t)
	leases := s.Client.CoordinationV1().Leases(s.Namespace)
	s.Must(leases.Create(t.Context(), &coordinationv1.Lease{Name: "other"}, metav1.CreateOptions{}))
	s.AddNode(func(n *corev1.Node) {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, "spotdrain/owner", s.Namespace+"/other")
	})

	newCommand(s, "reset", "--all").requireExitCode(0)
	if _, err := leases.Get(t.Context(), "other", metav1.GetOptions{}); err != nil {
		t.Errorf("reading the Lease after reset --all: %v", err)
	}
}

func TestResetLeavesAReleasedPodThatItsReplicaSetWouldDelete(t *testing.T) {
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := deploySingleReplica(s, sandbox.NewMinAvailablePDB("web", 1))
	rollOut := func(readyDelay time.Duration) {
		s.PatchDeployment("web", fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, sandbox.ReadyDelayAnnotation, readyDelay))
	}
	d := s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	waitForRelease(s, node, 1)
	s.WaitUntil("the replacement exists", func() bool { return len(s.GetPodRecords("web")) == 2 })
	s.RequireNoError(d.Stop(t.Context()))
	rollOut(sandbox.Forever)
	s.WaitUntil("the first rollout has created a pod", func() bool { return len(s.GetPodRecords("web")) == 3 })
	rollOut(2 * sandbox.Forever)
	s.WaitUntil("the second rollout has scaled the pod's ReplicaSet to zero", func() bool {
		return *s.Must(s.Client.AppsV1().ReplicaSets(s.Namespace).Get(t.Context(), metav1.GetControllerOf(pod).Name, metav1.GetOptions{})).Spec.Replicas == 0
	})
	name := s.Namespace + "/" + pod.Name

	s.AssertContains("stdout", newCommand(s, "reset", "--all").requireExitCode(0).getText(), "Left pod "+name)
	s.AssertNotSignalled(pod)

	rollOut(0)
	s.WaitUntil("the Deployment has recovered", func() bool { return len(s.GetServingPods("web")) == 2 })
	s.AssertContains("stdout", newCommand(s, "reset", "--dry-run").requireExitCode(0).getText(), "Would evict pod "+name)
	s.WaitUntil("the PDB allows an eviction", func() bool { return s.GetPDB("web").Status.DisruptionsAllowed > 0 })
	s.AssertContains("stdout", newCommand(s, "reset").requireExitCode(0).getText(), "Evicted pod "+name)
	s.WaitForEviction(pod)
}

func TestResetListsTheNoticesStoredOnTheLease(t *testing.T) {
	s := sandbox.NewScope(t)
	s.UseFIFOQueue()
	node, unjoined := s.AddNode(), s.LaunchInstance()
	d := s.StartLeader(sandbox.DaemonConfig{})
	node.Interrupt()
	unjoined.Interrupt()
	s.WaitForEmptyQueue()
	s.RequireNoError(d.Stop(t.Context()))

	s.AssertContains("stdout", newCommand(s, "reset").requireExitCode(0).getText(), unjoined.Instance.ID, "stored on Lease")
}
