package cluster

import (
	"context"
	"encoding/json"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	// statusAnnotation holds the leader's DaemonStatus on its Lease.
	statusAnnotation = "spotdrain/status"
	statusVersion    = 1
	// managedByLabel lets the commands find a Lease of any name.
	managedByLabel = "app.kubernetes.io/managed-by"
)

// DaemonStatus is what the leader tells the commands about itself.
type DaemonStatus struct {
	Version int `json:"v"`
	// Leader is its identity in the election. The status is ignored once another holds the Lease.
	Leader string `json:"leader"`
	// Settings holds, by flag name, those that the commands share and that are not at their default.
	Settings map[string]string `json:"settings,omitempty"`
	// QueueError is why its last poll failed, or empty.
	QueueError     string `json:"queueError,omitempty"`
	QueueResponded bool   `json:"queueResponded,omitempty"`
	// User lets the commands review the leader's permissions.
	User           User `json:"user"`
	EventsDisabled bool `json:"eventsDisabled,omitempty"`
}

// AnnotateLease puts the status on a Lease that is about to be written.
func (s DaemonStatus) AnnotateLease(lease *coordinationv1.Lease) {
	s.Version = statusVersion
	text, _ := json.Marshal(s) // The type cannot fail to encode.
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, statusAnnotation, string(text))
	metav1.SetMetaDataLabel(&lease.ObjectMeta, managedByLabel, "spotdrain")
}

// GetDaemonStatus returns the status of the Lease's present or last holder, or nil if it has published none.
func GetDaemonStatus(lease *coordinationv1.Lease) *DaemonStatus {
	var s DaemonStatus
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	if json.Unmarshal([]byte(lease.Annotations[statusAnnotation]), &s) != nil || s.Version != statusVersion || holder != "" && holder != s.Leader {
		return nil
	}
	return &s
}

// ListDaemonLeases lists the Leases, in every namespace, that have a DaemonStatus.
func (c *Client) ListDaemonLeases(ctx context.Context) ([]coordinationv1.Lease, error) {
	var leases coordinationv1.LeaseList
	err := send(ctx, c.coordination.Get().Resource("leases").Param("labelSelector", managedByLabel+"=spotdrain"), leases.Unmarshal)
	return leases.Items, err
}

func (c *Client) DeleteLease(ctx context.Context, name types.NamespacedName) error {
	return ignoreNotFound(send(ctx, c.coordination.Delete().Namespace(name.Namespace).Resource("leases").Name(name.Name), nil))
}

// ListNodeEvents lists the Events about Nodes that component has written.
func (c *Client) ListNodeEvents(ctx context.Context, component string) ([]corev1.Event, error) {
	var events corev1.EventList
	err := send(ctx, c.pods.client.Get().Namespace(metav1.NamespaceDefault).Resource("events").Param("fieldSelector", "involvedObject.kind=Node,source="+component), events.Unmarshal)
	return events.Items, err
}
