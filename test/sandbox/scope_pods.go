package sandbox

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AddPod runs a pod with no controller on node, and waits until it has started.
// Its AppLabel is name and it is Ready at once, unless WithLabel or
// WithReadyDelay overrides that.
func (s *Scope) AddPod(node *Node, name string, opts ...PodOption) *corev1.Pod {
	s.T.Helper()
	pod := s.CreatePod(node, name, append([]PodOption{WithReadyDelay(0)}, opts...)...)
	s.waitForPodStart(pod)
	return pod
}

// CreatePod creates a pod on a Node and does not wait for it.
func (s *Scope) CreatePod(node *Node, name string, opts ...PodOption) *corev1.Pod {
	s.T.Helper()
	template := NewPodTemplate(name, opts...)
	s.ApplyNodeSelector(&template)
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Spec.NodeName = name, node.Name
	return s.Must(s.Client.CoreV1().Pods(s.Namespace).Create(s.T.Context(), pod, metav1.CreateOptions{}))
}

// AddPods runs count pods of an application on a Node, as AddPod does.
func (s *Scope) AddPods(node *Node, app string, count int, opts ...PodOption) []*corev1.Pod {
	s.T.Helper()
	opts = append([]PodOption{WithReadyDelay(0), WithLabel(AppLabel, app)}, opts...)
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pods[i] = s.CreatePod(node, fmt.Sprintf("%s-%s-%d", app, node.Instance.ID, i), opts...)
	}
	s.waitForPodStart(pods...)
	return pods
}

func (s *Scope) waitForPodStart(pods ...*corev1.Pod) {
	s.T.Helper()
	for _, pod := range pods {
		s.WaitUntil("pod "+pod.Name+" has started", func() bool {
			record := s.GetPodRecord(pod)
			return record.UID != "" && !record.pending
		})
	}
}

// SetPodReady changes the readiness of a running pod.
func (s *Scope) SetPodReady(pod PodRecord, isReady bool) {
	s.T.Helper()
	status := newRunningStatus(isReady)
	status.StartTime = nil
	s.RequireNoError(patchPodStatus(s.T.Context(), s.Client, pod.Namespace, pod.Name, pod.UID, status))
}

// AddNodeWithPod adds a Node with one pod, which is named after the instance and
// stops as soon as it is signalled unless opts say otherwise.
func (s *Scope) AddNodeWithPod(opts ...PodOption) (*Node, *corev1.Pod) {
	s.T.Helper()
	node := s.AddNode()
	return node, s.AddPod(node, node.Instance.ID, append([]PodOption{WithStopDelay(0)}, opts...)...)
}

// WithUnscalableController creates a ConfigMap and makes it the pod's controller,
// which therefore has no scale subresource and never acts.
func (s *Scope) WithUnscalableController() PodOption {
	s.T.Helper()
	owner := s.Must(s.Client.CoreV1().ConfigMaps(s.Namespace).Create(s.T.Context(), &corev1.ConfigMap{GenerateName: "owner-"}, metav1.CreateOptions{}))
	return func(t *corev1.PodTemplateSpec) {
		t.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	}
}

// AddUndrainableNodes adds count Nodes whose voluntary drains never finish, and
// so keep their slots: each has a pod that its PDB blocks.
func (s *Scope) AddUndrainableNodes(count int) []*Node {
	s.T.Helper()
	const app = "undrainable"
	nodes, controller := s.AddNodes(count), s.WithUnscalableController()
	for _, node := range nodes {
		s.AddPods(node, app, 1, WithStopDelay(0), controller)
	}
	s.AddSyncedPDB(NewMinAvailablePDB(app, int32(count)), int32(count))
	return nodes
}

// ListPods lists the scope's pods that match labelSelector from the API server.
func (s *Scope) ListPods(labelSelector string) []corev1.Pod {
	s.T.Helper()
	return s.Must(s.Client.CoreV1().Pods(s.Namespace).List(s.T.Context(), metav1.ListOptions{LabelSelector: labelSelector})).Items
}

// ForceDeletePod deletes a pod with a grace period of zero, as its kubelet does
// once it has stopped.
func (s *Scope) ForceDeletePod(name string) {
	s.T.Helper()
	s.RequireNoError(s.Client.CoreV1().Pods(s.Namespace).Delete(s.T.Context(), name, *metav1.NewDeleteOptions(0)))
}

// TryEvictPod sends one eviction as the administrator, without retries, and
// returns the API server's error.
func (s *Scope) TryEvictPod(name string) error {
	eviction := &policyv1.Eviction{Name: name}
	return s.Client.CoreV1().RESTClient().Post().Namespace(s.Namespace).Resource("pods").Name(name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(s.T.Context()).Error()
}
