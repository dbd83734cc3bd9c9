package leader

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// LeaseHooks share the election's requests.
type LeaseHooks struct {
	// Observe is called with the Lease about once a second, and Annotate before each write of it.
	Observe, Annotate func(*coordinationv1.Lease)
}

// observedLeases passes on each Lease that the election reads or renews. That
// replaces a watch, which RBAC does not grant.
type observedLeases struct {
	coordinationv1client.LeaseInterface
	LeaseHooks
}

// Leases implements coordinationv1client.LeasesGetter for the one namespace.
func (o observedLeases) Leases(string) coordinationv1client.LeaseInterface { return o }

func (o observedLeases) Get(ctx context.Context, name string, options metav1.GetOptions) (*coordinationv1.Lease, error) {
	return o.observeResponse(o.LeaseInterface.Get(ctx, name, options))
}

func (o observedLeases) Update(ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	o.Annotate(lease)
	return o.observeResponse(o.LeaseInterface.Update(ctx, lease, options))
}

func (o observedLeases) Create(ctx context.Context, lease *coordinationv1.Lease, options metav1.CreateOptions) (*coordinationv1.Lease, error) {
	o.Annotate(lease)
	return o.LeaseInterface.Create(ctx, lease, options)
}

func (o observedLeases) observeResponse(lease *coordinationv1.Lease, err error) (*coordinationv1.Lease, error) {
	if err == nil {
		o.Observe(lease)
	}
	return lease, err
}
