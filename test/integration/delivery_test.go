package integration

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestDeliveryOfAnyKindStartsOneDrain(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		queue  string
		faults fakeaws.QueueFaults
		sns    bool
	}{
		"SNS envelope":  {queue: "sns", sns: true},
		"FIFO queue":    {queue: "notices.fifo"},
		"duplicate":     {queue: "twice", faults: fakeaws.QueueFaults{Duplicate: true}},
		"failed delete": {queue: "again", faults: fakeaws.QueueFaults{FailDeletes: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			s.Queue = s.AWS.CreateQueue(tc.queue)
			s.Queue.SetFaults(tc.faults)
			pod := s.AddPod(node, "web", withFastLifecycle)
			d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, JSONLogging: true, Args: []string{"--sqs-msg-visibility-timeout-sec=2"}})
			body := fakeaws.NewSpotInterruptionEvent(node.Instance.ID, time.Now())
			if tc.sns {
				body = fakeaws.WrapInSNS(body)
			}

			s.Queue.Send(body)

			s.WaitForEviction(pod)
			s.WaitForEmptyQueue()
			s.WaitForDrainSummary(d, 1, 0)
			s.WaitForMetric(d, 1, "spotdrain_notices_total", "outcome=accepted")
			if n := proxy.CountRequests(sandbox.IsEviction); n != 1 {
				t.Errorf("%d evictions were sent, expected 1", n)
			}
		})
	}
}

func TestDeliveryOfInvalidMessagesIsCountedAndDeletedInBatches(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	pod := s.AddPod(node, "web", withFastLifecycle)
	invalid := slices.Repeat([]string{
		"not JSON", "[]", `{"source":`, fakeaws.WrapInSNS("not JSON"),
		`{"source":"aws.ec2","detail-type":"EC2 Spot Instance Interruption Warning","detail":{}}`,
	}, 10)
	d := s.StartLeader(sandbox.DaemonConfig{})

	s.Queue.Send(append(invalid, fakeaws.NewTestNotification())...)
	node.Interrupt()

	s.WaitForEviction(pod)
	s.WaitForEmptyQueue()
	s.WaitForMetric(d, float64(len(invalid)), "spotdrain_notices_total", "outcome=junk")
	s.WaitForMetric(d, 1, "spotdrain_notices_total", "outcome=ignored")
	if calls := len(s.AWS.GetCalls(fakeaws.DeleteMessage, fakeaws.DeleteMessageBatch)); calls >= len(invalid) {
		t.Errorf("%d calls deleted %d messages, expected batches", calls, s.Queue.GetStats().Deleted)
	}
}

func TestDeliveryContinuesWhileOnePollHangs(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartLeader(sandbox.DaemonConfig{})
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.ReceiveMessage, Delay: fakeaws.Forever, Times: 1})
	s.Queue.Send(fakeaws.NewTestNotification()) // This message ends one long poll, so the next one hangs.
	s.WaitForEmptyQueue()

	node.Interrupt()

	s.WaitUntilWithTimeout(15*time.Second, "the Node is cordoned before a long poll could have ended", node.IsCordoned)
}

func TestDeliveryIsNotAcknowledgedUntilTheNoticeIsOnTheNode(t *testing.T) {
	t.Parallel()
	for name, status := range map[string]int{"server error": http.StatusInternalServerError, "conflict": http.StatusConflict} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, proxy := s.AddNode(), s.NewProxy()
			pod := s.AddPod(node, "web", withFastLifecycle)
			nodePatch := sandbox.MatchRequest("patch", "nodes")
			remove := proxy.InjectFault(sandbox.Fault{Match: nodePatch, Status: status})
			d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Args: []string{"--sqs-msg-visibility-timeout-sec=2"}})

			node.Interrupt()

			s.WaitUntil("the Node patch has failed twice", func() bool { return proxy.CountRequests(nodePatch) >= 2 })
			s.AssertHoldsFor(sandbox.ObservationPeriod, "the message is not deleted and the pod is not signalled", func() bool {
				return s.Queue.Len() == 1 && !s.IsSignalled(pod)
			})
			// The Node has no record, so the next process depends on the redelivered message.
			s.RequireNoError(d.Stop(t.Context()))
			remove()
			s.RequireNoError(d.Start())
			s.WaitForEviction(pod)
			s.WaitForEmptyQueue()
		})
	}
}
