package faults

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// isNodeListOrWatch selects the requests that fill the Node cache. It excludes
// live reads of one Node.
func isNodeListOrWatch(r sandbox.Request) bool {
	return r.Resource == "nodes" && r.Name == "" && (r.Verb == "list" || r.Verb == "watch")
}

func TestLateNodeListDoesNotCancelADrain(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name string
		// watchFault makes the daemon list again, with a request that has listVerb.
		watchFault sandbox.Fault
		listVerb   string
	}{
		{"streaming list", sandbox.Fault{Match: isNodeWatch, Error: apierrors.NewResourceExpired("too old resource version"), Times: 1}, "watch"},
		// client-go falls back to a paginated list if a streaming list is rejected.
		{"paginated list", sandbox.Fault{Match: isNodeWatch, Status: http.StatusBadRequest}, "list"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, pod := addNodeWithReleasablePod(s)
			var postCount atomic.Int64
			webhookURL := s.StartHTTPServer(func(http.ResponseWriter, *http.Request) { postCount.Add(1) })
			proxy := s.NewProxy()
			gate := proxy.AddResponseGate(isNodeListOrWatch)
			s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: env{"WEBHOOK_URL": webhookURL}})

			// The API server answers the list before the notice, and the proxy withholds it.
			brokenAt := time.Now()
			gate.WithholdFrom(brokenAt)
			removeFault := proxy.InjectFault(test.watchFault)
			proxy.BreakWatches()
			waitForRequest(s, proxy, "a new list of Nodes", func(r sandbox.Request) bool {
				return isNodeListOrWatch(r) && r.Verb == test.listVerb && r.Status == http.StatusOK && r.Time.After(brokenAt)
			})
			removeFault()
			time.Sleep(time.Second) // The body follows the status.
			interruptedAt := time.Now()
			node.Interrupt()
			waitForRelease(s, pod)

			// Deliver the list first, and then the watch events that follow it.
			gate.WithholdFrom(interruptedAt)
			time.Sleep(sandbox.ObservationPeriod)
			gate.Open()
			s.AssertNotSignalled(pod)

			for _, event := range s.ListDaemonEvents(node.Get()) {
				if event.Reason == "CancelDrain" {
					t.Errorf("the Node has a CancelDrain Event: %s", event.Message)
				}
			}
			if count := postCount.Load(); count != 0 {
				t.Errorf("the webhook received %d posts in mid-drain, expected 0", count)
			}
			if count := proxy.CountRequests(isPodPatch); count != 1 {
				t.Errorf("the pod was patched %d times, expected only its release", count)
			}
			if !node.IsCordoned() {
				t.Error("the Node was uncordoned")
			}
		})
	}
}

// drainNodeAndFreezeWatch drains a new Node, and then withholds the events of
// the daemon's Node watch until the gate is opened.
func drainNodeAndFreezeWatch(s *sandbox.Scope) (*sandbox.Node, *sandbox.ResponseGate) {
	s.T.Helper()
	node := s.AddNode()
	s.AddPod(node, "web", fastStop)
	proxy := s.NewProxy()
	gate := proxy.AddResponseGate(isNodeWatch)
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	node.Interrupt()
	node.WaitForDrainCondition("Drained")
	gate.WithholdFrom(time.Now())
	return node, gate
}

func TestNodeThatReusesADrainedNodesNameKeepsItsPodsWhileTheWatchLags(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	drainedNode, gate := drainNodeAndFreezeWatch(s)

	newNode := replaceInstance(s, drainedNode)
	pod := s.AddPod(newNode, "unrelated")

	s.AssertNotSignalled(pod)
	gate.Open()
	s.AssertNotSignalled(pod)
	if state := getDrainState(newNode); len(state) > 0 {
		t.Errorf("the new Node has %q, expected no drain state", state)
	}
}

func TestPodThatArrivesOnADrainedNodeIsEvictedWhileTheWatchLags(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, _ := drainNodeAndFreezeWatch(s)

	pod := s.CreatePod(node, "late", fastStop)

	s.WaitForEviction(pod)
}
