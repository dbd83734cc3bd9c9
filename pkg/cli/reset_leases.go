package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/leader"
	"github.com/spotdrain/spotdrain/pkg/noticestore"
)

// listLeases returns the Leases that own a Node, and the named one. Without a
// namespace, that is in the context's or in kube-system.
func (v *clusterView) listLeases(ctx context.Context, named types.NamespacedName) (leases []*coordinationv1.Lease, _ error) {
	owners := sets.New[types.NamespacedName]()
	for _, n := range v.listNodes() {
		// A kubelet can write the annotation.
		if namespace, name, _ := strings.Cut(n.Owner, "/"); len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0 {
			owners.Insert(types.NamespacedName{Namespace: namespace, Name: name})
		}
	}
	for name := range owners.Clone().Insert(types.NamespacedName{Namespace: cmp.Or(named.Namespace, v.namespace), Name: named.Name}, types.NamespacedName{Namespace: cmp.Or(named.Namespace, metav1.NamespaceSystem), Name: named.Name}) {
		switch lease, err := v.client.GetLease(ctx, name); {
		case err == nil:
			leases = append(leases, lease)
		case apierrors.IsNotFound(err), apierrors.IsForbidden(err) && !owners.Has(name):
		default:
			return nil, fmt.Errorf("reading the Lease %s, to rule out a running daemon: %w", name, err)
		}
	}
	return leases, nil
}

// requireNoLeader returns an error if a daemon is renewing one of leases, since it would undo a reset.
func requireNoLeader(ctx context.Context, target cluster.Target, leases []*coordinationv1.Lease) error {
	config, _, err := target.LoadConfig()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentChanges)
	for _, lease := range leases {
		group.Go(func() error {
			name := types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name}
			switch holder, err := leader.GetActiveHolder(ctx, config, name); {
			case holder != "":
				return fmt.Errorf("%s holds the Lease %s and would undo a reset; stop spotdrain first", holder, name)
			case err != nil:
				return fmt.Errorf("reading the Lease %s: %w", name, err)
			default:
				return nil
			}
		})
	}
	return group.Wait()
}

// listStoredNotices returns the notices on leases that listed does not have.
func listStoredNotices(leases []*coordinationv1.Lease, listed []PendingNotice) (pending []PendingNotice) {
	for _, lease := range leases {
		detail := "stored on Lease " + lease.Namespace + "/" + lease.Name
		entries, err := noticestore.Decode(lease.Annotations[cluster.StoredNoticesAnnotation])
		if err != nil {
			pending = append(pending, PendingNotice{Kind: "unreadable", Detail: detail + ": " + err.Error()})
		}
		for _, e := range entries {
			if !e.IsExpired(time.Now()) && !slices.ContainsFunc(listed, func(p PendingNotice) bool { return p.Instance == e.Notice.Instance && p.Kind == e.Notice.Kind }) {
				pending = append(pending, PendingNotice{Node: e.NodeName, Instance: e.Notice.Instance, Kind: e.Notice.Kind, Deadline: e.Notice.Deadline, Detail: detail})
			}
		}
	}
	return pending
}
