package faults

import (
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

const leaseName = "spotdrain"

func TestFollowerMarksButOnlyTheLeaderEvicts(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	spotNode, rebalanceNode := s.AddNode(), s.AddNode()
	pod := s.AddPod(spotNode, "web", fastStop)
	leases := s.Client.CoordinationV1().Leases(s.Namespace)
	s.Must(leases.Create(t.Context(), &coordinationv1.Lease{
		Name: leaseName,
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new("another"), LeaseDurationSeconds: new(int32(3600))},
	}, metav1.CreateOptions{}))
	s.StartDaemon(sandbox.DaemonConfig{})

	spotNode.Interrupt()
	rebalanceNode.RecommendRebalance()

	s.WaitForCordon(spotNode)
	s.WaitForEmptyQueue()
	s.AssertHoldsFor(sandbox.ObservationPeriod, "a follower evicts nothing and admits no voluntary drain", func() bool { return !s.IsSignalled(pod) && !rebalanceNode.IsCordoned() })
	s.RequireNoError(leases.Delete(t.Context(), leaseName, metav1.DeleteOptions{}))
	s.WaitForEviction(pod)
	s.WaitForCordon(rebalanceNode)
}

func TestStandbyFinishesADrainFromTheNodeAnnotation(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.UseFIFOQueue() // On a FIFO queue even a hook's message is deleted at once.
	node := s.AddNode()
	pod := addBlockedPods(s, []*sandbox.Node{node}, sandbox.WithGracePeriod(time.Hour))[0]
	leader := s.StartLeader(sandbox.DaemonConfig{})
	deadline := node.Interrupt()
	hook := node.StartHook(fakeaws.Hook{})
	s.WaitForEmptyQueue()
	s.WaitUntil("the hook is on the Node", func() bool { return sandbox.ContainsAll(node.Get().Annotations[sandbox.NoticeAnnotation], hook.Group) })
	standby := s.StartDaemon(sandbox.DaemonConfig{})

	s.RequireNoError(leader.Kill())

	s.RequireNoError(standby.WaitForLeadership(t.Context()))
	unblockedAt := time.Now()
	s.DeletePDB(blockedApp)
	s.WaitForEviction(pod)
	if record := s.GetPodRecord(pod); record.GracePeriod > deadline.Sub(unblockedAt) || record.GracePeriod < deadline.Sub(record.SignalledAt)-time.Second {
		t.Errorf("the pod's grace period is %s, expected the %s until the spot deadline", record.GracePeriod, deadline.Sub(record.SignalledAt))
	}
	waitForHookAfterPodsStop(s, node, hook, fastStopDelay)
}

func TestCleanStopReleasesTheLease(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	leader := s.StartLeader(sandbox.DaemonConfig{})

	s.RequireNoError(leader.Stop(t.Context()))

	lease := s.Must(s.Client.CoordinationV1().Leases(s.Namespace).Get(t.Context(), leaseName, metav1.GetOptions{}))
	if holder := lease.Spec.HolderIdentity; holder != nil && *holder != "" {
		t.Errorf("%s still holds the lease", *holder)
	}
}

func TestIsolatedLeaderStepsDownAndRejoins(t *testing.T) {
	t.Parallel()
	for name, isolate := range map[string]func(*sandbox.Scope, *sandbox.Daemon, *sandbox.Proxy) (endIsolation func()){
		"process paused": func(s *sandbox.Scope, d *sandbox.Daemon, _ *sandbox.Proxy) func() {
			s.RequireNoError(d.Pause())
			return func() { s.RequireNoError(d.Resume()) }
		},
		"network partitioned": func(_ *sandbox.Scope, _ *sandbox.Daemon, proxy *sandbox.Proxy) func() {
			return proxy.PartitionNetwork()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			firstNode, secondNode := s.AddNode(), s.AddNode()
			firstPod, secondPod := addBlockedPods(s, []*sandbox.Node{firstNode})[0], s.AddPod(secondNode, "web", fastStop)
			proxy := s.NewProxy()
			leader := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: shortVisibilityTimeout})
			standby := s.StartDaemon(sandbox.DaemonConfig{Env: shortVisibilityTimeout})
			firstNode.Interrupt()
			s.WaitForCordon(firstNode)

			endIsolation := isolate(s, leader, proxy)
			s.DeletePDB(blockedApp)
			s.WaitForEviction(firstPod)
			endIsolation()

			s.WaitForMetric(leader, 0, "spotdrain_leader")
			s.RequireNoError(leader.Probe(t.Context(), "/healthz"))
			s.RequireNoError(standby.Stop(t.Context()))
			secondNode.Interrupt()
			s.WaitForEviction(secondPod)
		})
	}
}

func TestVoluntaryBudgetHoldsAcrossAChangeOfLeader(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes := s.AddUndrainableNodes(6)
	getCordonedNodes := func() []*sandbox.Node {
		return slices.DeleteFunc(slices.Clone(nodes), func(n *sandbox.Node) bool { return !n.IsCordoned() })
	}
	config := sandbox.DaemonConfig{Env: env{"VOLUNTARY_BUDGET": "2"}}
	leader, standby := s.StartLeader(config), s.StartDaemon(config)
	nodes[0].RecommendRebalance()
	nodes[1].RecommendRebalance()
	s.WaitForCordon(nodes[:2]...)
	for _, node := range nodes[2:] {
		node.RecommendRebalance()
	}
	s.WaitForEmptyQueue()

	s.RequireNoError(leader.Stop(t.Context()))
	s.RequireNoError(standby.WaitForLeadership(t.Context()))

	s.AssertHoldsFor(sandbox.ObservationPeriod, "two Nodes are cordoned", func() bool { return len(getCordonedNodes()) == 2 })
	nodes[0].Delete()
	nodes = nodes[1:]
	s.WaitUntil("a waiting Node takes the free slot", func() bool { return len(getCordonedNodes()) >= 2 })
	s.AssertHoldsFor(sandbox.ObservationPeriod, "two Nodes are cordoned", func() bool { return len(getCordonedNodes()) == 2 })
}

func newPodIdentityConfig(namespace, name string) sandbox.DaemonConfig {
	return sandbox.DaemonConfig{Env: env{"NAMESPACE": namespace, "POD_NAME": name}}
}

func TestOwnPodIsEvictedLast(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	ownPod := s.AddPod(node, "spotdrain", fastStop)
	otherPod := s.AddPod(node, "web", sandbox.WithStopDelay(2*time.Second))
	s.StartLeader(newPodIdentityConfig(s.Namespace, ownPod.Name))

	hook := node.StartHook(fakeaws.Hook{})

	s.WaitForEvictions(otherPod, ownPod)
	ownSignalledAt, status := s.GetPodRecord(ownPod).SignalledAt, s.AWS.GetHookStatus(hook)
	if removedAt := s.GetPodRecord(otherPod).RemovedAt; removedAt.IsZero() || ownSignalledAt.Before(removedAt) {
		t.Error("the daemon's pod was signalled before the other pod was removed")
	}
	if status.CompletedAt.IsZero() || ownSignalledAt.Before(status.CompletedAt) {
		t.Error("the daemon's pod was signalled before the hook was completed")
	}
}

// Each of the daemon's pods is a new process, with no state from the previous one.
func TestDoesNotEvictItselfInALoop(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AddDeployment(sandbox.NewDeployment("spotdrain", 1, fastStart, fastStop, sandbox.WithAnnotation("spotdrain/replace-first", "false"),
		func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}))
	node.StartHook(fakeaws.Hook{})

	const generationCount = 5
	for range generationCount {
		s.WaitUntil("spotdrain has a pod", func() bool { return len(s.GetServingPods("spotdrain")) == 1 })
		ownPod := s.GetServingPods("spotdrain")[0]
		d := s.StartLeader(newPodIdentityConfig(s.Namespace, ownPod.Name))
		s.WaitForCordon(node)
		s.WaitForEmptyQueue()
		time.Sleep(sandbox.ObservationPeriod)
		if s.Sandbox.Recorder.GetPodRecord(ownPod.UID).SignalledAt.IsZero() {
			return
		}
		s.RequireNoError(d.Stop(t.Context()))
	}
	t.Errorf("spotdrain evicted itself from one Node %d times", generationCount)
}

// BenchmarkTakeover reports how long a warm standby takes to evict a pod that
// is unblocked just after the leader has exited.
func BenchmarkTakeover(b *testing.B) {
	for _, test := range []struct {
		name       string
		stopLeader func(*sandbox.Daemon) error
	}{
		{"kill", (*sandbox.Daemon).Kill},
		{"stop", func(d *sandbox.Daemon) error { return d.Stop(b.Context()) }},
	} {
		b.Run(test.name, func(b *testing.B) {
			var durations []time.Duration
			var total time.Duration
			for b.Loop() {
				s := sandbox.NewScope(b)
				node := s.AddNode()
				pod := addBlockedPods(s, []*sandbox.Node{node})[0]
				leader, standby := s.StartLeader(sandbox.DaemonConfig{}), s.StartDaemon(sandbox.DaemonConfig{})
				node.Interrupt()
				s.WaitForCordon(node)

				startedAt := time.Now()
				s.RequireNoError(test.stopLeader(leader))
				s.DeletePDB(blockedApp)
				s.WaitForEviction(pod)

				duration := s.GetPodRecord(pod).SignalledAt.Sub(startedAt)
				durations, total = append(durations, duration), total+duration
				s.RequireNoError(standby.Kill())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(total.Seconds()/float64(len(durations)), "mean-s")
			b.ReportMetric(slices.Max(durations).Seconds(), "max-s")
		})
	}
}
