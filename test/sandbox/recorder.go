package sandbox

import (
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

// PodRecord is the lifecycle of one pod. Each time is when the watch reported the
// change, or zero if it has not.
type PodRecord struct {
	UID              types.UID
	Namespace        string
	Name             string
	App              string // its AppLabel
	OwnedByDaemonSet bool   // its controller is a DaemonSet
	NodeName         string

	CreatedAt   time.Time
	BoundAt     time.Time
	ReadyAt     time.Time // first became Ready
	SignalledAt time.Time // was evicted or deleted
	RemovedAt   time.Time

	Serving     bool          // is Ready now, and has not been signalled
	GracePeriod time.Duration // set by the eviction or deletion
	Evicted     bool          // signalled by an eviction and not by a plain delete

	// Unschedulable is true while the pod exists and the scheduler has found no
	// Node for it.
	Unschedulable bool

	pending     bool
	annotations map[string]string
}

// NodeRecord is the lifecycle of the most recent Node with a given name.
type NodeRecord struct {
	CordonedAt   time.Time // first cordon
	UncordonedAt time.Time // reset to zero by a new cordon
	RemovedAt    time.Time
}

// Recorder watches every pod and Node, and keeps their records after deletion. It
// lags a few milliseconds behind the API server.
type Recorder struct {
	mu              sync.RWMutex // guards everything below
	pods            map[types.UID]*PodRecord
	podsByNamespace map[string][]*PodRecord // by namespace, oldest first
	nodes           map[string]NodeRecord
}

func newRecorder() *Recorder {
	return &Recorder{pods: map[types.UID]*PodRecord{}, podsByNamespace: map[string][]*PodRecord{}, nodes: map[string]NodeRecord{}}
}

// GetPodRecord returns a pod's record, which is empty if the pod has not been seen.
func (r *Recorder) GetPodRecord(uid types.UID) PodRecord {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if record := r.pods[uid]; record != nil {
		return *record
	}
	return PodRecord{}
}

// GetPodRecords returns the records of all past and present pods in namespace,
// oldest first.
func (r *Recorder) GetPodRecords(namespace string) []PodRecord {
	r.mu.RLock()
	defer r.mu.RUnlock()
	records := make([]PodRecord, len(r.podsByNamespace[namespace]))
	for i, record := range r.podsByNamespace[namespace] {
		records[i] = *record
	}
	return records
}

// GetNodeRecord returns a Node's record.
func (r *Recorder) GetNodeRecord(name string) NodeRecord {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.nodes[name]
}

// addEventHandlers subscribes to the factory's informers, and calls podChanged after each
// change to a pod's record.
func (r *Recorder) addEventHandlers(factory informers.SharedInformerFactory, podChanged func(PodRecord)) error {
	_, podErr := factory.Core().V1().Pods().Informer().AddEventHandler(newEventHandler(func(pod *corev1.Pod, isDeleted bool) {
		podChanged(r.observePod(pod, isDeleted))
	}))
	_, nodeErr := factory.Core().V1().Nodes().Informer().AddEventHandler(newEventHandler(r.observeNode))
	return errors.Join(podErr, nodeErr)
}

func (r *Recorder) observePod(pod *corev1.Pod, isDeleted bool) PodRecord {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	record := r.pods[pod.UID]
	if record == nil {
		owner := metav1.GetControllerOfNoCopy(pod)
		record = &PodRecord{
			UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name, App: pod.Labels[AppLabel],
			OwnedByDaemonSet: owner != nil && owner.Kind == "DaemonSet", CreatedAt: now,
		}
		r.pods[pod.UID] = record
		r.podsByNamespace[pod.Namespace] = append(r.podsByNamespace[pod.Namespace], record)
	}
	record.pending, record.annotations = pod.Status.Phase == corev1.PodPending, pod.Annotations
	if record.NodeName != pod.Spec.NodeName {
		record.NodeName, record.BoundAt = pod.Spec.NodeName, now
	}
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	if ready && record.ReadyAt.IsZero() {
		record.ReadyAt = now
	}
	if (isDeleted || pod.DeletionTimestamp != nil) && record.SignalledAt.IsZero() {
		record.SignalledAt = now
		if seconds := pod.DeletionGracePeriodSeconds; seconds != nil {
			record.GracePeriod = time.Duration(*seconds) * time.Second
		}
		// The API server adds this condition just before it deletes.
		record.Evicted = slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.DisruptionTarget && c.Reason == "EvictionByEvictionAPI"
		})
	}
	record.Unschedulable = record.NodeName == "" && record.SignalledAt.IsZero() &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
		})
	record.Serving = ready && record.SignalledAt.IsZero()
	if isDeleted {
		record.RemovedAt = now
	}
	return *record
}

func (r *Recorder) observeNode(node *corev1.Node, isDeleted bool) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	record := r.nodes[node.Name]
	if !record.RemovedAt.IsZero() {
		record = NodeRecord{}
	}
	switch {
	case node.Spec.Unschedulable && record.CordonedAt.IsZero():
		record.CordonedAt = now
	case node.Spec.Unschedulable:
		record.UncordonedAt = time.Time{}
	case !record.CordonedAt.IsZero() && record.UncordonedAt.IsZero():
		record.UncordonedAt = now
	}
	if isDeleted {
		record.RemovedAt = now
	}
	r.nodes[node.Name] = record
}

func newEventHandler[T metav1.Object](observe func(object T, isDeleted bool)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { observe(object.(T), false) },
		UpdateFunc: func(before, after any) {
			// After a broken watch, a new object of the same name looks like an update.
			if before.(T).GetUID() != after.(T).GetUID() {
				observe(before.(T), true)
			}
			observe(after.(T), false)
		},
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			observe(object.(T), true)
		},
	}
}

// stripUnusedFields shrinks the informers' caches, which reduces garbage
// collection time.
func stripUnusedFields(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		o.ManagedFields = nil
		o.Spec = corev1.PodSpec{NodeName: o.Spec.NodeName}
		o.Status = corev1.PodStatus{Phase: o.Status.Phase, Conditions: o.Status.Conditions}
	case *corev1.Node:
		o.ManagedFields = nil
		o.Status = corev1.NodeStatus{}
	}
	return object, nil
}
