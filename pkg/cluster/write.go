package cluster

import (
	"context"
	"encoding/json"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// NodePatch is a change to a Node. A nil field is left alone, and a nil map
// value removes its key.
type NodePatch struct {
	Labels        map[string]*string
	Annotations   map[string]*string
	Unschedulable *bool
	Taints        *[]corev1.Taint
}

// IsEmpty reports whether the patch changes nothing.
func (p NodePatch) IsEmpty() bool {
	return len(p.Labels)+len(p.Annotations) == 0 && p.Unschedulable == nil && p.Taints == nil
}

// patch is the body of every patch that spotdrain sends.
type patch struct {
	Metadata struct {
		UID             types.UID          `json:"uid"`
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
		OwnerReferences []ownerPatch       `json:"ownerReferences,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool           `json:"unschedulable,omitempty"`
		Taints        *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
	Status struct {
		Conditions []conditionPatch `json:"conditions"`
	} `json:"status,omitzero"`
}

type ownerPatch struct {
	metav1.OwnerReference
	Directive string `json:"$patch,omitempty"`
}

type conditionPatch struct {
	corev1.NodeCondition
	// LastTransitionTime shadows the embedded field, whose zero value would clear the stored time.
	LastTransitionTime metav1.Time `json:"lastTransitionTime,omitzero"`
	Directive          string      `json:"$patch,omitempty"`
}

// sendPatch patches target. The UID makes it fail if another object has taken the name.
func (r resource[T]) sendPatch(ctx context.Context, p *patch, patchType types.PatchType, target *Meta, subresource ...string) error {
	p.Metadata.UID = target.UID
	body, _ := json.Marshal(p) // These types cannot fail to encode.
	_, err := r.sendAndStore(ctx, r.client.Patch(patchType).NamespaceIfScoped(target.Namespace, target.Namespace != "").
		Resource(r.name).Name(target.Name).SubResource(subresource...).Param("fieldManager", "spotdrain").Body(body))
	return err
}

// PatchNode applies a change, provided that the Node is still at n's version.
func (c *Client) PatchNode(ctx context.Context, n *Node, change NodePatch) error {
	var p patch
	p.Metadata.ResourceVersion = strconv.FormatUint(n.Version, 10)
	p.Metadata.Labels, p.Metadata.Annotations = change.Labels, change.Annotations
	p.Spec.Unschedulable, p.Spec.Taints = change.Unschedulable, change.Taints
	return c.nodes.sendPatch(ctx, &p, types.MergePatchType, &n.Meta)
}

// getStatus returns the status of a condition with the reason, or "" for no condition.
func (r Reason) getStatus() corev1.ConditionStatus {
	switch r {
	case "":
		return ""
	case Scheduled, Waiting:
		return corev1.ConditionFalse
	default:
		return corev1.ConditionTrue
	}
}

// SetCondition writes a Node's SpotDrain condition, or removes it. Its
// lastTransitionTime changes only if its status differs from that in n.
func (c *Client) SetCondition(ctx context.Context, n *Node, condition Condition) error {
	change := conditionPatch{
		Type: ConditionType, Status: condition.Reason.getStatus(), Reason: string(condition.Reason), Message: condition.Message,
		LastHeartbeatTime: metav1.Now(),
	}
	if condition.Reason == "" {
		change.Directive = "delete"
	} else if change.Status != n.Condition.Reason.getStatus() {
		change.LastTransitionTime = change.LastHeartbeatTime
	}
	var p patch
	p.Status.Conditions = []conditionPatch{change}
	if p.Metadata.Annotations = map[string]*string{conditionAnnotation: nil}; condition.NoticeKey != "" {
		p.Metadata.Annotations[conditionAnnotation] = &condition.NoticeKey
	}
	return c.nodes.sendPatch(ctx, &p, types.StrategicMergePatchType, &n.Meta, "status")
}

// RemoveAgentCondition removes the condition of a Node's agent.
func (c *Client) RemoveAgentCondition(ctx context.Context, n *Node) error {
	var p patch
	p.Status.Conditions = []conditionPatch{{Type: notice.AgentConditionType, Directive: "delete"}}
	return c.nodes.sendPatch(ctx, &p, types.StrategicMergePatchType, &n.Meta, "status")
}

func (c *Client) Evict(ctx context.Context, pod *Pod, graceSeconds int64) error {
	eviction := &policyv1.Eviction{Namespace: pod.Namespace, Name: pod.Name, DeleteOptions: newDeleteOptions(pod, graceSeconds)}
	return send(ctx, c.pdbs.client.Post().AbsPath("/api/v1/namespaces", pod.Namespace, "pods", pod.Name, "eviction").Body(eviction), nil)
}

// Delete deletes a pod without regard to its PodDisruptionBudget.
func (c *Client) Delete(ctx context.Context, pod *Pod, graceSeconds int64) error {
	return send(ctx, c.pods.client.Delete().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Body(newDeleteOptions(pod, graceSeconds)), nil)
}

func (c *Client) CreateEvent(ctx context.Context, event *corev1.Event) error {
	return send(ctx, c.pods.client.Post().Namespace(event.Namespace).Resource("events").Body(event), nil)
}

func newDeleteOptions(pod *Pod, graceSeconds int64) *metav1.DeleteOptions {
	return &metav1.DeleteOptions{GracePeriodSeconds: &graceSeconds, Preconditions: &metav1.Preconditions{UID: &pod.UID}}
}
