package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Permission is an RBAC permission that spotdrain uses.
type Permission struct {
	Verb, Group, Resource string
	// EffectIfMissing is empty if spotdrain cannot work without it.
	EffectIfMissing string
}

// String returns the permission as `kubectl auth can-i` takes it.
func (p Permission) String() string {
	return p.Verb + " " + strings.TrimSuffix(p.Resource+"."+p.Group, ".")
}

// IsWrite reports whether the permission is only needed to change something.
func (p Permission) IsWrite() bool {
	return p.Resource == "leases" || p.Verb != "get" && p.Verb != "list" && p.Verb != "watch"
}

const (
	noReplaceFirst      = "pods are evicted without starting their replacements first"
	noWatch             = "those objects are polled during a drain, which costs more requests"
	noDeploymentConfigs = "the pods of DeploymentConfigs are evicted without starting their replacements first"
	noElection          = "every replica acts as the leader, so run only one; a restart loses the notices from a FIFO queue that are not on a Node"
)

// Permissions lists every permission that spotdrain uses.
var Permissions = []Permission{
	{"list", "", "nodes", ""},
	{"watch", "", "nodes", ""},
	{"patch", "", "nodes", ""},
	{"list", "", "pods", ""},
	{"watch", "", "pods", ""},
	{"create", "", "pods/eviction", ""},
	{"list", "policy", "poddisruptionbudgets", ""},
	{"watch", "policy", "poddisruptionbudgets", ""},
	{"get", "apps", "daemonsets", ""},
	{"create", "", "events", "no Events are written"},
	{"patch", "", "nodes/status", "Nodes get no SpotDrain condition"},
	{"patch", "", "pods", noReplaceFirst},
	{"get", "apps", "replicasets", noReplaceFirst},
	{"get", "apps", "deployments", noReplaceFirst},
	{"get", "", "namespaces", noReplaceFirst},
	{"list", "", "services", noReplaceFirst},
	{"get", "", "persistentvolumeclaims", "pods with a claim are evicted without starting their replacements first, and hooks wait for the volumes of DaemonSets"},
	{"get", "", "persistentvolumes", "a voluntary drain takes every volume to be confined to its pod's zone"},
	{"delete", "", "pods", "on-deadline deletion does not work, and an interrupted eviction blocks its pod for two minutes"},
	{"list", "storage.k8s.io", "volumeattachments", "hooks wait only for the volumes that the Node's status lists"},
	{"list", "apps", "replicasets", noWatch},
	{"watch", "apps", "replicasets", noWatch},
	{"list", "apps", "deployments", noWatch},
	{"watch", "apps", "deployments", noWatch},
	{"watch", "storage.k8s.io", "volumeattachments", noWatch},
	{"get", "argoproj.io", "rollouts", "the pods of Argo Rollouts are evicted without starting their replacements first"},
	{"get", "apps.openshift.io", "deploymentconfigs", noDeploymentConfigs},
	{"get", "", "replicationcontrollers", noDeploymentConfigs},
	{"get", "apps", "statefulsets", "a StatefulSet that is scaled down during a drain is reported as not recovered"},
	{"list", "", "events", "pods wait for their replacements even in a Cluster API pool that cannot grow"},
	{"get", "coordination.k8s.io", "leases", noElection},
	{"create", "coordination.k8s.io", "leases", noElection},
	{"update", "coordination.k8s.io", "leases", noElection},
}

// User is an identity that the API server has authenticated.
type User struct {
	Name   string   `json:"name"`
	Groups []string `json:"groups,omitempty"`
}

// GetUser returns the client's own identity.
func (c *Client) GetUser(ctx context.Context) (User, error) {
	var review authenticationv1.SelfSubjectReview
	err := send(ctx, c.authentication.Post().Resource("selfsubjectreviews").Body(&review), review.Unmarshal)
	return User{review.Status.UserInfo.Username, review.Status.UserInfo.Groups}, err
}

func (c *Client) isAllowed(ctx context.Context, user *User, attributes *authorizationv1.ResourceAttributes) (bool, error) {
	if user == nil {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
		err := send(ctx, c.authorization.Post().Resource("selfsubjectaccessreviews").Body(review), review.Unmarshal)
		return review.Status.Allowed, err
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{ResourceAttributes: attributes, User: user.Name, Groups: user.Groups}}
	err := send(ctx, c.authorization.Post().Resource("subjectaccessreviews").Body(review), review.Unmarshal)
	return review.Status.Allowed, err
}

// ListMissingPermissions asks the API server which of Permissions user lacks. A nil user is the client's own.
func (c *Client) ListMissingPermissions(ctx context.Context, lease types.NamespacedName, user *User) ([]Permission, error) {
	var group errgroup.Group
	missing := make([]Permission, len(Permissions))
	for i, p := range Permissions {
		attributes := &authorizationv1.ResourceAttributes{Verb: p.Verb, Group: p.Group}
		if attributes.Resource, attributes.Subresource, _ = strings.Cut(p.Resource, "/"); p.Resource == "leases" {
			attributes.Namespace, attributes.Name = lease.Namespace, lease.Name
		}
		group.Go(func() error {
			allowed, err := c.isAllowed(ctx, user, attributes)
			if !allowed {
				missing[i] = p
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("checking permissions with the Kubernetes API server: %w", err)
	}
	return slices.DeleteFunc(missing, func(p Permission) bool { return p == Permission{} }), nil
}
