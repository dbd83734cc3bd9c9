package integration

import (
	"encoding/hex"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestEveryNoticeKindDrainsWithNTHTaintsAndEventReasons(t *testing.T) {
	t.Parallel()
	newHook := func(id string) fakeaws.Hook {
		return fakeaws.Hook{InstanceID: id, Transition: fakeaws.Terminating, Group: "workers", Name: "drain", Time: time.Now()}
	}
	for name, kind := range map[string]struct {
		body                    func(id string) string
		reason, taint, idPrefix string
	}{
		"spot": {
			func(id string) string { return fakeaws.NewSpotInterruptionEvent(id, time.Now()) },
			"SpotInterruption", "spot-itn", "spot-itn-event-",
		},
		"reservation": {
			func(id string) string {
				return fakeaws.NewReservationInterruptionEvent(id, time.Now(), time.Now().Add(2*time.Minute))
			},
			"SpotInterruption", "spot-itn", "spot-itn-event-",
		},
		"state change": {
			func(id string) string { return fakeaws.NewStateChangeEvent(id, fakeaws.ShuttingDown, time.Now()) },
			"StateChange", "", "",
		},
		"rebalance": {
			func(id string) string { return fakeaws.NewRebalanceEvent(id, time.Now()) },
			"RebalanceRecommendation", "rebalance-recommendation", "rebalance-recommendation-event-",
		},
		"maintenance": {
			func(id string) string {
				return fakeaws.Maintenance{Entities: []string{id}, Start: time.Now().Add(5 * time.Hour)}.FormatEvent(time.Now())
			},
			"ScheduledEvent", "scheduled-maintenance", "aws-health-scheduled-change-event-",
		},
		"hook event": {
			func(id string) string { return newHook(id).FormatEvent() },
			"ASGLifecycle", "asg-lifecycle-termination", "asg-lifecycle-term-",
		},
		"direct hook": {
			func(id string) string { return newHook(id).FormatNotification() },
			"ASGLifecycle", "asg-lifecycle-termination", "asg-lifecycle-term-",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"VOLUNTARY_BUDGET": "100%"}})

			s.AddNode()
			for _, wrap := range []func(string) string{strings.Clone, fakeaws.WrapInSNS} {
				node := s.AddNode()
				pod := addMovablePod(s, node)
				body := kind.body(node.Instance.ID)
				s.Queue.Send(wrap(body))

				s.WaitForEviction(pod)
				s.WaitForEvent(node.Get(), kind.reason)
				var sent struct{ ID, RequestID string }
				s.RequireNoError(json.Unmarshal([]byte(body), &sent))
				expected := ""
				if kind.taint != "" {
					value := kind.idPrefix + hex.EncodeToString([]byte(sent.ID+sent.RequestID))
					expected = sandbox.TaintPrefix + kind.taint + "=" + value[:63] + ":NoSchedule"
					waitForTaint(s, node, sandbox.TaintPrefix+kind.taint)
				}
				if actual := formatTaints(node.GetDrainTaints()); actual != expected || !node.IsCordoned() {
					t.Errorf("cordoned is %t and the taints are %q, expected a cordon and %q", node.IsCordoned(), actual, expected)
				}
			}
			s.WaitForEmptyQueue()
		})
	}
}

func TestOnlyADeadlineThatAWSEnforcesCapsTheGracePeriod(t *testing.T) {
	t.Parallel()
	const podGracePeriod = time.Hour
	s := sandbox.NewScope(t)
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"VOLUNTARY_BUDGET": "100%"}})

	s.AddNode()
	for name, kind := range map[string]struct {
		send             func(*sandbox.Node)
		minimum, maximum time.Duration
	}{
		"spot stop": {
			func(n *sandbox.Node) { s.Queue.Send(fakeaws.NewSpotActionEvent(n.Instance.ID, "stop", time.Now())) },
			time.Minute, 2 * time.Minute,
		},
		"hibernation": {
			func(n *sandbox.Node) {
				s.Queue.Send(fakeaws.NewSpotActionEvent(n.Instance.ID, "hibernate", time.Now()))
			},
			time.Second, time.Second,
		},
		"reservation": {
			func(n *sandbox.Node) {
				s.Queue.Send(fakeaws.NewReservationInterruptionEvent(n.Instance.ID, time.Now(), time.Now().Add(10*time.Minute)))
			},
			9 * time.Minute, 10 * time.Minute,
		},
		"late spot notice": {func(n *sandbox.Node) { n.InterruptIn(-time.Minute) }, time.Second, time.Second},
		"stopping":         {func(n *sandbox.Node) { n.ChangeState(fakeaws.Stopping) }, podGracePeriod, podGracePeriod},
		"hook":             {func(n *sandbox.Node) { n.StartHook(fakeaws.Hook{}) }, podGracePeriod, podGracePeriod},
		"rebalance":        {(*sandbox.Node).RecommendRebalance, podGracePeriod, podGracePeriod},
		"maintenance":      {func(n *sandbox.Node) { n.ScheduleMaintenance(time.Now().Add(10 * time.Minute)) }, podGracePeriod, podGracePeriod},
	} {
		node := s.AddNode()
		pod := addMovablePod(s, node, sandbox.WithGracePeriod(podGracePeriod))
		kind.send(node)
		s.WaitForEviction(pod)
		if actual := s.GetPodRecord(pod).GracePeriod; actual < kind.minimum || actual > kind.maximum {
			t.Errorf("%s: the grace period was %s, expected %s to %s", name, actual, kind.minimum, kind.maximum)
		}
	}
}

func TestInvalidMessagesAreCountedAndDeletedAndTheNextNoticeIsHandled(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.UseFIFOQueue() // On a FIFO queue, one undeleted message would block the rest.
	unaffectedNode := s.AddNode()
	node, pod := s.AddNodeWithPod()
	d := s.StartDaemon(sandbox.DaemonConfig{})
	maintenance := fakeaws.Maintenance{Entities: []string{unaffectedNode.Instance.ID}, Start: time.Now()}.FormatEvent(time.Now())
	invalid := []string{
		"not JSON", "[]", "{}", fakeaws.WrapInSNS("hello"),
		`{"source":"aws.s3","detail-type":"Object Created","detail":{}}`,
		fakeaws.NewSpotInterruptionEvent("", time.Now()),
	}
	ignored := []string{
		fakeaws.NewTestNotification(), fakeaws.WrapInSNS(fakeaws.NewTestNotification()),
		fakeaws.NewStateChangeEvent(unaffectedNode.Instance.ID, fakeaws.Pending, time.Now()),
		fakeaws.NewStateChangeEvent(unaffectedNode.Instance.ID, fakeaws.Running, time.Now()),
		strings.Replace(maintenance, "scheduledChange", "accountNotification", 1),
		strings.Replace(maintenance, `"service":"EC2"`, `"service":"RDS"`, 1),
	}

	s.Queue.Send(invalid...)
	s.Queue.Send(ignored...)
	node.Interrupt()

	s.WaitForEviction(pod)
	s.WaitForEmptyQueue()
	s.WaitForNoticeCount(d, "junk", len(invalid))
	s.WaitForNoticeCount(d, "ignored", len(ignored))
	if !unaffectedNode.HasNoDrainState() {
		t.Error("an ignored message left drain state on a Node")
	}
}

func TestSeveralEventsForOneInstanceMakeOneDrain(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.Queue.SetFaults(fakeaws.QueueFaults{Duplicate: true, Reorder: true})
	node, pod := s.AddNodeWithPod()
	proxy := s.NewProxy()
	d := s.StartDaemon(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{"NODE_WAIT": "1s", "SQS_MSG_VISIBILITY_TIMEOUT_SEC": "2"}})

	node.RecommendRebalance()
	node.Interrupt()
	hook := node.StartHook(fakeaws.Hook{})
	s.WaitForEviction(pod)
	s.WaitForHookCompletion(hook)
	node.ChangeState(fakeaws.ShuttingDown)
	s.WaitForEmptyQueue()
	node.Delete()
	node.ChangeState(fakeaws.Terminated)
	s.WaitForEmptyQueue()

	if actual := proxy.CountRequests(sandbox.IsEviction); actual != 1 {
		t.Errorf("%d evictions were sent for one pod", actual)
	}
	if actual := s.GetMetric(d, "spotdrain_hooks_completed_total"); actual != 1 {
		t.Errorf("%v hooks were completed, expected 1", actual)
	}
}

func TestNoticesOutOfOrderOnlyMoveTheDeadlineEarlier(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})

	node.Interrupt()
	s.WaitForEmptyQueue()
	earliest := node.InterruptIn(100 * time.Second)
	s.WaitForEmptyQueue()
	node.Interrupt()
	s.Queue.Send(fakeaws.NewRebalanceEvent(node.Instance.ID, time.Now().Add(-time.Minute)))
	s.WaitForEmptyQueue()

	if actual := node.GetRecordedNotices()["spot"].Deadline; !actual.Equal(earliest) {
		t.Errorf("the deadline is %s, expected %s", actual, earliest)
	}
}

func TestRestartedInstanceReturnsToService(t *testing.T) {
	t.Parallel()
	for name, restartInstance := range map[string]func(*sandbox.Node){
		"state-change notice": func(n *sandbox.Node) { n.ChangeState(fakeaws.Running) },
		"new boot ID":         (*sandbox.Node).Reboot,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, pod := s.AddNodeWithPod()
			d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"EXCLUDE_FROM_LOAD_BALANCERS": "true"}})
			notices := []string{
				fakeaws.NewSpotActionEvent(node.Instance.ID, "stop", time.Now().Add(-3*time.Minute)),
				fakeaws.NewStateChangeEvent(node.Instance.ID, fakeaws.Stopped, time.Now().Add(-time.Minute)),
			}
			s.Queue.Send(notices...)
			s.WaitForEviction(pod)
			s.WaitForEmptyQueue()

			restartInstance(node)
			s.WaitUntil("the Node is back in service", node.IsInService)
			node.WaitForDrainCondition("")

			s.Queue.Send(notices...)
			s.WaitForNoticeCount(d, "stale", 2)
			s.WaitForEmptyQueue()
			if !node.IsInService() {
				t.Fatal("a delayed duplicate drained the Node again")
			}

			node.Interrupt()
			s.WaitForCordon(node)
		})
	}
}

func TestStopFromBeforeTheInstancesLatestStartIsIgnored(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	plain, scheduled := s.AddNode(), s.AddNode()
	d := s.StartDaemon(sandbox.DaemonConfig{})
	scheduled.ScheduleMaintenance(time.Now().Add(threeWeeks))
	s.WaitForEmptyQueue()

	for name, node := range map[string]*sandbox.Node{"no record": plain, "distant maintenance": scheduled} {
		node.UpdateInstance(func(in *fakeaws.Instance) { in.LaunchTime = time.Now() })
		s.Queue.Send(fakeaws.NewStateChangeEvent(node.Instance.ID, fakeaws.Stopped, time.Now().Add(-time.Minute)))
		s.WaitForEmptyQueue()
		if !node.IsInService() {
			t.Fatalf("the Node with %s is not in service", name)
		}
	}
	s.WaitForNoticeCount(d, "stale", 2)
}
