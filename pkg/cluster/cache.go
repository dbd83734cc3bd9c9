package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// Cache holds the cluster's objects, and the indexes over them.
type Cache struct {
	Nodes *Store[*Node]
	Pods  *Store[*Pod]
	PDBs  *Store[*PDB]
	// These stay empty unless RBAC allows their watches.
	ReplicaSets       *Store[*ReplicaSet]
	Deployments       *Store[*Deployment]
	VolumeAttachments *Store[*VolumeAttachment]

	// MatchByAgent gives a surrogate instance ID to a Node that has an agent and no known instance. Set it before the first Node is stored.
	MatchByAgent bool
	selector     labels.Selector

	mu                         sync.RWMutex // Guards the stores' items and the fields below.
	nodesByName                map[string]*Node
	nodesByInstance            map[notice.InstanceID][]*Node
	selectedCount, targetCount int
	nonDrainingNodes           map[string]bool
	unwrittenRecords           map[types.UID]string
	podsByNode                 map[string][]*Pod
	attachmentsByNode          map[string][]*VolumeAttachment
	replicaCounts              map[WorkloadKey]ReplicaCounts
	pdbsByLabel                map[labelIndexKey][]*PDB
}

// NewCache returns an empty cache. It holds every Node, since a replacement
// may be scheduled to any; selector says which of them spotdrain may act on.
func NewCache(selector labels.Selector) *Cache {
	c := &Cache{
		selector:          selector,
		nodesByName:       map[string]*Node{},
		nodesByInstance:   map[notice.InstanceID][]*Node{},
		nonDrainingNodes:  map[string]bool{},
		unwrittenRecords:  map[types.UID]string{},
		attachmentsByNode: map[string][]*VolumeAttachment{},
		podsByNode:        map[string][]*Pod{},
		replicaCounts:     map[WorkloadKey]ReplicaCounts{},
		pdbsByLabel:       map[labelIndexKey][]*PDB{},
	}
	c.Nodes, c.Pods, c.PDBs = newStore(&c.mu, c.indexNode), newStore(&c.mu, c.indexPod), newStore(&c.mu, c.indexPDB)
	c.Nodes.overlay = c.applyUnwrittenRecord
	c.ReplicaSets, c.Deployments = newStore(&c.mu, func(_, _ *ReplicaSet) {}), newStore(&c.mu, func(_, _ *Deployment) {})
	c.VolumeAttachments = newStore(&c.mu, c.indexAttachment)
	return c
}

// HasSynced reports whether the Nodes, pods and PDBs have been listed. Until
// then a Node may look empty when it is not.
func (c *Cache) HasSynced() bool {
	return c.Nodes.HasSynced() && c.Pods.HasSynced() && c.PDBs.HasSynced()
}

// WaitForSync reports whether HasSynced became true before ctx ended.
func (c *Cache) WaitForSync(ctx context.Context) bool {
	return c.Nodes.WaitForSync(ctx) && c.Pods.WaitForSync(ctx) && c.PDBs.WaitForSync(ctx)
}

// ListAttachmentsOnNode returns a Node's VolumeAttachments, in no order.
func (c *Cache) ListAttachmentsOnNode(nodeName string) []*VolumeAttachment {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.attachmentsByNode[nodeName])
}

// IsSelected reports whether spotdrain may act on a Node.
func (c *Cache) IsSelected(n *Node) bool { return c.selector.Matches(n.Labels) }

// CountSelectedNodes returns the number of Nodes that spotdrain may act on.
func (c *Cache) CountSelectedNodes() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.selectedCount
}

// ListNodesWithoutInstance returns the sorted names of the selected Nodes
// that are not known to be EC2 instances.
func (c *Cache) ListNodesWithoutInstance() []string {
	var names []string
	for _, n := range c.Nodes.List() {
		if n.Instance == "" && c.IsSelected(n) {
			names = append(names, n.Name)
		}
	}
	slices.Sort(names)
	return names
}

// GetNode returns the Node with a name, or nil.
func (c *Cache) GetNode(name string) *Node {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.nodesByName[name]
}

// GetNodeByInstance returns an instance's Node, or nil. An instance that has registered
// under two names has two; the Ready one wins, then the older, then the first by name.
func (c *Cache) GetNodeByInstance(id notice.InstanceID) *Node {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var best *Node
	for _, n := range c.nodesByInstance[id] {
		if best == nil || n.Ready && !best.Ready || n.Ready == best.Ready && cmp.Or(n.Created.Compare(best.Created), cmp.Compare(n.Name, best.Name)) < 0 {
			best = n
		}
	}
	return best
}

// ListPodsOnNode returns the pods bound to a Node, in no order.
func (c *Cache) ListPodsOnNode(node string) []*Pod {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.podsByNode[node])
}

// HasLoadBalancerTargets reports whether load balancers have a Node that is not being drained.
func (c *Cache) HasLoadBalancerTargets() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.targetCount > 0
}

func (c *Cache) indexNode(old, n *Node) {
	if old.isLoadBalancerTarget() {
		c.targetCount--
	}
	if n.isLoadBalancerTarget() {
		c.targetCount++
	}
	if old != nil {
		delete(c.nodesByName, old.Name)
		removeFromIndex(c.nodesByInstance, old.Instance, old)
		if c.IsSelected(old) {
			c.selectedCount--
		}
	}
	if n == nil {
		c.setNodeNonDraining(old.Name, false)
		return
	}
	if n.inheritAddressMatch(old); c.MatchByAgent && n.Agent.Reason != "" && n.NeedsAddressMatch() {
		n.Instance, n.InstanceSource = n.getSurrogateInstance(), FromAddress
	}
	c.nodesByName[n.Name] = n
	if n.Instance != "" {
		c.nodesByInstance[n.Instance] = append(c.nodesByInstance[n.Instance], n)
	}
	if c.IsSelected(n) {
		c.selectedCount++
	}
	c.setNodeNonDraining(n.Name, !n.IsDraining())
}

func (c *Cache) indexPod(old, p *Pod) {
	if old != nil {
		c.countPod(old, -1)
		removeFromIndex(c.podsByNode, old.NodeName, old)
	}
	if p != nil {
		c.countPod(p, +1)
		if p.NodeName != "" {
			c.podsByNode[p.NodeName] = append(c.podsByNode[p.NodeName], p)
		}
	}
}

func (c *Cache) indexAttachment(old, a *VolumeAttachment) {
	if old != nil {
		removeFromIndex(c.attachmentsByNode, old.NodeName, old)
	}
	if a != nil {
		c.attachmentsByNode[a.NodeName] = append(c.attachmentsByNode[a.NodeName], a)
	}
}
