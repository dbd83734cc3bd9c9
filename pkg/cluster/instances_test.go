package cluster

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

func TestInstanceKeepsItsNodeWhenTwoHaveTheSameAge(t *testing.T) {
	c := NewCache(labels.Everything())
	for version, name := range []string{"a", "b", "a", "b"} {
		c.Nodes.Put(&Node{Name: name, UID: types.UID(name), Version: uint64(version), Instance: "i-1"})
		if actual := c.GetNodeByInstance("i-1").Name; actual != "a" {
			t.Errorf("after update %d: got Node %q, expected %q", version, actual, "a")
		}
	}
}

func TestProviderIDTakesPrecedenceOverTheInstanceLabel(t *testing.T) {
	for providerID, expected := range map[string]notice.InstanceID{"aws:///zone/i-1": "i-1", "aws:///zone/fargate": "", "rke2://node": "i-2", "": "i-2"} {
		n := Node{ProviderID: providerID, Labels: NewLabels(map[string]string{InstanceLabel: "i-2"})}
		if n.setInstance(); n.Instance != expected {
			t.Errorf("providerID %q: got instance %q, expected %q", providerID, n.Instance, expected)
		}
	}
}
