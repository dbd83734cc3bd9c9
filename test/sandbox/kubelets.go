package sandbox

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
)

// The time that a pod takes to become Ready and to stop, unless its annotations
// override it.
const (
	DefaultReadyDelay = 3 * time.Second
	DefaultStopDelay  = 10 * time.Second
)

// Pod annotations that the simulated kubelets read. Each holds a Go duration.
const (
	ReadyDelayAnnotation = "sandbox.spotdrain/ready-after"
	StopDelayAnnotation  = "sandbox.spotdrain/stop-after"
)

// Forever is a delay that outlasts every test. With this ready delay a pod is
// Running but never Ready, and with this stop delay it uses its whole grace
// period.
const Forever = 1000 * time.Hour

const kubeletWorkers = 200

// kubelets simulates the kubelet of every Node. It writes to a pod twice: once to
// start it and once to remove it.
type kubelets struct {
	client   kubernetes.Interface
	recorder *Recorder
	queue    workqueue.TypedDelayingInterface[types.UID]

	unreachable sync.Map // of Node names
}

func newKubelets(client kubernetes.Interface, recorder *Recorder) *kubelets {
	return &kubelets{client: client, recorder: recorder, queue: workqueue.NewTypedDelayingQueue[types.UID]()}
}

func (k *kubelets) run(ctx context.Context) {
	context.AfterFunc(ctx, k.queue.ShutDown)
	var wg sync.WaitGroup
	for range kubeletWorkers {
		wg.Go(func() {
			for k.processNextPod(ctx) {
			}
		})
	}
	wg.Wait()
}

// enqueue schedules the next write to a pod, if it needs one.
func (k *kubelets) enqueue(pod PodRecord) {
	if syncTime, ok := getNextSyncTime(pod); ok {
		k.queue.AddAfter(pod.UID, time.Until(syncTime))
	}
}

func getNextSyncTime(pod PodRecord) (syncTime time.Time, ok bool) {
	switch {
	case pod.NodeName == "" || !pod.RemovedAt.IsZero():
		return time.Time{}, false
	case !pod.SignalledAt.IsZero() && pod.pending:
		return pod.SignalledAt, true
	case !pod.SignalledAt.IsZero():
		return pod.SignalledAt.Add(min(pod.GracePeriod, pod.getDurationAnnotation(StopDelayAnnotation, DefaultStopDelay))), true
	case pod.isNeverReady():
		return pod.BoundAt, pod.pending
	default:
		return pod.BoundAt.Add(pod.getDurationAnnotation(ReadyDelayAnnotation, DefaultReadyDelay)), pod.pending
	}
}

func (k *kubelets) processNextPod(ctx context.Context) bool {
	uid, shutdown := k.queue.Get()
	if shutdown {
		return false
	}
	defer k.queue.Done(uid)
	pod := k.recorder.GetPodRecord(uid)
	if syncTime, ok := getNextSyncTime(pod); !ok || time.Until(syncTime) > 0 {
		k.enqueue(pod)
		return true
	}
	if _, isUnreachable := k.unreachable.Load(pod.NodeName); isUnreachable || !isSyncComplete(k.syncPod(ctx, pod)) {
		k.queue.AddAfter(uid, 250*time.Millisecond)
	}
	return true
}

func (k *kubelets) syncPod(ctx context.Context, pod PodRecord) error {
	pods := k.client.CoreV1().Pods(pod.Namespace)
	if !pod.SignalledAt.IsZero() {
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64),
			Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
		})
	}
	return patchPodStatus(ctx, k.client, pod.Namespace, pod.Name, pod.UID, newRunningStatus(!pod.isNeverReady()))
}

// isSyncComplete reports whether a write succeeded or its pod no longer exists,
// so that it needs no retry.
func isSyncComplete(err error) bool {
	return err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err)
}

func patchPodStatus(ctx context.Context, client kubernetes.Interface, namespace, name string, uid types.UID, status corev1.PodStatus) error {
	patch, err := json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{UID: uid}, "status": status})
	if err != nil {
		return err
	}
	_, err = client.CoreV1().Pods(namespace).Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: "kubelet"}, "status")
	return err
}

func (p PodRecord) isNeverReady() bool {
	return p.getDurationAnnotation(ReadyDelayAnnotation, DefaultReadyDelay) >= Forever
}

func (p PodRecord) getDurationAnnotation(annotation string, fallback time.Duration) time.Duration {
	if d, err := time.ParseDuration(p.annotations[annotation]); err == nil {
		return d
	}
	return fallback
}
