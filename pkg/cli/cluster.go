// Package cli holds the interactive commands: check, status, drill
// and reset. They use the daemon's own records and decisions.
package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/nodematch"
)

// clusterView is a command's client and cache.
type clusterView struct {
	client    *cluster.Client
	cache     *cluster.Cache
	namespace string
	// metrics is never served.
	metrics *metrics.Metrics
}

func newClusterView(target cluster.Target, selector labels.Selector) (*clusterView, error) {
	config, namespace, err := target.LoadConfig()
	if err != nil {
		return nil, err
	}
	v := &clusterView{cache: cluster.NewCache(selector), namespace: namespace, metrics: metrics.New(prometheus.NewRegistry(), "")}
	v.client, err = cluster.NewClient(config, v.cache)
	return v, err
}

// connect connects to a cluster and reads its Nodes.
func connect(ctx context.Context, target cluster.Target, selector labels.Selector) (*clusterView, error) {
	v, err := newClusterView(target, selector)
	if err != nil {
		return nil, err
	}
	return v, v.client.LoadNodes(ctx)
}

// matchNodes finds the instances of the Nodes whose providerID names none.
func (v *clusterView) matchNodes(ctx context.Context, account cloud.Account, tags cloud.Tags) error {
	if !slices.ContainsFunc(v.cache.Nodes.List(), (*cluster.Node).NeedsAddressMatch) {
		return nil
	}
	config, err := account.LoadConfig(ctx)
	if err != nil {
		return err
	}
	matcher := nodematch.Matcher{Cache: v.cache, EC2: cloud.NewInstances(config, tags, logs.NewNop(), v.metrics), Log: logs.NewNop()}
	return matcher.MatchNodes(ctx)
}

// listNodes returns the selected Nodes that are EC2 instances, by name.
func (v *clusterView) listNodes() []*cluster.Node {
	nodes := slices.DeleteFunc(v.cache.Nodes.List(), func(n *cluster.Node) bool { return n.Instance == "" || !v.cache.IsSelected(n) })
	slices.SortFunc(nodes, func(a, b *cluster.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}
