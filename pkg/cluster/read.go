package cluster

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// SelectByName returns the options that list one object. RBAC grants no get on Nodes.
func SelectByName(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
}

// Ping asks the API server whether it is ready.
func (c *Client) Ping(ctx context.Context) error {
	return send(ctx, c.nodes.client.Get().AbsPath("/readyz"), nil)
}

// RefreshNodes lists the matching Nodes live, and stores them in the cache.
func (c *Client) RefreshNodes(ctx context.Context, options metav1.ListOptions) ([]*Node, error) {
	nodes, _, err := c.nodes.list(ctx, options)
	for _, node := range nodes {
		c.nodes.store.Refresh(node)
	}
	return nodes, err
}

// ListLivePods lists the pods on a Node without the cache.
func (c *Client) ListLivePods(ctx context.Context, nodeName string) ([]*Pod, error) {
	pods, _, err := c.pods.list(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
	return pods, err
}

func (c *Client) DaemonSetExists(ctx context.Context, name types.NamespacedName) (bool, error) {
	err := send(ctx, newGetRequest(c.replicaSets.client, "daemonsets", name), nil)
	return err == nil, ignoreNotFound(err)
}

// HasRecentScaleUp reports whether the cluster autoscaler has ordered a node
// for any pod within the last period.
func (c *Client) HasRecentScaleUp(ctx context.Context, period time.Duration) (bool, error) {
	var events corev1.EventList
	err := send(ctx, c.pods.client.Get().Resource("events").Param("fieldSelector", "reason=TriggeredScaleUp").Param("limit", "500"), events.Unmarshal)
	// More than one page of them is evidence enough.
	return events.Continue != "" || slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
		return time.Since(e.LastTimestamp.Time) < period || time.Since(e.EventTime.Time) < period
	}), err
}

// Namespace is what a drain needs of a namespace and its Services.
type Namespace struct {
	OptedOut bool
	// hashSelectors are the Service selectors that include HashLabel.
	hashSelectors []labels.Selector
	// localSelectors are those of the Services with externalTrafficPolicy Local.
	localSelectors []labels.Selector
}

// SelectsOnHash reports whether a Service would stop selecting pod without its HashLabel.
func (n Namespace) SelectsOnHash(pod *Pod) bool {
	return matchesAny(n.hashSelectors, pod)
}

// ServesLocalTraffic reports whether load balancers reach pod only through its own Node.
func (n Namespace) ServesLocalTraffic(pod *Pod) bool { return matchesAny(n.localSelectors, pod) }

func matchesAny(selectors []labels.Selector, pod *Pod) bool {
	return slices.ContainsFunc(selectors, func(selector labels.Selector) bool { return selector.Matches(pod.Labels) })
}

// GetNamespace reads a namespace and its Services.
func (c *Client) GetNamespace(ctx context.Context, name types.NamespacedName) (Namespace, error) {
	var namespace corev1.Namespace
	var services corev1.ServiceList
	err := send(ctx, newGetRequest(c.pods.client, "namespaces", name), namespace.Unmarshal)
	if err == nil {
		err = send(ctx, c.pods.client.Get().Namespace(name.Name).Resource("services"), services.Unmarshal)
	}
	result := Namespace{OptedOut: hasOptOut(&namespace)}
	for _, service := range services.Items {
		if _, ok := service.Spec.Selector[HashLabel]; ok {
			result.hashSelectors = append(result.hashSelectors, labels.SelectorFromSet(service.Spec.Selector))
		}
		if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && len(service.Spec.Selector) > 0 {
			result.localSelectors = append(result.localSelectors, labels.SelectorFromSet(service.Spec.Selector))
		}
	}
	return result, err
}

// IsClaimShared reports whether two Nodes can use a PersistentVolumeClaim at once.
func (c *Client) IsClaimShared(ctx context.Context, name types.NamespacedName) (bool, error) {
	var claim corev1.PersistentVolumeClaim
	err := send(ctx, newGetRequest(c.pods.client, "persistentvolumeclaims", name), claim.Unmarshal)
	modes := claim.Spec.AccessModes
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}), ignoreNotFound(err)
}

func newGetRequest(client rest.Interface, resource string, name types.NamespacedName) *rest.Request {
	return client.Get().NamespaceIfScoped(name.Namespace, name.Namespace != "").Resource(resource).Name(name.Name)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
