package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// InstanceSource says how a Node's instance is known.
type InstanceSource uint8

const (
	// FromProviderID is also the source of a Node that has no instance.
	FromProviderID InstanceSource = iota
	// FromLabel means that InstanceLabel holds the result of an earlier match.
	FromLabel
	// FromAddress means that this process has matched the Node's address in EC2, or has assigned a surrogate ID.
	FromAddress
)

// NeedsAddressMatch reports whether EC2 should be asked for the Node's instance.
// A drain keeps the instance that it began with.
func (n *Node) NeedsAddressMatch() bool {
	if n.InstanceSource == FromLabel {
		return !n.IsDraining()
	}
	return n.Instance == "" && !strings.HasPrefix(n.ProviderID, "aws:")
}

// setInstance derives the instance from the Node's own fields.
func (n *Node) setInstance() {
	if n.Instance = notice.ParseInstanceID(n.ProviderID); n.NeedsAddressMatch() && n.Labels.Has(InstanceLabel) {
		n.Instance, n.InstanceSource = notice.ParseInstanceID(n.Labels.Get(InstanceLabel)), FromLabel
	}
}

// hasSameHost reports whether two versions of a Node are certainly of one
// instance. After a reboot, another may have taken the Node over.
func (n *Node) hasSameHost(other *Node) bool {
	return n.InternalIP == other.InternalIP && n.BootID == other.BootID
}

// inheritAddressMatch copies the match of the Node's previous version.
func (n *Node) inheritAddressMatch(old *Node) {
	if old != nil && old.InstanceSource == FromAddress && n.NeedsAddressMatch() && n.hasSameHost(old) {
		n.Instance, n.InstanceSource = old.Instance, FromAddress
	}
}

// getSurrogateInstance returns the ID under which a Node is tracked if only its agent
// knows its instance. Trusting the agent would let it claim the instance of another Node.
func (n *Node) getSurrogateInstance() notice.InstanceID {
	return notice.InstanceID(fmt.Sprintf("i-node%.28s", strings.ReplaceAll(string(n.UID), "-", "")))
}

// AcceptsAgentInstance reports whether a report about an instance can be about this Node.
func (n *Node) AcceptsAgentInstance(id notice.InstanceID) bool {
	return n.Instance == id || n.Instance == n.getSurrogateInstance()
}

// SetAddressMatch stores the instance that EC2 lists for a Node's address. It
// does nothing if the Node has changed hosts since, or is updated meanwhile.
func (c *Cache) SetAddressMatch(node *Node, id notice.InstanceID) {
	current := c.Nodes.Get(node.UID)
	if current == nil || !current.NeedsAddressMatch() || !current.hasSameHost(node) {
		return
	}
	matched := *current
	matched.Instance, matched.InstanceSource = id, FromAddress
	c.Nodes.update(node.UID, &matched, func(storedVersion uint64, found bool) bool { return found && storedVersion == current.Version })
}

// ListInstanceNodes returns node, and then the other selected Nodes of its
// instance. There are none unless the instance has registered under several names.
func (c *Cache) ListInstanceNodes(node *Meta) []*Meta {
	c.mu.RLock()
	defer c.mu.RUnlock()
	nodes := []*Meta{node}
	if current := c.Nodes.items[node.UID]; current != nil {
		for _, other := range c.nodesByInstance[current.Instance] {
			if other != current && c.IsSelected(other) {
				nodes = append(nodes, &other.Meta)
			}
		}
	}
	return nodes
}

// ListPodsOnInstance returns the pods bound to any of ListInstanceNodes, in no order.
func (c *Cache) ListPodsOnInstance(node *Meta) (pods []*Pod) {
	nodes := c.ListInstanceNodes(node)
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, n := range nodes {
		pods = append(pods, c.podsByNode[n.Name]...)
	}
	return pods
}

// IsInstanceDraining reports whether any Node of an instance is being drained.
func (c *Cache) IsInstanceDraining(id notice.InstanceID) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.ContainsFunc(c.nodesByInstance[id], (*Node).IsDraining)
}
