package integration

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// addAttachedClaim creates a claim whose volume is attached to node.
func addAttachedClaim(s *sandbox.Scope, node *sandbox.Node, name string) (detach func()) {
	s.T.Helper()
	spec, attachments := newClaimSpec(s, name), s.Client.StorageV1().VolumeAttachments()
	volumeName := spec.VolumeName
	s.Must(s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Create(s.T.Context(), &corev1.PersistentVolumeClaim{Name: name, Spec: spec}, metav1.CreateOptions{}))
	s.Must(attachments.Create(s.T.Context(), &storagev1.VolumeAttachment{
		Name: volumeName,
		Spec: storagev1.VolumeAttachmentSpec{Attacher: "ebs.csi.aws.com", NodeName: node.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volumeName}},
	}, metav1.CreateOptions{}))
	deleteAttachment := func() {
		s.RequireNoError(attachments.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=" + volumeName}))
	}
	s.T.Cleanup(deleteAttachment)
	status := corev1.AttachedVolume{Name: corev1.UniqueVolumeName("kubernetes.io/csi/ebs.csi.aws.com^vol-" + name)}
	node.UpdateStatus(func(n *corev1.Node) { n.Status.VolumesAttached = append(n.Status.VolumesAttached, status) })
	return func() {
		node.UpdateStatus(func(n *corev1.Node) {
			n.Status.VolumesAttached = slices.DeleteFunc(n.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v == status })
		})
		deleteAttachment()
	}
}

func newClaimSpec(s *sandbox.Scope, name string) corev1.PersistentVolumeClaimSpec {
	return corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, VolumeName: s.Namespace + "-" + name,
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}
}

func withVolume(name string, source corev1.VolumeSource) sandbox.PodOption {
	return func(t *corev1.PodTemplateSpec) {
		t.Spec.Volumes = append(t.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
}

func withClaimVolume(name string) sandbox.PodOption {
	return withVolume(name, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})
}

func TestHookDoesNotWaitForTheVolumesOfADaemonSet(t *testing.T) {
	t.Parallel()
	for name, revoked := range map[string][]string{"watched": nil, "polled": {"watch volumeattachments"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			addAttachedClaim(s, node, "logs")
			addAttachedClaim(s, node, "scratch")
			detach := addAttachedClaim(s, node, "data")
			scratch := &corev1.PersistentVolumeClaimTemplate{Spec: newClaimSpec(s, "scratch")}
			s.AddDaemonSet(sandbox.NewDaemonSet("agent", withFastLifecycle, withClaimVolume("logs"),
				withVolume("scratch", corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: scratch}}),
				func(t *corev1.PodTemplateSpec) { t.Spec.NodeName = node.Name })) // The scheduler would refuse the unbound claims.
			s.AddPod(node, "database", withFastLifecycle, withClaimVolume("data"))
			s.StartLeader(sandbox.DaemonConfig{Account: s.NewAccount(sandbox.Permissions{Revoked: revoked})})

			hook := node.StartHook(fakeaws.Hook{})

			node.WaitForDrainCondition("Drained")
			s.AssertHookStaysPending(hook, "the evicted pod's volume is attached")
			detach()
			s.WaitUntilWithTimeout(20*time.Second, "the hook is completed", func() bool { return s.IsHookCompleted(hook) })
		})
	}
}

func TestHookOfAnUnreachableNodeDoesNotWaitForItsKubelet(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	longShutdown := []sandbox.PodOption{sandbox.WithReadyDelay(0), sandbox.WithGracePeriod(10 * time.Minute), sandbox.WithStopDelay(sandbox.Forever)}
	unreachable, notReady, serving := s.AddNode(), s.AddNode(), s.AddNode()
	pod := s.AddPod(unreachable, "slow", longShutdown...)
	s.AddPod(notReady, "stopping", longShutdown...)
	addBlockedPod(s, serving, "serving")
	unhealthy := addBlockedPod(s, unreachable, "unhealthy")
	s.SetPodReady(s.GetPodRecord(unhealthy), false) // As the node lifecycle controller would.
	attachVolume(s, unreachable)
	unreachable.Disconnect()
	serving.Disconnect()
	notReady.SetReady(false)
	s.StartLeader(sandbox.DaemonConfig{})

	notReadyHook, servingHook, hook := notReady.StartHook(fakeaws.Hook{}), serving.StartHook(fakeaws.Hook{}), unreachable.StartHook(fakeaws.Hook{})

	s.WaitForEviction(pod)
	s.AssertHookStaysPending(hook, "the kubelet may still return")
	s.WaitUntilWithTimeout(time.Until(hook.Time.Add(time.Minute)), "the hook is completed", func() bool { return s.IsHookCompleted(hook) })
	s.AssertHoldsFor(sandbox.ObservationPeriod, "a running kubelet and a blocked Ready pod still delay their hooks", func() bool {
		return !s.IsHookCompleted(notReadyHook) && !s.IsHookCompleted(servingHook)
	})
}

func TestReturningPodIsSignalledBeforeTheHookAndItsSuccessorIsReportedLost(t *testing.T) {
	t.Parallel()
	for name, replaceFirst := range map[string]string{"evicted": "false", "replaced first": "true"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, slowPod := s.AddNodeWithPod(withFastLifecycle)
			unblock := s.BlockEviction(slowPod)
			s.AddDeployment(sandbox.NewDeployment("singleton", 1, withFastLifecycle, func(t *corev1.PodTemplateSpec) {
				t.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			}))
			d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"REPLACE_FIRST": replaceFirst}})

			hook := node.StartHook(fakeaws.Hook{})
			s.WaitForMetric(d, 1, "spotdrain_blocked_pods", "cause=Returning")
			var serving []sandbox.PodRecord
			s.WaitUntil("only the returning pod serves", func() bool {
				serving = s.GetServingPods("singleton")
				return len(serving) == 1 && len(s.ListPods("app=singleton")) == 1
			})
			unblock()

			completedAt := s.WaitForHookCompletion(hook)
			if record := s.Sandbox.Recorder.GetPodRecord(serving[0].UID); record.SignalledAt.IsZero() || record.SignalledAt.After(completedAt) {
				t.Errorf("pod %s was signalled at %v, expected before the hook's completion at %v", record.Name, record.SignalledAt, completedAt)
			}
			s.AssertContains("the Event", s.WaitForWarning(&s.ListPods("app=singleton")[0], "PodLost"), "keeps putting pods back")
			s.WaitForMetric(d, 1, "spotdrain_pods_lost_total", "cause=Returning")
		})
	}
}

func TestHookSurvivesARestartAndTheDeletionOfItsNode(t *testing.T) {
	t.Parallel()
	for _, queue := range []string{"standard", "queue.fifo"} {
		t.Run(queue, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			s.Queue = s.AWS.CreateQueue(queue)
			node, pod := s.AddNodeWithPod()
			s.BlockEviction(pod)
			d := s.StartLeader(sandbox.DaemonConfig{Env: sandbox.Env{"POD_NAME": "spotdrain", "SQS_MSG_VISIBILITY_TIMEOUT_SEC": "2"}})
			hook := node.StartHook(fakeaws.Hook{})
			node.WaitForDrainCondition("Blocked")
			s.AssertHookStaysPending(hook, "a PDB blocks the pod")

			s.RequireNoError(d.Kill())
			node.Delete()
			s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Error: fakeaws.ErrUnavailable})
			s.RequireNoError(d.Start())

			s.AssertHookStaysPending(hook, "the deleted Node's pod runs")
			s.ForceDeletePod(pod.Name)
			s.WaitForHookCompletion(hook)
			s.WaitForEmptyQueue()
		})
	}
}

func TestDedicatedQueueLeavesAnotherClustersHookFromEventBridge(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"DELETE_SQS_MSG_IF_NODE_NOT_FOUND": "true", "NODE_WAIT": "1s"}})

	terminate := s.LaunchInstance().StartHook(fakeaws.Hook{Group: "other-cluster"})
	intoWarmPool := s.LaunchInstance().StartHook(fakeaws.Hook{Group: "other-cluster", Transition: fakeaws.Launching, Destination: "WarmPool"})

	s.WaitForHookCompletion(startDirectHook(s, s.LaunchInstance(), fakeaws.Hook{}))
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the other cluster's hooks are pending", func() bool { return !s.IsHookCompleted(terminate) && !s.IsHookCompleted(intoWarmPool) })
}
