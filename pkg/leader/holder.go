package leader

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/spotdrain/spotdrain/pkg/workers"
)

// takeoverTimeout is how long a standby may take to acquire a released lease.
const takeoverTimeout = 2 * time.Second

// GetActiveHolder returns the identity of the replica that is renewing lease, or
// "". Like a standby it compares no clocks, so it takes leaseDuration to rule
// out a holder that has crashed.
func GetActiveHolder(ctx context.Context, config *rest.Config, lease types.NamespacedName) (string, error) {
	client, err := newLeaseClient(config)
	if err != nil {
		return "", err
	}
	var firstRenewal *metav1.MicroTime
	for start := time.Now(); time.Since(start) < leaseDuration; workers.Sleep(ctx, retryPeriod/4) {
		current, err := client.Leases(lease.Namespace).Get(ctx, lease.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return "", nil
		case err != nil:
			return "", err
		case ptr.Deref(current.Spec.HolderIdentity, "") == "":
			if time.Since(start) > takeoverTimeout {
				return "", nil
			}
		case firstRenewal == nil:
			firstRenewal = current.Spec.RenewTime
		case !firstRenewal.Equal(current.Spec.RenewTime):
			return *current.Spec.HolderIdentity, nil
		}
	}
	return "", nil
}
