// Package cluster is spotdrain's view of Kubernetes: watches that reduce each
// object to a compact struct on arrival, and the requests that spotdrain makes.
// Cached objects are never modified.
package cluster

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// The keys that spotdrain reads and writes.
const (
	RecordAnnotation       = "spotdrain/notice"
	OwnerAnnotation        = "spotdrain/owner"
	conditionAnnotation    = "spotdrain/condition-notice"
	ReleasedAnnotation     = "spotdrain/released"
	ReplaceAnnotation      = "spotdrain/replace-first"
	OnDeadlineAnnotation   = "spotdrain/on-deadline"
	machineAnnotation      = "cluster.x-k8s.io/machine"
	doNotDisruptAnnotation = "karpenter.sh/do-not-disrupt"
	safeToEvictAnnotation  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	ConditionType          = "SpotDrain"

	// LabelPrefix starts the Node labels that say which marks spotdrain set. The
	// NodeRestriction admission plugin keeps kubelets from writing them.
	LabelPrefix = "spotdrain.node-restriction.kubernetes.io/"
	// DrainLabel is on every Node that is being drained.
	DrainLabel = LabelPrefix + "drain"
	// InstanceLabel holds the instance of a marked Node whose providerID names none.
	InstanceLabel = LabelPrefix + "instance"
)

// Meta identifies one version of an object.
type Meta struct {
	Namespace, Name string
	UID             types.UID
	// Version is the resourceVersion, which increases with each change.
	Version uint64
}

func newMeta(obj metav1.Object) Meta {
	version, _ := strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
	return Meta{obj.GetNamespace(), obj.GetName(), obj.GetUID(), version}
}

func (m *Meta) getMeta() *Meta { return m }

// String returns namespace/name, or the name of a Node.
func (m *Meta) String() string { return strings.TrimPrefix(m.Namespace+"/"+m.Name, "/") }

type Node struct {
	Meta
	ProviderID string
	// Instance is empty unless the Node is known to be an EC2 instance.
	Instance       notice.InstanceID
	InstanceSource InstanceSource
	Created        time.Time
	Labels         Labels
	Taints         []corev1.Taint
	// Record and Owner are the values of RecordAnnotation and OwnerAnnotation.
	Record, Owner string
	// UnwrittenRecord holds the urgent notices of a Node whose patch keeps failing.
	// It exists only in this process; see Cache.SetUnwrittenRecord.
	UnwrittenRecord string
	Condition       Condition
	Agent           AgentCondition
	BootID          string
	// ReadyChangedAt is when the Ready condition last changed, in Unix seconds.
	ReadyChangedAt int64
	Allocatable    Allocatable

	InternalIP, ExternalIP, ExternalDNS string

	// VolumeCount is the length of status.volumesAttached.
	VolumeCount int

	Unschedulable, Ready, Deleting bool
	// Unreachable is set if the Ready condition is Unknown: the kubelet has stopped reporting.
	Unreachable bool
	// ClusterAPI is set if the Node belongs to a Cluster API Machine.
	ClusterAPI bool
}

// IsDisruptedByKarpenter reports whether Karpenter is deleting the Node, and so drains it too.
func (n *Node) IsDisruptedByKarpenter() bool {
	return n.Deleting && n.Labels.Has("karpenter.sh/nodepool") || slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool { return t.Key == "karpenter.sh/disrupted" })
}

// isLoadBalancerTarget reports whether load balancers use the Node, and will go on doing so.
func (n *Node) isLoadBalancerTarget() bool {
	return n != nil && n.Ready && !n.Deleting && !n.IsDraining() && !n.IsExcludedFromLoadBalancers()
}

// IsExcludedFromLoadBalancers reads the exclusion label as Kubernetes' service
// controller does: any value but a false one excludes the Node.
func (n *Node) IsExcludedFromLoadBalancers() bool {
	value, found := n.Labels.Lookup(corev1.LabelNodeExcludeBalancers)
	if !found {
		return false
	}
	excluded, err := strconv.ParseBool(value)
	return excluded || err != nil
}

// HasDrainLabel reports whether the Node is marked for a drain.
func (n *Node) HasDrainLabel() bool { return n.Labels.Has(DrainLabel) }

// IsDraining reports whether the Node is being drained, even if it cannot be marked.
func (n *Node) IsDraining() bool { return n.UnwrittenRecord != "" || n.HasDrainLabel() }

// IsMarked reports whether the Node has any label, annotation or condition of spotdrain's, or should have.
func (n *Node) IsMarked() bool {
	return n.Record != "" || n.UnwrittenRecord != "" || n.Owner != "" || n.Condition != Condition{} || strings.Contains(string(n.Labels), LabelPrefix)
}

// Reason is the reason of a SpotDrain condition.
type Reason string

// The reasons. All but the first two go with status True.
const (
	Scheduled Reason = "Scheduled"
	Waiting   Reason = "Waiting"
	Cordoned  Reason = "Cordoned"
	Draining  Reason = "Draining"
	Blocked   Reason = "Blocked"
	Drained   Reason = "Drained"
	Overdue   Reason = "Overdue"
)

// IsFinal reports whether the reason is one that a drain ends with.
func (r Reason) IsFinal() bool { return r == Cordoned || r == Drained || r == Overdue }

var Reasons = []Reason{Scheduled, Waiting, Cordoned, Draining, Blocked, Drained, Overdue}

// Condition is a Node's SpotDrain condition. The zero value means none.
type Condition struct {
	Reason  Reason
	Message string
	// NoticeKey identifies the notice that it is about. It is stored in an annotation.
	NoticeKey string
}

type VolumeAttachment struct {
	Meta
	NodeName string
	// VolumeName names the PersistentVolume. It is empty for an in-line volume.
	VolumeName string
}

func newVolumeAttachment(a *storagev1.VolumeAttachment) *VolumeAttachment {
	return &VolumeAttachment{newMeta(a), a.Spec.NodeName, ptr.Deref(a.Spec.Source.PersistentVolumeName, "")}
}

type Pod struct {
	Meta
	NodeName     string
	GenerateName string
	Labels       Labels
	Controller   Controller
	// DaemonSet is the name of the pod's controller, if that is a DaemonSet.
	DaemonSet string
	// ReplicaSet is the UID of the pod's controller, if that is a ReplicaSet or a ReplicationController.
	ReplicaSet types.UID
	// Claims holds the names of its PersistentVolumeClaims, each ending in a space.
	Claims string
	// Release is set while the pod is released from its ReplicaSet.
	Release    *Release
	Scheduling SchedulingSpec
	// SchedulerMessage says why the pod is Unschedulable.
	SchedulerMessage Text
	// CreationTimestamp is in Unix seconds.
	CreationTimestamp int64
	// GraceSeconds is the pod's own grace period, in seconds.
	GraceSeconds int64
	// DeletionTimestamp is when a terminating pod's grace ends, in Unix seconds.
	DeletionTimestamp int64
	// OnDeadline is what OnDeadlineAnnotation asks for.
	OnDeadline OnDeadline

	Ready, Pending, Finished, Unschedulable bool
	Controlled, Mirror, EmptyDir, Critical  bool
	// InlineEBSVolume is set if it has an in-line EBS volume, which one Node at a time can use.
	InlineEBSVolume bool
	// WideAntiAffinity is set if its required anti-affinity reaches beyond its
	// own Node, so that it may keep its replacement from being scheduled.
	WideAntiAffinity bool
	Spread           Spread
	// ToleratesCordon is set if it can be scheduled to a cordoned Node.
	ToleratesCordon bool
	// OptedOut is set if ReplaceAnnotation is false on it.
	OptedOut bool
	// Job is set if its controller is a Job, and DoNotDisrupt if an annotation asks autoscalers not to evict it.
	Job, DoNotDisrupt bool
}

// Spread is a pod's hard topology spread over domains wider than a Node.
type Spread uint8

// The kinds of spread, least restrictive first.
const (
	NoHardSpread Spread = iota
	// SpreadByRevision has HashLabel in matchLabelKeys, so it ignores a pod that has lost that label.
	SpreadByRevision
	SpreadAcrossRevisions
)

// IsTerminating reports whether the pod has a deletion timestamp.
func (p *Pod) IsTerminating() bool { return p.DeletionTimestamp != 0 }

// IsReleased reports whether the pod is released and has yet to be evicted or restored.
func (p *Pod) IsReleased() bool { return p.Release != nil && !p.IsTerminating() }

// GetTerminationDeadline is when a terminating pod counts as terminated, even if
// a finalizer keeps its object. The extra second covers the rounding of the deletion time.
func (p *Pod) GetTerminationDeadline() time.Time { return time.Unix(p.DeletionTimestamp+1, 0) }

// IsTerminated reports whether the pod is past its deletion time.
func (p *Pod) IsTerminated(now time.Time) bool {
	return p.IsTerminating() && !now.Before(p.GetTerminationDeadline())
}

// OnDeadline is what happens to a pod that is still blocked at its eviction deadline.
type OnDeadline uint8

// The choices. Unset leaves it to the daemon's setting.
const (
	Unset OnDeadline = iota
	Wait
	Delete
)

// ParseOnDeadline returns Unset for anything but "wait" and "delete".
func ParseOnDeadline(s string) OnDeadline {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "wait":
		return Wait
	case "delete":
		return Delete
	default:
		return Unset
	}
}

// AgentCondition is what a Node's agent has written. Report is for notice.DecodeAgentReport.
type AgentCondition struct {
	Reason notice.AgentReason
	Report string
}
