package drain

import (
	"cmp"
	"errors"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// action is what to do with a pod now.
type action uint8

const (
	actionWait action = iota
	// actionCheckSurge asks for input.surge, and then for another decision.
	actionCheckSurge
	// actionCheckCapacity does the same for input.capacity.
	actionCheckCapacity
	actionRelease
	actionRestore
	actionEvict
	actionDelete
)

// reason is why an action was chosen.
type reason uint8

const (
	reasonSkipped reason = iota
	reasonTerminating
	reasonRequestInFlight
	reasonLookupPending
	reasonNodeUnverified
	reasonExcluded
	reasonEvictionAccepted
	reasonReturning
	reasonProtected
	reasonEvictionDeadline
	reasonMaxSurge
	reasonReleaseQueue
	reasonReplacementNotReady
	reasonNoReplacement
	reasonLowerTier
	reasonMoveQueue
	reasonNoCapacity
	reasonBackoff
	reasonOverlappingPDBs
	reasonAlreadyAdmitted
	reasonPDBQueue
	reasonEvictable
)

// decision is the result of decide.
type decision struct {
	action action
	reason reason
	// block is what to report about the pod.
	block Block
	// requeueAt is when to decide again if no event comes first.
	requeueAt time.Time
	// inBacklog is set if the pod will need a request at its eviction deadline.
	inBacklog bool
}

// decide returns the next action for a pod. It is pure, and the first rule that
// matches wins. The drain, the dry run and `spotdrain check` all call it. The
// predicates that it uses are in input.go and voluntary.go.
func decide(in *input) decision {
	pod, recheckAt, slowRecheckAt := in.pod, in.getRecheckTime(recheckInterval), in.getRecheckTime(slowRecheckInterval)

	// Pods that need no decision, or are not ready for one.
	switch {
	case in.filter == filterSkip:
		return in.newWaitDecision(reasonSkipped, Block{})
	case pod.IsTerminating():
		return in.newWaitDecision(reasonTerminating, Block{}, pod.GetTerminationDeadline())
	case in.phase == phasePatching || in.phase == phaseEvicting:
		return in.newWaitDecision(reasonRequestInFlight, in.block)
	case in.filter == filterPending:
		return in.newWaitDecision(reasonLookupPending, Block{}, recheckAt)
	case in.phase == phaseUnverified:
		return in.newWaitDecision(reasonNodeUnverified, Block{})
	case in.filter == filterExclude:
		return in.newWaitDecision(reasonExcluded, in.options.explainExclusion(pod))
	case in.phase == phaseEvicted && in.now.Before(in.retryAt):
		return in.newWaitDecision(reasonEvictionAccepted, Block{}, in.retryAt)
	case in.tier == tierReturning && !in.isFinalEvictionDue():
		return in.newWaitDecision(reasonReturning, returningBlock, recheckAt, in.evictionDeadline)
	case in.getProtection().Cause != "":
		return in.newWaitDecision(reasonProtected, in.getProtection(), in.patchRetryAt)
	}

	// block is what would stop an eviction now: the PDB, or else the last response.
	block := cmp.Or(predictBlock(pod, in.pdbs), in.refusal)
	backingOff := in.now.Before(in.retryAt)
	mayDelete := (in.Enforced || in.Disruptive || in.isHookDeadlineFirst()) && in.options.deletesAtDeadline(pod) && in.deleteResult != deleteDenied &&
		(block.Cause.isPDB() || block.Cause == Refused || block.Cause == APIError)
	released, waitEnd := pod.Release != nil, in.getWaitEnd()
	mayWait := in.now.Before(waitEnd)
	needsRelease := !released && in.needsRelease(block, mayWait)
	awaitsReplacement := mayWait && (needsRelease || released)
	block.AwaitsReplacement = in.isLiftedByReplacement(block, awaitsReplacement)
	// A pod that is only queued keeps its block until it is evicted.
	reported, admittedAt := cmp.Or(block, in.block), in.getDisruptionTime(block)

	// deferEviction leaves the pod running, at most until its eviction deadline.
	deferEviction := func(reason reason, reported Block, times ...time.Time) decision {
		d := in.newWaitDecision(reason, reported, append(times, waitEnd, in.evictionDeadline)...)
		d.inBacklog = !in.getEarliestDeadline().IsZero() && (block.Cause == "" || mayDelete)
		return d
	}
	// waitInQueue leaves a pod that would be evicted now if its PDB or backoff allowed.
	waitInQueue := func(reason reason, times ...time.Time) decision {
		if mayDelete || released {
			times = append(times, recheckAt, in.evictionDeadline)
		}
		d := in.newWaitDecision(reason, reported, times...)
		d.inBacklog = mayDelete
		return d
	}
	// A block is not reported until it is known whether a replacement will lift it.
	pendingBlock := in.block
	if !mayWait || in.getWaitTime() >= schedulingTimeout {
		pendingBlock = block
	}

	switch {
	case (needsRelease || released || in.Voluntary && in.mayBeReplaced()) && in.surge == nil:
		return decision{action: actionCheckSurge}
	case mayDelete && in.isEvictionDeadlineWithin(0) && !awaitsReplacement && (!backingOff || in.deleteResult == deleteNotSent):
		return decision{action: actionDelete, reason: reasonEvictionDeadline, block: reported}

	// Request the replacement first, and keep serving until it is Ready.
	case needsRelease && errors.Is(in.surge.err, workers.ErrPending):
		return deferEviction(reasonLookupPending, pendingBlock, recheckAt)
	case needsRelease && mayWait && (in.surge.err != nil || in.now.Before(in.patchRetryAt)):
		return deferEviction(reasonBackoff, block, recheckAt, in.patchRetryAt)
	case needsRelease && mayWait && in.exceedsMaxSurge():
		return deferEviction(reasonMaxSurge, block, recheckAt)
	case needsRelease && in.canRelease() && in.isReleaseAdmitted:
		return decision{action: actionRelease, reason: reasonReleaseQueue, block: in.block}
	case needsRelease && in.canRelease() && mayWait:
		return deferEviction(reasonReleaseQueue, pendingBlock, slowRecheckAt)
	case needsRelease && in.canRelease():
		return deferEviction(reasonReleaseQueue, block, slowRecheckAt) // Its PDB may open first.
	case released && in.mustRestore():
		return decision{action: actionRestore, reason: reasonNoReplacement, block: in.block}
	case released && mayWait && in.isStillNeeded() && in.lacksReplacement():
		return deferEviction(reasonReplacementNotReady, pendingBlock, recheckAt)
	case released && mayWait && in.isStillNeeded():
		return deferEviction(reasonReplacementNotReady, in.getReplacementBlock(block), slowRecheckAt)

	// A voluntary drain evicts no pod that could be replaced first, and the
	// others one at a time, each only if another Node can hold it.
	case in.needsMove() && in.mayBeReplaced() && in.surge.err != nil:
		return deferEviction(reasonBackoff, Block{}, recheckAt)
	case in.needsMove() && in.mayBeReplaced():
		return deferEviction(reasonProtected, skewedSpreadBlock, slowRecheckAt)
	case in.needsMove() && !in.isMoveAdmitted:
		return deferEviction(reasonMoveQueue, reported, recheckAt)
	case in.needsMove() && pod.Ready && in.siblingMissing:
		return deferEviction(reasonNoCapacity, missingSiblingBlock, recheckAt)
	case in.needsMove() && in.capacity == capacityUnchecked:
		return decision{action: actionCheckCapacity}
	case in.needsMove() && in.capacity == capacityPending:
		return deferEviction(reasonMoveQueue, reported, in.now.Add(lookupPollInterval))
	case in.needsMove() && in.capacity == capacityNone:
		return deferEviction(reasonNoCapacity, noNodeBlock, slowRecheckAt)

	// Evict as soon as the Node's other pods and the PDB allow.
	case in.waitsForLowerTier():
		return deferEviction(reasonLowerTier, reported, recheckAt)
	case backingOff:
		return waitInQueue(reasonBackoff, in.retryAt)
	case block.Cause == PDBOverlap:
		return waitInQueue(reasonOverlappingPDBs, recheckAt)
	// This delete bypasses nothing: the PDB has already counted the pod as evicted.
	case !admittedAt.IsZero() && in.now.Sub(admittedAt) >= disruptedPodTimeout:
		return decision{action: actionDelete, reason: reasonAlreadyAdmitted, block: reported}
	case len(in.pdbs) == 0 || !consumesDisruption(pod, in.pdbs[0]):
		return decision{action: actionEvict, reason: reasonEvictable, block: reported}
	case in.canDequeueEviction():
		return decision{action: actionEvict, reason: reasonPDBQueue, block: reported}
	case in.mayBeReplaced():
		return waitInQueue(reasonPDBQueue, recheckAt) // It may yet need a release.
	default:
		return waitInQueue(reasonPDBQueue, in.pdbQueue.probeAt, admittedAt.Add(disruptedPodTimeout))
	}
}

// decideAfterDrain is decide for a released pod whose Node is no longer being
// drained. A ReplicaSet without replicas would delete a restored pod at once,
// so that pod serves until its workload has recovered without it.
func decideAfterDrain(pod *cluster.Pod, workload cluster.Workload, replicas cluster.ReplicaCounts, restoreDenied bool) action {
	switch {
	case !restoreDenied && (workload.HasReplicas || workload.Replicas == 0):
		return actionRestore
	case !pod.Ready || replicas.ReadyOwned >= getTargetReadyCount(pod, workload):
		return actionEvict
	default:
		return actionWait
	}
}

// newWaitDecision returns a decision to wait until the earliest of times that is in the future.
func (in *input) newWaitDecision(reason reason, block Block, times ...time.Time) decision {
	d := decision{action: actionWait, reason: reason, block: block}
	for _, t := range times {
		if t.After(in.now) {
			d.requeueAt = record.GetEarliest(d.requeueAt, t)
		}
	}
	return d
}
