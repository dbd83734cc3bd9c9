package integration

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestHooksAreCompletedOnlyAfterThePodsAreRemoved(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod(sandbox.WithStopDelay(sandbox.Forever), sandbox.WithGracePeriod(time.Hour))
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"NODE_TERMINATION_GRACE_PERIOD": "1", "HOOK_NAMES": "drain,another"}})

	first, second := node.StartHook(fakeaws.Hook{}), node.StartHook(fakeaws.Hook{Name: "another"})

	s.WaitForEviction(pod)
	s.AssertHookStaysPending(first, "the pod is stopping")
	if s.IsHookCompleted(second) || s.Queue.Len() != 2 {
		t.Error("a hook was completed, or its message deleted, while the pod was stopping")
	}
	s.ForceDeletePod(pod.Name)
	s.WaitForHookCompletion(first)
	s.WaitForHookCompletion(second)
	s.WaitForEmptyQueue()
}

func TestHookWaitsForAPodThatIsNotInTheCache(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})
	resumeWatch := stallWatch(s, proxy, "pods")
	pod := s.AddPod(node, "unseen", sandbox.WithStopDelay(0))

	hook := node.StartHook(fakeaws.Hook{})

	s.WaitForCordon(node)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the hook is pending while the pod runs", func() bool {
		return !s.IsHookCompleted(hook) || s.GetPodRecord(pod).Evicted
	})
	resumeWatch()
	s.WaitForEviction(pod)
	s.WaitForHookCompletion(hook)
}

func TestHookOfAnUnreachableNodeIsCompletedWhileItsPodsAreTerminating(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod(sandbox.WithGracePeriod(2 * time.Second))
	node.Disconnect()
	s.StartDaemon(sandbox.DaemonConfig{})

	s.WaitForHookCompletion(node.StartHook(fakeaws.Hook{}))

	node.WaitForDrainCondition("Drained")
	if record := s.GetPodRecord(pod); !record.Evicted || !record.RemovedAt.IsZero() {
		t.Errorf("the pod should be evicted and still Terminating: %+v", record)
	}
}

func TestHeartbeatsExtendAHookUntilTheDrainEndsOrTheLimit(t *testing.T) {
	t.Parallel()
	const timeout = 35 * time.Second
	s := sandbox.NewScope(t)
	slow, slowPod := s.AddNodeWithPod()
	stuck, stuckPod := s.AddNodeWithPod()
	unblock := s.BlockEviction(slowPod)
	s.BlockEviction(stuckPod)
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"HEARTBEAT_INTERVAL": "30", "HEARTBEAT_UNTIL": "300"}})

	extended := slow.StartHook(fakeaws.Hook{HeartbeatTimeout: timeout, Time: time.Now().Add(-20 * time.Second)})
	nearLimit := stuck.StartHook(fakeaws.Hook{Time: time.Now().Add(-275 * time.Second)})

	s.AssertHoldsFor(timeout+time.Second, "the hook is pending and has not timed out", func() bool {
		return !s.AWS.GetHookStatus(extended).TimedOut && !s.IsHookCompleted(extended)
	})
	unblock()
	s.WaitForHookCompletion(extended)
	if status := s.AWS.GetHookStatus(nearLimit); status.HeartbeatCount != 1 || status.Result != "" {
		t.Errorf("the hook near HEARTBEAT_UNTIL has status %+v, expected one heartbeat and no result", status)
	}
}

func TestHookCompletionIsRetried(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.CompleteLifecycleAction, Times: 2, Error: fakeaws.ErrThrottled})
	s.StartDaemon(sandbox.DaemonConfig{})

	s.WaitForHookCompletion(node.StartHook(fakeaws.Hook{}))
	s.WaitForEmptyQueue()
}

func TestHookOnAFIFOQueueSurvivesARestart(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.UseFIFOQueue()
	node, pod := s.AddNodeWithPod()
	unblock := s.BlockEviction(pod)
	d := s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"POD_NAME": "spotdrain"}})

	hook := node.StartHook(fakeaws.Hook{})
	node.WaitForDrainCondition("Blocked")
	s.WaitForEmptyQueue()
	s.RequireNoError(d.Restart(t.Context()))

	s.AssertHookStaysPending(hook, "a PDB blocks the pod")
	unblock()
	s.WaitForHookCompletion(hook)
}

func TestHookSurvivesTheDeletionOfItsNode(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	during, pod := s.AddNodeWithPod()
	s.BlockEviction(pod)
	before := s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{})

	hook := during.StartHook(fakeaws.Hook{})
	during.WaitForDrainCondition("Blocked")
	during.Delete()
	before.Delete()
	s.AssertHookStaysPending(hook, "the deleted Node's pod runs")
	s.ForceDeletePod(pod.Name)

	s.WaitForHookCompletion(hook)
	s.WaitForHookCompletion(before.StartHook(fakeaws.Hook{}))
	s.WaitForEmptyQueue()
}

func TestHookOfAnInstanceThatNeverJoinedNeedsTheClusterTag(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	local, warming, onlyManaged := s.LaunchInstance(), s.LaunchInstance(), s.LaunchInstance()
	for _, node := range []*sandbox.Node{local, warming} {
		node.UpdateInstance(func(in *fakeaws.Instance) { in.Tags["kubernetes.io/cluster/blue"] = "owned" })
	}
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"CLUSTER_TAG": "kubernetes.io/cluster/blue", "NODE_WAIT": "1s"}})

	foreign := onlyManaged.StartHook(fakeaws.Hook{})
	terminate := local.StartHook(fakeaws.Hook{})
	intoWarmPool := warming.StartHook(fakeaws.Hook{Transition: fakeaws.Launching, Destination: "WarmPool"})

	s.WaitForHookCompletion(terminate)
	s.WaitForHookCompletion(intoWarmPool)
	s.WaitUntil("their messages are deleted", func() bool { return s.Queue.Len() == 1 })
	s.AssertHookStaysPending(foreign, "the instance may be another cluster's")
}

func TestLaunchHookIsCompletedWhenTheNodeIsReady(t *testing.T) {
	t.Parallel()
	for _, queue := range []string{"standard", "queue.fifo"} {
		t.Run(queue, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			s.Queue = s.AWS.CreateQueue(queue)
			node := s.LaunchInstance()
			// NODE_WAIT does not apply to hooks, so the hook must outlast it.
			s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"NODE_WAIT": "1s", "COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS": "1"}})

			hook := node.StartHook(fakeaws.Hook{Transition: fakeaws.Launching})
			s.WaitForDeliveries(1)
			s.AssertHookStaysPending(hook, "there is no Node")
			node.Register(sandbox.MarkNotReady)
			s.AssertHookStaysPending(hook, "the Node is not Ready")
			ready := time.Now()
			node.SetReady(true)

			if waited := s.WaitForHookCompletion(hook).Sub(ready); waited < time.Second {
				t.Errorf("the hook was completed %s after Ready, within the delay", waited)
			}
			s.WaitForEmptyQueue()
			if !node.HasNoDrainState() {
				t.Error("a launch hook left drain state on the Node")
			}
		})
	}
}

func TestNodeIsCordonedInAWarmPoolAndUncordonedOnItsReturn(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	s.StartDaemon(sandbox.DaemonConfig{})

	leave := node.StartHook(fakeaws.Hook{Destination: "WarmPool", Time: time.Now().Add(-time.Minute)})
	s.WaitForEviction(pod)
	s.WaitForHookCompletion(leave)
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the Node stays cordoned in the pool", node.IsCordoned)

	back := node.StartHook(fakeaws.Hook{Name: "join", Transition: fakeaws.Launching, Origin: "WarmPool"})
	s.WaitForHookCompletion(back)
	s.WaitUntil("the Node is back in service", node.IsInService)

	s.WaitForHookCompletion(node.StartHook(fakeaws.Hook{Destination: "WarmPool"}))
	s.WaitForCordon(node)
}

// attachVolume attaches a volume to node. begin removes the volume from the
// Node's status, and finish deletes its VolumeAttachment.
func attachVolume(s *sandbox.Scope, node *sandbox.Node) (begin, finish func()) {
	s.T.Helper()
	attachments, listOptions := s.Client.StorageV1().VolumeAttachments(), metav1.ListOptions{FieldSelector: "metadata.name=" + node.Name}
	s.Must(attachments.Create(s.T.Context(), &storagev1.VolumeAttachment{
		Name: node.Name,
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "ebs.csi.aws.com", NodeName: node.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("data")},
		},
	}, metav1.CreateOptions{}))
	node.UpdateStatus(func(n *corev1.Node) { n.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "data"}} })
	begin = func() { node.UpdateStatus(func(n *corev1.Node) { n.Status.VolumesAttached = nil }) }
	finish = func() {
		s.RequireNoError(attachments.DeleteCollection(context.Background(), metav1.DeleteOptions{}, listOptions))
	}
	s.T.Cleanup(finish)
	return begin, finish
}

func TestHookWaitsForVolumesToDetach(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	beginDetach, finishDetach := attachVolume(s, node)
	s.StartDaemon(sandbox.DaemonConfig{})

	hook := node.StartHook(fakeaws.Hook{})

	node.WaitForDrainCondition("Drained")
	s.AssertHookStaysPending(hook, "the Node lists the volume")
	beginDetach()
	s.AssertHookStaysPending(hook, "the VolumeAttachment remains")
	finishDetach()
	s.WaitForHookCompletion(hook)
}

func TestHookWaitForVolumesTimesOut(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	attachVolume(s, node)
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"NODE_TERMINATION_GRACE_PERIOD": "3", "ENABLE_OUT_OF_SERVICE_TAINT": "true"}})

	hook := node.StartHook(fakeaws.Hook{})

	if waited := s.WaitForHookCompletion(hook).Sub(hook.Time); waited < 3*time.Second {
		t.Errorf("the hook waited only %s", waited)
	}
	if node.HasTaint(corev1.TaintNodeOutOfService) {
		t.Error("a running instance got the out-of-service taint")
	}
}

func TestNodeLeavesLoadBalancersBeforeItsPodsStopAndTheHookWaitsForTheCompletionDelay(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, _ := s.AddNodeWithPod()
	s.AddNode()
	proxy := s.NewProxy()
	removeFault := proxy.InjectFault(sandbox.Fault{Match: sandbox.IsEviction, Delay: sandbox.Forever})
	s.StartDaemon(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{
		"EXCLUDE_FROM_LOAD_BALANCERS": "true", "DEREGISTRATION_DELAY": "0s", "COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS": "3",
	}})

	hook := node.StartHook(fakeaws.Hook{})

	s.WaitUntil("an eviction is sent", func() bool { return proxy.CountRequests(sandbox.IsEviction) > 0 })
	waitForExclusion(s, node)
	if actual := node.Get().Labels[corev1.LabelNodeExcludeBalancers]; actual != "aws-node-termination-handler" {
		t.Errorf("the exclusion label is %q, expected NTH's value", actual)
	}
	allowed := time.Now()
	removeFault()
	if waited := s.WaitForHookCompletion(hook).Sub(allowed); waited < 3*time.Second {
		t.Errorf("the hook was completed %s after the eviction, within the delay", waited)
	}
}

func TestHeartbeatsContinueWithoutALeader(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, proxy := s.AddNode(), s.NewProxy()
	addBlockedPod(s, node, "web")
	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy, Env: sandbox.Env{"HEARTBEAT_INTERVAL": "30"}})
	hook := node.StartHook(fakeaws.Hook{})
	node.WaitForDrainCondition("Blocked")

	proxy.PartitionNetwork()
	s.WaitForMetric(d, 0, "spotdrain_leader")
	before := s.AWS.GetHookStatus(hook).HeartbeatCount
	s.WaitUntil("a heartbeat is sent", func() bool { return s.AWS.GetHookStatus(hook).HeartbeatCount > before })
}

func TestHookLimitsTheWaitForAReplacementPod(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode(withoutClusterAPI)
	pod := deployWeb(s, newWebDeployment(1))
	s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"NODE_TERMINATION_GRACE_PERIOD": "12"}})

	hook := node.StartHook(fakeaws.Hook{})
	waitForRelease(s, node, 1)
	s.WaitForEviction(pod)
	s.WaitForHookCompletion(hook)
}
