package nodematch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

type fakeEC2 struct {
	instances    []cloud.AddressedInstance
	failing      atomic.Bool
	requestCount atomic.Int64
}

func (f *fakeEC2) ListByAddress(_ context.Context, addresses []string) ([]cloud.AddressedInstance, error) {
	if f.requestCount.Add(1); f.failing.Load() || len(addresses) > cloud.MaxBatchSize {
		return nil, errors.New("the request failed")
	}
	return slices.DeleteFunc(slices.Clone(f.instances), func(in cloud.AddressedInstance) bool { return !slices.Contains(addresses, in.Address) }), nil
}

// newInstance returns the instance i-<vpc><host>, whose address ends in host.
func newInstance(vpc string, host int) cloud.AddressedInstance {
	return cloud.AddressedInstance{ID: notice.InstanceID(fmt.Sprint("i-", vpc, host)), VPC: vpc, Address: formatAddress(host)}
}

func formatAddress(host int) string { return fmt.Sprintf("10.0.%d.%d", host/256, host%256) }

func newNode(host int, edits ...func(*cluster.Node)) *cluster.Node {
	name := fmt.Sprint("node-", host)
	n := &cluster.Node{Name: fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", host/256, host%256), UID: types.UID(name), ProviderID: "rke2://" + name, InternalIP: formatAddress(host), Ready: true, Created: time.Now()}
	for _, edit := range edits {
		edit(n)
	}
	return n
}

func newMatcher(ec2 *fakeEC2, nodes ...*cluster.Node) *Matcher {
	m := &Matcher{Cache: cluster.NewCache(labels.Everything()), EC2: ec2, Log: logs.NewNop()}
	m.Cache.Nodes.Replace(nodes, 0)
	return m
}

func TestNodeIsMatchedOnlyWithinTheClustersVPC(t *testing.T) {
	type nodes = []*cluster.Node
	type instances = []cloud.AddressedInstance
	a1, a2, b1, b2 := newInstance("a", 1), newInstance("a", 2), newInstance("b", 1), newInstance("b", 2)
	taggedB1 := b1
	taggedB1.InCluster = true
	known := newNode(2, func(n *cluster.Node) { n.ProviderID, n.Instance = "aws:///zone/i-a2", "i-a2" })
	for name, c := range map[string]struct {
		nodes     nodes
		instances instances
		expected  notice.InstanceID
	}{
		"one instance has the address":          {nodes{newNode(1)}, instances{a1, a2}, "i-a1"},
		"the Node may be outside EC2":           {nodes{newNode(1, withCustomName)}, instances{a1, a2}, ""},
		"a second Node's address confirms it":   {nodes{newNode(1, withCustomName), newNode(2, withCustomName)}, instances{a1, a2}, "i-a1"},
		"none has it":                           {nodes{newNode(1)}, instances{a2}, ""},
		"two VPCs have it":                      {nodes{newNode(1)}, instances{a1, b1}, ""},
		"one VPC has more Nodes' addresses":     {nodes{newNode(1), newNode(2)}, instances{a1, b1, b2}, "i-b1"},
		"a known Node names the VPC":            {nodes{newNode(1), known}, instances{a1, b1, a2, b2}, "i-a1"},
		"only another VPC has it":               {nodes{newNode(1), known}, instances{b1, a2}, ""},
		"the cluster tag decides":               {nodes{newNode(1), known}, instances{a1, taggedB1, a2}, "i-b1"},
		"the Node is not Ready":                 {nodes{newNode(1, func(n *cluster.Node) { n.Ready = false })}, instances{a1}, ""},
		"the Node is Fargate's":                 {nodes{newNode(1, func(n *cluster.Node) { n.ProviderID = "aws:///zone/0a1/fargate-ip" })}, instances{a1}, ""},
		"another Ready Node reports it":         {nodes{newNode(1), newNode(2, func(n *cluster.Node) { n.InternalIP = a1.Address })}, instances{a1}, ""},
		"a Node that is not Ready reports it":   {nodes{newNode(1), newNode(2, func(n *cluster.Node) { n.InternalIP, n.Ready = a1.Address, false })}, instances{a1}, "i-a1"},
		"the label names a previous instance":   {nodes{newNode(1, withLabelledInstance)}, instances{a1}, "i-a1"},
		"the previous instance's drain is live": {nodes{newNode(1, withLabelledInstance, func(n *cluster.Node) { n.Labels = cluster.DrainLabel + "=urgent," })}, instances{a1}, "i-old"},
	} {
		m := newMatcher(&fakeEC2{instances: c.instances}, c.nodes...)
		if err := m.MatchNodes(t.Context()); err != nil || m.Cache.Nodes.Get("node-1").Instance != c.expected {
			t.Errorf("%s: got instance %q and error %v, expected %q", name, m.Cache.Nodes.Get("node-1").Instance, err, c.expected)
		}
	}
}

func withCustomName(n *cluster.Node) { n.Name = string(n.UID) }

func withLabelledInstance(n *cluster.Node) { n.Instance, n.InstanceSource = "i-old", cluster.FromLabel }

func TestNodesAreMatchedInBatchesAndOnlyOnce(t *testing.T) {
	ec2, nodes := &fakeEC2{}, []*cluster.Node{}
	for host := range 2*cloud.MaxBatchSize + 1 {
		ec2.instances, nodes = append(ec2.instances, newInstance("a", host)), append(nodes, newNode(host))
	}
	m := newMatcher(ec2, nodes...)
	err := errors.Join(m.MatchNodes(t.Context()), m.MatchNodes(t.Context()))
	if unmatched := m.Cache.ListNodesWithoutInstance(); err != nil || len(unmatched) > 0 || ec2.requestCount.Load() != 3 {
		t.Errorf("got %d requests, %d unmatched Nodes and error %v; expected 3 requests", ec2.requestCount.Load(), len(unmatched), err)
	}
}

func TestMatchFollowsTheNodesLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ec2 := &fakeEC2{instances: []cloud.AddressedInstance{newInstance("a", 1), newInstance("a", 2)}}
		ec2.instances[1].InCluster = true
		m := newMatcher(ec2)
		go m.Run(t.Context())
		node := *newNode(1, func(n *cluster.Node) { n.ProviderID = "" })
		for _, step := range []struct {
			description string
			change      func()
			elapsed     time.Duration
			expected    notice.InstanceID
		}{
			{"a new Node waits for a providerID", func() {}, providerIDTimeout - time.Second, ""},
			{"it gets none", func() {}, providerIDTimeout, "i-a1"},
			{"it stops being Ready while EC2 fails", func() { node.Ready = false; ec2.failing.Store(true) }, time.Hour, "i-a1"},
			{"another instance takes it over", func() { node.Ready, node.BootID, node.InternalIP = true, "second", formatAddress(2) }, time.Hour, ""},
			{"EC2 recovers", func() { ec2.failing.Store(false) }, maxErrorBackoff + minInterval, "i-a2"},
		} {
			step.change()
			node.Version++
			m.Cache.Nodes.Put(new(node))
			if synctest.Sleep(step.elapsed); m.Cache.GetNode(node.Name).Instance != step.expected {
				t.Errorf("%s: got instance %q, expected %q", step.description, m.Cache.GetNode(node.Name).Instance, step.expected)
			}
		}
	})
}
