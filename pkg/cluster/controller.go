package cluster

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Controller is a pod's controlling owner reference, written as "kind/name uid
// apiVersion" so that sibling pods share its memory. It is empty for no controller.
type Controller string

func NewController(apiVersion, kind, name string, uid types.UID) Controller {
	return Controller(kind + "/" + name + " " + string(uid) + " " + apiVersion)
}

// decodeController reads an encoded OwnerReference.
func decodeController(owner message) Controller {
	text := make(message, 0, 256)
	text = append(append(text, owner.getField(1)...), '/') // kind
	text = append(append(text, owner.getField(3)...), ' ') // name
	text = append(append(text, owner.getField(4)...), ' ') // uid
	return Controller(append(text, owner.getField(5)...).intern())
}

// GetOwnerKey returns the key of the replicas that the pod is one of. It is
// GetWorkloadKey, extended to every controller that recreates its pods on other Nodes.
func (p *Pod) GetOwnerKey() (WorkloadKey, bool) {
	if key, ok := p.GetWorkloadKey(); ok {
		return key, true
	}
	kindAndName, _, _ := strings.Cut(string(p.Controller), " ")
	return WorkloadKey{Namespace: p.Namespace, Name: kindAndName}, p.Controller != "" && !p.Job && !p.Mirror && p.DaemonSet == ""
}

// GetOwner returns the pod's workload, or else its controller, or else the pod
// itself. A workload's UID is known only if the pod is released.
func (p *Pod) GetOwner() corev1.ObjectReference {
	owner := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID}
	if key, ok := p.GetWorkloadKey(); ok && (p.ReplicaSet != "" || p.Release != nil) {
		kind, _ := p.GetWorkloadKind()
		if owner.APIVersion, owner.Kind, owner.Name, owner.UID = workloadTypes[kind].apiVersion, string(kind), key.Name, ""; p.Release != nil {
			owner.UID = p.Release.Owner.UID
		}
	} else if kindAndName, rest, ok := strings.Cut(string(p.Controller), " "); ok {
		uid, apiVersion, _ := strings.Cut(rest, " ")
		owner.Kind, owner.Name, _ = strings.Cut(kindAndName, "/")
		owner.APIVersion, owner.UID = apiVersion, types.UID(uid)
	}
	return owner
}
