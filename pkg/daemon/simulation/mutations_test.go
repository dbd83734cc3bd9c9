package simulation

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/config"
	"github.com/spotdrain/spotdrain/pkg/daemon"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/ingest"
	"github.com/spotdrain/spotdrain/pkg/lifecyclehook"
	"github.com/spotdrain/spotdrain/pkg/queue"
)

// Each mutation lies between the controller and the model, where the model cannot
// distinguish it from a bug in the controller.
func TestMutationsAreDetected(t *testing.T) {
	for _, test := range []struct {
		name     string
		violates invariant
		mutation mutation
	}{
		{"a failed mark counts as written", noticeHandled, func(_ *config.Config, c *daemon.Clients) { c.API = ignoresPatchErrors{c.API, c.Cache} }},
		{"the store is not written", noticeHandled, func(_ *config.Config, c *daemon.Clients) { c.UpdateStore = nil }},
		{"evictions are not sent", noticeHandled, func(_ *config.Config, c *daemon.Clients) { c.API = neverEvicts{c.API} }},
		{"the wrong Node is marked", noUnrelatedChange, func(_ *config.Config, c *daemon.Clients) { c.API = marksAnyNode{c.API, c.Cache} }},
		{"EC2's launch time is ignored", noStaleDrain, func(_ *config.Config, c *daemon.Clients) { c.EC2 = omitsLaunchTime{c.EC2} }},
		{"a refused eviction becomes a deletion", pdbRespected, func(_ *config.Config, c *daemon.Clients) { c.API = deletesWhenRefused{c.API} }},
		{"a released pod is not restored", noLeakedPod, func(_ *config.Config, c *daemon.Clients) { c.API = neverRestores{c.API} }},
		{"a pod that cannot be restored is not evicted", noLeakedPod, func(_ *config.Config, c *daemon.Clients) { c.API = evictsOnlyInDrains{c.API, c.Cache} }},
		{"a ReplicaSet always seems to have replicas", noHarmfulRestore, func(_ *config.Config, c *daemon.Clients) { c.API = seesReplicasAlways{c.API} }},
		{"a release names the wrong owner", pdbRespected, func(_ *config.Config, c *daemon.Clients) { c.API = releasesToWrongOwner{c.API} }},
		{"a released pod is evicted late", noLostPod, func(_ *config.Config, c *daemon.Clients) { c.API = evictsReleasedPodsLate{c.API} }},
		{"a released pod is evicted at once", noEarlyEviction, func(_ *config.Config, c *daemon.Clients) { c.API = evictsAfterRelease{c.API} }},
		{"a release undercounts the Ready pods", noEarlyEviction, func(_ *config.Config, c *daemon.Clients) { c.API = undercountsReadyPods{c.API} }},
		{"a heartbeat completes its hook", hookNotEarly, func(_ *config.Config, c *daemon.Clients) { c.Hooks = completesOnHeartbeat{c.Hooks} }},
		{"another owner's hook seems to be the only one", ownHooksOnly, func(_ *config.Config, c *daemon.Clients) { c.Hooks = seesOneHook{c.Hooks} }},
		{"volumes are not waited for", hookNotEarly, func(_ *config.Config, c *daemon.Clients) { c.API = seesNoAttachments{c.API} }},
		{"every voluntary drain is admitted", withinVoluntaryBudget, func(o *config.Config, _ *daemon.Clients) { o.Termination.VoluntaryBudget = intstr.FromString("100%") }},
		{"messages are never deleted", convergence, func(_ *config.Config, c *daemon.Clients) { c.Queue = neverDeletes{c.Queue} }},
		{"a condition is retried without end", convergence, func(_ *config.Config, c *daemon.Clients) { c.API = retriesConditions{c.API} }},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			const maxSeeds = 200
			for seed := uint64(1); seed <= maxSeeds; seed++ {
				if b := runSeed(t, seed, test.mutation).violation; b != nil && b.invariant == test.violates {
					t.Logf("seed %d: %s", seed, b)
					return
				}
			}
			t.Errorf("none of %d seeds violated the invariant that %s", maxSeeds, test.violates)
		})
	}
}

type ignoresPatchErrors struct {
	daemon.API
	cache *cluster.Cache
}

func (a ignoresPatchErrors) PatchNode(ctx context.Context, n *cluster.Node, p cluster.NodePatch) error {
	if text := p.Annotations[cluster.RecordAnnotation]; a.API.PatchNode(ctx, n, p) != nil && text != nil {
		patched := *n
		patched.Version, patched.Record, patched.Labels = n.Version+1, *text, patchLabels(n.Labels, p.Labels)
		a.cache.Nodes.Refresh(&patched)
	}
	return nil
}

type neverEvicts struct{ daemon.API }

func (neverEvicts) Evict(context.Context, *cluster.Pod, int64) error { return nil }

type marksAnyNode struct {
	daemon.API
	cache *cluster.Cache
}

func (a marksAnyNode) PatchNode(ctx context.Context, _ *cluster.Node, p cluster.NodePatch) error {
	return a.API.PatchNode(ctx, a.cache.Nodes.List()[0], p)
}

type deletesWhenRefused struct{ daemon.API }

func (a deletesWhenRefused) Evict(ctx context.Context, p *cluster.Pod, grace int64) error {
	if err := a.API.Evict(ctx, p, grace); !errors.Is(err, errPDBViolation) {
		return err
	}
	return a.Delete(ctx, p, grace)
}

type neverRestores struct{ daemon.API }

func (neverRestores) Restore(context.Context, *cluster.Pod) error {
	time.Sleep(time.Second) // A request that took no time would stop the clock when repeated.
	return nil
}

type evictsOnlyInDrains struct {
	daemon.API
	cache *cluster.Cache
}

func (a evictsOnlyInDrains) Evict(ctx context.Context, p *cluster.Pod, grace int64) error {
	if n := a.cache.GetNode(p.NodeName); n != nil && !n.IsDraining() {
		return errRefused
	}
	return a.API.Evict(ctx, p, grace)
}

type seesReplicasAlways struct{ daemon.API }

func (a seesReplicasAlways) GetWorkload(ctx context.Context, ref cluster.ReplicaSetRef) (cluster.Workload, error) {
	workload, err := a.API.GetWorkload(ctx, ref)
	workload.HasReplicas = true
	return workload, err
}

type releasesToWrongOwner struct{ daemon.API }

func (a releasesToWrongOwner) Release(ctx context.Context, p *cluster.Pod, options cluster.ReleaseOptions) error {
	options.Workload.UID = p.ReplicaSet
	return a.API.Release(ctx, p, options)
}

type evictsReleasedPodsLate struct{ daemon.API }

func (a evictsReleasedPodsLate) Evict(ctx context.Context, p *cluster.Pod, grace int64) error {
	if p.Release != nil {
		time.Sleep(drain.SafetyMargin)
	}
	return a.API.Evict(ctx, p, grace)
}

type evictsAfterRelease struct{ daemon.API }

func (a evictsAfterRelease) Release(ctx context.Context, p *cluster.Pod, options cluster.ReleaseOptions) error {
	return cmp.Or(a.API.Release(ctx, p, options), a.Evict(ctx, p, p.GraceSeconds))
}

type undercountsReadyPods struct{ daemon.API }

func (a undercountsReadyPods) Release(ctx context.Context, p *cluster.Pod, options cluster.ReleaseOptions) error {
	options.ReadyCount = 1
	return a.API.Release(ctx, p, options)
}

type completesOnHeartbeat struct{ lifecyclehook.API }

func (h completesOnHeartbeat) SendHeartbeat(ctx context.Context, hook cloud.Hook) error {
	return h.Complete(ctx, hook)
}

type seesNoAttachments struct{ daemon.API }

func (seesNoAttachments) ListAttachments(context.Context) (map[string][]*cluster.VolumeAttachment, error) {
	return nil, nil
}

type neverDeletes struct{ ingest.Queue }

func (neverDeletes) Delete(queue.ReceiptHandle) {}

type retriesConditions struct{ daemon.API }

func (a retriesConditions) SetCondition(ctx context.Context, n *cluster.Node, c cluster.Condition) error {
	c.Message += " "
	return cmp.Or(a.API.SetCondition(ctx, n, c), errRefused)
}
