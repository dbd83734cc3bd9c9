package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// GetWorkload reads a ReplicaSet and its workload live. A released pod may
// outlive its ReplicaSet, so the workload is read even if that is missing.
func (c *Client) GetWorkload(ctx context.Context, ref ReplicaSetRef) (Workload, error) {
	replicaSets := c.replicaSets
	if ref.WorkloadKind == KindDeploymentConfig {
		replicaSets.client, replicaSets.name, replicaSets.decode = c.pods.client, "replicationcontrollers", newDecoder(newReplicationController)
	}
	replicaSet, err := replicaSets.get(ctx, ref.NamespacedName)
	if apierrors.IsNotFound(err) {
		name, _, _ := strings.CutLast(ref.Name, "-")
		replicaSet = &ReplicaSet{Owner: WorkloadRef{Kind: ref.WorkloadKind, Name: name}}
	} else if err != nil || replicaSet.Owner.Kind != ref.WorkloadKind {
		return Workload{}, err
	}
	spec, err := c.getWorkloadSpec(ctx, ref.WorkloadKind, types.NamespacedName{Namespace: ref.Namespace, Name: replicaSet.Owner.Name})
	// An owner reference to any other UID would have the released pod collected.
	if replicaSet.Owner.UID != "" && replicaSet.Owner.UID != spec.Ref.UID {
		spec = WorkloadSpec{}
	}
	return Workload{spec, replicaSet.ReplicaSetStatus}, ignoreNotFound(err)
}

// customWorkload has the fields that a drain needs of a workload that is read as JSON.
type customWorkload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32
		Strategy struct {
			Type                  string
			Canary, RollingParams struct{ MaxSurge *intstr.IntOrString }
		}
	}
}

func (c *Client) getWorkloadSpec(ctx context.Context, kind WorkloadKind, name types.NamespacedName) (WorkloadSpec, error) {
	if kind == KindDeployment {
		deployment, err := c.deployments.get(ctx, name)
		return ptr.Deref(deployment, Deployment{}).WorkloadSpec, err
	}
	w, err := c.getCustomWorkload(ctx, workloadTypes[kind].apiVersion, workloadTypes[kind].resource, name)
	if err != nil {
		return WorkloadSpec{}, err
	}
	// Both kinds default to 25%, and a blue-green Rollout runs two full sets anyway.
	strategy := w.Spec.Strategy
	maxSurge := cmp.Or(strategy.Canary.MaxSurge, strategy.RollingParams.MaxSurge, new(intstr.FromString("25%")))
	if strategy.Type != "" && strategy.Type != "Rolling" {
		maxSurge = nil
	}
	return newWorkloadSpec(kind, &w, w.Spec.Replicas, maxSurge), nil
}

func (c *Client) getCustomWorkload(ctx context.Context, apiVersion, resource string, name types.NamespacedName) (w customWorkload, _ error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	request := newGetRequest(c.pods.client, resource, name)
	if apiVersion != "v1" {
		request.AbsPath("/apis", apiVersion)
	}
	body, err := request.SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).DoRaw(ctx)
	err = cmp.Or(err, json.Unmarshal(body, &w))
	return w, err
}
