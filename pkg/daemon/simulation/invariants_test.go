package simulation

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/record"
)

type invariant string

const (
	noticeHandled         invariant = "an accepted notice is always acted on"
	noUnrelatedChange     invariant = "no node without a notice is touched"
	noStaleDrain          invariant = "no healthy node is drained for a notice from before its last start"
	pdbRespected          invariant = "no PDB is bypassed by default"
	noLeakedPod           invariant = "no released pod outlives its drain"
	noHarmfulRestore      invariant = "no pod is restored to a ReplicaSet without replicas"
	noLostPod             invariant = "waiting for a replacement never makes a pod lost"
	noEarlyEviction       invariant = "a released pod serves until it is replaced or its wait ends"
	hookNotEarly          invariant = "no hook is completed early"
	withinVoluntaryBudget invariant = "voluntary drains stay within their budget"
	convergence           invariant = "the system becomes quiescent"
)

const (
	// convergenceTimeout is how long the controller gets to catch up with a change or a
	// fault. It covers a timeout and the longest backoff after it.
	convergenceTimeout = time.Minute
	// maxPodWait is how long a pod may wait for its replacement or for other
	// pods when there is no deadline.
	maxPodWait = replacementTimeout + convergenceTimeout
)

type violation struct {
	invariant invariant
	detail    string
}

func (b *violation) String() string { return fmt.Sprintf("violated: %s: %s", b.invariant, b.detail) }

func (m *model) require(ok bool, p invariant, format string, args ...any) {
	if !ok && m.violation == nil {
		m.violation = &violation{p, fmt.Sprintf(format, args...)}
		m.logf("%s", m.violation)
		m.stop()
	}
}

// isStableFor reports whether d has passed since the last fault and since each of times.
func (m *model) isStableFor(d time.Duration, times ...time.Time) bool {
	return !slices.ContainsFunc(append(times, m.unstableUntil), func(t time.Time) bool { return time.Since(t) < d })
}

// isManaged reports whether an instance has the managed tag or may be assumed to.
func (m *model) isManaged(in *instance) bool {
	return !m.options.Ingest.CheckTag || !in.untagged || in.describeFailed
}

// checkHasNotice requires that a notice has been sent for an instance that spotdrain manages.
func (m *model) checkHasNotice(in *instance, what string) {
	m.require(in.hasEvent(func(e *event) bool { return !e.sent.IsZero() }), noUnrelatedChange, "%s was %s and has no notice", in, what)
	m.require(m.isManaged(in), noUnrelatedChange, "%s was %s and lacks the managed tag", in, what)
}

// checkDrainPermitted requires a notice that calls for a drain. During faults, one that
// has ended is accepted.
func (m *model) checkDrainPermitted(in *instance, what string) {
	m.checkHasNotice(in, what)
	var asOf time.Time
	if m.isStableFor(convergenceTimeout) {
		asOf = time.Now().Add(-convergenceTimeout)
	}
	m.require(in.hasEvent(func(e *event) bool { return e.permitsDrain(asOf) }), noUnrelatedChange, "%s was %s and no notice calls for that now", in, what)
}

func (m *model) checkPatch(in *instance, old *cluster.Node) {
	n := in.node
	m.checkHasNotice(in, "patched")
	if n.Unschedulable && !old.Unschedulable || len(n.Taints) > len(old.Taints) {
		m.checkDrainPermitted(in, "cordoned or tainted")
	}
	if n.IsDraining() && !old.IsDraining() {
		m.checkNoticeIsCurrent(in)
	}
	m.require(n.Unschedulable || !in.cordonedByUser, noUnrelatedChange, "%s lost a user's cordon", in)
	in.wasTainted = n.IsDraining() && (in.wasTainted || nodepatch.IsTainted(n))
	if n.IsDraining() != old.IsDraining() || n.Unschedulable != old.Unschedulable {
		in.changed = time.Now()
	}

	entries, err := record.Decode(n.Record, in.id, time.Now())
	m.require(n.Record == "" || err == nil, noticeHandled, "the record of %s cannot be read: %v", in, err)
	for _, e := range in.events {
		i := slices.IndexFunc(entries, func(entry record.Entry) bool {
			return entry.Kind == e.kind && entry.Ref == e.ref && !entry.Time.Before(e.at)
		})
		if i < 0 {
			continue
		}
		e.recorded = true
		if e.kind == notice.Maintenance && entries[i].Time.After(e.at) {
			e.end()
		}
		if m.requiresAction(e) && !time.Now().Before(e.urgent.Add(time.Second)) && time.Now().Before(e.until) {
			m.require(n.Unschedulable, noticeHandled, "the %s is recorded without a cordon", e)
		}
	}

	in.admitted = nodepatch.IsVoluntary(n) && n.Ready && (in.admitted || !nodepatch.IsVoluntary(old))
	instances := m.filterInstances(func(in *instance) bool { return in.admitted && len(m.listRemainingPods(in)) > 0 })
	m.require(len(instances) <= m.getVoluntaryLimit(), withinVoluntaryBudget, "%v are all being drained", instances)
}

func (m *model) getVoluntaryLimit() int {
	limit, _ := intstr.GetScaledValueFromIntOrPercent(&m.options.Termination.VoluntaryBudget, len(m.listNodes()), false)
	return max(limit, 1)
}

// isInterruptedWithin reports whether AWS takes the instance within d.
func (in *instance) isInterruptedWithin(d time.Duration) bool {
	return in.hasEvent(func(e *event) bool { return e.kind.IsEnforced() && time.Until(e.deadline) <= d })
}

// getHost returns the instance whose notices must justify an action on a pod:
// the latest to have registered a Node of that name. While watches may lag, a pod
// that is older than that Node can still be drained as its predecessor's.
func (m *model) getHost(p *pod) *instance {
	instances := m.filterInstances(func(in *instance) bool { return in.name == p.NodeName && (in.node != nil || in.nodeDeleted) })
	latest := instances[len(instances)-1]
	if n := latest.node; len(instances) > 1 && n != nil && !n.IsDraining() && p.bound.Before(n.Created) && !m.isStableFor(convergenceTimeout) {
		return instances[len(instances)-2]
	}
	return latest
}

func (m *model) checkSignal(p *pod, grace int64) {
	// A released pod that cannot be restored is evicted even after its drain has ended.
	if p.Release == nil || p.isRestorable() && !p.isScaledWithin(watchRaceWindow) {
		m.checkDrainPermitted(m.getHost(p), "drained of "+p.Name)
	}
	m.require(p.app != daemonSet, noUnrelatedChange, "DaemonSet pod %s was signalled", p)
	shortened := grace >= 1 && grace < p.GraceSeconds && m.getHost(p).hasEvent(func(e *event) bool {
		return (e.kind == notice.Spot || e.kind == notice.Reservation) && time.Until(e.deadline) <= time.Duration(grace+1)*time.Second
	})
	m.require(grace == p.GraceSeconds || shortened, noUnrelatedChange, "%s got %d s of grace in place of %d s", p, grace, p.GraceSeconds)
}

func (m *model) checkDelete(p *pod) {
	m.require(p.OnDeadline == cluster.Delete, pdbRespected, "%s was deleted and has not asked for that", p)
	in, lead := m.getHost(p), time.Duration(p.GraceSeconds+1)*time.Second+drain.SafetyMargin
	m.require(in.isInterruptedWithin(lead) || m.isHookDeadlineWithin(in, lead), pdbRespected, "%s was deleted before its eviction deadline", p)
}

// checkDeletion requires that a notice is stored before its message is deleted.
func (m *model) checkDeletion(msg *message, e *event) {
	if !m.fifo || !m.isStored(msg, e) && (e.kind != notice.TerminateHook || !e.recorded) {
		m.checkDiscard(e, "message")
	}
}

// checkDiscard requires that a notice is on its Node or needs no more action, when its last copy is deleted.
func (m *model) checkDiscard(e *event, what string) {
	in := e.in
	hook := e.kind == notice.TerminateHook || e.kind == notice.LaunchHook
	switch {
	case !m.requiresAction(e), e.kind == notice.Start:
	case hook:
		m.require(!e.waiting, noticeHandled, "the %s of the %s was deleted before the hook was completed", what, e)
	case e.recorded, !e.until.IsZero() && !time.Now().Before(e.until):
	case e.kind == notice.Stop && in.nodeDeleted:
		e.exempt = true // Every instance sends one after its Node has gone.
	default:
		m.require(false, noticeHandled, "the %s of the %s was deleted before its Node had it", what, e)
	}
}

// listRemainingPods returns the pods that an instance's end would kill. It leaves out
// those that were bound too recently for a live list to show.
func (m *model) listRemainingPods(in *instance) []*pod {
	return slices.DeleteFunc(m.listPodsOn(in.name), func(p *pod) bool { return p.IsTerminated(time.Now()) || time.Since(p.bound) < time.Second })
}

func (m *model) checkCompletion(hook *event) {
	in := hook.in
	m.require(in.name != "", hookNotEarly, "the %s is another cluster's", hook)
	if hook.kind == notice.LaunchHook {
		m.require(!in.joined.IsZero(), hookNotEarly, "the %s was completed before its Node was Ready", hook)
		return
	}
	m.require(len(m.listRemainingPods(in)) == 0, hookNotEarly, "the %s was completed with %v still there", hook, m.listRemainingPods(in))
	m.require(!time.Now().Before(in.detached) || m.isHookDeadlineWithin(in, hookCompletionLead), hookNotEarly, "the %s was completed with a volume attached", hook)
}

// checkHookTimeout requires a reason for a hook that times out.
func (m *model) checkHookTimeout(hook *event) {
	blocked := hook.kind == notice.TerminateHook && len(m.listPodsOn(hook.in.name)) > 0
	settled := m.isStableFor(m.options.Termination.VolumeTimeout+convergenceTimeout, hook.in.lastPodExit)
	m.require(!m.requiresAction(hook) || blocked || !settled, noticeHandled, "the %s was never completed", hook)
}

// audit checks the actions that are required of a controller that has had time to act.
func (m *model) audit() {
	for _, in := range m.instances {
		if in.node == nil || !m.isStableFor(convergenceTimeout, in.changed) {
			continue
		}
		if in.node.IsDraining() || len(in.node.Taints) > 0 || in.node.Unschedulable && !in.cordonedByUser {
			m.checkDrainPermitted(in, "left marked")
		}
		for _, p := range m.listPodsOn(in.name) {
			if p.IsReleased() {
				m.auditReleasedPod(p, in)
			}
		}
		for _, e := range in.events {
			if m.requiresAction(e) && m.isStableFor(convergenceTimeout, e.sent, e.from) && time.Now().Before(e.until) {
				m.auditDrain(e)
			}
		}
	}
}

func (m *model) auditDrain(e *event) {
	in := e.in
	if !in.node.Unschedulable || !in.node.IsDraining() {
		// A slot that was just freed may not have been reassigned yet.
		slotHolders := m.filterInstances(func(in *instance) bool {
			return in.node != nil && nodepatch.IsVoluntary(in.node) && in.node.Ready || time.Since(in.changed) < convergenceTimeout
		})
		isQueued := time.Since(e.urgent) < convergenceTimeout && (!in.node.Ready || len(slotHolders) >= m.getVoluntaryLimit())
		isPostponed := e.kind == notice.Maintenance && in.uncordoned && time.Since(e.urgent) < convergenceTimeout
		m.require(isQueued || isPostponed, noticeHandled, "the %s has not led to a cordon", e)
		return
	}
	pastDeadline := e.kind.IsEnforced() && !time.Now().Before(e.deadline)
	if !pastDeadline && !m.isStableFor(maxPodWait, in.changed, e.urgent) && !e.isVoluntary() {
		return
	}
	for _, p := range m.listPodsOn(in.name) {
		awaitsReplacement := !pastDeadline && p.Release != nil && time.Since(p.Release.Time) < maxPodWait
		if e.isVoluntary() {
			// Without a replacement, a pod leaves only if that harms nothing.
			awaitsReplacement = p.Release == nil || p.Critical || !m.hasRecovered(p) || time.Since(p.app.readyGainedAt) < convergenceTimeout || p.isScaledWithin(convergenceTimeout)
		}
		canLeave := p.isEvictable() && time.Since(p.app.pdbChanged) > 5*time.Second && !awaitsReplacement || pastDeadline && p.OnDeadline == cluster.Delete
		m.require(p.IsTerminating() || !canLeave, noticeHandled, "%s could have left for the %s", p, e)
	}
}

// checkQuiescence requires an empty queue, no further requests and no remaining marks.
func (m *model) checkQuiescence() {
	var before int
	m.runLocked(func() {
		before = m.requestCount
		for _, msg := range m.messages {
			m.require(false, convergence, "the queue still holds %s", msg.Body)
		}
		m.require(m.lease.text == "", convergence, "the Lease still holds %+v", m.lease.entries)
	})
	time.Sleep(10 * time.Minute)
	m.runLocked(func() {
		// A late copy may have revived maintenance, whose drain may be blocked.
		revived := slices.ContainsFunc(m.instances, func(in *instance) bool { return in.nodeDeleted && in.node != nil && in.node.IsDraining() })
		m.require(m.requestCount == before || revived, convergence, "%d requests were made with nothing to do", m.requestCount-before)
	})
	time.Sleep(day)
	m.runLocked(func() {
		for _, in := range m.instances {
			m.require(in.node == nil || !in.node.IsMarked() || in.nodeDeleted, convergence, "a day later, %s still has marks: %+v", in, in.node)
		}
		m.audit()
	})
}
