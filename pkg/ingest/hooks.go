package ingest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// hookState exists while an instance has a lifecycle hook.
type hookState struct {
	heartbeats lifecyclehook.Heartbeats
	// completer exists while a terminate hook has no Node.
	completer HookCompleter
	launch    workers.Task[*pendingNotice]
	// readyAt is when the instance became ready for its launch hook.
	readyAt time.Time
}

// reconcileHooks does the hook work that needs no leader: launch hooks,
// heartbeats (there is no leader while the API server is down), and terminate
// hooks that have no Node. node is nil if the instance has none.
func (in *instance) reconcileHooks(ctx context.Context, node *cluster.Node, rec record.Record) {
	i := slices.IndexFunc(in.inbox, func(p *pendingNotice) bool { return p.Kind == notice.LaunchHook && p.outcome != "" && !p.done })
	terminating := slices.ContainsFunc(rec, record.Entry.IsPendingHook)
	if i < 0 && !terminating {
		in.hooks = nil
		return
	}
	in.hooks = cmp.Or(in.hooks, &hookState{})
	if i >= 0 {
		// An instance that enters a warm pool needs no Node, nor one that is Ready.
		in.completeLaunchHook(ctx, in.inbox[i], in.inbox[i].WarmPool || node != nil && node.Ready)
	}

	inactive, requeueAt := in.Hooks.ReconcileHeartbeats(ctx, &in.hooks.heartbeats, in.id, rec, in.now, in.enqueue)
	in.requeue(requeueAt)
	for _, hook := range inactive {
		in.record.Current = in.record.Current.CompleteHook(hook)
	}

	if node != nil || !terminating {
		in.hooks.completer = nil
		return
	}
	var resolved bool
	if in.record.Current, resolved = in.resolveHooks(ctx, in.record.Current); resolved {
		in.requeue(in.now) // The message of another owner's hook can be deleted now.
	}
	if in.hooks.completer == nil {
		in.hooks.completer = in.NewHookCompleter(in.id, in.enqueue)
	}
	in.record.Current, requeueAt = in.hooks.completer.Reconcile(ctx, in.nodeName, in.record.Current, in.now)
	in.requeue(requeueAt)
}

// resolveHooks fills in the owners and timeouts that rec lacks, and reports whether
// any has become known. No drain waits for them.
func (in *instance) resolveHooks(ctx context.Context, rec record.Record) (_ record.Record, changed bool) {
	resolved, requeueAt := in.Hooks.ResolveRecord(ctx, in.id, rec, in.enqueue)
	in.requeue(requeueAt)
	return resolved, !slices.Equal(resolved, rec)
}

func (in *instance) completeLaunchHook(ctx context.Context, p *pendingNotice, ready bool) {
	if in.hooks.readyAt = cmp.Or(in.hooks.readyAt, in.now); !ready {
		in.hooks.readyAt = time.Time{}
	}
	hook, resolution := cloud.Hook{Instance: in.id, Group: p.Group, Name: p.Ref}, lifecyclehook.Resolution{Owner: record.OwnerSelf}
	if !p.Direct {
		resolution = in.Hooks.Resolve(ctx, hook, record.OwnerUnknown, in.enqueue)
		in.requeue(resolution.RequeueAt)
	}
	if resolution.Owner == record.OwnerOther || in.requeueUnlessReached(in.getExpiry(p)) {
		p.finish(in.Metrics, p.outcome)
		in.requeue(in.now) // Another launch hook may be next.
	} else if ready && resolution.Owner == record.OwnerSelf && in.requeueUnlessReached(in.hooks.readyAt.Add(in.Hooks.CompletionDelay)) {
		completed, result := in.hooks.launch.StartOrCollect(in.Hooks.NewRunner(workers.Normal, in.enqueue), in.now, func() (*pendingNotice, error) {
			return p, in.Hooks.Complete(ctx, hook)
		})
		if in.requeue(result.RequeueAt); result.Done {
			completed.finish(in.Metrics, completed.outcome)
		}
	}
}
