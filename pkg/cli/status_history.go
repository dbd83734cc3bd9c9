package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
)

const historyPeriod = time.Hour

// history is the interruptions that the daemon's Events record.
type history struct {
	// records are ordered latest first.
	records []availability.Record
	err     error
	// disabled is set if a daemon says that it writes no Events.
	disabled bool
}

func (v *clusterView) readHistory(ctx context.Context, o StatusOptions) (h history) {
	events, err := v.client.ListNodeEvents(ctx, nthcompat.Component)
	if err != nil {
		return history{err: fmt.Errorf("listing the Events in namespace default: %w", err)}
	}
	type drainKey struct {
		node      string
		startedAt int64
	}
	latest := map[drainKey]availability.Record{}
	for _, event := range events {
		r, err := availability.DecodeRecord(event.Annotations[availability.RecordAnnotation])
		key := drainKey{r.Node, r.StartedAt.UnixNano()}
		if err == nil && time.Since(r.ReportedAt) < historyPeriod && o.selectsNode(r.Node, r.Instance) && r.ReportedAt.After(latest[key].ReportedAt) {
			latest[key] = r
		}
	}
	if h.records = slices.SortedFunc(maps.Values(latest), func(a, b availability.Record) int { return b.StartedAt.Compare(a.StartedAt) }); len(h.records) == 0 {
		leases, _ := v.client.ListDaemonLeases(ctx) // This only refines a message.
		h.disabled = slices.ContainsFunc(leases, func(lease coordinationv1.Lease) bool {
			status := cluster.GetDaemonStatus(&lease)
			return status != nil && status.EventsDisabled
		})
	}
	return h
}
