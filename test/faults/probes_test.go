package faults

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestLiveButNotReadyUntilEveryDependencyHasResponded(t *testing.T) {
	t.Parallel()
	failResource := func(resource string) func(*sandbox.Scope, *sandbox.Proxy) func() {
		return func(_ *sandbox.Scope, proxy *sandbox.Proxy) func() {
			return proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("*", resource), Status: http.StatusServiceUnavailable})
		}
	}
	for name, injectFault := range map[string]func(*sandbox.Scope, *sandbox.Proxy) (removeFault func()){
		"API server": failResource("*"),
		"Nodes":      failResource("nodes"),
		"pods":       failResource("pods"),
		"PDBs":       failResource("poddisruptionbudgets"),
		"queue": func(s *sandbox.Scope, _ *sandbox.Proxy) func() {
			return s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.ReceiveMessage, Error: fakeaws.ErrUnavailable})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			pod := s.AddPod(node, "web", fastStop)
			hook := node.StartHook(fakeaws.Hook{})
			proxy := s.NewProxy()
			removeFault := injectFault(s, proxy)
			d := s.NewDaemon(sandbox.DaemonConfig{Proxy: proxy})
			s.RequireNoError(d.Start())

			s.WaitUntil("the daemon is live", func() bool { return d.Probe(t.Context(), "/healthz") == nil })
			s.AssertHoldsFor(4*time.Second, "the daemon is live, not ready, and evicts nothing", func() bool {
				return d.Probe(t.Context(), "/healthz") == nil && d.Probe(t.Context(), "/readyz") != nil && !s.IsSignalled(pod)
			})
			removeFault()
			s.RequireNoError(d.WaitForReady(t.Context()))
			waitForHookAfterPodsStop(s, node, hook, fastStopDelay)
		})
	}
}

func TestOutageIsRetriedWithBackoffAndKeepsTheDaemonLive(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes := s.AddNodes(6)
	pods := addBlockedPods(s, nodes)
	proxy := s.NewProxy()
	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: shortVisibilityTimeout})
	for _, node := range nodes[:3] {
		node.Interrupt()
	}
	s.WaitForMetric(d, 3, "spotdrain_blocked_pods")

	// The other notices arrive when they can no longer be written.
	removeAPIFault := proxy.InjectFault(sandbox.Fault{Status: http.StatusServiceUnavailable})
	proxy.BreakWatches()
	for _, node := range nodes[3:] {
		node.Interrupt()
	}
	s.WaitForPositiveMetric(d, "actions_total", "node_status=error")
	removeAWSFault := s.AWS.InjectFault(fakeaws.Fault{Error: fakeaws.ErrUnavailable})
	endLongPolls(s)
	countAttempts := func() int { return len(s.AWS.GetCalls()) + proxy.CountRequests(sandbox.MatchRequest("*", "*")) }
	startedAt, initialLineCount, initialAttemptCount := time.Now(), len(d.FindLogLines()), countAttempts()

	s.AssertHoldsFor(20*time.Second, "the daemon is live", func() bool { return d.Probe(t.Context(), "/healthz") == nil })

	// A Node that is drained without its cordon says so once, and names its blocked pod once.
	lines := d.FindLogLines()[initialLineCount:]
	failures := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.Contains(line, `"node":`) })
	if nodeLineCount := len(lines) - len(failures); len(failures) > 15 || nodeLineCount > 2*len(nodes[3:]) {
		t.Errorf("the outage logged %d failures and %d lines about Nodes, expected at most 15 and 6", len(failures), nodeLineCount)
	}
	if len(d.FindLogLines("queue", "ServiceUnavailable")) == 0 {
		t.Error("the log does not say that the queue is failing")
	}
	if rate := float64(countAttempts()-initialAttemptCount) / time.Since(startedAt).Seconds(); rate > 25 {
		t.Errorf("the daemon made %.0f attempts a second, expected at most 25", rate)
	}
	removeAPIFault()
	removeAWSFault()
	s.DeletePDB(blockedApp)
	s.WaitForEvictions(pods...)
}
