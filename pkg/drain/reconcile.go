package drain

import (
	"context"
	"time"
)

// reconcilePod decides what a pod needs and starts it. It returns when to
// decide again. isReleaseAdmitted is passed on to decide.
func (s *Scheduler) reconcilePod(st *podState, isReleaseAdmitted bool, now time.Time) time.Time {
	session := st.session
	s.setEvicting(st, (st.phase == phaseEvicting || st.phase == phaseEvicted) && !st.pod.IsTerminating())
	s.setBacklogSlot(st, backlogSlot{})
	if session.goal.Voluntary && !now.Before(st.patchRetryAt) {
		st.clearReplacementFailure()
	}
	in := input{progress: st.progress, Goal: session.goal, lowestTier: session.lowestTier, fixedCapacity: session.fixedCapacity, drainingPodCount: s.podCount, now: now}
	in.isMoveAdmitted, in.siblingMissing = in.Voluntary && session.canStartMove(st.pod), in.Voluntary && session.isSiblingMissing(st.pod)
	slot := s.gatherInput(session.ctx, &in)
	// A pod whose class has fallen must queue again.
	in.isReleaseAdmitted = isReleaseAdmitted && in.getReleaseClass() <= st.releaseClass
	d := s.decideWithLookups(session.ctx, &in)
	st.progress, st.reason, st.recheckAt, st.stale = in.progress, d.reason, d.requeueAt, false
	st.pdbConstrained = d.block.Cause != "" || in.exceedsPDB(0)
	st.awaitsCapacity = d.reason == reasonReplacementNotReady && in.replicas.Unschedulable > 0

	key := getWaitKey(&in, d.reason)
	switch d.action {
	case actionRelease:
		session.startRelease(st, &in)
	case actionRestore:
		session.startRestore(st)
	case actionEvict, actionDelete:
		session.startEviction(st, d, s.getGroup(key), &in)
		if s.setEvicting(st, true); in.needsMove() {
			session.startMove(st, in.targetNode, now)
		}
	}
	if d.action != actionWait {
		key = groupKey{}
	}
	class := releaseLastReady
	if key == releaseQueueKey {
		class = in.getReleaseClass()
	}
	if s.moveToGroup(st, key, class); d.inBacklog {
		s.setBacklogSlot(st, slot)
	}
	session.setBlock(st, d.block)
	return d.requeueAt
}

// gatherInput completes in from the caches. It returns the pod's slot in the backlog, should it need one.
func (s *Scheduler) gatherInput(ctx context.Context, in *input) (slot backlogSlot) {
	pod := in.pod
	in.options = &s.options
	if in.filter != filterEvict || pod.IsTerminating() || in.phase == phaseEvicting {
		return slot // Most decisions in a storm need nothing more.
	}
	if in.pdbs = getEnforcedPDBs(s.cache, pod); len(in.pdbs) > 0 {
		if g := s.groups[getPDBGroupKey(in.pdbs[0])]; g != nil {
			in.pdbQueue = g.pdbEvictionQueue
		}
		if len(in.pdbs) > 1 || getPDBCause(pod, in.pdbs[0]) != "" {
			in.refusal, in.failureCount = Block{}, 0 // The PDB's status is more recent.
		}
	}
	if deadline := in.getEarliestDeadline(); !deadline.IsZero() {
		rate := s.backlog.getRate(s.limiter.GetLimit(), s.options.EvictionRate)
		in.evictionDeadline, slot = s.backlog.findSlot(deadline.Add(-s.options.getGracePeriod(pod)-SafetyMargin), in.now, rate, in.pdbs)
	}
	if workload, ok := pod.GetWorkloadKey(); ok {
		in.replicas, in.evictingCount = s.cache.GetReplicaCounts(workload), s.evictingCounts[workload]
		if g := s.groups[groupKey{workloadGroup, workload}]; g != nil {
			in.patchingCount = g.inFlightCount
		}
		in.surge = s.refreshSurgeCheck(ctx, in)
	}
	return slot
}

// decideWithLookups calls decide, and carries out the checks that it asks for.
func (s *Scheduler) decideWithLookups(ctx context.Context, in *input) decision {
	for {
		switch d := decide(in); d.action {
		case actionCheckSurge:
			if in.surge = s.checkSurgeEligibility(ctx, in.pod, in.pdbs); in.pod.Release == nil {
				in.ineligibleReason = in.surge.ineligibleReason
				if in.replacementFailed = in.ineligibleReason != "" && in.surge.workload.Failure != ""; in.replacementFailed {
					in.patchRetryAt = in.now.Add(slowRecheckInterval)
				}
			}
		case actionCheckCapacity:
			in.capacity, in.targetNode = s.checkCapacity(ctx, in.pod, in.now)
		default:
			return d
		}
	}
}

// getWaitKey returns the group whose events can change a decision, if any.
func getWaitKey(in *input, reason reason) groupKey {
	switch {
	case reason == reasonPDBQueue:
		return getPDBGroupKey(in.pdbs[0])
	case reason == reasonReleaseQueue:
		return releaseQueueKey
	case reason == reasonMaxSurge:
		return groupKey{surgeGroup, getWorkloadGroupKey(in.pod).name}
	case reason == reasonLookupPending && in.filter == filterPending:
		return groupKey{lookupGroup, getDaemonSetName(in.pod)}
	case reason == reasonLookupPending, reason == reasonReplacementNotReady && in.surge.pendingLookup.Name != "":
		return groupKey{lookupGroup, in.surge.pendingLookup}
	case reason == reasonReplacementNotReady:
		return getWorkloadGroupKey(in.pod)
	default:
		return groupKey{}
	}
}

func (s *Scheduler) setBacklogSlot(st *podState, slot backlogSlot) {
	s.backlog.addSlot(st.slot, -1)
	s.backlog.addSlot(slot, +1)
	st.slot = slot
}

// setEvicting keeps evictingCounts current, so that one Ready replacement lets only one pod go.
func (s *Scheduler) setEvicting(st *podState, evicting bool) {
	if st.evictingFrom != nil && !evicting {
		addCount(s.evictingCounts, *st.evictingFrom, -1)
		s.enqueueWorkload(*st.evictingFrom)
		st.evictingFrom = nil
	} else if st.evictingFrom == nil && evicting && st.pod.Ready {
		if workload, ok := st.pod.GetWorkloadKey(); ok {
			st.evictingFrom = &workload
			addCount(s.evictingCounts, workload, +1)
		}
	}
}
