package simulation

import (
	"slices"
	"time"
)

const (
	// detectionDelay is how long a replica goes on receiving without the API server.
	detectionDelay = 6 * time.Second
	renewDeadline  = 8 * time.Second
)

func (r *replica) isPartitioned() bool { return r.m.hasFault(r.partition) }

func (r *replica) getAPIOutcome() outcome {
	if r.isPartitioned() {
		return pick(r.m.jitter, outages...)
	}
	return r.m.getAPIOutcome()
}

// hasDetectedOutage reports whether the replica has stopped receiving for lack of the API server.
func (r *replica) hasDetectedOutage() bool {
	return slices.ContainsFunc([]fault{apiDown, r.partition}, func(f fault) bool {
		return r.m.hasFault(f) && time.Since(r.m.faultStarts[f]) >= detectionDelay
	})
}

// partitionReplica cuts one replica off from the API server, but not from AWS. If
// there is another, the timing checks resume once that one has taken over.
func (g generator) partitionReplica() {
	if len(g.replicas) == 0 || slices.ContainsFunc(g.replicas, (*replica).isPartitioned) {
		return
	}
	r, d, unstableUntil := pick(g.random, g.replicas...), g.between(time.Second, 40*time.Second), g.unstableUntil
	if len(g.replicas) == 1 {
		g.inject(r.partition, d)
	} else {
		d = pick(g.random, d, 5*time.Minute)
		g.inject(r.partition, d)
		g.unstableUntil = unstableUntil
		g.markUnstable(detectionDelay + visibilityTimeout)
	}
	g.runAfter(renewDeadline, func() {
		if g.leader == r && r.isPartitioned() {
			g.revokeLease(3 * time.Second)
		}
	})
	g.runAfter(d, func() {
		g.markUnstable(callTimeout) // Its caches are still stale.
		g.electLeader()
	})
}
