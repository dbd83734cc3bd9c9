package simulation

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

// These restate the documented timings, so that the checks do not depend on the code that they check.
const (
	// replacementTimeout is how long a pod waits for its replacement without a deadline.
	replacementTimeout = 5 * time.Minute
	// A workload's last Ready pod may wait for lastPodWait, if it keeps lastPodMinGrace.
	lastPodWait     = 30 * time.Second
	lastPodMinGrace = 30 * time.Second
)

// These bound the controller's delays in the absence of faults.
const (
	// watchRaceWindow covers a watch event and the request that follows it.
	watchRaceWindow = time.Second
	// pollRaceWindow covers a polled workload: its time in the cache, and the next recheck.
	pollRaceWindow = 8 * time.Second
	// evictionLatency is how long a pod that is due may stay after its PDB has opened.
	evictionLatency = 3 * time.Second
	// drainStartLatency covers the cordon, the cordon barrier and the lookups.
	drainStartLatency = 8 * time.Second
	// faultRecoveryTime exceeds the longest backoff of a request for a pod.
	faultRecoveryTime = 35 * time.Second
)

// trackedBool is a boolean with the time of its last change.
type trackedBool struct {
	value     bool
	changedAt time.Time
}

func (b *trackedBool) set(value bool) {
	if b.value != value {
		b.value, b.changedAt = value, time.Now()
	}
}

// hasBeen reports whether b has had value for at least d.
func (b *trackedBool) hasBeen(value bool, d time.Duration) bool {
	return b.value == value && time.Since(b.changedAt) >= d
}

func isServing(p *cluster.Pod) bool { return p.Ready && !p.IsTerminating() }

func (m *model) countServingPods(a *app) int {
	return m.countPods(func(p *pod) bool { return p.app == a && isServing(p.Pod) })
}

// getTargetReadyCount returns how many Ready pods a released pod's workload needs to have recovered.
func (p *pod) getTargetReadyCount() int { return min(p.app.replicas, p.Release.ReadyCount) }

// isRestorable is false if a restore would delete a pod that its Deployment still needs.
func (p *pod) isRestorable() bool { return p.replicaSet.replicas > 0 || p.app.replicas == 0 }

// isScaledWithin reports whether the pod's Deployment or ReplicaSet was scaled within the last d.
func (p *pod) isScaledWithin(d time.Duration) bool {
	return time.Since(p.app.scaledAt) < d || time.Since(p.replicaSet.scaledAt) < d
}

// trackPods updates the trackedBools of every pod.
func (m *model) trackPods() {
	for _, p := range m.pods {
		if p.app == daemonSet || p.IsTerminating() {
			continue
		}
		p.evictable.set(p.isEvictable())
		p.lastReady.set(p.Ready && m.countServingPods(p.app) == 1)
		p.mayOutliveDrain.set(p.Release != nil && !p.isRestorable() && (!p.isEvictable() || p.Ready && !m.hasRecovered(p)))
	}
}

// hasRecovered reports whether a released pod's workload has its target without any released pod.
func (m *model) hasRecovered(released *pod) bool {
	return m.countPods(func(p *pod) bool { return p.app == released.app && p.Release == nil && isServing(p.Pod) }) >= released.getTargetReadyCount()
}

func (m *model) checkRelease(p *pod, options cluster.ReleaseOptions) {
	in := m.getHost(p)
	m.checkDrainPermitted(in, "made to release "+p.Name)
	m.require(p.app.surge > 0 && !p.app.volume || p.IsTerminating() || p.isScaledWithin(watchRaceWindow), noUnrelatedChange, "%s was released and cannot have a second pod beside it", p)
	m.require(options.ClusterAPI == m.clusterAPI, noEarlyEviction, "%s was released with ClusterAPI=%t, which decides whether Cluster API evicts it", p, options.ClusterAPI)
	if readyCount := m.countServingPods(p.app); m.isStableFor(faultRecoveryTime) && time.Since(p.app.readyGainedAt) >= watchRaceWindow {
		m.require(options.ReadyCount >= readyCount, noEarlyEviction, "%s was released with ReadyCount=%d, and its workload has %d Ready pods", p, options.ReadyCount, readyCount)
	}
}

// checkRestore requires that the ReplicaSet has replicas, unless the controller cannot know yet that it has none.
func (m *model) checkRestore(by *replica, p *pod) {
	mayBeStale := slices.ContainsFunc([]fault{apiFlaky, apiDown, watchStalled, watchBroken, by.partition}, func(f fault) bool {
		return time.Since(m.faults[f]) < pollRaceWindow && p.isScaledWithin(time.Since(m.faultStarts[f])+pollRaceWindow)
	})
	m.require(!p.IsReleased() || p.isRestorable() || p.isScaledWithin(pollRaceWindow) || mayBeStale, noHarmfulRestore,
		"%s was restored to %s, which has no replicas while its Deployment has %d", p, p.replicaSet.name, p.app.replicas)
}

// checkCollection requires that no release hands a pod to the garbage collector, which ignores PDBs.
func (m *model) checkCollection(p *pod) {
	m.require(p.Release == nil || p.app.isDeleted(), pdbRespected, "%s was collected, because its release named an owner that does not exist", p)
}

// auditReleasedPod requires a drain for a released pod, unless it can be neither restored nor evicted yet.
func (m *model) auditReleasedPod(p *pod, in *instance) {
	m.require(in.node.IsDraining() || !p.mayOutliveDrain.hasBeen(false, convergenceTimeout), noLeakedPod, "%s is released, and %s is not being drained", p, in)
}

// checkReplacementWait requires that a released pod that is about to be
// signalled has reached the end of its wait, or is not needed any more.
func (m *model) checkReplacementWait(p *pod) {
	in := m.getHost(p)
	if p.Release == nil || !isServing(p.Pod) || in.node == nil {
		return
	}
	waitEnd := m.getWaitEnd(p, in)
	if !time.Now().Before(waitEnd) && m.mayBeUrgent(in) && (in.node.IsDraining() || time.Since(in.changed) < watchRaceWindow) {
		return
	}
	p.exchanged = true
	if !m.isStableFor(faultRecoveryTime) || time.Since(p.app.readyLostAt) < watchRaceWindow || time.Since(p.app.scaledAt) < pollRaceWindow {
		return
	}
	remainingCount := m.countServingPods(p.app) - 1
	if m.clusterAPI && !m.autoscaler && in.wasTainted {
		// In a pool of fixed size, these get a Node only once this one has gone.
		remainingCount += m.countPods(func(other *pod) bool {
			return other.app == p.app && (other.Unschedulable || time.Since(other.bound) < watchRaceWindow)
		})
	}
	m.require(remainingCount >= p.getTargetReadyCount(), noEarlyEviction, "%s was signalled %v before the end of its wait, which leaves %d of %d Ready pods",
		p, time.Until(waitEnd), remainingCount, p.getTargetReadyCount())
}

// getWaitEnd returns the earliest time at which a released pod may stop waiting for its replacement.
func (m *model) getWaitEnd(p *pod, in *instance) time.Time {
	// The evictions that are ahead of a pod move its eviction deadline by less than this.
	const backlogLead = time.Second
	start, grace := p.Release.Time, time.Duration(p.GraceSeconds)*time.Second
	ends, extendedEnds := []time.Time{start.Add(replacementTimeout)}, []time.Time{start.Add(lastPodWait)}
	for _, e := range in.events {
		switch {
		case !e.permitsDrain(time.Now().Add(-convergenceTimeout)):
		case e.kind == notice.TerminateHook:
			ends = append(ends, start.Add(m.options.Termination.Drain.WaitTimeout-grace), m.getHookDeadline(e).Add(-grace-drain.SafetyMargin-backlogLead))
			extendedEnds = append(extendedEnds, m.getHookDeadline(e).Add(-lastPodMinGrace-drain.SafetyMargin-backlogLead))
		case !e.deadline.IsZero():
			ends = append(ends, e.deadline.Add(-grace-drain.SafetyMargin-backlogLead))
			extendedEnds = append(extendedEnds, e.deadline.Add(-lastPodMinGrace-drain.SafetyMargin-backlogLead))
		}
	}
	end, extendedEnd := slices.MinFunc(ends, time.Time.Compare), slices.MinFunc(extendedEnds, time.Time.Compare)
	// lastReady is updated only at the next sync, which the controller may precede.
	isLastReady := p.lastReady.hasBeen(true, watchRaceWindow) && m.countServingPods(p.app) == 1
	if grace > lastPodMinGrace && extendedEnd.After(end) && isLastReady && m.hasScheduledReplacement(p) {
		return extendedEnd
	}
	return end
}

// hasScheduledReplacement reports whether the controller must have seen another pod of the workload bound to a Node that stays.
func (m *model) hasScheduledReplacement(released *pod) bool {
	return slices.ContainsFunc(m.pods, func(p *pod) bool {
		in := m.getInstanceByNode(p.NodeName)
		return p.app == released.app && p != released && !p.IsTerminating() && in != nil && !in.node.IsDraining() && m.isStableFor(watchRaceWindow, p.bound, in.changed)
	})
}

// scheduleGraceChecks runs checkGracePeriods at each whole second before the deadline of e.
func (m *model) scheduleGraceChecks(e *event) {
	for remaining := time.Second; remaining < time.Until(e.deadline); remaining += time.Second {
		m.runAfter(time.Until(e.deadline)-remaining, func() { m.checkGracePeriods(e) })
	}
}

// checkGracePeriods requires that no pod that its PDB lets go is still
// unsignalled when only its grace period is left before the deadline of e.
func (m *model) checkGracePeriods(e *event) {
	in := e.in
	if in.node == nil || !m.requiresAction(e) || !m.isStableFor(faultRecoveryTime) || !m.isStableFor(drainStartLatency, e.sent, in.changed) {
		return
	}
	for _, p := range m.listPodsOn(in.name) {
		grace := time.Duration(p.GraceSeconds) * time.Second
		if !p.lastReady.hasBeen(false, pollRaceWindow) {
			grace = min(grace, lastPodMinGrace)
		}
		overdue := time.Until(e.deadline) <= grace && time.Since(p.bound) >= drainStartLatency && p.evictable.hasBeen(true, evictionLatency)
		m.require(p.IsTerminating() || !overdue, noLostPod, "%s needs %v of grace, and is not signalled %v before the deadline of the %s", p, grace, time.Until(e.deadline), e)
	}
}
