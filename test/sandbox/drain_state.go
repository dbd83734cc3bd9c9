package sandbox

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Names that the daemon writes to Nodes and pods. They are repeated here, and not
// imported, so that a test fails if the daemon changes one.
const (
	DrainCondition     corev1.NodeConditionType = "SpotDrain"
	NoticeAnnotation                            = "spotdrain/notice"
	ReleasedAnnotation                          = "spotdrain/released"
	TaintPrefix                                 = "aws-node-termination-handler/"
	SpotTaint                                   = TaintPrefix + "spot-itn"
)

// RecordedNotice is part of an entry in a Node's NoticeAnnotation.
type RecordedNotice struct {
	Kind            string
	Deadline, Ended time.Time
}

// GetRecordedNotices returns the entries of the Node's NoticeAnnotation by kind,
// or nil if the annotation is missing or invalid.
func (n *Node) GetRecordedNotices() map[string]RecordedNotice {
	n.s.T.Helper()
	var record struct{ Notices []RecordedNotice }
	if json.Unmarshal([]byte(n.Get().Annotations[NoticeAnnotation]), &record) != nil {
		return nil
	}
	noticesByKind := map[string]RecordedNotice{}
	for _, notice := range record.Notices {
		noticesByKind[notice.Kind] = notice
	}
	return noticesByKind
}

// GetDrainTaints returns the Node's taints whose keys start with TaintPrefix.
func (n *Node) GetDrainTaints() []corev1.Taint {
	n.s.T.Helper()
	return slices.DeleteFunc(n.Get().Spec.Taints, func(t corev1.Taint) bool { return !strings.HasPrefix(t.Key, TaintPrefix) })
}

// IsInService reports whether the Node has no cordon, no taint and none of the
// labels that a drain sets. It may have recorded notices.
func (n *Node) IsInService() bool {
	n.s.T.Helper()
	node := n.Get()
	for key := range node.Labels {
		if strings.HasPrefix(key, "spotdrain.") || key == corev1.LabelNodeExcludeBalancers {
			return false
		}
	}
	return !node.Spec.Unschedulable && len(node.Spec.Taints) == 0
}

// HasNoDrainState reports whether the Node is in service and has no recorded notice.
func (n *Node) HasNoDrainState() bool {
	n.s.T.Helper()
	return n.IsInService() && len(n.GetRecordedNotices()) == 0
}

// WaitForDrainCondition waits until the Node's DrainCondition has reason and a
// message that contains every substring, and returns the message. An empty
// reason waits for the condition to be removed.
func (n *Node) WaitForDrainCondition(reason string, substrings ...string) (message string) {
	n.s.T.Helper()
	n.s.WaitUntil(fmt.Sprintf("the condition of Node %s has reason %q and contains %q", n.Name, reason, substrings), func() bool {
		condition := n.GetCondition(DrainCondition)
		if condition.Message != message {
			message = condition.Message
			n.s.T.Logf("condition of Node %s: %s: %s", n.Name, condition.Reason, message)
		}
		return condition.Reason == reason && ContainsAll(message, substrings...)
	})
	return message
}
