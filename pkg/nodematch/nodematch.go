// Package nodematch finds the EC2 instance of a Node whose providerID names
// none, such as rke2://NAME, by the Node's private address.
package nodematch

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// providerIDTimeout is how long a cloud controller manager gets to set a new Node's providerID.
	providerIDTimeout = 30 * time.Second
	// maxKnownNodes limits the Nodes that are looked up only to learn the cluster's VPCs.
	maxKnownNodes = 20
	// minInterval lets Nodes that join together share a request.
	minInterval = time.Second
	// maxBackoff is the interval for Nodes that stay unmatched, as those outside EC2 do.
	maxBackoff = 5 * time.Minute
	// maxErrorBackoff is the interval while EC2 fails.
	maxErrorBackoff = 30 * time.Second
)

// EC2 lists the instances, in any VPC, that have one of the private addresses.
type EC2 interface {
	ListByAddress(ctx context.Context, addresses []string) ([]cloud.AddressedInstance, error)
}

// Matcher stores the Nodes' instances in the cache ahead of any notice, so that
// a notice needs no request to find its Node.
type Matcher struct {
	Cache *cluster.Cache
	EC2   EC2
	Log   logs.Logger
}

// isMatchable reports whether a Node's address is evidence of its instance. The
// address of a Node that is not Ready may have passed to another instance.
func (m *Matcher) isMatchable(n *cluster.Node) bool {
	address, _ := netip.ParseAddr(n.InternalIP)
	return n.Ready && address.Is4() && m.Cache.IsSelected(n)
}

// Run matches Nodes as they appear, until ctx ends.
func (m *Matcher) Run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	isPending := func(n *cluster.Node) bool { return n != nil && n.NeedsAddressMatch() && m.isMatchable(n) }
	m.Cache.Nodes.Subscribe(ctx, func(old, n *cluster.Node) {
		if isPending(n) && (!isPending(old) || old.InternalIP != n.InternalIP) {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	})
	for attemptCount := 1; ctx.Err() == nil; attemptCount++ {
		var retry <-chan time.Time
		if err := m.MatchNodes(ctx); err != nil && ctx.Err() == nil {
			m.Log.RateLimited.Warn("cannot look up the instances of nodes that have none in spec.providerID", zap.Error(err))
			retry = time.After(workers.GetBackoff(attemptCount, maxErrorBackoff))
		} else if slices.ContainsFunc(m.Cache.Nodes.List(), isPending) {
			retry = time.After(workers.GetBackoff(attemptCount, maxBackoff))
		}
		select {
		case <-ctx.Done():
		case <-retry:
		case <-changed:
			attemptCount = 0
		}
		workers.Sleep(ctx, minInterval)
	}
}

// MatchNodes matches the selected Nodes once. It makes no request if none needs a match.
func (m *Matcher) MatchNodes(ctx context.Context) error {
	var pending, known []*cluster.Node
	nodeCounts := map[string]int{}
	for _, n := range m.Cache.Nodes.List() {
		if n.Ready {
			nodeCounts[n.InternalIP]++
		}
		switch {
		case !m.isMatchable(n):
		case n.NeedsAddressMatch() && (n.ProviderID != "" || time.Since(n.Created) >= providerIDTimeout):
			pending = append(pending, n)
		case n.Instance != "" && len(known) < maxKnownNodes:
			known = append(known, n)
		}
	}
	// A kubelet reports its own address, and so could claim that of another Node.
	if pending = slices.DeleteFunc(pending, func(n *cluster.Node) bool { return nodeCounts[n.InternalIP] > 1 }); len(pending) == 0 {
		return nil
	}
	candidates, err := m.listCandidates(ctx, slices.Concat(pending, known))
	if err != nil {
		return err
	}
	vpcs := getClusterVPCs(pending, known, candidates)
	for _, n := range pending {
		if match := selectInstances(candidates[n.InternalIP], vpcs); len(match) == 1 {
			m.Cache.SetAddressMatch(n, match[0].ID)
			m.Log.Sampled.Info("matched a node to its instance by address", logs.NewInstanceField(match[0].ID, n.Name))
		}
	}
	return nil
}

// listCandidates returns the instances that have each Node's address.
func (m *Matcher) listCandidates(ctx context.Context, nodes []*cluster.Node) (map[string][]cloud.AddressedInstance, error) {
	candidates := map[string][]cloud.AddressedInstance{}
	for _, n := range nodes {
		candidates[n.InternalIP] = nil
	}
	for addresses := range slices.Chunk(slices.Collect(maps.Keys(candidates)), cloud.MaxBatchSize) {
		instances, err := m.EC2.ListByAddress(ctx, addresses)
		if err != nil {
			return nil, err
		}
		for _, in := range instances {
			candidates[in.Address] = append(candidates[in.Address], in)
		}
	}
	return candidates, nil
}

// getClusterVPCs returns the VPCs of the known Nodes' instances. Without any, it
// returns the one VPC that has more of the pending Nodes' addresses than every other.
// One address alone may be a coincidence, unless the Node is also named as EC2 names its hosts.
func getClusterVPCs(pending, known []*cluster.Node, candidates map[string][]cloud.AddressedInstance) (vpcs []string) {
	for _, n := range known {
		for _, in := range candidates[n.InternalIP] {
			if in.ID == n.Instance {
				vpcs = append(vpcs, in.VPC)
			}
		}
	}
	if len(vpcs) > 0 {
		return vpcs
	}
	const minCount = 2
	counts, maxCount := map[string]int{}, minCount
	for _, n := range pending {
		for _, in := range candidates[n.InternalIP] {
			if counts[in.VPC]++; hasEC2HostName(n, in) {
				counts[in.VPC]++
			}
			maxCount = max(maxCount, counts[in.VPC])
		}
	}
	if maps.DeleteFunc(counts, func(_ string, count int) bool { return count < maxCount }); len(counts) > 1 {
		return nil
	}
	return slices.Collect(maps.Keys(counts))
}

func hasEC2HostName(n *cluster.Node, in cloud.AddressedInstance) bool {
	host, _, _ := strings.Cut(n.Name, ".")
	return host == string(in.ID) || host == "ip-"+strings.ReplaceAll(in.Address, ".", "-")
}

// selectInstances returns the candidates that have the cluster tag, or failing
// that those in the cluster's VPCs.
func selectInstances(candidates []cloud.AddressedInstance, vpcs []string) []cloud.AddressedInstance {
	hasTagged := slices.ContainsFunc(candidates, func(in cloud.AddressedInstance) bool { return in.InCluster })
	return slices.DeleteFunc(slices.Clone(candidates), func(in cloud.AddressedInstance) bool {
		return !in.InCluster && (hasTagged || !slices.Contains(vpcs, in.VPC))
	})
}
