package simulation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// callTimeout is how long a request with no response takes to fail.
	callTimeout = 15 * time.Second
	// maxRequestCount is several times what the busiest seed needs.
	maxRequestCount = 20_000
)

var (
	errRefused      = errors.New("connection refused")
	errInternal     = apierrors.NewInternalError(errors.New("etcd is unavailable"))
	errThrottled    = apierrors.NewTooManyRequests("too many requests", 1)
	errConflict     = apierrors.NewConflict(corev1.Resource("objects"), "", errors.New("it has been modified"))
	errDenied       = apierrors.NewForbidden(corev1.Resource("nodes"), "", errors.New("an admission policy denied the request"))
	errNotFound     = apierrors.NewNotFound(corev1.Resource("pods"), "")
	errPDBViolation = &apierrors.StatusError{ErrStatus: metav1.Status{
		Code: 429, Reason: metav1.StatusReasonTooManyRequests,
		Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget needs more healthy pods"}}},
	}}
)

// outcome is the result of a request. With err, the caller gets that error and not
// the response, whether or not the request was applied.
type outcome struct {
	applied bool
	err     error
}

var (
	served   = outcome{applied: true}
	failures = []outcome{{false, errInternal}, {true, errInternal}, {false, context.DeadlineExceeded}, {true, context.DeadlineExceeded}, {false, errThrottled}, {false, errConflict}}
	outages  = []outcome{{false, errRefused}, {false, context.DeadlineExceeded}}
)

// call makes a request, which is served under the model's lock. Once it has
// been sent, it is applied even if ctx ends.
func (m *model) call(ctx context.Context, getOutcome func() outcome, serve func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	f, latency := outcome{err: errRefused}, time.Duration(0)
	m.runLocked(func() {
		f, latency = getOutcome(), m.jitter.between(time.Millisecond, 40*time.Millisecond)
		m.requestCount++
		m.require(m.requestCount < maxRequestCount, convergence, "%d requests have been made", m.requestCount)
	})
	time.Sleep(latency)
	var err error
	if f.applied {
		m.runLocked(func() { err = serve() })
	}
	if errors.Is(f.err, context.DeadlineExceeded) {
		latency = callTimeout
	}
	workers.Sleep(ctx, latency)
	for _, first := range []error{ctx.Err(), f.err} {
		if first != nil {
			return first
		}
	}
	return err
}

func (m *model) getAPIOutcome() outcome {
	switch {
	case m.hasFault(apiDown):
		return pick(m.jitter, outages...)
	case m.hasFault(apiFlaky) && m.jitter.oneIn(2):
		return pick(m.jitter, failures...)
	default:
		return served
	}
}

// callRead makes a request that changes nothing.
func callRead[T any](ctx context.Context, r *replica, get func() T) (T, error) {
	var value, none T
	if err := r.m.call(ctx, r.getAPIOutcome, func() error { value = get(); return nil }); err != nil {
		return none, err
	}
	return value, nil
}

// writeNode changes a Node and, like cluster.Client, stores the response.
func (r *replica) writeNode(ctx context.Context, target *cluster.Node, change func(*instance) error) error {
	var response *cluster.Node
	err := r.m.call(ctx, r.getAPIOutcome, func() error {
		in := r.m.getInstanceByNode(target.Name)
		switch {
		case in == nil:
			return errNotFound
		case in.node.UID != target.UID:
			return errConflict
		}
		err := change(in)
		response = in.node
		return err
	})
	if err == nil && response != nil {
		r.cache.Nodes.Refresh(response)
	}
	return err
}

func (r *replica) PatchNode(ctx context.Context, target *cluster.Node, patch cluster.NodePatch) error {
	return r.writeNode(ctx, target, func(in *instance) error {
		old := in.node
		if old.Version != target.Version {
			return errConflict
		}
		if r.m.hasFault(patchesDenied) {
			return errDenied
		}
		r.m.updateNode(in, func(n *cluster.Node) {
			n.Labels = patchLabels(n.Labels, patch.Labels)
			for key, field := range map[string]*string{cluster.RecordAnnotation: &n.Record, cluster.OwnerAnnotation: &n.Owner} {
				if value, ok := patch.Annotations[key]; ok {
					*field = ptr.Deref(value, "")
				}
			}
			if patch.Unschedulable != nil {
				n.Unschedulable = *patch.Unschedulable
			}
			if patch.Taints != nil {
				n.Taints = *patch.Taints
			}
		})
		r.m.logf("replica %d patches %s: cordon=%t drain=%q %s", r.id, in, in.node.Unschedulable, in.node.Labels.Get(cluster.DrainLabel), in.node.Record)
		r.m.checkPatch(in, old)
		return nil
	})
}

func (r *replica) SetCondition(ctx context.Context, target *cluster.Node, c cluster.Condition) error {
	return r.writeNode(ctx, target, func(in *instance) error {
		r.m.checkHasNotice(in, "given a condition")
		r.m.updateNode(in, func(n *cluster.Node) { n.Condition = c })
		return nil
	})
}

func patchLabels(l cluster.Labels, changes map[string]*string) cluster.Labels {
	set := maps.Collect(l.All)
	for key, value := range changes {
		if delete(set, key); value != nil {
			set[key] = *value
		}
	}
	return cluster.NewLabels(set)
}

// callWithPod makes a request about a pod. Names are never used twice.
func (r *replica) callWithPod(ctx context.Context, target *cluster.Pod, serve func(*pod) error) error {
	return r.m.call(ctx, r.getAPIOutcome, func() error {
		i := slices.IndexFunc(r.m.pods, func(p *pod) bool { return p.UID == target.UID })
		if i < 0 {
			return errNotFound
		}
		return serve(r.m.pods[i])
	})
}

func (r *replica) Evict(ctx context.Context, target *cluster.Pod, grace int64) error {
	return r.callWithPod(ctx, target, func(p *pod) error {
		r.m.checkSignal(p, grace)
		if !p.isEvictable() {
			r.m.logf("replica %d is refused the eviction of %s", r.id, p)
			return errPDBViolation
		}
		r.m.logf("replica %d evicts %s from %s", r.id, p, p.NodeName)
		r.m.checkReplacementWait(p)
		r.m.checkVoluntaryEviction(p)
		if p.consumesDisruption() {
			r.m.updatePDB(p.app, func(b *cluster.PDB) { b.DisruptionsAllowed-- })
		}
		r.m.terminate(p, grace)
		return nil
	})
}

func (r *replica) Delete(ctx context.Context, target *cluster.Pod, grace int64) error {
	return r.callWithPod(ctx, target, func(p *pod) error {
		r.m.logf("replica %d deletes %s from %s", r.id, p, p.NodeName)
		r.m.checkSignal(p, grace)
		r.m.checkDelete(p)
		r.m.checkReplacementWait(p)
		r.m.terminate(p, grace)
		return nil
	})
}

// patchPod changes a pod and, like cluster.Client, stores the response.
func (r *replica) patchPod(ctx context.Context, target *cluster.Pod, check func(*pod), change func(*cluster.Pod)) error {
	var response *cluster.Pod
	err := r.callWithPod(ctx, target, func(p *pod) error {
		check(p)
		r.m.updatePod(p, change)
		response = p.Pod
		return nil
	})
	if err == nil && response != nil {
		r.cache.Pods.Refresh(response)
	}
	return err
}

func (r *replica) Release(ctx context.Context, target *cluster.Pod, options cluster.ReleaseOptions) error {
	release := &cluster.Release{
		Version: 2, Hash: target.Labels.Get(cluster.HashLabel), ReplicaSet: target.ReplicaSet, Time: time.Now().Truncate(time.Second),
		ReadyCount: options.ReadyCount, DrainLabelAdded: options.ClusterAPI, Owner: options.Workload,
	}
	return r.patchPod(ctx, target, func(p *pod) {
		r.m.logf("replica %d releases %s of %s on %s with ReadyCount=%d", r.id, p, p.replicaSet.name, p.NodeName, options.ReadyCount)
		r.m.checkRelease(p, options)
	}, func(p *cluster.Pod) {
		if p.Release, p.ReplicaSet = release, ""; !options.KeepHashLabel {
			p.Labels = patchLabels(p.Labels, map[string]*string{cluster.HashLabel: nil})
		}
	})
}

func (r *replica) Restore(ctx context.Context, target *cluster.Pod) error {
	return r.patchPod(ctx, target, func(p *pod) {
		r.m.logf("replica %d restores %s", r.id, p)
		r.m.checkRestore(r, p)
	}, func(p *cluster.Pod) {
		p.Release, p.ReplicaSet = nil, target.Release.ReplicaSet
		p.Labels = patchLabels(p.Labels, map[string]*string{cluster.HashLabel: &target.Release.Hash})
	})
}

func (r *replica) RefreshNodes(ctx context.Context, options metav1.ListOptions) ([]*cluster.Node, error) {
	byLabel, err := labels.Parse(options.LabelSelector)
	if err != nil {
		return nil, err
	}
	byField := fields.ParseSelectorOrDie(options.FieldSelector)
	nodes, err := callRead(ctx, r, r.m.listNodes)
	nodes = slices.DeleteFunc(nodes, func(n *cluster.Node) bool {
		return !byLabel.Matches(n.Labels) || !byField.Matches(fields.Set{"metadata.name": n.Name})
	})
	for _, n := range nodes {
		r.cache.Nodes.Refresh(n)
	}
	return nodes, err
}

func (r *replica) ListLivePods(ctx context.Context, node string) ([]*cluster.Pod, error) {
	pods, err := callRead(ctx, r, r.m.listPods)
	return slices.DeleteFunc(pods, func(p *cluster.Pod) bool { return p.NodeName != node }), err
}

func (r *replica) ListAttachments(ctx context.Context) (map[string][]*cluster.VolumeAttachment, error) {
	attachments, err := callRead(ctx, r, r.m.listAttachments)
	attached := map[string][]*cluster.VolumeAttachment{}
	for _, attachment := range attachments {
		attached[attachment.NodeName] = append(attached[attachment.NodeName], attachment)
	}
	return attached, err
}

// ListVolumesInUse returns none, because no pod that stays on its Node has a volume.
func (r *replica) ListVolumesInUse(ctx context.Context, _ string) ([]string, error) {
	return callRead(ctx, r, func() []string { return nil })
}

// GetWorkload finds the Deployment even if the ReplicaSet has been deleted.
func (r *replica) GetWorkload(ctx context.Context, ref cluster.ReplicaSetRef) (cluster.Workload, error) {
	name, _, _ := strings.CutLast(ref.Name, "-")
	return callRead(ctx, r, func() cluster.Workload {
		a := r.m.apps[slices.IndexFunc(r.m.apps, func(a *app) bool { return a.name == name })]
		workload := cluster.Workload{WorkloadSpec: a.getSpec()}
		if i := slices.IndexFunc(a.replicaSets, func(rs *replicaSet) bool { return rs.name == ref.Name }); i >= 0 {
			workload.ReplicaSetStatus = a.replicaSets[i].getStatus()
		}
		return workload
	})
}

func (r *replica) GetScale(context.Context, corev1.ObjectReference) (cluster.Scale, error) {
	return cluster.Scale{}, errors.ErrUnsupported
}

func (r *replica) HasRecentScaleUp(ctx context.Context, _ time.Duration) (bool, error) {
	return callRead(ctx, r, func() bool { return r.m.autoscaler })
}

func (r *replica) DaemonSetExists(ctx context.Context, _ types.NamespacedName) (bool, error) {
	return callRead(ctx, r, func() bool { return true })
}

func (r *replica) GetNamespace(ctx context.Context, _ types.NamespacedName) (cluster.Namespace, error) {
	return callRead(ctx, r, func() cluster.Namespace { return cluster.Namespace{} })
}

func (r *replica) IsClaimShared(ctx context.Context, _ types.NamespacedName) (bool, error) {
	return callRead(ctx, r, func() bool { return false })
}

func (r *replica) CreateEvent(ctx context.Context, _ *corev1.Event) error {
	return r.m.call(ctx, r.getAPIOutcome, func() error { return nil })
}
