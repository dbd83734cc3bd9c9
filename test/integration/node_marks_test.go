package integration

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestConditionTransitionTimeChangesOnlyWithItsStatus(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node, pod := s.AddNodeWithPod()
	unblock := s.BlockEviction(pod)
	s.StartLeader(sandbox.DaemonConfig{})
	waitForTransitionTime := func(reason string) time.Time {
		node.WaitForDrainCondition(reason)
		time.Sleep(time.Second) // The resolution of the condition's times.
		return node.GetCondition(sandbox.DrainCondition).LastTransitionTime.Time
	}

	node.ScheduleMaintenance(time.Now().Add(threeWeeks))
	scheduledAt := waitForTransitionTime("Scheduled")
	node.Interrupt()
	blockedAt := waitForTransitionTime("Blocked")
	unblock()
	drainedAt := waitForTransitionTime("Drained")

	if scheduledAt.IsZero() || !blockedAt.After(scheduledAt) || !drainedAt.Equal(blockedAt) {
		t.Errorf("lastTransitionTime was %s with status False, then %s and %s with status True", scheduledAt, blockedAt, drainedAt)
	}
}

func TestFalseExclusionLabelIsReplacedAndThenRestored(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	setFalseLabel := func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = "false" }
	node := s.AddNode(setFalseLabel, withoutClusterAPI)
	s.AddNode(setFalseLabel)
	getLabel := func() string { return node.Get().Labels[corev1.LabelNodeExcludeBalancers] }
	s.StartLeader(newDefaultExclusionConfig())

	node.RecommendRebalance()
	s.WaitUntil("the Node is excluded", func() bool { return getLabel() == "aws-node-termination-handler" })

	cancelRebalance(node)
	s.WaitUntil("the label is restored", func() bool { return getLabel() == "false" })
}
