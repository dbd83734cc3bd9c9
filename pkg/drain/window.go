package drain

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

const (
	// windowPeriod is how much work the ReplicaSet controller is given at a time.
	windowPeriod = 4 * time.Second
	// minWindowSize exceeds the controller's default burst, so that its rate can be measured.
	minWindowSize = 40
	// outstandingTimeout frees the entry of a replacement that is never created.
	outstandingTimeout = 15 * time.Second
)

// releaseClass orders the release queue, lowest first.
type releaseClass uint8

const (
	// releaseLastReady is the first release of a workload that has no other pod to rely on.
	releaseLastReady releaseClass = iota
	// releaseBlocked pods would be lost without a replacement, because of their PDB.
	releaseBlocked
	releaseOrdinary
)

// releaseWindow limits the replacements that have been requested but not yet
// created. The ReplicaSet controller is rate limited and serves in order of
// arrival, so anything beyond a few seconds of work would delay an urgent pod.
type releaseWindow struct {
	outstanding []outstandingReplacement
	// createdAt holds when each replacement of the last windowPeriod was created.
	createdAt []time.Time
}

type outstandingReplacement struct {
	workload    cluster.WorkloadKey
	requestedAt time.Time
}

// hasCapacity reports whether fewer replacements are outstanding than the
// controller created in the last windowPeriod.
func (w *releaseWindow) hasCapacity(now time.Time) bool {
	for len(w.outstanding) > 0 && now.Sub(w.outstanding[0].requestedAt) >= outstandingTimeout {
		w.outstanding = w.outstanding[1:]
	}
	for len(w.createdAt) > 0 && now.Sub(w.createdAt[0]) >= windowPeriod {
		w.createdAt = w.createdAt[1:]
	}
	return len(w.outstanding) < max(len(w.createdAt), minWindowSize)
}

func (w *releaseWindow) addRequest(workload cluster.WorkloadKey, now time.Time) {
	w.outstanding = append(w.outstanding, outstandingReplacement{workload, now})
}

// removeRequest reports whether workload had a replacement outstanding.
func (w *releaseWindow) removeRequest(workload cluster.WorkloadKey) bool {
	i := slices.IndexFunc(w.outstanding, func(r outstandingReplacement) bool { return r.workload == workload })
	if i >= 0 {
		w.outstanding = slices.Delete(w.outstanding, i, i+1)
	}
	return i >= 0
}

// recordCreation reports whether a new pod of workload was an outstanding replacement.
func (w *releaseWindow) recordCreation(workload cluster.WorkloadKey, now time.Time) bool {
	outstanding := w.removeRequest(workload)
	if outstanding {
		w.createdAt = append(w.createdAt, now)
	}
	return outstanding
}
