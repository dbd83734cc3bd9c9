package cli

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// PauseResult is the state of an installation after SetPaused.
type PauseResult struct {
	Lease  string `json:"lease"`
	Paused bool   `json:"paused"`
}

// SetPaused stops or allows new voluntary drains. An empty namespace in lease means the context's.
func SetPaused(ctx context.Context, target cluster.Target, lease types.NamespacedName, paused bool) (*PauseResult, error) {
	v, err := connect(ctx, target, labels.Everything())
	if err != nil {
		return nil, err
	}
	lease.Namespace = cmp.Or(lease.Namespace, v.namespace)
	if err = v.client.SetPaused(ctx, lease, paused); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no Lease %s; name the daemon's with --namespace and --lease-name", lease)
	} else if err != nil {
		return nil, fmt.Errorf("annotating Lease %s: %w", lease, err)
	}
	return &PauseResult{lease.String(), paused}, nil
}

func (r *PauseResult) writeText(t *text) {
	if r.Paused {
		t.addLine("Paused " + r.Lease + ": no voluntary drain starts until `spotdrain resume`.")
		t.addLine("Urgent drains, and voluntary ones that have started, continue.")
	} else {
		t.addLine("Resumed " + r.Lease + ": voluntary drains may start.")
	}
}
