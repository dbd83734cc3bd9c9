package nodepatch

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/utils/ptr"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
)

const taintPrefix = "aws-node-termination-handler/"

var (
	allOptions = Options{Owner: "kube-system/spotdrain", TaintEffect: corev1.TaintEffectNoSchedule}
	allMarks   = Marks{
		Record: "record", Mode: record.Urgent, Owned: true, OutOfService: true, ExcludeFromLoadBalancers: true,
		Notices: []record.Entry{{Kind: notice.Spot, ID: strings.Repeat("\n", 40)}, {Kind: notice.Rebalance}, {Kind: notice.Drill}, {Kind: notice.Stop}},
	}
)

func applyMarks(node cluster.Node, marks Marks) cluster.Node {
	patch, labels := allOptions.BuildPatch(&node, marks), maps.Collect(node.Labels.All)
	for key, value := range patch.Labels {
		if delete(labels, key); value != nil {
			labels[key] = *value
		}
	}
	for key, value := range patch.Annotations {
		*map[string]*string{cluster.RecordAnnotation: &node.Record, cluster.OwnerAnnotation: &node.Owner}[key] = ptr.Deref(value, "")
	}
	node.Labels, node.Unschedulable, node.Taints = cluster.NewLabels(labels), ptr.Deref(patch.Unschedulable, node.Unschedulable), ptr.Deref(patch.Taints, node.Taints)
	return node
}

func TestOnePatchSetsEveryMark(t *testing.T) {
	node := applyMarks(cluster.Node{}, allMarks)
	var keys []string
	for _, taint := range node.Taints {
		keys = append(keys, taint.Key)
		if problems := content.IsLabelValue(taint.Value); len(problems) > 0 {
			t.Errorf("taint value %q: %v", taint.Value, problems)
		}
	}
	if expected := []string{corev1.TaintNodeOutOfService, taintPrefix + "spot-itn", taintPrefix + "rebalance-recommendation"}; !slices.Equal(keys, expected) {
		t.Errorf("got taints %v, expected %v", keys, expected)
	}
	if !node.Unschedulable || !node.IsDraining() || node.Owner != allOptions.Owner || node.Labels.Get(corev1.LabelNodeExcludeBalancers) != "aws-node-termination-handler" {
		t.Errorf("a mark is missing from %+v", node)
	}
	if patch := allOptions.BuildPatch(&node, allMarks); !patch.IsEmpty() {
		t.Errorf("got a second patch %+v", patch)
	}
}

func TestOnlyOwnMarksAreRemoved(t *testing.T) {
	for name, before := range map[string]cluster.Node{
		"an unmarked Node": {Taints: []corev1.Taint{{Key: "dedicated"}}},
		"somebody else's marks": {
			Unschedulable: true, Labels: corev1.LabelNodeExcludeBalancers + "=theirs,",
			Taints: []corev1.Taint{{Key: taintPrefix + "spot-itn", Value: "theirs"}, {Key: corev1.TaintNodeOutOfService}},
		},
	} {
		if after := applyMarks(applyMarks(before, allMarks), Marks{}); !reflect.DeepEqual(after, before) {
			t.Errorf("%s: got %+v, expected %+v", name, after, before)
		}
	}
}

func TestAnotherInstallationsOwnerIsReplacedOnlyWithTheRecord(t *testing.T) {
	node := applyMarks(cluster.Node{}, allMarks)
	node.Owner = "other/spotdrain"
	if patch := allOptions.BuildPatch(&node, allMarks); !patch.IsEmpty() {
		t.Errorf("got patch %+v, which the other installation would undo", patch)
	}
	node.Record = "older record"
	if owner := applyMarks(node, allMarks).Owner; owner != allOptions.Owner {
		t.Errorf("got owner %q with a new record", owner)
	}
}

func TestFalseExclusionLabelIsReplacedAndRestored(t *testing.T) {
	for value, expected := range map[string]string{"false": "aws-node-termination-handler", "0": "aws-node-termination-handler", "true": "true", "": ""} {
		before := cluster.Node{Labels: cluster.NewLabels(map[string]string{corev1.LabelNodeExcludeBalancers: value})}
		node := applyMarks(before, allMarks)
		if actual := node.Labels.Get(corev1.LabelNodeExcludeBalancers); actual != expected || !allOptions.BuildPatch(&node, allMarks).IsEmpty() {
			t.Errorf("%q: got %q during the drain, expected %q and no second patch", value, actual, expected)
		}
		if after := applyMarks(node, Marks{}); after.Labels != before.Labels {
			t.Errorf("%q: got labels %q after the drain", value, after.Labels)
		}
	}
}
