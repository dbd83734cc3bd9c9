package cluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// scalableResources maps the apiVersion and kind of an owner with spec.replicas to its resource.
var scalableResources = map[string]string{
	"apps/v1 Deployment":                    "deployments",
	"apps/v1 StatefulSet":                   "statefulsets",
	"apps/v1 ReplicaSet":                    "replicasets",
	"v1 ReplicationController":              "replicationcontrollers",
	"argoproj.io/v1alpha1 Rollout":          "rollouts",
	"apps.openshift.io/v1 DeploymentConfig": "deploymentconfigs",
}

// Scale is an owner's identity and desired count. It is zero if the owner has been deleted.
type Scale struct {
	UID      types.UID
	Replicas int
}

// GetScale reads the result of Pod.GetOwner live.
func (c *Client) GetScale(ctx context.Context, owner corev1.ObjectReference) (Scale, error) {
	resource := scalableResources[owner.APIVersion+" "+owner.Kind]
	if resource == "" {
		return Scale{}, fmt.Errorf("the desired count of a %q is unknown", owner.Kind)
	}
	w, err := c.getCustomWorkload(ctx, owner.APIVersion, resource, types.NamespacedName{Namespace: owner.Namespace, Name: owner.Name})
	if err != nil || w.DeletionTimestamp != nil {
		return Scale{}, ignoreNotFound(err)
	}
	return Scale{w.UID, int(ptr.Deref(w.Spec.Replicas, 1))}, nil
}
