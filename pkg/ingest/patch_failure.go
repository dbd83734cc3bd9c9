package ingest

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	maxPatchBackoff = 2 * time.Second
	// persistentFailureTime exceeds the time that a few conflicts take.
	persistentFailureTime = time.Second
)

// patchFailure describes the consecutive failures of one Node's patch. The
// status code is not considered, since an admission webhook can return any.
type patchFailure struct {
	node       types.UID
	count      int
	since      time.Time
	persistent bool
}

// handlePatchFailure schedules a retry. If the failure persists, it passes an urgent
// rec to the leader through the cache, so that the pods still leave. It
// returns the record that is in effect.
func (in *instance) handlePatchFailure(node *cluster.Node, rec record.Record, plan record.Plan) record.Record {
	f := &in.patchFailure
	f.node, f.count, f.since = node.UID, f.count+1, cmp.Or(f.since, in.now)
	// After a conflict, the newer Node enqueues the instance before this backoff ends.
	in.requeue(time.Now().Add(workers.GetBackoff(f.count, maxPatchBackoff)))
	if !f.persistent && time.Since(f.since) >= persistentFailureTime {
		f.persistent = true
		in.Metrics.UnmarkedNodes.Inc()
	}
	if !f.persistent || plan.Mode != record.Urgent {
		in.Cache.SetUnwrittenRecord(node.UID, "")
		return in.record.Current
	}
	live := slices.DeleteFunc(slices.Clone(rec), func(e record.Entry) bool { return !e.IsLive() })
	in.Cache.SetUnwrittenRecord(node.UID, live.Encode(in.id))
	return rec
}

func (in *instance) clearPatchFailure() {
	if in.patchFailure.persistent {
		in.Metrics.UnmarkedNodes.Dec()
		in.Cache.SetUnwrittenRecord(in.patchFailure.node, "")
	}
	in.patchFailure = patchFailure{}
}
