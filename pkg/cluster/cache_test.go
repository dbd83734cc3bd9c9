package cluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

func TestLookupMatchesOnlyAWholeKey(t *testing.T) {
	set := NewLabels(map[string]string{"a": "app", "a/app": "1", "app.x": "2", "b": "", "tier": "3"})
	for key, expected := range map[string]string{"a": "app", "b": "", "tier": "3", "app": "none", "": "none", "3": "none"} {
		if actual, ok := set.Lookup(key); ok != (expected != "none") || ok && actual != expected {
			t.Errorf("%q: got %q, %v", key, actual, ok)
		}
	}
}

func TestStaleVersionsNeitherRevertNorRecreateAnObject(t *testing.T) {
	c := NewCache(labels.Everything())
	newNode := func(v uint64) *Node { return &Node{Name: "node", UID: "uid", Version: v} }
	c.Nodes.Put(newNode(1))
	c.Nodes.Refresh(newNode(3))
	c.Nodes.Put(newNode(2))
	if actual := c.GetNode("node").Version; actual != 3 {
		t.Errorf("a late watch event reverted the Node to version %d", actual)
	}
	c.Nodes.Remove("uid")
	if c.Nodes.Refresh(newNode(4)); c.GetNode("node") != nil {
		t.Error("a late response recreated the Node")
	}
}

func TestAListReplacesANodeOfTheSameName(t *testing.T) {
	c := NewCache(labels.Everything())
	c.Nodes.Put(&Node{Name: "node", UID: "old", Instance: "i-1"})
	c.Nodes.Replace([]*Node{{Name: "node", UID: "new", Instance: "i-2"}}, 1)
	if c.GetNodeByInstance("i-1") != nil || c.GetNodeByInstance("i-2") == nil || c.GetNode("node") != c.GetNodeByInstance("i-2") || c.CountSelectedNodes() != 1 || c.HasSynced() {
		t.Errorf("got %v by name, and %v and %v by instance", c.GetNode("node"), c.GetNodeByInstance("i-1"), c.GetNodeByInstance("i-2"))
	}
}

func TestListReplacesANewerObjectOnlyAfterAnEtcdRestore(t *testing.T) {
	for name, test := range map[string]struct{ watchVersion, listVersion, expected uint64 }{
		"a list that was taken before a write": {watchVersion: 5, listVersion: 8, expected: 10},
		"a list that is older than the watch":  {watchVersion: 9, listVersion: 8, expected: 6},
		"a list that contradicts the write":    {watchVersion: 5, listVersion: 12, expected: 6},
	} {
		c := NewCache(labels.Everything())
		c.Nodes.Put(&Node{UID: "uid", Version: test.watchVersion})
		c.Nodes.Refresh(&Node{UID: "uid", Version: 10})
		c.Nodes.Replace([]*Node{{UID: "uid", Version: 6}}, test.listVersion)
		if actual := c.Nodes.Get("uid").Version; actual != test.expected {
			t.Errorf("%s: actual version %d, expected %d", name, actual, test.expected)
		}
	}
}

func TestIndexesAgreeWithAFullScan(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	randomName := func(prefix string) string { return fmt.Sprint(prefix, random.IntN(4)) }
	randomBool := func() bool { return random.IntN(2) == 0 }
	c := NewCache(labels.Everything())
	for version := uint64(1); version < 3000; version++ {
		name := randomName("n")
		meta := Meta{Namespace: "ns", Name: name, UID: types.UID(name), Version: version}
		switch random.IntN(8) {
		case 0:
			c.Nodes.Put(&Node{Meta: meta, Labels: NewLabels(map[string]string{[]string{DrainLabel, "other"}[random.IntN(2)]: "urgent"})})
		case 1:
			c.Nodes.Remove(meta.UID)
		case 2:
			selectors := []*metav1.LabelSelector{
				nil, {}, {MatchLabels: map[string]string{"app": randomName("a")}}, {MatchLabels: map[string]string{"app": randomName("a"), "tier": randomName("t")}},
				{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpNotIn, Values: []string{randomName("a")}}}},
			}
			b := newPDB(&policyv1.PodDisruptionBudget{Spec: policyv1.PodDisruptionBudgetSpec{Selector: selectors[random.IntN(len(selectors))]}})
			b.Meta = meta
			c.PDBs.Put(b)
		case 3:
			c.PDBs.Remove(meta.UID)
			c.Pods.Remove(types.UID(randomName(name)))
		default:
			meta.UID = types.UID(randomName(name))
			p := &Pod{Meta: meta, NodeName: randomName("n"), GenerateName: "web-h-", Ready: randomBool(), Labels: NewLabels(map[string]string{"app": randomName("a"), "tier": randomName("t"), HashLabel: "h"})}
			if randomBool() {
				p.Release = &Release{Hash: "h"}
			}
			c.Pods.Put(p)
		}
		checkIndexes(t, c)
	}
}

func checkIndexes(t *testing.T, c *Cache) {
	t.Helper()
	var expected ReplicaCounts
	for _, p := range c.Pods.List() {
		if p.Release != nil {
			expected.Released++
		} else {
			expected.Owned++
		}
		if p.Ready {
			if expected.Ready++; p.Release == nil {
				expected.ReadyOwned++
			}
		}
		switch n := c.GetNode(p.NodeName); {
		case n == nil || n.IsDraining():
		case p.Ready:
			expected.ReadyElsewhere++
		default:
			expected.Starting++
		}
		matching := slices.DeleteFunc(c.PDBs.List(), func(b *PDB) bool { return !b.Selector.Matches(p.Labels) })
		if actual := c.GetMatchingPDBs(p); len(actual) != len(matching) || !slices.Contains(c.ListPodsOnNode(p.NodeName), p) {
			t.Fatalf("pod %s has %d PDBs of %d, or is not on its Node", p.Labels, len(actual), len(matching))
		}
	}
	if actual := c.GetReplicaCounts(WorkloadKey{Namespace: "ns", Name: "web"}); actual != expected {
		t.Fatalf("got %+v, expected %+v", actual, expected)
	}
}
