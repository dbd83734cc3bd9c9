package cluster

import "k8s.io/apimachinery/pkg/types"

// SetUnwrittenRecord sets a cached Node's UnwrittenRecord. Later versions of the
// Node keep it, until a call with an empty text.
func (c *Cache) SetUnwrittenRecord(uid types.UID, text string) {
	c.mu.Lock()
	node := c.Nodes.items[uid]
	if delete(c.unwrittenRecords, uid); text != "" && node != nil {
		c.unwrittenRecords[uid] = text
	}
	c.mu.Unlock()
	if node != nil && node.UnwrittenRecord != text {
		// If the Node has been replaced meanwhile, its replacement has the text.
		c.Nodes.update(uid, node, func(uint64, bool) bool { return c.Nodes.items[uid] == node })
	}
}

// applyUnwrittenRecord is the overlay of Cache.Nodes.
func (c *Cache) applyUnwrittenRecord(uid types.UID, node *Node) *Node {
	if node == nil {
		delete(c.unwrittenRecords, uid)
	} else if text := c.unwrittenRecords[uid]; text != node.UnwrittenRecord {
		node = new(*node)
		node.UnwrittenRecord = text
	}
	return node
}
