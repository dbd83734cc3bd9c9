package cluster

import (
	"context"
	"unique"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// SchedulingSpec is the fields of a PodSpec that decide which Nodes can hold
// the pod. They stay encoded, because few drains need them, and the pods of one
// workload share one copy. Equal specs compare equal.
type SchedulingSpec struct{ encoded unique.Handle[string] }

// newSchedulingSpec filters an encoded PodSpec. A DaemonSet's pods each have
// their own affinity and never move, so only their requests are kept.
func newSchedulingSpec(spec message, requestsOnly bool) SchedulingSpec {
	kept := make([]byte, 0, 512)
	for number, f := range spec.fields {
		switch number {
		case 2, 20: // containers, initContainers
			container := make([]byte, 0, 256)
			for number, f := range f.fields {
				if number == 8 || number == 24 { // resources, restartPolicy
					container = appendField(container, number, f)
				}
			}
			kept = appendField(kept, number, container)
		case 32, 40: // overhead, resources
			kept = appendField(kept, number, f)
		case 7, 18, 22, 33: // nodeSelector, affinity, tolerations, topologySpreadConstraints
			if !requestsOnly {
				kept = appendField(kept, number, f)
			}
		}
	}
	return SchedulingSpec{newHandle(kept)}
}

// NewSchedulingSpec returns the SchedulingSpec of a pod that is not a DaemonSet's.
func NewSchedulingSpec(spec *corev1.PodSpec) SchedulingSpec {
	encoded, _ := spec.Marshal() // The type cannot fail to encode.
	return newSchedulingSpec(encoded, false)
}

// Decode returns a pod that has only these fields.
func (s SchedulingSpec) Decode() *corev1.Pod {
	var pod corev1.Pod
	_ = pod.Spec.Unmarshal(getHandleBytes(s.encoded)) // The API server encoded each field.
	return &pod
}

// Allocatable is a Node's status.allocatable, encoded as SchedulingSpec is.
type Allocatable struct{ encoded unique.Handle[string] }

func newAllocatable(status message) Allocatable {
	kept := make([]byte, 0, 256)
	for number, f := range status.fields {
		if number == 2 { // allocatable
			kept = appendField(kept, number, f)
		}
	}
	return Allocatable{newHandle(kept)}
}

func NewAllocatable(resources corev1.ResourceList) Allocatable {
	encoded, _ := (&corev1.NodeStatus{Allocatable: resources}).Marshal() // The type cannot fail to encode.
	return newAllocatable(encoded)
}

func (a Allocatable) Decode() corev1.ResourceList {
	var status corev1.NodeStatus
	_ = status.Unmarshal(getHandleBytes(a.encoded)) // The API server encoded each field.
	return status.Allocatable
}

// Text is a string that few objects have. It takes one word in those that do not.
type Text struct{ handle unique.Handle[string] }

func NewText(text string) Text { return Text{newHandle([]byte(text))} }

func (t Text) String() string { return string(getHandleBytes(t.handle)) }

func appendField(encoded []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(encoded, number, protowire.BytesType), content)
}

func newHandle(encoded []byte) (none unique.Handle[string]) {
	if len(encoded) == 0 {
		return none
	}
	return unique.Make(string(encoded))
}

func getHandleBytes(handle unique.Handle[string]) []byte {
	if handle == (unique.Handle[string]{}) {
		return nil
	}
	return []byte(handle.Value())
}

// GetClaimAffinity returns the Nodes that can use a claim's volume, or nil if any can.
func (c *Client) GetClaimAffinity(ctx context.Context, name types.NamespacedName) (*corev1.NodeSelector, error) {
	var claim corev1.PersistentVolumeClaim
	var volume corev1.PersistentVolume
	err := send(ctx, newGetRequest(c.pods.client, "persistentvolumeclaims", name), claim.Unmarshal)
	if err == nil && claim.Spec.VolumeName != "" {
		err = send(ctx, newGetRequest(c.pods.client, "persistentvolumes", types.NamespacedName{Name: claim.Spec.VolumeName}), volume.Unmarshal)
	}
	if volume.Spec.NodeAffinity == nil {
		return nil, err
	}
	return volume.Spec.NodeAffinity.Required, err
}
