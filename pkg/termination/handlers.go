package termination

import (
	"cmp"
	"slices"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/logs"
)

func (c *Controller) handleNodeChange(old, node *cluster.Node) {
	latest := cmp.Or(node, old)
	if old == nil || node != nil && node.Labels != old.Labels {
		c.getInterruptionCounters(node) // A series must be scraped at 0 before it increases.
	}
	// Searching a Node's pods costs more, so it is done only when the Node is first seen.
	if old != nil && old.IsMarked() || c.isSelectedOrOwned(latest) && (latest.IsMarked() || old == nil && c.hasReleasedPods(node)) {
		c.Enqueue(latest.Instance)
	}
	if node != nil || !c.isSelectedOrOwned(old) || old.IsDraining() {
		return
	}
	if slices.ContainsFunc(c.Cache.ListPodsOnNode(old.Name), func(pod *cluster.Pod) bool { return drain.IsMovable(pod) && !pod.IsTerminating() }) {
		c.Metrics.NodesVanished.Inc()
		c.Log.Warn("a node was deleted with pods on it and no notice; check the event rules", logs.NewInstanceField(old.Instance, old.Name))
	}
}

func (c *Controller) handlePodChange(old, pod *cluster.Pod) {
	if old != nil && pod != nil && !isMaterialChange(old, pod) {
		return
	}
	pod = cmp.Or(pod, old)
	if node := c.Cache.GetNode(pod.NodeName); node != nil && (c.Cache.IsInstanceDraining(node.Instance) || pod.Release != nil || old != nil && old.Release != nil) && c.isSelectedOrOwned(node) {
		c.Enqueue(node.Instance)
	}
}

// isMaterialChange filters out status updates, which are most of a storm's watch events.
func isMaterialChange(old, pod *cluster.Pod) bool {
	if old.IsTerminating() {
		return old.DeletionTimestamp != pod.DeletionTimestamp
	}
	previous := *old
	previous.Version = pod.Version
	return previous != *pod
}

func (c *Controller) handleAttachmentChange(old, attachment *cluster.VolumeAttachment) {
	if node := c.Cache.GetNode(cmp.Or(old, attachment).NodeName); attachment == nil && c.isSelectedOrOwned(node) && node.IsDraining() {
		c.Enqueue(node.Instance)
	}
}

func (c *Controller) hasReleasedPods(node *cluster.Node) bool {
	return slices.ContainsFunc(c.Cache.ListPodsOnInstance(&node.Meta), (*cluster.Pod).IsReleased)
}
