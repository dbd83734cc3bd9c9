package drain

import (
	"cmp"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/record"
)

const (
	// recheckInterval is how often a pod is decided again while it depends on
	// something that sends no event. Pods that only wait for their turn or their
	// replacement can number thousands, and use slowRecheckInterval.
	recheckInterval     = 2 * time.Second
	slowRecheckInterval = 5 * time.Second
	// recheckPodCount is how many pods can be rechecked that often. With more,
	// both intervals grow in proportion, so that the rechecks cost no more CPU.
	recheckPodCount = 1500
	// disruptedPodTimeout exceeds the time from a PDB admitting an eviction to the pod's deletion.
	disruptedPodTimeout = 5 * time.Second
	// criticalPDBLead is the extra time that a critical pod gets to pass its PDB.
	criticalPDBLead = 30 * time.Second
	// createTimeout is how long a ReplicaSet gets to create a replacement, and
	// schedulingTimeout how long until the scheduler has seen it.
	createTimeout     = 2 * time.Second
	schedulingTimeout = 10 * time.Second
	// pdbSyncTime is how long a PDB needs to count a restored pod.
	pdbSyncTime = 5 * time.Second
	// replacementTimeout bounds an urgent drain's wait for a replacement when AWS enforces no deadline.
	replacementTimeout = 5 * time.Minute
	// A workload's last Ready pod may wait lastPodWait from its release, even past
	// its eviction deadline, provided that it keeps lastPodMinGrace to stop.
	lastPodWait     = 30 * time.Second
	lastPodMinGrace = 30 * time.Second
	// spreadReleaseLead is how long before the end of its wait a blocked pod is
	// released although that may skew its spread.
	spreadReleaseLead = time.Minute
)

// input is everything that a decision depends on.
type input struct {
	progress
	Goal
	options *Options
	now     time.Time
	// evictionDeadline is the last time at which the pod can be signalled and
	// still have its whole grace period. It is zero if there is no deadline.
	evictionDeadline time.Time
	// lowestTier is the lowest one that still has a pod on the Node.
	lowestTier tier
	// drainingPodCount counts the pods on every Node that is being drained.
	drainingPodCount int
	// fixedCapacity is set if no new node can arrive before this one has gone.
	fixedCapacity bool

	pdbs     []*cluster.PDB
	pdbQueue pdbEvictionQueue

	replicas cluster.ReplicaCounts
	// These count the workload's pods whose release or restore, and whose
	// eviction, replicas does not show yet.
	patchingCount, evictingCount int
	// isReleaseAdmitted is set if the pod heads the release queue and the ReplicaSet controller has capacity for it.
	isReleaseAdmitted bool

	// isMoveAdmitted is set if a voluntary drain may evict the pod without a release, and
	// targetNode is where it would fit once capacity is capacityAvailable.
	isMoveAdmitted bool
	capacity       capacityCheck
	targetNode     string
	// siblingMissing is set in a voluntary drain if the pod's controller already lacks a Ready pod.
	siblingMissing bool
}

// getRecheckTime returns when a recheck is due, given its interval in a small storm.
func (in *input) getRecheckTime(interval time.Duration) time.Time {
	return in.now.Add(interval * time.Duration(max(in.drainingPodCount/recheckPodCount, 1)))
}

// isEvictionDeadlineWithin reports whether the eviction deadline is at most lead away.
func (in *input) isEvictionDeadlineWithin(lead time.Duration) bool {
	return !in.evictionDeadline.IsZero() && !in.now.Add(lead).Before(in.evictionDeadline)
}

// mayBeReplaced reports whether nothing known so far rules out a release. The
// replacement of a pod that tolerates the cordon may return to the Node, so
// only the first generation is released.
func (in *input) mayBeReplaced() bool {
	return in.pod.Ready && in.ineligibleReason == "" && !in.ForeignDrain && (in.recreationCount == 0 || !in.pod.ToleratesCordon)
}

// needsRelease reports whether a replacement should be requested before the pod
// is evicted. Without time to wait, that helps only to open a PDB.
func (in *input) needsRelease(block Block, mayWait bool) bool {
	blocked := block.Cause == PDBNeedsPods
	if !in.mayBeReplaced() {
		return false
	}
	if !in.skewsSpread() {
		return mayWait || blocked
	}
	// The release is a last resort: without it, the pod would be lost or leave no Ready pod.
	return mayWait && in.isLastReadyPod() ||
		blocked && !in.Voluntary && (in.pdbs[0].ExpectedPods <= in.pdbs[0].DesiredHealthy || !in.now.Add(spreadReleaseLead).Before(in.getWaitEnd()))
}

// isLiftedByReplacement reports whether one more healthy pod would open the PDB
// that blocks this one, and that pod is still to come or has only just become Ready.
func (in *input) isLiftedByReplacement(block Block, awaitsReplacement bool) bool {
	if block.Cause != PDBNeedsPods || len(in.pdbs) == 0 || in.pdbs[0].CurrentHealthy < in.pdbs[0].DesiredHealthy || !in.pod.Ready {
		return false
	}
	return awaitsReplacement || in.pod.Release != nil && in.surge != nil && !in.isStillNeeded()
}

// skewsSpread reports whether the pod, once released, would still count in its
// replacement's hard spread and so push it into another zone.
func (in *input) skewsSpread() bool {
	return in.pod.Spread == cluster.SpreadAcrossRevisions || in.pod.Spread == cluster.SpreadByRevision && in.surge != nil && in.surge.keepHashLabel
}

func (in *input) getReadyCount() int { return in.replicas.Ready - in.evictingCount }

func (in *input) isLastReadyPod() bool { return in.pod.Ready && in.getReadyCount() <= 1 }

// getWaitStart returns when the pod began to wait for a replacement.
func (in *input) getWaitStart() time.Time {
	if release := in.pod.Release; release != nil && !release.Time.IsZero() && !release.Time.After(in.now) {
		return in.excludeVoluntaryTime(release.Time)
	}
	return in.excludeVoluntaryTime(in.firstSeenAt)
}

// excludeVoluntaryTime returns start, or when the drain became urgent if that is later.
func (in *input) excludeVoluntaryTime(start time.Time) time.Time {
	if in.UrgentSince.After(start) && !in.UrgentSince.After(in.now) {
		return in.UrgentSince
	}
	return start
}

func (in *input) getWaitTime() time.Duration { return in.now.Sub(in.getWaitStart()) }

// getWaitEnd returns when the pod stops waiting for a replacement.
func (in *input) getWaitEnd() time.Time {
	if in.Voluntary {
		return in.now.Add(replacementTimeout) // It never comes.
	}
	start, end := in.getWaitStart(), in.evictionDeadline
	if in.Terminating && !in.Enforced {
		// The hook's timeout may be unknown, or hours away.
		end = record.GetEarliest(end, start.Add(in.options.WaitTimeout-in.options.getGracePeriod(in.pod)))
	} else if !in.Enforced {
		end = record.GetEarliest(end, start.Add(replacementTimeout))
	}
	// A long grace period is shortened rather than leave the workload with no Ready pod.
	extendedEnd := start.Add(lastPodWait)
	if deadline := in.getEarliestDeadline(); !deadline.IsZero() {
		extendedEnd = record.GetEarliest(extendedEnd, deadline.Add(-lastPodMinGrace-SafetyMargin))
	}
	scheduled := in.replicas.Starting > 0 || in.replicas.Unschedulable == 0 && in.getWaitTime() < schedulingTimeout
	if in.isLastReadyPod() && scheduled && extendedEnd.After(end) && in.options.getGracePeriod(in.pod) > lastPodMinGrace {
		return extendedEnd
	}
	return end
}

// exceedsMaxSurge reports whether a release would run more extra pods than the
// workload accepts. An enforced deadline leaves no time to respect that.
func (in *input) exceedsMaxSurge() bool {
	workload := in.surge.workload
	return !in.Enforced && in.patchingCount+in.replicas.Released+max(in.replicas.Owned-workload.Replicas, 0) >= workload.MaxSurge
}

func (in *input) canRelease() bool {
	return in.surge.err == nil && !in.now.Before(in.patchRetryAt) && !in.exceedsMaxSurge()
}

// getReleaseClass ranks the pod's claim on the ReplicaSet controller's rate.
func (in *input) getReleaseClass() releaseClass {
	releasedCount := in.replicas.Released + in.patchingCount
	switch {
	case in.replicas.ReadyElsewhere+in.replicas.Starting+releasedCount == 0:
		return releaseLastReady
	case in.exceedsPDB(releasedCount):
		return releaseBlocked
	default:
		return releaseOrdinary
	}
}

// exceedsPDB reports whether the workload has more Ready pods to move than its
// PDB lets go, given that replacementCount replacements will each let one more go.
func (in *input) exceedsPDB(replacementCount int) bool {
	return len(in.pdbs) > 0 && int(in.pdbs[0].DisruptionsAllowed) < max(in.replicas.Ready-in.replicas.ReadyElsewhere-replacementCount, 1)
}

// getTargetReadyCount returns how many Ready pods a released pod's workload
// needs to have recovered: as many as before the release, at most its replicas.
func getTargetReadyCount(pod *cluster.Pod, workload cluster.Workload) int {
	return min(workload.Replicas, cmp.Or(max(pod.Release.ReadyCount, 0), workload.Replicas))
}

// isStillNeeded reports whether a released pod has no Ready replacement to take
// over from it. In an urgent drain, an unschedulable replacement counts as one
// if it may be waiting for this pod, or for this Node, to go.
func (in *input) isStillNeeded() bool {
	readyCount := in.getReadyCount()
	if !in.Voluntary && (in.pod.WideAntiAffinity || in.skewsSpread() || in.fixedCapacity) {
		readyCount += in.replicas.Unschedulable
	}
	return in.pod.Ready && (in.surge.err != nil || readyCount <= getTargetReadyCount(in.pod, in.surge.workload))
}

func (in *input) lacksReplacement() bool { return in.replicas.Owned < in.surge.workload.Replicas }

// mustRestore reports whether a released pod must return to its ReplicaSet.
func (in *input) mustRestore() bool {
	workload := in.surge.workload
	if in.surge.err != nil || in.getWaitTime() < createTimeout || in.now.Before(in.patchRetryAt) {
		return false
	}
	// A PDB allows nothing while none of its pods has a controller, as after a release in format 1.
	orphanedPDB := !in.pod.Controlled && len(in.pdbs) > 0 && in.replicas.Owned == 0 &&
		in.getWaitTime() >= 2*pdbSyncTime && !in.now.Add(pdbSyncTime).Before(in.getWaitEnd())
	// Restoring more pods than are missing would make the ReplicaSet delete one.
	failed := workload.Failure != "" && in.replicas.Owned+in.patchingCount < workload.Replicas
	// If the workload has no replicas, the ReplicaSet deletes the restored pod whatever its PDB says.
	return workload.Replicas == 0 || workload.HasReplicas && (failed || orphanedPDB)
}

func (in *input) waitsForLowerTier() bool {
	behind := in.tier > in.lowestTier
	switch {
	case in.tier == tierReturning, in.isEvictionDeadlineWithin(0), len(in.pdbs) > 0 && in.isEvictionDeadlineWithin(criticalPDBLead):
		return false
	case in.tier == tierSelf:
		return behind || in.HookPending // spotdrain stays to complete the hook.
	default:
		return behind && (in.Enforced || in.now.Sub(in.excludeVoluntaryTime(in.firstSeenAt)) < in.options.WaitTimeout)
	}
}

// getDisruptionTime returns when the blocking PDB admitted an eviction of this
// pod that never took effect, or zero. That happens if the client dies in
// mid-request; the PDB then refuses the pod for two minutes.
func (in *input) getDisruptionTime(block Block) time.Time {
	if block.Cause != PDBNeedsPods || in.deleteResult == deleteDenied || in.pdbs[0].CurrentHealthy < in.pdbs[0].DesiredHealthy {
		return time.Time{}
	}
	// The entry may be that of an earlier pod of the same name.
	if admittedAt := in.pdbs[0].DisruptedPods[in.pod.Name]; admittedAt.Unix() > in.pod.CreationTimestamp {
		return admittedAt.Time
	}
	return time.Time{}
}

// canDequeueEviction reports whether to send an eviction that consumes a disruption.
func (in *input) canDequeueEviction() bool {
	pdb, queue := in.pdbs[0], in.pdbQueue
	// Some operators keep their PDB closed, and move a pod when their webhook sees an eviction.
	firstAttempt := in.attemptCount == 0 && in.ineligibleReason != ""
	probeDue := !queue.probeAt.IsZero() && !in.now.Before(queue.probeAt)
	return queue.inFlightCount == 0 && (pdb.AllowsDisruption() && pdb.Version != queue.exhaustedVersion || firstAttempt || probeDue)
}
