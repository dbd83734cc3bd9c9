package faults

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// addNodeWithReleasablePod adds a Node with the only pod of Deployment "web",
// and a spare Node. A replacement stays unready until markPodReady, so a drain
// releases the pod and then keeps it running.
func addNodeWithReleasablePod(s *sandbox.Scope) (*sandbox.Node, *corev1.Pod) {
	s.T.Helper()
	node := s.AddNode()
	deployment := sandbox.NewDeployment("web", 1, sandbox.WithReadyDelay(sandbox.Forever), fastStop)
	s.ApplyNodeSelector(&deployment.Spec.Template)
	s.Must(s.Client.AppsV1().Deployments(s.Namespace).Create(s.T.Context(), deployment, metav1.CreateOptions{}))
	s.WaitUntil("the Deployment has a pod", func() bool { return len(s.GetPodRecords("web")) > 0 })
	record := s.GetPodRecords("web")[0]
	markPodReady(s, record)
	s.AddNode()
	return node, getPod(s, record.Name)
}

// markPodReady waits until the kubelet has started pod, and then makes it Ready.
func markPodReady(s *sandbox.Scope, pod sandbox.PodRecord) {
	s.T.Helper()
	s.WaitUntil("pod "+pod.Name+" is running", func() bool { return getPod(s, pod.Name).Status.Phase == corev1.PodRunning })
	s.SetPodReady(pod, true)
}

func getPod(s *sandbox.Scope, name string) *corev1.Pod {
	s.T.Helper()
	return s.Must(s.Client.CoreV1().Pods(s.Namespace).Get(s.T.Context(), name, metav1.GetOptions{}))
}

func isReleased(s *sandbox.Scope, pod *corev1.Pod) bool {
	s.T.Helper()
	return getPod(s, pod.Name).Annotations[sandbox.ReleasedAnnotation] != ""
}

func waitForRelease(s *sandbox.Scope, pod *corev1.Pod) {
	s.T.Helper()
	s.WaitUntil("pod "+pod.Name+" is released", func() bool { return isReleased(s, pod) })
}

// isRestored reports whether a pod has no ReleasedAnnotation, and has the
// controller and pod-template-hash of original, which predates its release.
func isRestored(s *sandbox.Scope, original *corev1.Pod) bool {
	s.T.Helper()
	const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey
	current := getPod(s, original.Name)
	controller := metav1.GetControllerOf(current)
	return current.Annotations[sandbox.ReleasedAnnotation] == "" && current.Labels[hashLabel] == original.Labels[hashLabel] &&
		controller != nil && controller.UID == metav1.GetControllerOf(original).UID
}
