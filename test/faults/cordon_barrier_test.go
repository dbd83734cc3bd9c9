package faults

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// cordonBarrierTimeout is the longest that evictions wait for other Nodes' cordons.
const cordonBarrierTimeout = 5 * time.Second

// interruptWithFailingPatches sends node a spot notice, and returns once the
// proxy has failed its first patch with status.
func interruptWithFailingPatches(s *sandbox.Scope, proxy *sandbox.Proxy, node *sandbox.Node, status int) (removeFault func()) {
	s.T.Helper()
	isPatch := func(r sandbox.Request) bool { return isNodePatch(r) && r.Name == node.Name }
	removeFault = proxy.InjectFault(sandbox.Fault{Match: isPatch, Status: status})
	node.Interrupt()
	s.WaitUntil("a patch of Node "+node.Name+" has failed", func() bool { return proxy.CountRequests(isPatch) > 0 })
	return removeFault
}

// A replacement created before the cordon could be scheduled to the failing Node.
func TestEvictionsWaitForANodeWhosePatchFailsTemporarily(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			s.AddDeployment(sandbox.NewDeployment("web", 1, fastStart, fastStop))
			pod := s.AddPod(node, "batch", fastStop)
			failingNode := s.AddNode()
			s.AddNode()
			proxy := s.NewProxy()
			s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
			startedAt := time.Now()
			removeFault := interruptWithFailingPatches(s, proxy, failingNode, status)

			node.Interrupt()
			s.WaitForCordon(node)
			time.Sleep(2 * time.Second)
			removeFault()

			s.WaitForCordon(failingNode)
			s.WaitForEviction(pod)
			cordon := waitForRequest(s, proxy, "the failing Node's cordon", func(r sandbox.Request) bool {
				return isNodePatch(r) && r.Name == failingNode.Name && r.Status == http.StatusOK
			})
			first := proxy.GetRequests(func(r sandbox.Request) bool { return sandbox.IsEviction(r) || isPodPatch(r) })[0]
			// On a slow machine the barrier may time out before the patch is retried.
			if elapsed := first.Time.Sub(startedAt); first.Time.Before(cordon.Time) && elapsed < cordonBarrierTimeout {
				t.Errorf("%s %s was sent %s after the first notice and %s before the failing Node was cordoned",
					first.Verb, first.Resource, elapsed.Round(time.Millisecond), cordon.Time.Sub(first.Time).Round(time.Millisecond))
			}
		})
	}
}

func TestEvictionsProceedWhenAnotherNodesPatchKeepsFailing(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, failingNode := s.AddNode(), s.AddNode()
	pod := s.AddPod(node, "web", fastStop)
	proxy := s.NewProxy()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	interruptWithFailingPatches(s, proxy, failingNode, http.StatusInternalServerError)

	node.Interrupt()

	s.WaitForCordon(node)
	s.WaitUntilWithTimeout(2*cordonBarrierTimeout, "the cordon barrier times out and the pod is evicted", func() bool {
		return s.GetPodRecord(pod).Evicted
	})
}
