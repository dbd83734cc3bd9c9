package faults

import (
	"net/http"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// denyNodePatches creates an admission policy that denies spotdrain's patches of node, if condition is true.
func denyNodePatches(s *sandbox.Scope, node *sandbox.Node, condition string) (removePolicy func()) {
	s.T.Helper()
	return s.DenyRequests(s.Namespace, registrationv1.Update, "nodes",
		"object.metadata.name == '"+node.Name+"' && request.userInfo.username.contains(':spotdrain-') && "+condition)
}

func waitForEmptyStore(s *sandbox.Scope) {
	s.T.Helper()
	s.WaitUntil("the Lease holds no notice", func() bool {
		lease := s.Must(s.Client.CoordinationV1().Leases(s.Namespace).Get(s.T.Context(), leaseName, metav1.GetOptions{}))
		return lease.Annotations["spotdrain/stored-notices"] == ""
	})
}

func TestNoticeFromAFIFOQueueSurvivesARestart(t *testing.T) {
	t.Parallel()
	// Each function sends a notice that has to wait. finish ends the wait, and checks the result.
	for name, send := range map[string]func(*sandbox.Scope) (finish func()){
		"Node has not joined": func(s *sandbox.Scope) func() {
			node := s.LaunchInstance()
			node.Interrupt()
			return func() { node.Register(); s.WaitForCordon(node) }
		},
		"EC2 is down": func(s *sandbox.Scope) func() {
			node := s.AddNode()
			removeFault := s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Error: fakeaws.ErrUnavailable})
			node.RecommendRebalance()
			return func() { removeFault(); s.WaitForCordon(node) }
		},
		"patch is denied": func(s *sandbox.Scope) func() {
			node := s.AddNode()
			removePolicy := denyNodePatches(s, node, "true")
			node.Interrupt()
			return func() { removePolicy(); s.WaitForCordon(node) }
		},
		"launch hook": func(s *sandbox.Scope) func() {
			node := s.AddNode(sandbox.MarkNotReady)
			hook := node.StartHook(fakeaws.Hook{Transition: fakeaws.Launching})
			return func() { node.SetReady(true); s.WaitForHookCompletion(hook) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			s.UseFIFOQueue()
			d := s.StartLeader(sandbox.DaemonConfig{Env: env{"POD_NAME": "spotdrain"}})
			finish := send(s)
			s.WaitForEmptyQueue()

			s.RequireNoError(d.Restart(t.Context()))

			finish()
			waitForEmptyStore(s)
		})
	}
}

func TestHookFromAFIFOQueueSurvivesTheDeletionOfItsNodeDuringARestart(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.UseFIFOQueue()
	node := s.AddNode()
	pod := addBlockedPods(s, []*sandbox.Node{node})[0]
	d := s.StartLeader(sandbox.DaemonConfig{Env: env{"POD_NAME": "spotdrain"}})
	hook := node.StartHook(fakeaws.Hook{})
	s.WaitForEmptyQueue()
	s.AssertHookStaysPending(hook, "a PDB blocks the pod")

	s.RequireNoError(d.Kill())
	node.Delete()
	s.ForceDeletePod(pod.Name)
	s.RequireNoError(d.Start())

	s.WaitForHookCompletion(hook)
	waitForEmptyStore(s)
}

func TestFIFOMessageStaysUntilItsNoticeIsStored(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.UseFIFOQueue()
	node, proxy := s.LaunchInstance(), s.NewProxy()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	removeFault := proxy.InjectFault(sandbox.Fault{Match: sandbox.MatchRequest("get", "leases"), Status: http.StatusInternalServerError})

	node.Interrupt()

	s.AssertHoldsFor(sandbox.ObservationPeriod, "the message is kept", func() bool { return s.Queue.Len() == 1 })
	removeFault()
	s.WaitForEmptyQueue()
}

func TestNodeThatCannotBePatchedIsDrained(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod(fastStop)
	blockedPod := addBlockedPods(s, []*sandbox.Node{node})[0]
	removePolicy := denyNodePatches(s, node, "true")
	// The leader can learn of the notice only from the standby.
	leader := s.StartLeader(sandbox.DaemonConfig{QueueURL: s.AWS.CreateQueue("empty").URL})
	s.StartDaemon(sandbox.DaemonConfig{})

	deadline := node.InterruptIn(20 * time.Second)

	if signalledAt := s.WaitForEviction(pod).SignalledAt; signalledAt.After(deadline) {
		t.Errorf("the pod was signalled %s after the deadline", signalledAt.Sub(deadline))
	}
	s.WaitForWarning(node.Get(), "CordonError")
	s.WaitForMetric(leader, 1, "spotdrain_unmarked_nodes")
	s.WaitForWarning(blockedPod, "PodLost")
	s.AssertNotSignalled(blockedPod)
	if node.IsCordoned() || s.Queue.Len() != 1 {
		t.Errorf("cordoned is %t with %d messages in the queue, expected false with 1", node.IsCordoned(), s.Queue.Len())
	}

	removePolicy()
	s.WaitForCordon(node)
	s.WaitForMetric(leader, 0, "spotdrain_unmarked_nodes")
	waitForEmptyStore(s)
}

func TestHookOfANodeThatCannotBePatchedIsCompleted(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod(fastStop)
	denyNodePatches(s, node, "true")
	s.StartLeader(sandbox.DaemonConfig{})

	hook := node.StartHook(fakeaws.Hook{})

	s.WaitForEviction(pod)
	waitForHookAfterPodsStop(s, node, hook, fastStopDelay)
}

// The record can be written here, so it is the leader's patch that fails first.
func TestNodeThatCannotBeCordonedIsDrainedOnceMaintenanceIsUrgent(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod(fastStop)
	denyNodePatches(s, node, "has(object.spec.unschedulable)")
	s.StartLeader(sandbox.DaemonConfig{})
	urgentAt := time.Now().Add(8 * time.Second).Truncate(time.Second)

	node.ScheduleMaintenance(urgentAt.Add(time.Hour))

	if signalledAt := s.WaitForEviction(pod).SignalledAt; signalledAt.Before(urgentAt) {
		t.Error("a voluntary drain evicted a pod without a cordon")
	}
}
