package faults

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestLeaderResumedAfterItsLeaseExpiredWritesNothing(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := addNodeWithReleasablePod(s)
	proxy := s.NewProxy()
	gate := proxy.AddResponseGate(isNodeWatch)
	// Any replica may record a notice that it receives, so this one gets none.
	oldLeader := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, QueueURL: s.AWS.CreateQueue("empty").URL})
	successor := s.StartDaemon(sandbox.DaemonConfig{})

	// Pause between two renewals: one in progress would time out on resume.
	startedAt := time.Now()
	waitForRequest(s, proxy, "a Lease renewal", func(r sandbox.Request) bool {
		return r.Resource == "leases" && r.Verb == "update" && r.Status == http.StatusOK && r.Time.After(startedAt)
	})
	time.Sleep(200 * time.Millisecond)
	s.RequireNoError(oldLeader.Pause())
	// On resume it will see the released pod, but neither the cordon nor the new Lease holder.
	gate.WithholdFrom(time.Now())
	proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("*", "leases"), Delay: sandbox.Forever})
	s.RequireNoError(successor.WaitForLeadership(t.Context()))
	node.Interrupt()
	waitForRelease(s, pod)

	resumedAt := time.Now()
	s.RequireNoError(oldLeader.Resume())

	time.Sleep(sandbox.ObservationPeriod)
	gate.Open()
	s.WaitForMetric(oldLeader, 0, "spotdrain_leader")
	s.AssertNotSignalled(pod)
	writes := slices.DeleteFunc(proxy.GetRequests(isWrite), func(r sandbox.Request) bool {
		return r.Resource == "leases" || r.Time.Before(resumedAt)
	})
	if len(writes) > 0 {
		t.Errorf("the old leader sent %d writes after it resumed, expected 0; the first is %s %s %s",
			len(writes), writes[0].Verb, writes[0].Resource, writes[0].Name)
	}
}
