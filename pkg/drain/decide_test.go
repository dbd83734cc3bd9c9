package drain

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

var testNow = time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC)

// newInput returns a Ready pod of a surge-eligible Deployment that has another
// Ready pod elsewhere and no PDB, at the start of a spot notice.
func newInput() *input {
	return &input{
		pod:         &cluster.Pod{Name: "web-1", Ready: true, Controlled: true, GraceSeconds: 30},
		firstSeenAt: testNow, filter: filterEvict,
		Deadline: testNow.Add(2 * time.Minute), Enforced: true,
		options: &Options{GraceSeconds: -1, WaitTimeout: 2 * time.Minute, OnDeadline: cluster.Wait, DeleteLocalData: true},
		now:     testNow, evictionDeadline: testNow.Add(85 * time.Second), isReleaseAdmitted: true,
		replicas: cluster.ReplicaCounts{Owned: 2, Ready: 2, ReadyElsewhere: 1},
		surge:    &surgeCheck{workload: cluster.Workload{HasReplicas: true, Replicas: 2, MaxSurge: 1}},
	}
}

type inputOption func(*input)

func withOpenPDB(in *input) {
	in.pdbs = append(in.pdbs, &cluster.PDB{Name: "web", Version: 7, DisruptionsAllowed: 1, CurrentHealthy: 2, DesiredHealthy: 1})
}

func withClosedPDB(in *input) {
	in.pdbs = append(in.pdbs, &cluster.PDB{Name: "web", Version: 7, CurrentHealthy: 2, DesiredHealthy: 2})
	in.pdbQueue.probeAt = testNow.Add(probeInterval)
}

func asIneligible(in *input)     { in.ineligibleReason = ineligibleNotDeployment }
func asJustUrgent(in *input)     { in.UrgentSince = in.now }
func asAttempted(in *input)      { in.attemptCount = 1 }
func asLastReady(in *input)      { in.replicas.Ready, in.replicas.ReadyElsewhere = 1, 0 }
func asCritical(in *input)       { in.tier = tierCritical }
func withDeleteOptIn(in *input)  { in.pod.OnDeadline = cluster.Delete }
func asDisruptive(in *input)     { in.Enforced, in.Disruptive = false, true }
func withPendingHook(in *input)  { in.Terminating, in.HookPending = true, true }
func withoutSurgeData(in *input) { in.surge = nil }

func asReleased(in *input) {
	in.pod.Release, in.replicas.Released = &cluster.Release{Time: testNow}, 1
}

func withoutReplacement(in *input)           { in.replicas.Owned-- }
func withReadyReplacement(in *input)         { in.replicas.Ready++ }
func withStartingReplacement(in *input)      { in.replicas.Starting++ }
func withUnschedulableReplacement(in *input) { in.replicas.Unschedulable++ }
func withoutReleaseAdmission(in *input)      { in.isReleaseAdmitted = false }
func withHardSpread(in *input)               { in.pod.Spread = cluster.SpreadAcrossRevisions }

func withLongGrace(in *input) {
	in.pod.GraceSeconds, in.evictionDeadline = 300, in.Deadline.Add(-305*time.Second)
}

func withoutDeadline(in *input) { in.Goal, in.evictionDeadline = Goal{}, time.Time{} }

func asHookTimeout(in *input) {
	in.Goal = Goal{Terminating: true, HookPending: true, HookDeadline: in.Deadline}
}

// asVoluntary makes the drain one for early maintenance, and gives the pod its turn to move.
func asVoluntary(in *input) {
	in.Goal, in.evictionDeadline, in.isMoveAdmitted = Goal{Voluntary: true}, time.Time{}, true
}

func asRebalance(in *input) {
	asVoluntary(in)
	in.Rebalance = true
}

func withCapacity(capacity capacityCheck) inputOption {
	return func(in *input) { in.capacity = capacity }
}

func withElapsed(elapsed time.Duration) inputOption {
	return func(in *input) { in.now = testNow.Add(elapsed) }
}

func withAdmittedEviction(in *input) {
	in.pdbs[0].DisruptedPods = map[string]metav1.Time{in.pod.Name: {Time: testNow}}
}

// This table is the drain's specification.
func TestDecide(t *testing.T) {
	atDeadline := withElapsed(85 * time.Second)
	for _, test := range []struct {
		name    string
		options []inputOption
		action  action
		reason  reason
		cause   Cause
		// requeueAfter is zero if only an event leads to another decision.
		requeueAfter time.Duration
		inBacklog    bool
	}{
		{name: "an ineligible pod with no PDB is evicted", options: []inputOption{asIneligible}, action: actionEvict, reason: reasonEvictable},

		{name: "a DaemonSet's pod stays", options: []inputOption{func(in *input) { in.filter = filterSkip }}, reason: reasonSkipped},
		{name: "an unfiltered pod waits for its lookup", options: []inputOption{func(in *input) { in.filter = filterPending }}, reason: reasonLookupPending, requeueAfter: recheckInterval},
		{name: "an excluded pod blocks", options: []inputOption{func(in *input) { in.filter = filterExclude }}, reason: reasonExcluded, cause: Excluded},
		{name: "a terminating pod is waited for", options: []inputOption{func(in *input) { in.pod.DeletionTimestamp = testNow.Unix() + 30 }}, reason: reasonTerminating, requeueAfter: 31 * time.Second},
		{name: "a pod has one request at a time", options: []inputOption{func(in *input) { in.phase = phasePatching }}, reason: reasonRequestInFlight},
		{name: "a pod of an unverified Node stays even at the deadline", options: []inputOption{atDeadline, func(in *input) { in.phase = phaseUnverified }}, reason: reasonNodeUnverified},
		{name: "an accepted eviction is not repeated", options: []inputOption{func(in *input) { in.phase, in.retryAt = phaseEvicted, testNow.Add(cacheTimeout) }}, reason: reasonEvictionAccepted, requeueAfter: cacheTimeout},
		{name: "an accepted eviction that never shows is repeated", options: []inputOption{asIneligible, func(in *input) { in.phase, in.retryAt = phaseEvicted, testNow }}, action: actionEvict, reason: reasonEvictable},
		{name: "a returning pod stays", options: []inputOption{func(in *input) { in.tier, in.recreationCount = tierReturning, 12 }}, reason: reasonReturning, cause: Returning, requeueAfter: recheckInterval},
		{name: "a returning pod is evicted at its deadline", options: []inputOption{atDeadline, func(in *input) { in.tier, in.recreationCount = tierReturning, 12 }}, action: actionEvict, reason: reasonEvictable},
		{name: "or under a hook, once the other pods have left", options: []inputOption{asIneligible, withoutDeadline, withPendingHook, func(in *input) { in.tier, in.lowestTier, in.recreationCount = tierReturning, tierSelf, 12 }}, action: actionEvict, reason: reasonEvictable},
		{name: "its successor is not", options: []inputOption{atDeadline, func(in *input) { in.tier, in.recreationCount = tierReturning, 13 }}, reason: reasonReturning, cause: Returning, requeueAfter: recheckInterval},

		{name: "time in a voluntary drain does not count against a hook's wait", options: []inputOption{asReleased, withoutDeadline, withPendingHook, withElapsed(10 * time.Minute), asJustUrgent}, reason: reasonReplacementNotReady, requeueAfter: slowRecheckInterval},
		{name: "nor against a last Ready pod's", options: []inputOption{asLastReady, withLongGrace, asJustUrgent, func(in *input) { in.firstSeenAt = testNow.Add(-time.Hour) }}, action: actionRelease, reason: reasonReleaseQueue},
		{name: "a voluntary drain moves no pod whose sibling is missing", options: []inputOption{asVoluntary, asIneligible, func(in *input) { in.siblingMissing = true }}, reason: reasonNoCapacity, cause: NoCapacity, requeueAfter: recheckInterval},

		{name: "a Deployment's pod needs its surge check", options: []inputOption{withoutSurgeData}, action: actionCheckSurge},
		{name: "it is released, with or without a PDB", action: actionRelease, reason: reasonReleaseQueue},
		{name: "it serves while it waits for its turn", options: []inputOption{withoutReleaseAdmission}, reason: reasonReleaseQueue, requeueAfter: slowRecheckInterval, inBacklog: true},
		{name: "it is evicted without a release at its deadline", options: []inputOption{withoutSurgeData, atDeadline}, action: actionEvict, reason: reasonEvictable},
		{name: "a pod that its PDB blocks is released even then", options: []inputOption{withClosedPDB, atDeadline}, action: actionRelease, reason: reasonReleaseQueue},
		{name: "a pending surge check reports no block yet", options: []inputOption{withClosedPDB, func(in *input) { in.surge.err = workers.ErrPending }}, reason: reasonLookupPending, requeueAfter: recheckInterval},
		{name: "a failed surge check keeps the pod serving", options: []inputOption{func(in *input) { in.surge.err = errors.New("timeout") }}, reason: reasonBackoff, requeueAfter: recheckInterval, inBacklog: true},
		{name: "a pod that is not Ready is evicted", options: []inputOption{func(in *input) { in.pod.Ready = false }}, action: actionEvict, reason: reasonEvictable},
		{name: "it is not released if its PDB blocks it", options: []inputOption{withClosedPDB, func(in *input) { in.pod.Ready, in.pdbs[0].CurrentHealthy = false, 1 }}, reason: reasonPDBQueue, cause: PDBNeedsPods, requeueAfter: probeInterval},
		{name: "nothing is released beside Karpenter's drain", options: []inputOption{func(in *input) { in.ForeignDrain = true }}, action: actionEvict, reason: reasonEvictable},
		{name: "a second generation that tolerates the cordon is not released", options: []inputOption{func(in *input) { in.pod.ToleratesCordon, in.recreationCount = true, 1 }}, action: actionEvict, reason: reasonEvictable},
		{name: "an enforced deadline exceeds maxSurge", options: []inputOption{func(in *input) { in.patchingCount = 1 }}, action: actionRelease, reason: reasonReleaseQueue},
		{name: "any other drain does not", options: []inputOption{withoutDeadline, func(in *input) { in.patchingCount = 1 }}, reason: reasonMaxSurge, requeueAfter: recheckInterval},

		{name: "a pod with a hard spread is evicted instead", options: []inputOption{withHardSpread}, action: actionEvict, reason: reasonEvictable},
		{name: "unless matchLabelKeys ignores it", options: []inputOption{func(in *input) { in.pod.Spread = cluster.SpreadByRevision }}, action: actionRelease, reason: reasonReleaseQueue},
		{name: "which needs the hash label to be removed", options: []inputOption{func(in *input) { in.pod.Spread, in.surge.keepHashLabel = cluster.SpreadByRevision, true }}, action: actionEvict, reason: reasonEvictable},
		{name: "it is released if it is the last Ready pod", options: []inputOption{withHardSpread, asLastReady}, action: actionRelease, reason: reasonReleaseQueue},
		{name: "or if its PDB will never open", options: []inputOption{withHardSpread, withClosedPDB}, action: actionRelease, reason: reasonReleaseQueue},
		{name: "it waits for a PDB that may open", options: []inputOption{withHardSpread, withClosedPDB, func(in *input) { in.pdbs[0].ExpectedPods = 3 }}, reason: reasonPDBQueue, cause: PDBNeedsPods, requeueAfter: recheckInterval},
		{name: "until a minute before its deadline", options: []inputOption{withHardSpread, withClosedPDB, withElapsed(25 * time.Second), func(in *input) { in.pdbs[0].ExpectedPods = 3 }}, action: actionRelease, reason: reasonReleaseQueue},

		{name: "a released pod serves until a replacement is Ready", options: []inputOption{asReleased}, reason: reasonReplacementNotReady, requeueAfter: slowRecheckInterval, inBacklog: true},
		{name: "it is then evicted", options: []inputOption{asReleased, withReadyReplacement}, action: actionEvict, reason: reasonEvictable},
		{name: "one replacement lets only one pod go", options: []inputOption{asReleased, withReadyReplacement, func(in *input) { in.evictingCount = 1 }}, reason: reasonReplacementNotReady, requeueAfter: slowRecheckInterval, inBacklog: true},
		{name: "a pod that was never Ready is not waited for", options: []inputOption{asReleased, func(in *input) { in.pod.Release.ReadyCount = 1 }}, action: actionEvict, reason: reasonEvictable},
		{name: "it is decided again at its deadline", options: []inputOption{asReleased, withElapsed(84 * time.Second)}, reason: reasonReplacementNotReady, requeueAfter: time.Second, inBacklog: true},
		{name: "it is evicted at its deadline", options: []inputOption{asReleased, asLastReady, withStartingReplacement, atDeadline}, action: actionEvict, reason: reasonEvictable},
		{name: "it is evicted after five minutes without a deadline", options: []inputOption{asReleased, withoutDeadline, withElapsed(replacementTimeout)}, action: actionEvict, reason: reasonEvictable},
		{name: "it is evicted sooner under a hook", options: []inputOption{asReleased, withoutDeadline, withPendingHook, withElapsed(90 * time.Second)}, action: actionEvict, reason: reasonEvictable},
		{name: "it waits for capacity", options: []inputOption{asReleased, withUnschedulableReplacement}, reason: reasonReplacementNotReady, requeueAfter: slowRecheckInterval, inBacklog: true},
		{name: "not if capacity needs its Node to go", options: []inputOption{asReleased, withUnschedulableReplacement, func(in *input) { in.fixedCapacity = true }}, action: actionEvict, reason: reasonEvictable},
		{name: "not if its anti-affinity may be in the way", options: []inputOption{asReleased, withUnschedulableReplacement, func(in *input) { in.pod.WideAntiAffinity = true }}, action: actionEvict, reason: reasonEvictable},
		{name: "its block is reported once its replacement exists", options: []inputOption{asReleased, withClosedPDB}, reason: reasonReplacementNotReady, cause: PDBNeedsPods, requeueAfter: slowRecheckInterval},
		{name: "and not before", options: []inputOption{asReleased, withClosedPDB, withoutReplacement}, reason: reasonReplacementNotReady, requeueAfter: recheckInterval},
		{name: "nor while its siblings are being released", options: []inputOption{asReleased, withClosedPDB, withoutReplacement, func(in *input) { in.patchingCount = 1 }}, reason: reasonReplacementNotReady, requeueAfter: recheckInterval},
		{name: "it is restored if its ReplicaSet fails", options: []inputOption{asReleased, withoutReplacement, withElapsed(createTimeout), func(in *input) { in.surge.workload.Failure = "quota" }}, action: actionRestore, reason: reasonNoReplacement},
		{name: "not to a ReplicaSet that a rollout has scaled to zero", options: []inputOption{asReleased, withoutReplacement, withElapsed(createTimeout), func(in *input) { in.surge.workload.Failure, in.surge.workload.HasReplicas = "quota", false }}, reason: reasonReplacementNotReady, requeueAfter: recheckInterval, inBacklog: true},
		{name: "it is restored if its workload is scaled to zero", options: []inputOption{asReleased, withElapsed(createTimeout), func(in *input) { in.surge.workload = cluster.Workload{} }}, action: actionRestore, reason: reasonNoReplacement},
		{name: "a format 1 orphan is restored in time for its PDB to count it", options: []inputOption{asReleased, withClosedPDB, withElapsed(80 * time.Second), func(in *input) { in.pod.Controlled, in.replicas.Owned = false, 0 }}, action: actionRestore, reason: reasonNoReplacement},

		{name: "a voluntary drain releases a pod", options: []inputOption{asRebalance}, action: actionRelease, reason: reasonReleaseQueue},
		{name: "which waits without limit", options: []inputOption{asVoluntary, asReleased, withElapsed(time.Hour)}, reason: reasonReplacementNotReady, requeueAfter: slowRecheckInterval},
		{name: "even if it may be in its replacement's way", options: []inputOption{asVoluntary, asReleased, withUnschedulableReplacement, func(in *input) { in.pod.WideAntiAffinity = true }}, reason: reasonReplacementNotReady, cause: NoCapacity, requeueAfter: slowRecheckInterval},
		{name: "a pod with a hard spread stays", options: []inputOption{asVoluntary, withHardSpread, withClosedPDB}, reason: reasonProtected, cause: Protected, requeueAfter: slowRecheckInterval},
		{name: "so does one whose ReplicaSet cannot create pods", options: []inputOption{asVoluntary, asIneligible, func(in *input) { in.replacementFailed = true }}, reason: reasonProtected, cause: NoCapacity},
		{name: "and one that has come back to the Node", options: []inputOption{asVoluntary, func(in *input) { in.pod.ToleratesCordon, in.recreationCount = true, 1 }}, reason: reasonProtected, cause: Protected},
		{name: "any other pod waits for its turn", options: []inputOption{asVoluntary, asIneligible, func(in *input) { in.isMoveAdmitted = false }}, reason: reasonMoveQueue, requeueAfter: recheckInterval},
		{name: "it then needs its capacity check", options: []inputOption{asVoluntary, asIneligible}, action: actionCheckCapacity},
		{name: "it stays if no Node can hold it", options: []inputOption{asVoluntary, asIneligible, withCapacity(capacityNone)}, reason: reasonNoCapacity, cause: NoCapacity, requeueAfter: slowRecheckInterval},
		{name: "it is evicted if one can", options: []inputOption{asVoluntary, asIneligible, withCapacity(capacityAvailable)}, action: actionEvict, reason: reasonEvictable},
		{name: "a rebalance leaves a pod with no controller", options: []inputOption{asRebalance, asIneligible, func(in *input) { in.pod.Controlled = false }}, reason: reasonProtected, cause: Protected},
		{name: "maintenance does not", options: []inputOption{asVoluntary, asIneligible, func(in *input) { in.pod.Controlled = false }}, action: actionEvict, reason: reasonEvictable},
		{name: "a rebalance leaves a running Job", options: []inputOption{asRebalance, asIneligible, func(in *input) { in.pod.Job = true }}, reason: reasonProtected, cause: Protected},
		{name: "but not a finished one", options: []inputOption{asRebalance, asIneligible, func(in *input) { in.pod.Job, in.pod.Finished = true, true }}, action: actionEvict, reason: reasonEvictable},
		{name: "it leaves a pod that is not to be disrupted", options: []inputOption{asRebalance, func(in *input) { in.pod.DoNotDisrupt = true }}, reason: reasonProtected, cause: Protected},

		{name: "a long grace period leaves no time to wait", options: []inputOption{withLongGrace}, action: actionEvict, reason: reasonEvictable},
		{name: "but a last Ready pod is released", options: []inputOption{withLongGrace, asLastReady}, action: actionRelease, reason: reasonReleaseQueue},
		{name: "and waits for a scheduled replacement", options: []inputOption{withLongGrace, asLastReady, asReleased, withStartingReplacement, withElapsed(29 * time.Second)}, reason: reasonReplacementNotReady, requeueAfter: time.Second, inBacklog: true},
		{name: "for 30 s", options: []inputOption{withLongGrace, asLastReady, asReleased, withStartingReplacement, withElapsed(30 * time.Second)}, action: actionEvict, reason: reasonEvictable},
		{name: "not for an unschedulable one", options: []inputOption{withLongGrace, asLastReady, asReleased, withUnschedulableReplacement}, action: actionEvict, reason: reasonEvictable},

		{name: "a critical pod waits for the others", options: []inputOption{asIneligible, asCritical}, reason: reasonLowerTier, requeueAfter: recheckInterval, inBacklog: true},
		{name: "it follows them", options: []inputOption{asIneligible, asCritical, func(in *input) { in.lowestTier = tierCritical }}, action: actionEvict, reason: reasonEvictable},
		{name: "it leaves 30 s early to pass a PDB", options: []inputOption{asIneligible, asCritical, withOpenPDB, withElapsed(55 * time.Second)}, action: actionEvict, reason: reasonPDBQueue},
		{name: "it waits for WaitTimeout without a deadline", options: []inputOption{asIneligible, asCritical, withoutDeadline, withElapsed(2 * time.Minute)}, action: actionEvict, reason: reasonEvictable},
		{name: "a blocked pod is deleted before its hook times out", options: []inputOption{asIneligible, withClosedPDB, withDeleteOptIn, atDeadline, asHookTimeout}, action: actionDelete, reason: reasonEvictionDeadline, cause: PDBNeedsPods},
		{name: "a released pod is evicted before its hook times out", options: []inputOption{asReleased, atDeadline, asHookTimeout}, action: actionEvict, reason: reasonEvictable},
		{name: "spotdrain's pod stays for a hook", options: []inputOption{asIneligible, withoutDeadline, withPendingHook, func(in *input) { in.tier, in.lowestTier = tierSelf, tierSelf }}, reason: reasonLowerTier, requeueAfter: recheckInterval},

		{name: "an open PDB admits a pod", options: []inputOption{asIneligible, asAttempted, withOpenPDB}, action: actionEvict, reason: reasonPDBQueue},
		{name: "one at a time", options: []inputOption{asIneligible, asAttempted, withOpenPDB, func(in *input) { in.pdbQueue.inFlightCount = 1 }}, reason: reasonPDBQueue},
		{name: "not under a version that is used up", options: []inputOption{asIneligible, asAttempted, withOpenPDB, func(in *input) { in.pdbQueue.exhaustedVersion = 7 }}, reason: reasonPDBQueue},
		{name: "a pod that is not Ready bypasses the queue", options: []inputOption{withClosedPDB, func(in *input) { in.pod.Ready = false }}, action: actionEvict, reason: reasonEvictable},
		{name: "a closed PDB gets one eviction for each ineligible pod", options: []inputOption{withClosedPDB, asIneligible}, action: actionEvict, reason: reasonPDBQueue, cause: PDBNeedsPods},
		{name: "a blocked pod then waits outside the backlog", options: []inputOption{withClosedPDB, asIneligible, asAttempted}, reason: reasonPDBQueue, cause: PDBNeedsPods, requeueAfter: probeInterval},
		{name: "it probes the PDB", options: []inputOption{withClosedPDB, asIneligible, asAttempted, withElapsed(probeInterval)}, action: actionEvict, reason: reasonPDBQueue, cause: PDBNeedsPods},
		{name: "two PDBs block without a request", options: []inputOption{asIneligible, asAttempted, withOpenPDB, withOpenPDB}, reason: reasonOverlappingPDBs, cause: PDBOverlap, requeueAfter: recheckInterval},
		{name: "a refused pod backs off", options: []inputOption{asIneligible, func(in *input) { in.refusal, in.retryAt = Block{Cause: Refused}, testNow.Add(time.Second) }}, reason: reasonBackoff, cause: Refused, requeueAfter: time.Second},
		{name: "an admitted eviction gets time to finish", options: []inputOption{withClosedPDB, asIneligible, asAttempted, withAdmittedEviction}, reason: reasonPDBQueue, cause: PDBNeedsPods, requeueAfter: disruptedPodTimeout},
		{name: "it is then finished by a delete", options: []inputOption{withClosedPDB, asIneligible, withAdmittedEviction, withElapsed(disruptedPodTimeout)}, action: actionDelete, reason: reasonAlreadyAdmitted, cause: PDBNeedsPods},
		{name: "not if it was that of an earlier pod of the name", options: []inputOption{withClosedPDB, asIneligible, asAttempted, withAdmittedEviction, withElapsed(disruptedPodTimeout), func(in *input) { in.pod.CreationTimestamp = testNow.Unix() + 1 }}, reason: reasonPDBQueue, cause: PDBNeedsPods, requeueAfter: probeInterval - disruptedPodTimeout},

		{name: "a pod that opted in waits in the backlog", options: []inputOption{withClosedPDB, asIneligible, asAttempted, withDeleteOptIn}, reason: reasonPDBQueue, cause: PDBNeedsPods, requeueAfter: recheckInterval, inBacklog: true},
		{name: "it is deleted at its deadline", options: []inputOption{withClosedPDB, withDeleteOptIn, atDeadline}, action: actionDelete, reason: reasonEvictionDeadline, cause: PDBNeedsPods},
		{name: "also before maintenance that takes its instance down", options: []inputOption{withClosedPDB, withDeleteOptIn, asDisruptive, atDeadline}, action: actionDelete, reason: reasonEvictionDeadline, cause: PDBNeedsPods},
		{name: "not if the deadline is not enforced", options: []inputOption{asIneligible, asAttempted, withOpenPDB, withOpenPDB, withDeleteOptIn, atDeadline, func(in *input) { in.Enforced = false }}, reason: reasonOverlappingPDBs, cause: PDBOverlap, requeueAfter: recheckInterval},
		{name: "not after a delete was denied", options: []inputOption{asIneligible, asAttempted, withOpenPDB, withOpenPDB, withDeleteOptIn, atDeadline, func(in *input) { in.deleteResult = deleteDenied }}, reason: reasonOverlappingPDBs, cause: PDBOverlap, requeueAfter: recheckInterval},
		{name: "a pod's wait overrides ON_DEADLINE", options: []inputOption{asIneligible, asAttempted, withOpenPDB, withOpenPDB, atDeadline, func(in *input) { in.pod.OnDeadline, in.options.OnDeadline = cluster.Wait, cluster.Delete }}, reason: reasonOverlappingPDBs, cause: PDBOverlap, requeueAfter: recheckInterval},
	} {
		t.Run(test.name, func(t *testing.T) {
			in := newInput()
			for _, apply := range test.options {
				apply(in)
			}
			actual := decide(in)
			expected := decision{action: test.action, reason: test.reason, block: actual.block, inBacklog: test.inBacklog}
			if expected.block.Cause = test.cause; test.requeueAfter != 0 {
				expected.requeueAt = in.now.Add(test.requeueAfter)
			}
			if actual.requeueAt = actual.requeueAt.UTC(); actual != expected {
				t.Errorf("got %+v, expected %+v", actual, expected)
			}
		})
	}
}

func TestDecideAfterDrain(t *testing.T) {
	scaledToZero := cluster.Workload{Replicas: 2}
	for name, test := range map[string]struct {
		workload      cluster.Workload
		readyOwned    int
		restoreDenied bool
		expected      action
	}{
		"its ReplicaSet has replicas":            {workload: cluster.Workload{Replicas: 2, HasReplicas: true}, expected: actionRestore},
		"its workload is gone":                   {expected: actionRestore},
		"a rollout has not recovered":            {workload: scaledToZero, readyOwned: 1, expected: actionWait},
		"a rollout has recovered":                {workload: scaledToZero, readyOwned: 2, expected: actionEvict},
		"admission denies its restore":           {workload: cluster.Workload{Replicas: 2, HasReplicas: true}, readyOwned: 1, restoreDenied: true, expected: actionWait},
		"it is denied, and it is not needed now": {workload: cluster.Workload{Replicas: 2, HasReplicas: true}, readyOwned: 2, restoreDenied: true, expected: actionEvict},
	} {
		pod := &cluster.Pod{Ready: true, Release: &cluster.Release{}}
		if actual := decideAfterDrain(pod, test.workload, cluster.ReplicaCounts{ReadyOwned: test.readyOwned}, test.restoreDenied); actual != test.expected {
			t.Errorf("%s: got action %d, expected %d", name, actual, test.expected)
		}
	}
}

func TestReleaseClass(t *testing.T) {
	for name, test := range map[string]struct {
		replicas cluster.ReplicaCounts
		hasPDB   bool
		expected releaseClass
	}{
		"no pod elsewhere":                    {cluster.ReplicaCounts{Ready: 3}, true, releaseLastReady},
		"one replacement already requested":   {cluster.ReplicaCounts{Ready: 3, Released: 1}, false, releaseOrdinary},
		"more pods to move than a PDB allows": {cluster.ReplicaCounts{Ready: 3, ReadyElsewhere: 1}, true, releaseBlocked},
		"no more than it allows":              {cluster.ReplicaCounts{Ready: 3, ReadyElsewhere: 1, Released: 1}, true, releaseOrdinary},
	} {
		in := &input{replicas: test.replicas}
		if test.hasPDB {
			withOpenPDB(in)
		}
		if actual := in.getReleaseClass(); actual != test.expected {
			t.Errorf("%s: got class %d, expected %d", name, actual, test.expected)
		}
	}
}
