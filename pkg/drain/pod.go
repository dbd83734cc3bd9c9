package drain

import (
	"cmp"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// phase is the drain's progress with a pod. Whether the pod is released or
// terminating is stored on the pod itself, so that a new leader can read it.
type phase uint8

const (
	// phasePending pods have no request outstanding.
	phasePending phase = iota
	// phaseUnverified pods may belong to a newer Node of the same name.
	phaseUnverified
	// phasePatching pods have a release or a restore queued or in flight.
	phasePatching
	// phaseEvicting pods have an eviction or a delete queued or in flight.
	phaseEvicting
	// phaseEvicted pods have had one accepted.
	phaseEvicted
)

// deleteResult is the outcome of the last attempt to delete a pod.
type deleteResult uint8

const (
	deleteNotSent deleteResult = iota
	deleteSent
	deleteDenied
	// deleteBypassedPDB is an accepted delete of a pod that was blocked.
	deleteBypassedPDB
)

// tier orders a Node's pods. Each tier waits for the lower ones while time allows.
type tier uint8

const (
	tierOrdinary tier = iota
	tierCritical
	// tierSelf is spotdrain's own pod.
	tierSelf
	// tierReturning pods are recreated on the Node each time, so nothing waits for them.
	tierReturning
)

// progress is what the drain remembers of a pod between decisions. A storm
// keeps one for every pod, so the small fields are packed at the end.
type progress struct {
	pod         *cluster.Pod
	firstSeenAt time.Time
	// retryAt delays the next eviction or delete, and patchRetryAt the next release or restore.
	retryAt, patchRetryAt time.Time
	// block is what was last reported, and refusal the API server's last response.
	block, refusal Block
	// ineligibleReason is why the pod is not replaced first, once that is known.
	ineligibleReason string
	// surge is nil until a decision has asked for it.
	surge *surgeCheck
	// recreationCount counts the pods of the same owner that left this Node before this one arrived.
	recreationCount, attemptCount, failureCount int16

	phase        phase
	tier         tier
	filter       filterResult
	deleteResult deleteResult
	// replacementFailed is set once its ReplicaSet has been unable to create a pod.
	replacementFailed bool
}

// podState is a pod in a Session.
type podState struct {
	progress
	session *Session
	// group is where the pod waits for an event, or nil.
	group *group
	// shortenedGraceEnd is when its grace period ends, if the drain had to shorten it.
	shortenedGraceEnd time.Time
	// syncCount is the Session's when the pod was last in the cache.
	syncCount uint32
	slot      backlogSlot
	// evictingFrom is the workload in whose evictingCounts the pod is, or nil.
	evictingFrom *cluster.WorkloadKey
	reportedLost bool

	// These are from the last decision. It stands until recheckAt, unless the pod is stale.
	recheckAt                      time.Time
	stale                          bool
	reason                         reason
	releaseClass                   releaseClass
	pdbConstrained, awaitsCapacity bool
}

// ownerKey identifies what recreates a pod: its generateName, or else its name.
type ownerKey struct{ namespace, name string }

func getOwnerKey(pod *cluster.Pod) ownerKey {
	return ownerKey{pod.Namespace, cmp.Or(pod.GenerateName, pod.Name)}
}

// getMaxRecreationCount returns how many generations of an owner's pods are evicted
// before they count as returning. A pod that does not tolerate the cordon gets
// more, because the scheduler may only have been slow to see the cordon.
func getMaxRecreationCount(pod *cluster.Pod) int16 {
	if pod.ToleratesCordon {
		return 3
	}
	return 12
}

func (s *Scheduler) newProgress(pod *cluster.Pod, recreationCount int16, now time.Time) progress {
	p := progress{pod: pod, firstSeenAt: now, recreationCount: recreationCount, ineligibleReason: s.options.getIneligibleReason(pod)}
	switch {
	case recreationCount >= getMaxRecreationCount(pod):
		p.tier = tierReturning
	case s.isOwnPod(pod):
		p.tier = tierSelf
	case pod.Critical:
		p.tier = tierCritical
	}
	return p
}

// clearReplacementFailure lets a pod be released again after its ReplicaSet has failed to create one.
func (p *progress) clearReplacementFailure() {
	if p.replacementFailed && p.phase == phasePending && p.pod.Release == nil {
		p.replacementFailed, p.ineligibleReason, p.surge, p.patchRetryAt = false, "", nil, time.Time{}
	}
}

func (p *progress) toBlockedPod() BlockedPod {
	blocked := BlockedPod{Pod: p.pod, Block: p.block}
	switch {
	case p.block.Cause != PDBNeedsPods:
	case !p.pod.Ready:
		blocked.Note = "It is not replaced first: " + ineligibleNotReady + "."
	case p.ineligibleReason != "" && p.pod.Release == nil:
		blocked.Note = "It is not replaced first: " + p.ineligibleReason + "."
	case p.block.AwaitsReplacement:
		blocked.Note = "A replacement is being started first, which lifts this once it is Ready."
	case p.pod.Release != nil:
		blocked.Note = "A replacement was requested first, and has not lifted this."
	}
	return blocked
}
