package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/leader"
)

// Installation is one set of replicas, as their Lease shows it.
type Installation struct {
	Lease types.NamespacedName
	// Status is nil unless a leader has published one.
	Status *cluster.DaemonStatus
	// readErr is why the Lease could not be read, which includes that there is none.
	readErr error
	target  cluster.Target
}

// FindInstallation returns the installation with the named Lease. If name has
// no namespace, and the context's has no such Lease for queueURL, it searches the cluster.
func FindInstallation(ctx context.Context, target cluster.Target, name types.NamespacedName, queueURL string) (*Installation, error) {
	v, err := newClusterView(target, labels.Everything())
	if err != nil {
		return nil, err
	}
	i := &Installation{Lease: types.NamespacedName{Namespace: cmp.Or(name.Namespace, v.namespace), Name: name.Name}, target: target}
	lease, err := v.client.GetLease(ctx, i.Lease)
	if i.readErr = err; err == nil {
		i.Status = cluster.GetDaemonStatus(lease)
	}
	if name.Namespace != "" || err == nil && i.ReadsQueue(queueURL) {
		return i, nil
	}
	leases, err := v.client.ListDaemonLeases(ctx)
	if err != nil && apierrors.IsNotFound(i.readErr) {
		i.readErr = fmt.Errorf("it does not exist, and the other namespaces could not be searched: %w", err)
	}
	var found []*Installation
	var names []string
	for _, lease := range leases {
		other := &Installation{Lease: types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name}, Status: cluster.GetDaemonStatus(&lease), target: target}
		if other.Status != nil && (queueURL == "" || getQueueIdentity(other.getQueueURL()) == getQueueIdentity(queueURL)) {
			found, names = append(found, other), append(names, other.Lease.String())
		}
	}
	// Whoever may create a Lease in some namespace can label it, so none is preferred.
	if len(found) > 1 {
		return nil, fmt.Errorf("there are several installations, with the Leases %s; choose one with --lease-namespace and --lease-name", strings.Join(names, ", "))
	}
	return append(found, i)[0], nil
}

// ReadsQueue reports whether nothing shows that the installation reads another queue than queueURL.
func (i *Installation) ReadsQueue(queueURL string) bool {
	own := i.getQueueURL()
	return queueURL == "" || own == "" || getQueueIdentity(own) == getQueueIdentity(queueURL)
}

// getQueueIdentity replaces the host by its region if it names one, since an AWS queue has several host names.
func getQueueIdentity(queueURL string) string {
	parsed, err := url.Parse(queueURL)
	if err != nil {
		return queueURL
	}
	return cmp.Or(cloud.ParseQueueRegion(queueURL), parsed.Host) + strings.TrimSuffix(parsed.Path, "/")
}

func (i *Installation) getQueueURL() string {
	return ptr.Deref(i.Status, cluster.DaemonStatus{}).Settings["queue-url"]
}

// getLeader returns the replica that is renewing the Lease, or "".
func (i *Installation) getLeader(ctx context.Context) (string, error) {
	if apierrors.IsNotFound(i.readErr) {
		return "", nil
	}
	config, _, err := i.target.LoadConfig()
	if err = cmp.Or(i.readErr, err); err != nil {
		return "", err
	}
	return leader.GetActiveHolder(ctx, config, i.Lease)
}
