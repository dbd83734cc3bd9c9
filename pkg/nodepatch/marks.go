package nodepatch

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
	"github.com/spotdrain/spotdrain/pkg/record"
)

// Each mark that spotdrain sets comes with an ownership label under
// cluster.LabelPrefix. A mark without its label is never removed.
const (
	cordonLabel       = cluster.LabelPrefix + "cordon"
	exclusionLabel    = cluster.LabelPrefix + "exclude-from-load-balancers"
	outOfServiceLabel = cluster.LabelPrefix + "out-of-service"
	ownedValue        = "true"

	// VoluntarySelector selects the Nodes for which IsVoluntary is true.
	VoluntarySelector = cluster.DrainLabel + "=voluntary"
)

var drainLabelValues = map[record.Mode]string{record.Voluntary: "voluntary", record.Urgent: "urgent"}

// Marks is the desired state of a Node. The zero value removes every mark.
type Marks struct {
	// Record is the text of the notice annotation.
	Record string
	// Mode is below record.Voluntary if the Node is not to be drained.
	Mode record.Mode
	// Notices are those to taint the Node for.
	Notices []record.Entry
	// Owned sets the owner annotation.
	Owned bool
	// DeferTaints keeps the taints for Notices that are there, and adds none.
	DeferTaints                            bool
	ExcludeFromLoadBalancers, OutOfService bool
}

// IsVoluntary reports whether node is marked for a voluntary drain.
func IsVoluntary(node *cluster.Node) bool {
	return node.Labels.Get(cluster.DrainLabel) == drainLabelValues[record.Voluntary]
}

// IsOutOfService reports whether node has spotdrain's out-of-service taint.
func IsOutOfService(node *cluster.Node) bool { return node.Labels.Has(outOfServiceLabel) }

// IsExcluded reports whether spotdrain has excluded node from load balancers.
func IsExcluded(node *cluster.Node) bool { return node.Labels.Has(exclusionLabel) }

// IsTainted reports whether spotdrain has tainted node for a notice.
func IsTainted(node *cluster.Node) bool {
	return slices.ContainsFunc(nthcompat.Taints, func(name string) bool { return node.Labels.Has(cluster.LabelPrefix + name) })
}

// GetNodeStatus returns what a record's expiry depends on.
func GetNodeStatus(node *cluster.Node) record.NodeStatus {
	return record.NodeStatus{Ready: node.Ready, BootID: node.BootID, Uncordoned: !node.Unschedulable && node.Labels.Has(cordonLabel)}
}

// BuildPatch returns the one patch that gives node the desired marks. A mark
// that somebody else set is neither claimed nor removed.
func (o Options) BuildPatch(node *cluster.Node, desired Marks) cluster.NodePatch {
	b := patchBuilder{node: node}
	if !desired.Owned {
		o.Owner = ""
	} else if node.Owner != "" && desired.Record == node.Record {
		o.Owner = node.Owner // Two installations that select the Node must not take it from each other.
	}
	setKey(&b.Annotations, cluster.RecordAnnotation, node.Record, desired.Record)
	setKey(&b.Annotations, cluster.OwnerAnnotation, node.Owner, o.Owner)
	setKey(&b.Labels, cluster.DrainLabel, b.node.Labels.Get(cluster.DrainLabel), drainLabelValues[desired.Mode])
	var instance notice.InstanceID
	if node.InstanceSource != cluster.FromProviderID && (desired.Owned || desired.Record != "") {
		instance = node.Instance // A restart then needs no EC2 request to resume.
	}
	setKey(&b.Labels, cluster.InstanceLabel, node.Labels.Get(cluster.InstanceLabel), string(instance))
	draining := desired.Mode >= record.Voluntary
	if b.toggleMark(cordonLabel, draining, node.Unschedulable) {
		b.Unschedulable = new(draining)
	}
	b.toggleExclusion(draining && desired.ExcludeFromLoadBalancers)
	b.toggleTaint(outOfServiceLabel, draining && desired.OutOfService, corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute})
	for _, name := range nthcompat.Taints {
		i := slices.IndexFunc(desired.Notices, func(e record.Entry) bool { return nthcompat.GetNames(e.Kind).Taint == name })
		enabled := draining && i >= 0 && o.TaintEffect != "" && (!desired.DeferTaints || node.Labels.Has(cluster.LabelPrefix+name))
		if !enabled && !strings.Contains(string(node.Labels), name) {
			continue
		}
		taint := corev1.Taint{Key: nthcompat.Component + "/" + name, Effect: o.TaintEffect}
		if enabled {
			id := nthcompat.FormatEventID(desired.Notices[i].Kind, desired.Notices[i].ID)
			taint.Value = strings.TrimSuffix(id[:min(len(id), content.LabelValueMaxLength)], "-")
		}
		b.toggleTaint(cluster.LabelPrefix+name, enabled, taint)
	}
	return b.NodePatch
}

type patchBuilder struct {
	cluster.NodePatch
	node *cluster.Node
}

// toggleMark reports whether a mark must be set or removed, and updates its ownership label.
func (b *patchBuilder) toggleMark(ownershipLabel string, enabled, present bool) bool {
	owned := b.node.Labels.Has(ownershipLabel)
	if enabled && !present && !owned || !enabled && owned {
		b.toggleLabel(ownershipLabel, ownedValue, enabled)
	}
	return enabled && !present || !enabled && present && owned
}

func (b *patchBuilder) toggleLabel(key, value string, enabled bool) {
	if enabled {
		setKey(&b.Labels, key, "", value)
	} else {
		setKey(&b.Labels, key, value, "")
	}
}

// toggleExclusion sets or removes the load balancer label. If it replaces a
// value such as "false", the ownership label holds that until it is restored.
func (b *patchBuilder) toggleExclusion(enabled bool) {
	const key = corev1.LabelNodeExcludeBalancers
	if !b.toggleMark(exclusionLabel, enabled, b.node.IsExcludedFromLoadBalancers()) {
		return
	}
	switch current, saved := b.node.Labels.Get(key), b.node.Labels.Get(exclusionLabel); {
	case enabled:
		setKey(&b.Labels, key, current, nthcompat.Component)
		setKey(&b.Labels, exclusionLabel, saved, cmp.Or(current, saved, ownedValue))
	case saved == ownedValue:
		setKey(&b.Labels, key, nthcompat.Component, "")
	default:
		setKey(&b.Labels, key, nthcompat.Component, saved)
	}
}

func (b *patchBuilder) toggleTaint(ownershipLabel string, enabled bool, taint corev1.Taint) {
	hasKey := func(t corev1.Taint) bool { return t.Key == taint.Key }
	if !b.toggleMark(ownershipLabel, enabled, slices.ContainsFunc(b.node.Taints, hasKey)) {
		return
	}
	if b.Taints == nil {
		b.Taints = new(append([]corev1.Taint{}, b.node.Taints...))
	}
	if *b.Taints = slices.DeleteFunc(*b.Taints, hasKey); enabled {
		*b.Taints = append(*b.Taints, taint)
	}
}

// setKey adds a change to a merge patch if desired differs from current. An
// empty value removes the key.
func setKey(patch *map[string]*string, key, current, desired string) {
	if current == desired {
		return
	}
	if *patch == nil {
		*patch = map[string]*string{}
	}
	if (*patch)[key] = nil; desired != "" {
		(*patch)[key] = new(desired)
	}
}
