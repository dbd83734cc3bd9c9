// Package nodepatch is the only writer of Nodes. It sets and removes a Node's
// marks (the cordon, taints, labels and annotations) and its condition. Its
// callers decide why.
package nodepatch

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
)

// ErrNoEffect means that the response to a write does not show it.
var ErrNoEffect = errors.New("the write succeeded but is not on the Node; a mutating webhook may have undone it")

// API is the requests that a Writer makes.
type API interface {
	PatchNode(context.Context, *cluster.Node, cluster.NodePatch) error
	SetCondition(context.Context, *cluster.Node, cluster.Condition) error
	RefreshNodes(context.Context, metav1.ListOptions) ([]*cluster.Node, error)
}

// Options says which marks a draining Node gets.
type Options struct {
	// Owner identifies this installation: its Lease, as namespace/name.
	Owner string
	// TaintEffect is empty for no taints.
	TaintEffect corev1.TaintEffect
}

// Writer writes Nodes. Its methods block until the API server responds.
type Writer struct {
	Options
	API     API
	Cache   *cluster.Cache
	Log     logs.Logger
	Metrics *metrics.Metrics
}

// ApplyPatch sends a patch that BuildPatch built from node. It fails with a
// conflict if node is stale, and the cache then holds a newer version.
func (w *Writer) ApplyPatch(ctx context.Context, node *cluster.Node, patch cluster.NodePatch) error {
	if patch.IsEmpty() {
		return nil
	}
	switch err := w.API.PatchNode(ctx, node, patch); {
	case err == nil:
		if value, changed := patch.Labels[cluster.DrainLabel]; changed && value == nil {
			w.Log.Info("removed the marks from a node", logs.NewInstanceField(node.Instance, node.Name))
		}
		return nil
	case apierrors.IsConflict(err) && w.Cache.Nodes.Get(node.UID) == node:
		// The watch lags, and in a storm it may continue to.
		_, _ = w.API.RefreshNodes(ctx, cluster.SelectByName(node.Name))
		return err
	case apierrors.IsConflict(err), apierrors.IsNotFound(err), ctx.Err() != nil:
		return err
	default:
		w.Metrics.Actions.WithLabelValues("pre-drain", "error").Inc()
		w.Log.RateLimited.Error("cannot mark a node; retrying", logs.NewInstanceField(node.Instance, node.Name), zap.Error(err))
		return fmt.Errorf("patching the Node: %w", err)
	}
}

// ApplyMarks is ApplyPatch for a caller that would otherwise repeat a patch
// without end: it also fails if the patched Node still lacks a mark.
func (w *Writer) ApplyMarks(ctx context.Context, node *cluster.Node, desired Marks) error {
	err := w.ApplyPatch(ctx, node, w.BuildPatch(node, desired))
	switch current := w.Cache.Nodes.Get(node.UID); {
	case err == nil && current != nil && !w.BuildPatch(current, desired).IsEmpty():
		return ErrNoEffect
	case apierrors.IsConflict(err) && current != node:
		return nil // The newer Node is reconciled at once, with no backoff.
	default:
		return err
	}
}

// SetCondition writes node's SpotDrain condition, unless the cache shows that
// it has the condition already or has been deleted.
func (w *Writer) SetCondition(ctx context.Context, node *cluster.Node, condition cluster.Condition) error {
	if node = w.Cache.Nodes.Get(node.UID); node == nil || node.Condition == condition {
		return nil
	}
	err := w.API.SetCondition(ctx, node, condition)
	if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
		w.Log.RateLimited.Warn("cannot write a Node's condition", zap.Error(err))
	}
	if node = w.Cache.Nodes.Get(node.UID); err == nil && node != nil && node.Condition != condition {
		return ErrNoEffect
	}
	return err
}
