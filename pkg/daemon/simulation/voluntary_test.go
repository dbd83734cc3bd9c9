package simulation

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

const noVoluntaryHarm invariant = "a voluntary drain evicts no pod that can be replaced first"

// getAllocatable allows for each Node's DaemonSet pod.
func (m *model) getAllocatable() cluster.Allocatable {
	return cluster.NewAllocatable(corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(m.capacity+1), resource.DecimalSI)})
}

func (r *replica) GetClaimAffinity(ctx context.Context, _ types.NamespacedName) (*corev1.NodeSelector, error) {
	return callRead(ctx, r, func() *corev1.NodeSelector { return nil })
}

// isVoluntary reports whether e, by itself, calls for no more than a voluntary drain now.
func (e *event) isVoluntary() bool {
	return e.kind == notice.Rebalance || e.kind == notice.Maintenance && time.Now().Before(e.urgent)
}

// mayBeUrgent reports whether the controller can have a reason to drain an instance urgently.
func (m *model) mayBeUrgent(in *instance) bool {
	return !m.isStableFor(convergenceTimeout) ||
		in.hasEvent(func(e *event) bool { return !e.isVoluntary() && e.permitsDrain(time.Now().Add(-convergenceTimeout)) })
}

// checkVoluntaryEviction requires that a serving pod is released first if its workload allows that.
func (m *model) checkVoluntaryEviction(p *pod) {
	isEligible := m.options.Termination.Drain.ReplaceFirst && p.app.surge > 0 && !p.app.volume && p.replicaSet.replicas > 0 && !p.isScaledWithin(convergenceTimeout)
	m.require(p.Release != nil || !isServing(p.Pod) || !isEligible || time.Since(p.app.readyGainedAt) < watchRaceWindow || m.mayBeUrgent(m.getHost(p)),
		noVoluntaryHarm, "%s was evicted before its replacement existed", p)
}

// newUndrainableApp returns an application whose pods keep their Nodes' voluntary drains from finishing.
func newUndrainableApp(nodeCount int) *app {
	a := newBlockedApp()
	a.replicas = nodeCount
	return a
}
