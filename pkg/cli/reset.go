package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const maxConcurrentChanges = 50

// ResetOptions are the options of Reset. All also clears Nodes with a live notice, and deletes the Leases.
type ResetOptions struct {
	Policy record.Policy
	// Lease has an empty namespace for the context's.
	Lease       types.NamespacedName
	All, DryRun bool
}

// ResetResult lists the changes made, and the pods and notices left for the operator.
type ResetResult struct {
	DryRun   bool     `json:"dryRun"`
	Restored []string `json:"restoredPods"`
	Evicted  []string `json:"evictedPods"`
	// Remaining are the released pods that cannot be restored, and that their workloads still need.
	Remaining     []string        `json:"remainingPods"`
	Cleared       []string        `json:"clearedNodes"`
	Pending       []PendingNotice `json:"pending"`
	DeletedLeases []string        `json:"deletedLeases,omitempty"`
}

// PendingNotice is a notice that still applies. Its message may have been deleted, so
// another handler may never receive it.
type PendingNotice struct {
	Node     string            `json:"node"`
	Instance notice.InstanceID `json:"instance"`
	Kind     notice.Kind       `json:"kind"`
	Deadline time.Time         `json:"deadline,omitzero"`
	Detail   string            `json:"detail,omitempty"`
}

// Reset cleans up released pods as the daemon does after a drain, and removes the
// marks that no live notice needs. It refuses while a daemon is running. It
// continues after a failed change, so there may be both a result and an error.
func Reset(ctx context.Context, target cluster.Target, o ResetOptions) (*ResetResult, error) {
	v, err := connect(ctx, target, labels.Everything())
	if err != nil {
		return nil, err
	}
	leases, err := v.listLeases(ctx, o.Lease)
	if err == nil && !o.DryRun {
		err = requireNoLeader(ctx, target, leases)
	}
	if err == nil {
		err = v.client.LoadPods(ctx, "")
	}
	if err != nil {
		return nil, err
	}
	result := &ResetResult{DryRun: o.DryRun, Restored: []string{}, Evicted: []string{}, Remaining: []string{}, Cleared: []string{}, Pending: []PendingNotice{}}
	var (
		group errgroup.Group
		mu    sync.Mutex // Guards errs and the result's lists of names.
		errs  []error
	)
	group.SetLimit(maxConcurrentChanges)
	recordChange := func(list *[]string, name string, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		} else {
			*list = append(*list, name)
		}
	}
	scheduler := drain.NewScheduler(drain.Options{GraceSeconds: -1}, v.client, v.cache, workers.NewConcurrencyLimiter(maxConcurrentChanges), logs.NewNop(), v.metrics)
	podLists := map[drain.Cleanup]*[]string{drain.CleanupRestore: &result.Restored, drain.CleanupEvict: &result.Evicted, drain.CleanupWait: &result.Remaining}
	for _, pod := range v.cache.Pods.List() {
		if pod.IsReleased() {
			group.Go(func() error {
				cleanup, err := scheduler.CleanUpPod(ctx, pod, o.DryRun)
				recordChange(podLists[cleanup], pod.String(), err)
				return nil
			})
		}
	}
	for _, n := range v.listNodes() {
		pending := listPendingNotices(n, o.Policy)
		result.Pending = append(result.Pending, pending...)
		if n.IsMarked() && len(pending) == 0 || o.All && (n.IsMarked() || n.Agent.Reason != "") {
			group.Go(func() error {
				recordChange(&result.Cleared, n.Name, v.clearNode(ctx, n, o))
				return nil
			})
		}
	}
	_ = group.Wait() // Errors are collected above.
	result.Pending = append(result.Pending, listStoredNotices(leases, result.Pending)...)
	for _, lease := range leases {
		// A kubelet can make its Node's annotation name any Lease.
		if o.All && (lease.Name == o.Lease.Name || cluster.GetDaemonStatus(lease) != nil) {
			name := types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name}
			if !o.DryRun {
				err = v.client.DeleteLease(ctx, name)
			}
			recordChange(&result.DeletedLeases, name.String(), err)
		}
	}
	for _, list := range [][]string{result.DeletedLeases, result.Restored, result.Evicted, result.Remaining, result.Cleared} {
		slices.Sort(list)
	}
	return result, errors.Join(errs...)
}

func listPendingNotices(n *cluster.Node, policy record.Policy) []PendingNotice {
	rec, err := record.Decode(n.Record, n.Instance, time.Now())
	if err != nil {
		return []PendingNotice{{Node: n.Name, Instance: n.Instance, Kind: "unreadable", Detail: err.Error()}}
	}
	var pending []PendingNotice
	for _, e := range rec.Expire(nodepatch.GetNodeStatus(n), policy, time.Now()) {
		if e.IsLive() {
			p := PendingNotice{Node: n.Name, Instance: n.Instance, Kind: e.Kind, Deadline: e.Deadline}
			if e.IsPendingHook() {
				p.Detail = fmt.Sprintf("hook %s of group %s is not completed", e.Ref, e.Group)
			}
			pending = append(pending, p)
		}
	}
	return pending
}

func (v *clusterView) clearNode(ctx context.Context, n *cluster.Node, o ResetOptions) error {
	if o.DryRun {
		return nil
	}
	writer := nodepatch.Writer{API: v.client, Cache: v.cache, Log: logs.NewNop(), Metrics: v.metrics}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if n = cmp.Or(v.cache.Nodes.Get(n.UID), n); !o.All && len(listPendingNotices(n, o.Policy)) > 0 {
			return errors.New("a notice has just arrived; stop spotdrain before a reset")
		}
		if err := writer.ApplyPatch(ctx, n, writer.BuildPatch(n, nodepatch.Marks{})); err != nil {
			return err
		}
		if o.All && n.Agent.Reason != "" {
			if err := v.client.RemoveAgentCondition(ctx, n); err != nil {
				return err
			}
		}
		return writer.SetCondition(ctx, n, cluster.Condition{})
	})
}

func (r *ResetResult) writeText(t *text) {
	restored, evicted, left, removed := "Restored", "Evicted", "Left", "Removed"
	if r.DryRun {
		restored, evicted, left, removed = "Would restore", "Would evict", "Would leave", "Would remove"
	}
	for _, pod := range r.Restored {
		t.addLine(restored + " pod " + pod + " to its ReplicaSet.")
	}
	for _, pod := range r.Evicted {
		t.addLine(evicted + " pod " + pod + ", which cannot be restored and is no longer needed.")
	}
	for _, pod := range r.Remaining {
		t.addLine(left + " pod " + pod + " serving: it cannot be restored. Run reset again once its workload has recovered.")
	}
	for _, node := range r.Cleared {
		t.addLine(removed + " spotdrain's marks from node " + node + ".")
	}
	for _, lease := range r.DeletedLeases {
		t.addLine(removed + " Lease " + lease + ".")
	}
	if len(r.Pending) == 0 {
		t.addLine("No notice is pending.")
		return
	}
	t.addLine("These notices are pending, and another handler may not receive them:")
	for _, p := range r.Pending {
		t.addLine(strings.TrimSpace(fmt.Sprintf("%s %s %s", p.Kind, p.Instance, p.Node)))
		if !p.Deadline.IsZero() {
			t.addIndented("deadline " + p.Deadline.Format(time.RFC3339))
		}
		if p.Detail != "" {
			t.addIndented(p.Detail)
		}
	}
}
