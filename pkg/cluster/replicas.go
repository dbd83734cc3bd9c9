package cluster

// ReplicaCounts counts the pods of a workload that are neither terminating nor finished.
type ReplicaCounts struct {
	// Owned and Released together are all of them.
	Owned, Released int
	// Ready includes the released pods, and ReadyOwned does not.
	Ready, ReadyOwned int
	// ReadyElsewhere are Ready on a Node that is not being drained, and
	// Starting are bound to such a Node but not Ready.
	ReadyElsewhere, Starting int
	// Unschedulable have been refused by the scheduler.
	Unschedulable int
}

// GetReplicaCounts returns the current counts of the pods whose GetOwnerKey is key.
func (c *Cache) GetReplicaCounts(key WorkloadKey) ReplicaCounts {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.replicaCounts[key]
}

// countPod adds delta, 1 or -1, to the counts of p's workload. The caller holds the lock.
func (c *Cache) countPod(p *Pod, delta int) {
	key, ok := p.GetOwnerKey()
	if !ok || p.IsTerminating() || p.Finished {
		return
	}
	counts, nonDraining := c.replicaCounts[key], c.nonDrainingNodes[p.NodeName]
	addIf := func(count *int, condition bool) {
		if condition {
			*count += delta
		}
	}
	addIf(&counts.Owned, p.Release == nil)
	addIf(&counts.Released, p.Release != nil)
	addIf(&counts.Ready, p.Ready)
	addIf(&counts.ReadyOwned, p.Ready && p.Release == nil)
	addIf(&counts.ReadyElsewhere, p.Ready && nonDraining)
	addIf(&counts.Starting, !p.Ready && nonDraining)
	addIf(&counts.Unschedulable, p.Unschedulable)
	if c.replicaCounts[key] = counts; counts == (ReplicaCounts{}) {
		delete(c.replicaCounts, key)
	}
}

// setNodeNonDraining records whether pods may stay on a Node. The caller holds the lock.
func (c *Cache) setNodeNonDraining(node string, nonDraining bool) {
	if c.nonDrainingNodes[node] == nonDraining {
		return
	}
	for _, p := range c.podsByNode[node] {
		c.countPod(p, -1)
	}
	if c.nonDrainingNodes[node] = true; !nonDraining {
		delete(c.nonDrainingNodes, node)
	}
	for _, p := range c.podsByNode[node] {
		c.countPod(p, +1)
	}
}
