package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// isolationTimeout bounds the wait for work that hanging requests must not
// delay. It is below the daemon's request timeout of 15 s, so the work cannot
// pass by taking the worker or slot of a request that has timed out.
const isolationTimeout = 10 * time.Second

// singleWorker gives the daemon one worker and a limit of 10 requests in flight.
var singleWorker = env{"WORKERS": "1"}

func TestHangingNodePatchesDoNotDelayAnotherNodesEviction(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, hangingNodes := s.AddNode(), s.AddNodes(3)
	pod := s.AddPod(node, "web", fastStop)
	unblock := s.BlockEviction(pod)
	proxy := s.NewProxy()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: singleWorker})
	node.Interrupt()
	node.WaitForDrainCondition("Blocked")
	isHangingPatch := func(r sandbox.Request) bool { return isNodePatch(r) && r.Name != node.Name }
	proxy.InjectFault(sandbox.Fault{Match: isHangingPatch, Delay: sandbox.Forever})
	interruptAll(s, hangingNodes)
	s.WaitUntil("a Node patch hangs", func() bool { return proxy.CountRequests(isHangingPatch) > 0 })

	unblock()

	s.WaitUntilWithTimeout(isolationTimeout, "the unblocked pod is evicted while other Nodes' patches hang", func() bool {
		return s.GetPodRecord(pod).Evicted
	})
}

func TestHangingEvictionsInOneNamespaceDoNotDelayOtherNamespaces(t *testing.T) {
	t.Parallel()
	const hangingPodCount, inFlightLimit = 25, 10
	s, hangingScope := sandbox.NewScope(t), sandbox.NewScope(t)
	node, hangingNode := s.AddNode(), s.AddNode()
	s.AddPods(node, "web", 3, fastStop)
	hangingScope.AddPods(hangingNode, "hanging", hangingPodCount, fastStop)
	proxy := s.NewProxy()
	isHangingEviction := func(r sandbox.Request) bool { return sandbox.IsEviction(r) && r.Namespace == hangingScope.Namespace }
	proxy.InjectFault(sandbox.Fault{Match: isHangingEviction, Delay: sandbox.Forever})
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: singleWorker})
	hangingNode.Interrupt()
	s.WaitUntil("evictions hang", func() bool { return proxy.CountRequests(isHangingEviction) >= inFlightLimit/2 })

	node.Interrupt()

	s.WaitUntilWithTimeout(isolationTimeout, "the pods are evicted while another namespace's evictions hang", func() bool {
		return !slices.ContainsFunc(s.GetPodRecords("web"), func(p sandbox.PodRecord) bool { return !p.Evicted })
	})
}

func TestPermanentlyBlockedPodsDoNotMoveAnotherPodsEvictionDeadline(t *testing.T) {
	t.Parallel()
	const (
		// With one worker the daemon assumes 10 evictions a second, so as a
		// backlog these pods would move the eviction deadline by 10 s.
		blockedPodCount = 100
		gracePeriod     = 10 * time.Second
		// safetyMargin is what the daemon keeps between a grace period and the deadline.
		safetyMargin = 5 * time.Second
		tolerance    = 2 * time.Second
	)
	s := sandbox.NewScope(t)
	node, blockedNode := s.AddNode(), s.AddNode()
	s.AddPods(blockedNode, blockedApp, blockedPodCount)
	s.AddSyncedPDB(sandbox.NewMinAvailablePDB(blockedApp, blockedPodCount), blockedPodCount)
	// This pod is deleted at its eviction deadline, which makes that time observable.
	pod := s.AddPod(node, "web", fastStop, sandbox.WithGracePeriod(gracePeriod), sandbox.WithAnnotation("spotdrain/on-deadline", "delete"))
	s.BlockEviction(pod)
	d := s.StartLeader(sandbox.DaemonConfig{Env: singleWorker})
	blockedNode.Interrupt()
	s.WaitForMetric(d, blockedPodCount, "spotdrain_blocked_pods")

	deadline := node.InterruptIn(30 * time.Second)

	record := s.WaitForSignal(pod)
	remaining := deadline.Sub(record.SignalledAt).Round(time.Millisecond)
	if expected := gracePeriod + safetyMargin; remaining > expected+tolerance || remaining < gracePeriod {
		t.Errorf("the pod was deleted %s before the deadline, expected %s", remaining, expected)
	}
}
