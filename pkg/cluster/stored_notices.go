package cluster

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// StoredNoticesAnnotation is on an installation's Lease while it has notices that are not on a Node.
const StoredNoticesAnnotation = "spotdrain/stored-notices"

func (c *Client) GetLease(ctx context.Context, name types.NamespacedName) (*coordinationv1.Lease, error) {
	var lease coordinationv1.Lease
	return &lease, send(ctx, newGetRequest(c.coordination, "leases", name), lease.Unmarshal)
}

// UpdateStoredNotices replaces StoredNoticesAnnotation with edit's result. It
// sends an update and not a patch, since RBAC grants what the election needs.
func (c *Client) UpdateStoredNotices(ctx context.Context, name types.NamespacedName, edit func(text string) string) error {
	lease, err := c.GetLease(ctx, name)
	if err != nil {
		return err
	}
	old := lease.Annotations[StoredNoticesAnnotation]
	switch text := edit(old); text {
	case old:
		return nil
	case "":
		delete(lease.Annotations, StoredNoticesAnnotation)
	default:
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, StoredNoticesAnnotation, text)
	}
	return send(ctx, c.coordination.Put().Namespace(name.Namespace).Resource("leases").Name(name.Name).Body(lease), nil)
}
