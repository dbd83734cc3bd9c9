package sandbox

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// GetPodRecord returns the Recorder's record of pod.
func (s *Scope) GetPodRecord(pod *corev1.Pod) PodRecord {
	return s.Sandbox.Recorder.GetPodRecord(pod.UID)
}

// GetPodRecords returns the records of all past and present pods of app, oldest
// first. An empty app selects all applications.
func (s *Scope) GetPodRecords(app string) []PodRecord {
	return slices.DeleteFunc(s.Sandbox.Recorder.GetPodRecords(s.Namespace), func(p PodRecord) bool { return app != "" && p.App != app })
}

// GetServingPods returns the pods of an application that are Ready and not signalled.
func (s *Scope) GetServingPods(app string) []PodRecord {
	return slices.DeleteFunc(s.GetPodRecords(app), func(p PodRecord) bool { return !p.Serving })
}

// IsDrained reports whether every pod on the Node is removed, except DaemonSet
// pods.
func (n *Node) IsDrained() bool {
	return !slices.ContainsFunc(n.s.GetPodRecords(""), func(p PodRecord) bool {
		return p.NodeName == n.Name && !p.OwnedByDaemonSet && p.RemovedAt.IsZero()
	})
}

// CountServingPods counts the pods of app on the Node that GetServingPods returns.
func (n *Node) CountServingPods(app string) int {
	return len(slices.DeleteFunc(n.s.GetServingPods(app), func(p PodRecord) bool { return p.NodeName != n.Name }))
}

// IsSignalled reports whether pod has been evicted or deleted.
func (s *Scope) IsSignalled(pod *corev1.Pod) bool {
	return !s.GetPodRecord(pod).SignalledAt.IsZero()
}

// WaitForSignal waits until pod is evicted or deleted, and returns its record.
func (s *Scope) WaitForSignal(pod *corev1.Pod) PodRecord {
	s.T.Helper()
	s.WaitUntil("pod "+pod.Name+" is signalled", func() bool { return s.IsSignalled(pod) })
	return s.GetPodRecord(pod)
}

// WaitForEviction is WaitForSignal, and fails the test if pod was deleted
// without an eviction.
func (s *Scope) WaitForEviction(pod *corev1.Pod) PodRecord {
	s.T.Helper()
	record := s.WaitForSignal(pod)
	if !record.Evicted {
		s.T.Fatalf("pod %s was deleted, expected an eviction", pod.Name)
	}
	return record
}

// WaitForEvictions calls WaitForEviction for each pod.
func (s *Scope) WaitForEvictions(pods ...*corev1.Pod) {
	s.T.Helper()
	for _, pod := range pods {
		s.WaitForEviction(pod)
	}
}

// AssertNotSignalled asserts that pod is neither evicted nor deleted for
// ObservationPeriod.
func (s *Scope) AssertNotSignalled(pod *corev1.Pod) {
	s.T.Helper()
	s.AssertHoldsFor(ObservationPeriod, "pod "+pod.Name+" is not signalled", func() bool { return !s.IsSignalled(pod) })
}

// WaitForCordon waits until each Node is cordoned.
func (s *Scope) WaitForCordon(nodes ...*Node) {
	s.T.Helper()
	for _, node := range nodes {
		s.WaitUntil("Node "+node.Name+" is cordoned", node.IsCordoned)
	}
}
