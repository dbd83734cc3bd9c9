package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// Goal is what a drain works towards. It may change between reconciles.
type Goal struct {
	// Deadline is zero if there is none.
	Deadline time.Time
	// UrgentSince is when the drain became urgent. No wait counts the time before it.
	UrgentSince time.Time
	// Enforced is set if AWS takes the instance at Deadline. Only then is a
	// grace period shortened or a pod lost.
	Enforced bool
	// Orderly is set if an enforced Deadline only begins the instance's shutdown,
	// so that no grace period is shortened.
	Orderly bool
	// Disruptive is set if AWS may take the instance at any time from Deadline.
	// A PDB is bypassed on request only under this, Enforced or HookDeadline.
	Disruptive bool
	// Terminating is set under a terminate hook of any owner, and HookPending
	// while spotdrain has yet to complete one.
	Terminating, HookPending bool
	// HookDeadline is when the hook times out, or zero if that is not known. It
	// bounds waits and lets a PDB be bypassed on request, but shortens no grace
	// period, because the instance then begins an orderly shutdown.
	HookDeadline time.Time
	// Voluntary is set if nothing forces the drain, and Rebalance if only a rebalance recommendation asks for it.
	Voluntary, Rebalance bool
	// ClusterAPI is set if Cluster API may drain the Node too, and
	// MachineDeleting once spotdrain's taint has asked for that.
	ClusterAPI, MachineDeleting bool
	// ForeignDrain is set if another controller is evicting the pods, so that none may be released.
	ForeignDrain bool
	// CheckTraffic asks for Status.NeedsTraffic.
	CheckTraffic bool
}

// getEarliestDeadline returns the deadline from which eviction deadlines are computed.
func (g *Goal) getEarliestDeadline() time.Time { return record.GetEarliest(g.Deadline, g.HookDeadline) }

func (g *Goal) isHookDeadlineFirst() bool {
	return !g.HookDeadline.IsZero() && g.HookDeadline.Equal(g.getEarliestDeadline())
}

// Status is the state of a drain after a reconcile.
type Status struct {
	// RemainingCount counts the pods that must leave before the Node is
	// drained, and a moved pod until its replacement is Ready. It omits
	// spotdrain's own pod and returning pods.
	RemainingCount int
	// ProtectedCount is how many of them a voluntary drain leaves alone.
	ProtectedCount int
	// Unverified is set while some of them may belong to another Node.
	Unverified bool
	// HasNewLoss is set if CollectResult would report a pod lost although the Node is drained.
	HasNewLoss bool
	// NewlyBlocked holds the pods whose cause changed since the last reconcile.
	Blocked, NewlyBlocked []BlockedPod
	Warnings              []Warning
	// ReleasesPending is set while a pod may still be released.
	ReleasesPending bool
	// NeedsTraffic is set while load balancers must keep using the Node.
	NeedsTraffic bool
	RequeueAt    time.Time
}

// HasMovedAll reports whether every pod has left and been replaced, except those that are to stay.
func (s Status) HasMovedAll() bool { return s.RemainingCount == s.ProtectedCount }

// Session is the drain of one Node. It holds nothing that a restart needs.
type Session struct {
	scheduler   *Scheduler
	node        *cluster.Meta
	enqueueNode func()
	ctx         context.Context // Ends with the session, and cancels its queued requests.
	cancel      context.CancelFunc

	goal Goal
	// deadlineSetAt is when the current deadline was first seen.
	deadlineSetAt    time.Time
	pods             map[types.UID]*podState
	recreationCounts map[ownerKey]int16
	lowestTier       tier
	// initialPhase is the phase of a pod that appears in the cache.
	initialPhase phase
	verification workers.Task[time.Time]
	syncCount    uint32
	requestCount int
	newlyBlocked []BlockedPod
	warnings     []Warning
	// unschedulableSince is when a replacement was first seen to lack capacity.
	unschedulableSince time.Time
	fixedCapacity      bool
	result             Result
	move               *move
	// expectedPodCounts holds how many pods each controller had before a move that it did not recreate.
	expectedPodCounts map[cluster.WorkloadKey]int
	// replacing is set while a pod is being replaced first, or before that is known.
	replacing bool
}

// StartSession begins the drain of node, which lasts until Close or the end of
// ctx. justCordoned says that node is known to have held its name a moment ago.
// enqueueNode is called when Reconcile is due for any reason other than a
// change to the Node's pods; it must not block.
func (s *Scheduler) StartSession(ctx context.Context, node cluster.Meta, justCordoned bool, enqueueNode func()) *Session {
	session := &Session{scheduler: s, node: &node, enqueueNode: enqueueNode, pods: map[types.UID]*podState{}, recreationCounts: map[ownerKey]int16{}, replacing: true,
		expectedPodCounts: map[cluster.WorkloadKey]int{}}
	session.ctx, session.cancel = context.WithCancel(ctx)
	if !justCordoned {
		session.initialPhase = phaseUnverified
	}
	return session
}

// Close abandons the drain. Released pods stay released until CleanUpReleasedPods.
func (s *Session) Close() {
	s.cancel()
	s.scheduler.mu.Lock()
	defer s.scheduler.mu.Unlock()
	s.endMove()
	s.scheduler.podCount -= len(s.pods)
	for _, st := range s.pods {
		s.clearSharedState(st)
		s.scheduler.setEvicting(st, false)
	}
	clear(s.pods)
}

// Reconcile decides for every pod on the Node, and starts the requests that follow.
func (s *Session) Reconcile(goal Goal, now time.Time) Status {
	s.scheduler.mu.Lock()
	defer s.scheduler.mu.Unlock()
	if s.syncCount == 0 || !goal.Deadline.Equal(s.goal.Deadline) {
		s.deadlineSetAt = now
		for _, st := range s.pods {
			s.scheduler.moveToGroup(st, groupKey{}, 0) // Groups are ordered by deadline.
		}
	}
	if s.goal.Voluntary && (!goal.Voluntary || goal.Rebalance != s.goal.Rebalance) {
		for _, st := range s.pods {
			s.setBlock(st, Block{}) // Its cause may apply only to the previous goal.
			st.clearReplacementFailure()
		}
	}
	previousGoal, previousTier := s.goal, s.lowestTier
	s.goal = goal
	s.syncPods(now)
	nodeChanged := goal != previousGoal || s.lowestTier != previousTier || s.fixedCapacity || goal.Voluntary
	var status Status
	if s.updateMove(now) {
		status.Blocked = []BlockedPod{{Pod: s.move.pod, Block: unschedulableBlock}}
	}
	var awaitsCapacity, pdbConstrained, replacing bool
	for _, st := range s.pods {
		status.RequeueAt = record.GetEarliest(status.RequeueAt, s.reconcileIfDue(st, nodeChanged, now))
		if st.mustLeave() {
			if status.RemainingCount++; st.block.Cause == Protected {
				status.ProtectedCount++
			}
		}
		if st.block.Cause != "" {
			status.Blocked = append(status.Blocked, st.toBlockedPod())
		}
		status.Unverified = status.Unverified || st.phase == phaseUnverified && st.filter != filterSkip
		status.HasNewLoss = status.HasNewLoss || st.outlivesHook() && st.isCounted()
		status.ReleasesPending = status.ReleasesPending || st.isReleasePending()
		awaitsCapacity, pdbConstrained = awaitsCapacity || st.awaitsCapacity, pdbConstrained || st.pdbConstrained
		replacing = replacing || st.isReleasePending() || st.reason == reasonReplacementNotReady
	}
	if s.move != nil {
		status.RemainingCount++
		status.RequeueAt = record.GetEarliest(status.RequeueAt, now.Add(recheckInterval))
	}
	if goal.Voluntary && s.replacing && !replacing {
		status.RequeueAt = now
	}
	s.replacing = replacing
	status.RequeueAt = record.GetEarliest(status.RequeueAt, s.updateFixedCapacity(awaitsCapacity, pdbConstrained, now))
	if goal.CheckTraffic {
		var requeueAt time.Time
		status.NeedsTraffic, requeueAt = s.needsNodeTraffic(now)
		status.RequeueAt = record.GetEarliest(status.RequeueAt, requeueAt)
	}
	if status.Unverified {
		status.RequeueAt = record.GetEarliest(status.RequeueAt, s.verifyNode(now))
	}
	status.NewlyBlocked, s.newlyBlocked = s.newlyBlocked, nil
	status.Warnings, s.warnings = s.warnings, nil
	return status
}

// reconcileIfDue saves the decisions that cannot have changed, which are most of
// a storm's. A pod in a group is also decided on the group's events.
func (s *Session) reconcileIfDue(st *podState, nodeChanged bool, now time.Time) (requeueAt time.Time) {
	switch {
	case st.reason == reasonSkipped && st.filter == filterSkip, st.phase == phaseEvicting && !st.pod.IsTerminating():
		return requeueAt
	case st.reason == reasonTerminating:
		return st.pod.GetTerminationDeadline()
	// Deciding a little early keeps a Node's pods on one timer.
	case st.group != nil && !st.stale && !nodeChanged && (st.recheckAt.IsZero() || st.recheckAt.Sub(now) > recheckInterval/2):
		return st.recheckAt
	default:
		return s.scheduler.reconcilePod(st, false, now)
	}
}

// syncPods updates the pod states from the cache.
func (s *Session) syncPods(now time.Time) {
	s.syncCount++
	s.lowestTier = tierReturning
	for _, pod := range s.scheduler.cache.ListPodsOnInstance(s.node) {
		st := s.pods[pod.UID]
		if pod.IsTerminated(now) {
			if st != nil {
				st.pod = pod
			}
			continue
		}
		if st == nil {
			st = &podState{progress: s.scheduler.newProgress(pod, s.recreationCounts[getOwnerKey(pod)], now), session: s}
			st.phase, s.pods[pod.UID] = s.initialPhase, st
			s.scheduler.podCount++
			if pod.IsReleased() && pod.Release.Corrupt {
				s.warnings = append(s.warnings, newCorruptReleaseWarning(pod))
			}
			if st.recreationCount > 1 {
				st.retryAt = now.Add(workers.GetBackoff(int(st.recreationCount)-1, 2*recheckInterval))
				st.patchRetryAt = st.retryAt
			}
		}
		if st.filter == filterPending || st.pod.Finished != pod.Finished {
			st.filter, _ = s.scheduler.filterPod(s.ctx, pod) // A failed lookup is retried.
		}
		st.pod, st.syncCount, st.stale = pod, s.syncCount, st.stale || st.pod != pod || st.reason == reasonLookupPending
		if st.filter == filterEvict || st.filter == filterPending {
			s.lowestTier = min(s.lowestTier, st.tier)
		}
	}
	s.initialPhase = phaseUnverified
	for uid, st := range s.pods {
		if st.syncCount != s.syncCount {
			s.recordDeparture(st, now)
			s.clearSharedState(st)
			s.scheduler.setEvicting(st, false)
			delete(s.pods, uid)
			s.scheduler.podCount--
		}
	}
}

// verifyNode checks with a live read that the Node still holds its name. Pods
// are bound by name, and the Node watch may lag behind the pod watch.
func (s *Session) verifyNode(now time.Time) (requeueAt time.Time) {
	runner := workers.Runner{Limiter: s.scheduler.limiter, Class: workers.High, MaxBackoff: recheckInterval, Enqueue: s.enqueueNode}
	verifiedAt, result := s.verification.StartOrCollect(runner, now, func() (time.Time, error) {
		for _, node := range s.scheduler.cache.ListInstanceNodes(s.node) {
			if live, err := s.scheduler.api.RefreshNodes(s.ctx, cluster.SelectByName(node.Name)); err != nil {
				return now, err
			} else if len(live) == 0 || live[0].UID != node.UID {
				return now, errors.New("the Node has been deleted")
			}
		}
		return now, nil
	})
	for _, st := range s.pods {
		if st.phase == phaseUnverified && !st.firstSeenAt.After(verifiedAt) {
			st.phase = phasePending
		}
	}
	return result.RequeueAt
}

// IsDrained reports whether livePods, a live list of the Node's pods, has none that must leave.
func (s *Session) IsDrained(livePods []*cluster.Pod) bool {
	s.scheduler.mu.Lock()
	defer s.scheduler.mu.Unlock()
	return !slices.ContainsFunc(livePods, func(pod *cluster.Pod) bool {
		st := s.pods[pod.UID]
		return !pod.IsTerminated(time.Now()) && (st == nil || st.mustLeave())
	})
}

func (st *podState) mustLeave() bool {
	return st.filter != filterSkip && (st.tier < tierSelf || st.delaysHook())
}

func (st *podState) isReleasePending() bool {
	return st.phase == phasePatching || slices.Contains([]reason{reasonLookupPending, reasonNodeUnverified, reasonMaxSurge, reasonReleaseQueue}, st.reason)
}

// addWarning queues a Warning about pod. predicate continues the sentence "Pod namespace/name".
func (s *Session) addWarning(pod *cluster.Pod, reason, predicate string) {
	s.warnings = append(s.warnings, newWarning(pod, reason, predicate))
}

// clearSharedState removes a pod from the gauge of blocked pods, the backlog and its group.
func (s *Session) clearSharedState(st *podState) {
	s.setBlock(st, Block{})
	s.scheduler.setBacklogSlot(st, backlogSlot{})
	s.scheduler.moveToGroup(st, groupKey{}, 0)
}

// setBlock reports a pod's block if its cause or its PDB has changed. A change
// in the detail alone, such as a count of healthy pods, is not reported.
func (s *Session) setBlock(st *podState, block Block) {
	samePDB := block.PDB == st.block.PDB
	// A PDB passes through PDBRefused between any two other causes.
	transient := block.Cause == PDBRefused && st.block.Cause.isPDB() && (samePDB || block.PDB == "")
	if block.Cause == st.block.Cause && samePDB && block.getVariant() == st.block.getVariant() && block.AwaitsReplacement == st.block.AwaitsReplacement || transient {
		return
	}
	if st.block.Cause != "" {
		s.scheduler.metrics.PodsBlocked.WithLabelValues(string(st.block.Cause)).Dec()
		s.scheduler.metrics.GetNamespaceSeries(st.pod.Namespace).PodsBlocked.Dec()
	}
	if st.block = block; block.Cause != "" {
		s.scheduler.metrics.PodsBlocked.WithLabelValues(string(block.Cause)).Inc()
		s.scheduler.metrics.GetNamespaceSeries(st.pod.Namespace).PodsBlocked.Inc()
		s.newlyBlocked = append(s.newlyBlocked, st.toBlockedPod())
	}
}
