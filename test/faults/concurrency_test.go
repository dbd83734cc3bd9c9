package faults

import (
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// addNodesWithPods adds Nodes with one pod of app each.
func addNodesWithPods(s *sandbox.Scope, count int, app string, opts ...sandbox.PodOption) (nodes []*sandbox.Node, pods []*corev1.Pod) {
	s.T.Helper()
	nodes = s.AddNodes(count)
	for i, node := range nodes {
		pods = append(pods, s.CreatePod(node, app+"-"+strconv.Itoa(i), append(opts, sandbox.WithReadyDelay(0), sandbox.WithLabel(sandbox.AppLabel, app))...))
	}
	s.WaitUntil("the pods are Ready", func() bool { return len(s.GetServingPods(app)) == count })
	return nodes, pods
}

func TestStormIsCordonedBeforeAnyEviction(t *testing.T) {
	s := sandbox.NewScope(t)
	nodes, pods := addNodesWithPods(s, 50, "web", fastStop)
	proxy := s.NewProxy()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: env{"WORKERS": ""}})
	// Slow patches give an eviction time to overtake them.
	proxy.InjectFault(sandbox.Fault{Match: isNodePatch, Delay: 100 * time.Millisecond})

	interruptAll(s, nodes)

	s.WaitForEvictions(pods...)
	firstEvictionAt := proxy.GetRequests(sandbox.IsEviction)[0].Time
	marked := map[string]bool{}
	for _, patch := range proxy.GetRequests(isNodePatch) {
		if patch.Status == http.StatusOK && patch.Time.Before(firstEvictionAt) {
			marked[patch.Name] = true
		}
	}
	if len(marked) != len(nodes) {
		t.Errorf("%d of %d Nodes were marked before the first eviction", len(marked), len(nodes))
	}
}

func TestNoNodeWaitsForAnothersDrain(t *testing.T) {
	const gracePeriod = 30 * time.Second
	s := sandbox.NewScope(t)
	// The blocked and the slow Nodes each outnumber the workers, and are first in the queue.
	blockedNodes, _ := addNodesWithPods(s, 30, blockedApp, fastStop)
	s.AddPDB(sandbox.NewMinAvailablePDB(blockedApp, 30))
	slowNodes, slowPods := addNodesWithPods(s, 30, "slow", sandbox.WithStopDelay(sandbox.Forever), sandbox.WithGracePeriod(time.Hour))
	fastNodes, pods := addNodesWithPods(s, 240, "web", fastStop, sandbox.WithGracePeriod(gracePeriod))
	s.StartLeader(sandbox.DaemonConfig{})

	deadline := interruptAll(s, slices.Concat(blockedNodes, slowNodes, fastNodes))

	s.WaitForEvictions(slices.Concat(slowPods, pods)...)
	for _, pod := range s.GetPodRecords("web") {
		if pod.GracePeriod != gracePeriod || pod.SignalledAt.Add(gracePeriod).After(deadline) {
			t.Errorf("pod %s had a grace period of %s, starting %s before its deadline", pod.Name, pod.GracePeriod, deadline.Sub(pod.SignalledAt))
		}
	}
	if slices.ContainsFunc(slices.Concat(blockedNodes, slowNodes), (*sandbox.Node).IsDrained) {
		t.Error("a Node that should still be draining is drained")
	}
}

func TestConflictingWritersKeepTheirChanges(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes := s.AddNodes(10)
	proxy := s.NewProxy()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	removeFault := proxy.InjectFault(sandbox.Fault{Match: isNodePatch, Delay: sandbox.Forever})
	interruptAll(s, nodes)
	s.WaitUntil("every Node patch is in flight", func() bool { return proxy.CountRequests(isNodePatch) >= len(nodes) })

	const foreignKey = "example.com/foreign"
	for _, node := range nodes {
		node.Update(func(n *corev1.Node) {
			n.Labels[foreignKey] = "true"
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: foreignKey, Effect: corev1.TaintEffectNoSchedule})
		})
	}
	removeFault()

	s.WaitForCordon(nodes...)
	for _, node := range nodes {
		s.WaitUntil("Node "+node.Name+" is tainted", func() bool { return node.HasTaint(sandbox.SpotTaint) })
		if n := node.Get(); !node.HasTaint(foreignKey) || n.Labels[foreignKey] == "" || n.Annotations[sandbox.NoticeAnnotation] == "" {
			t.Errorf("Node %s lacks the daemon's or the other writer's changes: it has %q and labels %v", n.Name, getDrainState(node), n.Labels)
		}
	}
}

func TestSpotNoticesProceedWhileEC2Throttles(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes, pods := addNodesWithPods(s, 10, "web", fastStop)
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Error: fakeaws.ErrEC2Throttled})
	d := s.StartLeader(sandbox.DaemonConfig{})

	interruptAll(s, nodes)

	s.WaitForEvictions(pods...)
	s.WaitForEmptyQueue()
	s.WaitForPositiveMetric(d, "spotdrain_aws_errors_total", "operation=DescribeInstances")
}
