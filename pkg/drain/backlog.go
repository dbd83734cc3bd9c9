package drain

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// consistentReadDelay is how long an eviction may wait in the API server for its read of the PDBs.
const consistentReadDelay = 100 * time.Millisecond

// backlog is the schedule of the evictions that are postponed to their
// deadlines. Each takes the latest second that has capacity for it, so a pod's
// eviction deadline counts only the evictions that will really be ahead of it.
type backlog struct {
	countsBySecond map[int64]int
	countsByPDB    map[types.NamespacedName]int
	// latency is a moving average over the successful requests for pods.
	latency time.Duration
}

// backlogSlot is one pod's entry. The zero value means none.
type backlogSlot struct {
	second int64
	pdb    *cluster.PDB
}

func (b *backlog) recordLatency(latency time.Duration) { b.latency += (latency - b.latency) / 16 }

// getRate returns how many evictions to schedule in one second: what
// concurrency allows at the measured latency, less a fifth, and at most maxRate.
func (b *backlog) getRate(concurrency, maxRate int) int {
	return max(min(int(0.8*float64(concurrency)/(b.latency+consistentReadDelay).Seconds()), maxRate), 1)
}

// findSlot returns the eviction deadline of a pod that must be signalled by
// latest, and the slot that it would take. The deadline is not after now if
// every second until then is full.
func (b *backlog) findSlot(latest, now time.Time, rate int, pdbs []*cluster.PDB) (time.Time, backlogSlot) {
	var slot backlogSlot
	if len(pdbs) == 1 {
		// The evictions under one PDB go one at a time.
		slot.pdb = pdbs[0]
		aheadCount := min(b.countsByPDB[getPDBGroupKey(slot.pdb).name], int(slot.pdb.DisruptionsAllowed)-1)
		latest = latest.Add(-time.Duration(max(aheadCount, 0)) * (b.latency + consistentReadDelay))
	}
	for latest.After(now) && b.countsBySecond[latest.Unix()] >= rate {
		latest = latest.Add(-time.Second)
	}
	slot.second = latest.Unix()
	return latest, slot
}

// addSlot adds delta, 1 or -1, to the counts of slot.
func (b *backlog) addSlot(slot backlogSlot, delta int) {
	if slot.second != 0 {
		addCount(b.countsBySecond, slot.second, delta)
	}
	if slot.pdb != nil {
		addCount(b.countsByPDB, getPDBGroupKey(slot.pdb).name, delta)
	}
}

// addCount adds delta to a count, and deletes a count of zero.
func addCount[K comparable](counts map[K]int, key K, delta int) {
	if counts[key] += delta; counts[key] == 0 {
		delete(counts, key)
	}
}
