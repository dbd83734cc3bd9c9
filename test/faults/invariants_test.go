package faults

import (
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	stormGracePeriod = 10 * time.Second
	slowStopDelay    = 3 * time.Second
	webPodCount      = 3
)

// storm is ten Nodes that get their notices in two waves, and two that get
// none. A fault is injected between the waves.
type storm struct {
	*sandbox.Scope
	proxy  *sandbox.Proxy
	daemon *sandbox.Daemon
	// receiverHangs stops the webhook's receiver from answering.
	receiverHangs atomic.Bool

	// The first wave. A PDB keeps the two blocked Nodes in mid-drain until finish,
	// and slowHookNode has a pod that takes slowStopDelay to stop.
	blockedSpotNode, blockedHookNode, slowHookNode, fastSpotNode *sandbox.Node
	// secondWaveNodes run a Deployment that must be replaced first. The last gets
	// a hook, and the others spot notices.
	secondWaveNodes []*sandbox.Node
	unaffectedNodes []*sandbox.Node

	blockedPods []*corev1.Pod
	// deletedNode is a Node with a notice that a fault has deleted permanently.
	deletedNode *sandbox.Node
	deadlines   map[string]time.Time // by Node name
	hooks       map[*sandbox.Node]fakeaws.Hook
}

// startStorm returns once the first wave is being drained.
func startStorm(t *testing.T) *storm {
	s := &storm{Scope: sandbox.NewScope(t), deadlines: map[string]time.Time{}, hooks: map[*sandbox.Node]fakeaws.Hook{}}
	grace := sandbox.WithGracePeriod(stormGracePeriod)
	s.secondWaveNodes = s.AddNodes(6)
	s.AddDeployment(sandbox.NewDeployment("web", webPodCount, grace, fastStart, fastStop))
	s.AddPDB(sandbox.NewMaxUnavailablePDB("web", 0))
	s.blockedSpotNode, s.blockedHookNode, s.slowHookNode, s.fastSpotNode, s.unaffectedNodes = s.AddNode(), s.AddNode(), s.AddNode(), s.AddNode(), s.AddNodes(2)
	s.blockedPods = addBlockedPods(s.Scope, s.getBlockedNodes(), grace)
	firstWavePods := []*corev1.Pod{s.AddPod(s.slowHookNode, "slow", grace, sandbox.WithStopDelay(slowStopDelay)), s.AddPod(s.fastSpotNode, "fast", grace, fastStop)}
	for _, node := range slices.Concat(s.secondWaveNodes, s.unaffectedNodes) {
		s.AddPods(node, "batch", 1, grace, fastStop)
	}

	webhookURL := s.StartHTTPServer(func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil && s.receiverHangs.Load() {
			<-r.Context().Done()
		}
	})
	s.proxy = s.NewProxy()
	// With a fixed POD_NAME, a restart is like a container's and keeps the Lease.
	s.daemon = s.StartLeader(sandbox.DaemonConfig{Proxy: s.proxy, Env: env{
		"POD_NAME": "spotdrain-0", "SQS_MSG_VISIBILITY_TIMEOUT_SEC": "2", "WEBHOOK_URL": webhookURL,
	}})

	s.interruptNodes(0, s.blockedSpotNode, s.fastSpotNode)
	s.startHooks(0, s.blockedHookNode, s.slowHookNode)
	s.WaitForCordon(s.getBlockedNodes()...)
	s.WaitForEvictions(firstWavePods...)
	return s
}

func (s *storm) getBlockedNodes() []*sandbox.Node {
	return []*sandbox.Node{s.blockedSpotNode, s.blockedHookNode}
}

func (s *storm) getSecondSpotNodes() []*sandbox.Node {
	return s.secondWaveNodes[:len(s.secondWaveNodes)-1]
}

func (s *storm) getSecondHookNode() *sandbox.Node { return s.secondWaveNodes[len(s.secondWaveNodes)-1] }

func (s *storm) sendSecondWave() { s.sendSkewedSecondWave(0) }

// sendSkewedSecondWave sends the second wave with skew added to its timestamps.
func (s *storm) sendSkewedSecondWave(skew time.Duration) {
	s.interruptNodes(skew, s.getSecondSpotNodes()...)
	s.startHooks(skew, s.getSecondHookNode())
}

func (s *storm) interruptNodes(skew time.Duration, nodes ...*sandbox.Node) {
	for _, node := range nodes {
		if deadline := node.InterruptIn(fakeaws.SpotNoticePeriod + skew); deadline.After(time.Now()) {
			s.deadlines[node.Name] = deadline
		}
	}
}

func (s *storm) startHooks(skew time.Duration, nodes ...*sandbox.Node) {
	for _, node := range nodes {
		s.hooks[node] = node.StartHook(fakeaws.Hook{Time: time.Now().Add(skew)})
	}
}

// finish unblocks the remaining drains and asserts the five invariants in
// docs/failures.md.
func (s *storm) finish() {
	s.waitForDrain(s.secondWaveNodes...)
	for _, pod := range s.blockedPods {
		if s.IsSignalled(pod) {
			s.T.Errorf("pod %s was signalled although its PDB allows no eviction", pod.Name)
		}
	}
	s.DeletePDB(blockedApp)

	s.assertNoPodLost()
	s.assertNoHookCompletedEarly()
	s.WaitForEmptyQueue()
	s.assertUnaffectedNodesUnchanged()
	s.assertPDBRespected()
	s.assertNoPodLeftReleased()
	s.RequireNoError(s.daemon.Probe(s.T.Context(), "/healthz"))
}

func (s *storm) waitForDrain(nodes ...*sandbox.Node) {
	for _, node := range nodes {
		if node != s.deletedNode {
			s.WaitForCordon(node)
			s.WaitUntil(node.Name+" is drained", node.IsDrained)
		}
	}
}

func (s *storm) assertNoPodLost() {
	s.waitForDrain(s.blockedSpotNode, s.blockedHookNode, s.slowHookNode, s.fastSpotNode)
	for _, pod := range s.GetPodRecords("") {
		deadline, enforced := s.deadlines[pod.NodeName]
		if enforced && !pod.ReadyAt.IsZero() && (pod.GracePeriod != stormGracePeriod || pod.SignalledAt.Add(stormGracePeriod).After(deadline)) {
			s.T.Errorf("pod %s was lost: its grace period was %s, starting %s before its deadline", pod.Name, pod.GracePeriod, deadline.Sub(pod.SignalledAt))
		}
	}
}

func (s *storm) assertNoHookCompletedEarly() {
	for node, hook := range s.hooks {
		stopDelay := fastStopDelay
		if node == s.slowHookNode {
			stopDelay = slowStopDelay
		}
		waitForHookAfterPodsStop(s.Scope, node, hook, stopDelay)
	}
}

func (s *storm) assertUnaffectedNodesUnchanged() {
	for _, node := range s.unaffectedNodes {
		if state := getDrainState(node); !node.GetRecord().CordonedAt.IsZero() || len(state) > 0 {
			s.T.Errorf("Node %s had no notice but was marked; it now has %q", node.Name, state)
		}
		for _, pod := range s.GetPodRecords("") {
			// The fast pod belongs to the deleted Node whose name this one may have reused.
			if pod.NodeName == node.Name && pod.App != "fast" && !pod.SignalledAt.IsZero() {
				s.T.Errorf("pod %s was signalled although its Node had no notice", pod.Name)
			}
		}
	}
}

func (s *storm) assertPDBRespected() {
	webPods := s.GetPodRecords("web")
	for _, pod := range webPods {
		signalledAt := pod.SignalledAt
		if signalledAt.IsZero() {
			continue
		}
		serving := slices.DeleteFunc(slices.Clone(webPods), func(p sandbox.PodRecord) bool {
			return p.ReadyAt.IsZero() || p.ReadyAt.After(signalledAt) || !p.SignalledAt.IsZero() && !p.SignalledAt.After(signalledAt)
		})
		if len(serving) < webPodCount {
			s.T.Errorf("signalling pod %s left %d pods serving, expected the %d that the PDB requires", pod.Name, len(serving), webPodCount)
		}
	}
}

func (s *storm) assertNoPodLeftReleased() {
	pods := s.ListPods(sandbox.AppLabel + "=web")
	for _, pod := range pods {
		if pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == "" || pod.Annotations[sandbox.ReleasedAnnotation] != "" {
			s.T.Errorf("pod %s is still released", pod.Name)
		}
	}
	if len(pods) != webPodCount {
		s.T.Errorf("the Deployment ends with %d pods, expected %d", len(pods), webPodCount)
	}
}
