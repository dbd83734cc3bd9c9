// Package leader elects the one replica that evicts.
package leader

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// A standby reads the lease every 0.8 to 1.76 s. It therefore takes over
// within 2 s of a clean stop, and within 11 s and two reads of a crash.
const (
	leaseDuration = 11 * time.Second
	renewDeadline = 8 * time.Second
	retryPeriod   = 800 * time.Millisecond
	// requestTimeout leaves time within renewDeadline to repeat a request that hangs.
	requestTimeout = 3 * time.Second
)

// newLeaseClient returns a client of its own, so that no rate limit can delay a renewal.
func newLeaseClient(config *rest.Config) (*coordinationv1client.CoordinationV1Client, error) {
	config = rest.CopyConfig(config)
	// A dialer gives it its own connection, on which no backlog of watch events can delay a response.
	config.Dial = new(net.Dialer).DialContext
	config.QPS, config.Timeout = -1, requestTimeout
	return coordinationv1client.NewForConfig(config)
}

// Run takes part in the election until ctx ends. Each time it wins it calls lead, with
// a context that ends when the lease is lost; it then takes part again.
func Run(ctx context.Context, config *rest.Config, lease types.NamespacedName, identity string, hooks LeaseHooks, lead func(context.Context)) error {
	client, err := newLeaseClient(config)
	if err != nil {
		return fmt.Errorf("setting up leader election: %w", err)
	}
	newLock := func() resourcelock.Interface {
		return &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: lease.Namespace, Name: lease.Name},
			Client:     observedLeases{client.Leases(lease.Namespace), hooks},
			LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		}
	}
	for ctx.Err() == nil && err == nil {
		err = runTerm(ctx, newLock(), lead)
	}
	releaseLease(context.WithoutCancel(ctx), newLock())
	return err
}

// releaseLease releases the lease if this replica holds it. client-go's ReleaseOnCancel would
// also try that after failing to renew, and keep it leading while it waits.
func releaseLease(ctx context.Context, lock resourcelock.Interface) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if held, _, err := lock.Get(ctx); err == nil && held.HolderIdentity == lock.Identity() {
		held.HolderIdentity, held.LeaseDurationSeconds = "", 1
		_ = lock.Update(ctx, *held) // If it fails, the lease expires.
	}
}

// runTerm waits to win the election, and returns when the term is over.
func runTerm(ctx context.Context, lock resourcelock.Interface, lead func(context.Context)) error {
	ctx, stepDown := context.WithCancel(ctx)
	defer stepDown()
	f := &fence{Interface: lock, endTerm: stepDown}
	var won atomic.Bool
	var elector *leaderelection.LeaderElector
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: f, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { won.Store(true); lead(context.WithValue(term, fenceKey{}, f)) },
			OnStoppedLeading: func() {},
			// client-go would keep leading for renewDeadline after it has seen a successor.
			OnNewLeader: func(string) {
				if won.Load() && !elector.IsLeader() {
					stepDown()
				}
			},
		},
	})
	if err != nil {
		return fmt.Errorf("setting up leader election: %w", err)
	}
	elector.Run(ctx)
	return nil
}
