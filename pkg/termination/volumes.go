package termination

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// retainedVolumes are the volumes of the pods that stay on a drained Node, such
// as a DaemonSet's. They never detach.
type retainedVolumes struct {
	task  workers.Task[[]string]
	names []string
	// listedFor is the start of the wait for which names was listed.
	listedFor time.Time
}

// waitForVolumes waits until the volumes of the pods that left have detached.
func (n *nodeState) waitForVolumes(ctx context.Context, progress stageProgress) workers.Result {
	timeout, retained := n.waitWithinHookTimeout(progress.since.Add(n.VolumeTimeout)), &n.retainedVolumes
	// Only the kubelet unmounts a volume, so without it only the instance's end frees one.
	if progress.done || timeout.Done || n.hookIgnoresPods() || waitForKubelet(n.node, n.now).Done {
		return done
	}
	isListed := retained.listedFor.Equal(progress.since)
	if !isListed {
		retained.names = nil
	}
	attached, err := n.hasVolumesToDetach(ctx, retained.names)
	requeueAt := record.GetEarliest(timeout.RequeueAt, n.now.Add(recheckInterval))
	switch {
	case errors.Is(err, workers.ErrPending):
		requeueAt = n.now.Add(recheckInterval / 10)
	case err != nil:
	case !attached:
		return done
	case !isListed && len(n.Cache.ListPodsOnNode(n.node.Name)) > 0:
		requeueAt = record.GetEarliest(requeueAt, n.listRetainedVolumes(ctx, progress.since))
	}
	return workers.Result{RequeueAt: requeueAt}
}

// hasVolumesToDetach checks the VolumeAttachments too, because a volume leaves the
// Node's status before its detach starts. The status names volumes by their
// driver's handle, so those are only counted.
func (n *nodeState) hasVolumesToDetach(ctx context.Context, retained []string) (bool, error) {
	attachments := n.Cache.ListAttachmentsOnNode(n.node.Name)
	if !n.Cache.VolumeAttachments.HasSynced() {
		byNode, err := n.Attachments.Get(ctx, struct{}{})
		if apierrors.IsForbidden(err) {
			return n.node.VolumeCount > len(retained), nil
		} else if err != nil {
			return false, err
		}
		attachments = byNode[n.node.Name]
	}
	mustDetach := func(a *cluster.VolumeAttachment) bool { return !slices.Contains(retained, a.VolumeName) }
	return n.node.VolumeCount > len(attachments) || slices.ContainsFunc(attachments, mustDetach), nil
}

// listRetainedVolumes treats no volume as retained if RBAC does not allow reading claims.
func (n *nodeState) listRetainedVolumes(ctx context.Context, waitStart time.Time) (requeueAt time.Time) {
	nodeName, retained := n.node.Name, &n.retainedVolumes
	names, result := retained.task.StartOrCollect(n.newRunner(n.Requests, workers.Normal, 15*time.Second), n.now, func() ([]string, error) {
		names, err := n.API.ListVolumesInUse(ctx, nodeName)
		if apierrors.IsForbidden(err) {
			return nil, nil
		}
		return names, err
	})
	if result.Done {
		retained.names, retained.listedFor = names, waitStart
	}
	return result.RequeueAt
}
