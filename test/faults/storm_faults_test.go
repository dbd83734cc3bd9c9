package faults

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// stormFault injects a fault after a storm's first wave, and sends the second wave.
type stormFault func(*storm)

func TestInvariantsHoldThroughEveryFault(t *testing.T) {
	for _, test := range []struct {
		name   string
		inject stormFault
		serial bool
	}{
		{name: "the API server restarts", inject: restartAPIServer, serial: true},

		{name: "receives hang", inject: hangReceives},
		{name: "receives fail", inject: failAWS(fakeaws.ReceiveMessage, fakeaws.Fault{Error: fakeaws.ErrUnavailable})},
		{name: "deletes fail", inject: failAWS(fakeaws.DeleteMessage, fakeaws.Fault{Error: fakeaws.ErrThrottled})},
		{name: "deletes hang", inject: failAWS(fakeaws.DeleteMessage, fakeaws.Fault{Delay: fakeaws.Forever})},
		{name: "deletes fail in part", inject: injectQueueFaults(fakeaws.QueueFaults{FailDeletes: 12})},
		{name: "messages are delivered twice and out of order", inject: injectQueueFaults(fakeaws.QueueFaults{Duplicate: true, Reorder: true})},
		{name: "EC2 throttles", inject: failEC2(fakeaws.Fault{Error: fakeaws.ErrEC2Throttled})},
		{name: "EC2 does not answer", inject: failEC2(fakeaws.Fault{Delay: fakeaws.Forever})},
		{name: "Auto Scaling is down", inject: failAWS(fakeaws.CompleteLifecycleAction, fakeaws.Fault{Error: fakeaws.ErrUnavailable})},

		{name: "the leader is killed while a standby runs", inject: killLeader},
		{name: "a rollout overlaps two pods", inject: rollOutDaemon},
		{name: "killed before marking", inject: killAtRequest(isNodePatch)},
		{name: "killed before deleting messages", inject: killAtCall(fakeaws.DeleteMessageBatch)},
		{name: "killed before releasing pods", inject: killAtRequest(isPodPatch)},
		{name: "killed between releasing and evicting", inject: killWithPodsReleased},
		{name: "killed while confirming a drain", inject: killAtRequest(sandbox.MatchRequest("list", "pods"))},
		{name: "killed before completing a hook", inject: killAtCall(fakeaws.CompleteLifecycleAction)},
		{name: "killed while reporting", inject: killAtRequest(sandbox.MatchRequest("patch", "nodes/status"))},

		{name: "watches break", inject: disruptWatches((*sandbox.Proxy).BreakWatches)},
		{name: "watches expire", inject: disruptWatches((*sandbox.Proxy).ExpireWatches)},
		{name: "the API server answers 409", inject: failRequests(http.StatusConflict)},
		{name: "the API server answers 429", inject: failRequests(http.StatusTooManyRequests)},
		{name: "the API server answers 500", inject: failRequests(http.StatusInternalServerError)},
		{name: "an admission webhook is slow", inject: injectAdmissionWebhook(3*time.Second, 0)},
		{name: "an admission webhook refuses", inject: injectAdmissionWebhook(0, 2)},
		{name: "the webhook receiver hangs", inject: func(s *storm) { s.receiverHangs.Store(true); s.sendSecondWave() }},

		{name: "events are dated a day ahead", inject: func(s *storm) { s.sendSkewedSecondWave(24 * time.Hour) }},
		{name: "events are dated half a minute back", inject: func(s *storm) { s.sendSkewedSecondWave(-30 * time.Second) }},
		{name: "events are dated past their deadline", inject: func(s *storm) { s.sendSkewedSecondWave(-5 * time.Minute) }},

		{name: "a Node is deleted", inject: func(s *storm) { s.deletedNode = s.slowHookNode; s.deletedNode.Delete(); s.sendSecondWave() }},
		{name: "Nodes register again", inject: reregisterNodes},
		{name: "a new instance takes a Node's name", inject: reuseNodeName},
		{name: "an operator uncordons Nodes", inject: uncordonNodes},
		{name: "records are corrupted", inject: overwriteRecords(`{"v":1,"notices":[{"kind":`)},
		{name: "records are from a later release", inject: overwriteRecords(`{"v":99,"notices":{"spot":true}}`)},
	} {
		t.Run(test.name, func(t *testing.T) {
			if !test.serial {
				t.Parallel()
			}
			s := startStorm(t)
			test.inject(s)
			s.finish()
		})
	}
}

func restartAPIServer(s *storm) {
	s.RequireNoError(s.Sandbox.StopAPIServer())
	s.sendSecondWave()
	s.RequireNoError(s.Sandbox.StartAPIServer(s.T.Context()))
}

// hangReceives removes the fault early. The calls that it has matched still
// hang, so polling resumes only when they time out.
func hangReceives(s *storm) {
	removeFault := s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.ReceiveMessage, Delay: fakeaws.Forever})
	endLongPolls(s.Scope)
	s.sendSecondWave()
	time.Sleep(sandbox.ObservationPeriod)
	removeFault()
	s.WaitForPositiveMetric(s.daemon, "spotdrain_aws_errors_total", "operation=ReceiveMessage")
}

// failAWS keeps an action failing until ObservationPeriod after the daemon counts an error.
func failAWS(action fakeaws.Action, f fakeaws.Fault) stormFault {
	f.Action = action
	_, operation, _ := strings.Cut(string(action), ":")
	return func(s *storm) {
		defer s.AWS.InjectFault(f)()
		endLongPolls(s.Scope)
		s.sendSecondWave()
		s.WaitForPositiveMetric(s.daemon, "spotdrain_aws_errors_total", "operation="+operation)
		time.Sleep(sandbox.ObservationPeriod)
	}
}

// failEC2 lasts until the spot Nodes are cordoned. A hook has no deadline, so it waits for EC2.
func failEC2(f fakeaws.Fault) stormFault {
	f.Action = fakeaws.DescribeInstances
	return func(s *storm) {
		defer s.AWS.InjectFault(f)()
		s.sendSecondWave()
		s.WaitForCordon(s.getSecondSpotNodes()...)
	}
}

func injectQueueFaults(faults fakeaws.QueueFaults) stormFault {
	return func(s *storm) {
		s.Queue.SetFaults(faults)
		s.sendSecondWave()
	}
}

func killLeader(s *storm) {
	leader := s.daemon
	s.daemon = s.StartDaemon(sandbox.DaemonConfig{Env: shortVisibilityTimeout})
	s.sendSecondWave()
	s.WaitForCordon(s.secondWaveNodes[0])
	s.RequireNoError(leader.Kill())
}

func rollOutDaemon(s *storm) {
	oldDaemon := s.daemon
	s.daemon = s.StartDaemon(sandbox.DaemonConfig{Env: shortVisibilityTimeout})
	s.sendSecondWave()
	s.WaitForCordon(s.secondWaveNodes...)
	s.RequireNoError(oldDaemon.Stop(s.T.Context()))
}

// restartAtStage sends the second wave, and kills and restarts the daemon once
// hasReachedStage is true. A fault blocks the daemon there until removeFault.
func (s *storm) restartAtStage(hasReachedStage func() bool, removeFault func()) {
	s.sendSecondWave()
	s.WaitUntil("the daemon reaches the stage", hasReachedStage)
	s.RequireNoError(s.daemon.Kill())
	removeFault()
	s.RequireNoError(s.daemon.Restart(s.T.Context()))
}

func killAtRequest(match sandbox.Matcher) stormFault {
	return func(s *storm) {
		removeFault := s.proxy.InjectFault(sandbox.Fault{Match: match, Delay: sandbox.Forever})
		initialCount := s.proxy.CountRequests(match)
		s.restartAtStage(func() bool { return s.proxy.CountRequests(match) > initialCount }, removeFault)
	}
}

func killAtCall(action fakeaws.Action) stormFault {
	return func(s *storm) {
		removeFault := s.AWS.InjectFault(fakeaws.Fault{Action: action, Delay: fakeaws.Forever})
		initialCount := len(s.AWS.GetCalls(action))
		s.restartAtStage(func() bool { return len(s.AWS.GetCalls(action)) > initialCount }, removeFault)
	}
}

func killWithPodsReleased(s *storm) {
	removeFault := s.proxy.InjectFault(sandbox.Fault{Match: sandbox.IsEviction, Delay: sandbox.Forever})
	s.restartAtStage(func() bool { return len(s.GetPodRecords("web")) > webPodCount }, removeFault)
}

func disruptWatches(disrupt func(*sandbox.Proxy)) stormFault {
	return func(s *storm) {
		s.WaitUntil("a Node's condition is Drained", func() bool { return s.fastSpotNode.GetCondition(sandbox.DrainCondition).Reason == "Drained" })
		removeFault := s.proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("watch", "*"), Delay: sandbox.Forever})
		disrupt(s.proxy)
		s.AddPod(s.fastSpotNode, "unseen", sandbox.WithGracePeriod(stormGracePeriod), fastStop)
		s.startHooks(0, s.fastSpotNode)
		s.sendSecondWave()
		s.WaitForCordon(s.secondWaveNodes...)
		time.Sleep(sandbox.ObservationPeriod)
		removeFault()
		for range 3 {
			time.Sleep(500 * time.Millisecond)
			disrupt(s.proxy)
		}
	}
}

// failRequests fails the first two attempts of every request until the storm ends.
func failRequests(status int) stormFault {
	return func(s *storm) {
		attempts := map[[3]string]int{} // The proxy's lock guards it.
		s.proxy.InjectFault(sandbox.Fault{Status: status, Match: func(r sandbox.Request) bool {
			key := [3]string{r.Verb, r.Resource, r.Name}
			attempts[key]++
			return attempts[key] <= 2
		}})
		s.sendSecondWave()
		s.WaitForPositiveMetric(s.daemon, "spotdrain_api_requests_total", "code="+strconv.Itoa(status))
	}
}

func reregisterNodes(s *storm) {
	for _, node := range s.getBlockedNodes() {
		node.Delete()
		node.Register()
	}
	s.sendSecondWave()
}

func reuseNodeName(s *storm) {
	s.waitForDrain(s.fastSpotNode)
	s.deletedNode = s.fastSpotNode
	delete(s.deadlines, s.deletedNode.Name)
	newNode := replaceInstance(s.Scope, s.deletedNode)
	s.AddPod(newNode, "unrelated")
	s.unaffectedNodes = append(s.unaffectedNodes, newNode)
	s.sendSecondWave()
}

func uncordonNodes(s *storm) {
	for _, node := range s.getBlockedNodes() {
		node.Update(func(n *corev1.Node) { n.Spec.Unschedulable = false })
		s.WaitUntil(node.Name+" is cordoned again", func() bool { return node.Get().Spec.Unschedulable })
	}
	s.sendSecondWave()
}

// overwriteRecords runs while the daemon is down, so that it has no in-memory copy.
func overwriteRecords(text string) stormFault {
	return func(s *storm) {
		s.RequireNoError(s.daemon.Kill())
		for _, node := range slices.Concat(s.getBlockedNodes(), s.secondWaveNodes) {
			node.Update(func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, sandbox.NoticeAnnotation, text) })
		}
		s.RequireNoError(s.daemon.Restart(s.T.Context()))
		s.sendSecondWave()
	}
}
