package faults

import (
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// assertPeakMemoryWithinLimit compares d's peak resident size with the manifests' memory limit.
func assertPeakMemoryWithinLimit(s *sandbox.Scope, d *sandbox.Daemon) {
	s.T.Helper()
	if runtime.GOOS != "linux" {
		s.T.Skip("the peak resident size is read from /proc")
	}
	const limitMiB = 128
	peakMiB := s.Must(s.Must(procfs.NewProc(d.GetPID())).NewStatus()).VmHWM >> 20
	if s.T.Logf("peak resident size: %d MiB", peakMiB); peakMiB >= limitMiB {
		s.T.Errorf("the peak resident size is %d MiB, expected under %d MiB", peakMiB, limitMiB)
	}
}

func TestMemoryIsBoundedUnderMessagesOf1MiB(t *testing.T) {
	// JSON escapes each quote, which doubles the response.
	for name, character := range map[string]string{"letters": "x", "quotes": `"`} {
		t.Run(name, func(t *testing.T) {
			s := sandbox.NewScope(t)
			node := s.AddNode()
			s.Queue.Send(slices.Repeat([]string{strings.Repeat(character, 1<<20)}, 100)...)
			node.Interrupt()

			d := s.StartDaemon(sandbox.DaemonConfig{})

			s.WaitForCordon(node)
			s.WaitForEmptyQueue()
			assertPeakMemoryWithinLimit(s, d)
		})
	}
}

// assertMemoryIsBoundedBehind sends messages and then the notices of two instances, one
// of which registers late. It checks the daemon's memory once both are cordoned.
func assertMemoryIsBoundedBehind(t *testing.T, messages []string) {
	for _, queue := range []string{"standard", "queue.fifo"} {
		t.Run(queue, func(t *testing.T) {
			s := sandbox.NewScope(t)
			s.Queue = s.AWS.CreateQueue(queue)
			lateNode, node := s.LaunchInstance(), s.AddNode()
			d := s.StartLeader(sandbox.DaemonConfig{Env: env{"SQS_MSG_VISIBILITY_TIMEOUT_SEC": "5"}})

			s.Queue.Send(messages...)
			lateNode.Interrupt()
			node.Interrupt()

			s.WaitForCordon(node)
			lateNode.Register()
			s.WaitForCordon(lateNode)
			// A standard queue keeps no order, so only a redelivery shows that the messages have been handled.
			s.WaitUntil("the messages are deleted or redelivered", func() bool { return s.Queue.Len() == 0 || s.Queue.GetStats().Received >= 2*len(messages) })
			assertPeakMemoryWithinLimit(s, d)
		})
	}
}

func TestMemoryIsBoundedUnder20000NoticesOfOtherClusters(t *testing.T) {
	messages := make([]string, 20_000)
	for i := range messages {
		messages[i] = newSpotNotice(formatUnmatchedInstanceID(i))
	}
	assertMemoryIsBoundedBehind(t, messages)
}

func TestMemoryIsBoundedUnderHealthEventsOf5000Instances(t *testing.T) {
	messages := make([]string, 40)
	for i := range messages {
		event := fakeaws.Maintenance{ID: strconv.Itoa(i), Start: time.Now().Add(time.Hour)}
		for j := range maxEntities {
			event.Entities = append(event.Entities, formatUnmatchedInstanceID(i*maxEntities+j))
		}
		messages[i] = event.FormatEvent(time.Now())
	}
	assertMemoryIsBoundedBehind(t, messages)
}

func TestCopiesOfOneNoticeDoNotDelayAnother(t *testing.T) {
	t.Parallel()
	// No redelivery happens within the test.
	config := sandbox.DaemonConfig{Env: env{"SQS_MSG_VISIBILITY_TIMEOUT_SEC": "119"}}
	waitForSpotEntry := func(s *sandbox.Scope, node *sandbox.Node) {
		s.WaitUntil("the spot notice is recorded", func() bool { return strings.Contains(node.Get().Annotations[sandbox.NoticeAnnotation], `"spot"`) })
	}
	t.Run("terminate hook", func(t *testing.T) {
		t.Parallel()
		s := sandbox.NewScope(t)
		node := s.AddNode()
		addBlockedPods(s, []*sandbox.Node{node})
		d := s.StartLeader(config)
		s.Queue.Send(slices.Repeat([]string{node.StartHook(fakeaws.Hook{}).FormatEvent()}, 31)...)
		s.WaitForMetric(d, 32, "spotdrain_notices_total")

		node.Interrupt()

		waitForSpotEntry(s, node)
	})
	t.Run("rebalance", func(t *testing.T) {
		t.Parallel()
		s := sandbox.NewScope(t)
		node := s.AddNode()
		s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Delay: time.Second})
		s.StartLeader(config)
		copies := slices.Repeat([]string{fakeaws.NewRebalanceEvent(node.Instance.ID, time.Now())}, 150)

		s.Queue.Send(slices.Concat(copies, []string{newSpotNotice(node.Instance.ID)}, copies)...)

		waitForSpotEntry(s, node)
		s.WaitForEmptyQueue()
	})
}

func TestPartitionedReplicaStopsReceiving(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	nodes, lastNode, proxy := s.AddNodes(8), s.AddNode(), s.NewProxy()
	// A message that the partitioned replica receives stays hidden for the rest of the test.
	config := sandbox.DaemonConfig{Env: env{"SQS_MSG_VISIBILITY_TIMEOUT_SEC": "119"}}
	healthy := s.StartLeader(config)
	config.Proxy = proxy
	partitioned := s.StartDaemon(config)

	endPartition := proxy.PartitionNetwork()
	s.WaitForLogLine(partitioned, "cannot reach the API server")
	for _, node := range nodes {
		node.Interrupt()
		s.WaitForCordon(node)
	}

	if count := s.GetMetric(partitioned, "spotdrain_queue_delay_seconds_count"); count != 0 {
		t.Errorf("the partitioned replica received %v messages, expected 0", count)
	}
	s.RequireNoError(healthy.Stop(t.Context()))
	endPartition()
	lastNode.Interrupt()
	s.WaitForCordon(lastNode)
}

func TestHooksAreCompletedWhileEC2IsDown(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod(fastStop)
	launchedNode := s.AddNode()
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Error: fakeaws.ErrUnavailable})
	s.StartLeader(sandbox.DaemonConfig{})

	terminateHook, launchHook := node.StartHook(fakeaws.Hook{}), launchedNode.StartHook(fakeaws.Hook{Name: "join", Transition: fakeaws.Launching})

	s.WaitForEviction(pod)
	waitForHookAfterPodsStop(s, node, terminateHook, fastStopDelay)
	s.WaitForHookCompletion(launchHook)
}

func TestQueueErrorAtStartIsExplainedAndRetried(t *testing.T) {
	t.Parallel()
	const keyARN = "arn:aws:kms:us-east-1:123456789012:key/1234"
	for name, test := range map[string]struct {
		code, message string
		expected      []string
	}{
		"clock skew": {"SignatureDoesNotMatch", "Signature expired: 20270104T100000Z is now earlier than 20270104T104500Z (20270104T110000Z - 15 min.)", []string{"clock"}},
		"KMS":        {"KmsAccessDenied", "Access to " + keyARN + " is denied.", []string{"kms:Decrypt", keyARN}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			removeFault := s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.ReceiveMessage, Error: &fakeaws.Error{Status: http.StatusForbidden, Code: test.code, Message: test.message}})
			d := s.NewDaemon(sandbox.DaemonConfig{})
			s.RequireNoError(d.Start())

			s.WaitForLogLine(d, test.expected...)

			removeFault()
			node.Interrupt()
			s.WaitForCordon(node)
		})
	}
}
