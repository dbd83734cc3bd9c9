package sandbox

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EventComponent is the source component of the daemon's Events.
const EventComponent = "aws-node-termination-handler"

// ListEvents returns the Events of every source about a pod or Node.
func (s *Scope) ListEvents(object metav1.Object) []corev1.Event {
	s.T.Helper()
	options := metav1.ListOptions{FieldSelector: "involvedObject.name=" + object.GetName()}
	return s.Must(s.Client.CoreV1().Events(object.GetNamespace()).List(s.T.Context(), options)).Items
}

// ListDaemonEvents returns the Events that a daemon has emitted about a pod or Node.
func (s *Scope) ListDaemonEvents(object metav1.Object) []corev1.Event {
	s.T.Helper()
	return slices.DeleteFunc(s.ListEvents(object), func(e corev1.Event) bool { return e.Source.Component != EventComponent })
}

// WaitForEvent waits for a daemon's Event with reason about a pod or Node.
func (s *Scope) WaitForEvent(object metav1.Object, reason string) (event corev1.Event) {
	s.T.Helper()
	s.WaitUntil(object.GetName()+" has an Event with reason "+reason, func() bool {
		for _, event = range s.ListDaemonEvents(object) {
			if event.Reason == reason {
				return true
			}
		}
		return false
	})
	return event
}

// WaitForWarning is WaitForEvent for an Event that must have type Warning. It
// returns the Event's message.
func (s *Scope) WaitForWarning(object metav1.Object, reason string) string {
	s.T.Helper()
	event := s.WaitForEvent(object, reason)
	if event.Type != corev1.EventTypeWarning {
		s.T.Errorf("Event %s has type %s, expected Warning", reason, event.Type)
	}
	return event.Message
}
