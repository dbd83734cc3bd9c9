package integration

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestOutOfServiceTaintIsSetAfterEC2ConfirmsAndRemovedOnRestart(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	node := s.AddNode()
	s.StartDaemon(sandbox.DaemonConfig{Env: sandbox.Env{"ENABLE_OUT_OF_SERVICE_TAINT": "true"}})
	node.Interrupt()
	node.WaitForDrainCondition("Drained")

	node.UpdateInstance(func(in *fakeaws.Instance) { in.State = fakeaws.Stopped })
	node.Disconnect()

	s.WaitUntil("the Node is out of service", func() bool {
		return slices.ContainsFunc(node.Get().Spec.Taints, func(taint corev1.Taint) bool {
			return taint.ToString() == "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
		})
	})
	node.UpdateInstance(func(in *fakeaws.Instance) { in.State = fakeaws.Running })
	s.WaitUntil("the taint is removed", func() bool { return !node.HasTaint(corev1.TaintNodeOutOfService) })
}

func TestOutOfServiceTaintRequiresOptInAndEC2Confirmation(t *testing.T) {
	t.Parallel()
	optIn := sandbox.Env{"ENABLE_OUT_OF_SERVICE_TAINT": "true"}
	for name, tc := range map[string]struct {
		env sandbox.Env
		// state is the instance's state in EC2, or empty if EC2 has no such instance.
		state fakeaws.State
		fault *fakeaws.Error
	}{
		"no opt-in":      {nil, fakeaws.Terminated, nil},
		"cordon only":    {sandbox.Env{"ENABLE_OUT_OF_SERVICE_TAINT": "true", "CORDON_ONLY": "true"}, fakeaws.Terminated, nil},
		"still running":  {optIn, fakeaws.Running, nil},
		"still stopping": {optIn, fakeaws.Stopping, nil},
		"empty response": {optIn, "", nil},
		"error":          {optIn, fakeaws.Terminated, fakeaws.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node := s.AddNode()
			node.Disconnect()
			if node.UpdateInstance(func(in *fakeaws.Instance) { in.State = tc.state }); tc.state == "" {
				s.AWS.RemoveInstance(node.Instance.ID)
			}
			s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.DescribeInstances, Error: tc.fault})
			s.StartLeader(sandbox.DaemonConfig{Env: tc.env})

			s.Queue.Send(fakeaws.NewStateChangeEvent(node.Instance.ID, fakeaws.Terminated, time.Now()))

			s.WaitForCordon(node)
			s.AssertHoldsFor(sandbox.ObservationPeriod, "the Node has no out-of-service taint", func() bool {
				return !node.HasTaint(corev1.TaintNodeOutOfService)
			})
		})
	}
}
