package drain

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// probeInterval is how often one eviction is sent to a PDB that looks
	// closed, in case the cache is wrong.
	probeInterval = 20 * time.Second
	// deadlineTolerance is how far apart two deadlines may be and still count as one.
	deadlineTolerance = 10 * time.Second
	// pdbStatusTimeout bounds the wait for the status update that an eviction causes.
	pdbStatusTimeout = 2 * time.Second
)

type groupKind uint8

const (
	noGroup groupKind = iota
	pdbGroup
	// workloadGroup is the released pods that wait for a Ready replacement.
	workloadGroup
	// surgeGroup is the pods that wait for capacity within a workload's maxSurge.
	surgeGroup
	// releaseGroup is the pods, of every workload, that wait for capacity in the releaseWindow.
	releaseGroup
	// lookupGroup is the pods that wait for a read of the named object.
	lookupGroup
)

// groupKey is a key of the Scheduler's work queue.
type groupKey struct {
	kind groupKind
	name types.NamespacedName
}

var releaseQueueKey = groupKey{kind: releaseGroup}

func getPDBGroupKey(pdb *cluster.PDB) groupKey {
	return groupKey{pdbGroup, types.NamespacedName{Namespace: pdb.Namespace, Name: pdb.Name}}
}

func getWorkloadGroupKey(pod *cluster.Pod) groupKey {
	workload, _ := pod.GetWorkloadKey()
	return groupKey{workloadGroup, workload}
}

// group indexes the pods, on any Node, whose next decision depends on one
// object. A change of that object enqueues the group's key.
type group struct {
	key groupKey
	// pods is ordered by comparePods, then by arrival.
	pods []*podState
	pdbEvictionQueue
}

// pdbEvictionQueue serialises the evictions under one PDB, because parallel
// ones conflict in the API server and each conflicting request is retried after 500 ms.
type pdbEvictionQueue struct {
	// inFlightCount also counts the releases and restores of a workload's group.
	inFlightCount int
	// exhaustedVersion is a resourceVersion of the PDB whose disruptions are used up.
	exhaustedVersion uint64
	// probeAt is when to send an eviction whatever the cached PDB says.
	probeAt time.Time
}

// recordResponse updates the queue after an eviction that was sent under pdb.
func (q *pdbEvictionQueue) recordResponse(pdb *cluster.PDB, evicted, refusedByPDB bool) {
	switch now := time.Now(); {
	case pdb.AllowsDisruption() && (refusedByPDB || evicted && pdb.DisruptionsAllowed == 1):
		q.exhaustedVersion, q.probeAt = pdb.Version, now.Add(pdbStatusTimeout)
	case evicted && !pdb.AllowsDisruption():
		q.probeAt = now // The cache was wrong, so the next pod need not wait for it.
	default:
		q.probeAt = now.Add(probeInterval)
	}
}

// getGroup returns the group with a key, which it creates if necessary, or nil for noGroup.
func (s *Scheduler) getGroup(key groupKey) *group {
	if s.groups[key] == nil && key.kind != noGroup {
		s.groups[key] = &group{key: key}
		if key.kind == pdbGroup {
			s.groups[key].probeAt = time.Now().Add(probeInterval)
			s.pool.Enqueue(key) // Its reconcile starts the probe's timer.
		}
	}
	return s.groups[key]
}

// comparePods keeps a workload's pods together, because a ReplicaSet creates
// several pods in one sync at less cost than one pod in each of several.
func comparePods(a, b *podState) int {
	return cmp.Or(cmp.Compare(a.releaseClass, b.releaseClass), workers.CompareDeadlines(a.session.goal.Deadline.Truncate(deadlineTolerance), b.session.goal.Deadline.Truncate(deadlineTolerance)),
		cmp.Compare(a.pod.GenerateName, b.pod.GenerateName), workers.CompareDeadlines(a.session.goal.Deadline, b.session.goal.Deadline))
}

// moveToGroup takes st out of its group and, unless key is zero, adds it to another.
func (s *Scheduler) moveToGroup(st *podState, key groupKey, class releaseClass) {
	if old := st.group; old != nil {
		if old.key == key && st.releaseClass == class {
			return
		}
		i := slices.Index(old.pods, st)
		if old.pods = slices.Delete(old.pods, i, i+1); len(old.pods) == 0 {
			s.pool.Enqueue(old.key) // Its reconcile deletes it.
		}
	}
	if st.group, st.releaseClass = s.getGroup(key), class; st.group == nil {
		return
	}
	i, _ := slices.BinarySearchFunc(st.group.pods, st, func(other, st *podState) int { return cmp.Or(comparePods(other, st), -1) })
	if st.group.pods = slices.Insert(st.group.pods, i, st); key == releaseQueueKey {
		s.pool.Enqueue(key)
	}
}

// reconcileGroup decides again for the pods of a group, in order.
func (s *Scheduler) reconcileGroup(_ context.Context, key groupKey) (requeueAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g, now := s.groups[key], time.Now()
	switch {
	case g == nil:
		return requeueAt
	case key.kind == pdbGroup || key.kind == lookupGroup:
		for _, st := range slices.Clone(g.pods) {
			if g.inFlightCount > 0 {
				return requeueAt // The response enqueues the key again.
			}
			s.reconcileInGroup(st, false, now)
		}
	default:
		// What keeps the first pod waiting keeps the rest waiting too.
		for len(g.pods) > 0 && (key != releaseQueueKey || s.window.hasCapacity(now)) {
			first, class := g.pods[0], g.pods[0].releaseClass
			if s.reconcileInGroup(first, key == releaseQueueKey, now); first.group == g && first.releaseClass == class {
				break
			}
		}
	}
	switch {
	case now.Before(g.probeAt):
		return g.probeAt
	case len(g.pods)+g.inFlightCount == 0:
		delete(s.groups, key)
	case key == releaseQueueKey:
		return now.Add(time.Second) // Entries of the window expire.
	}
	return requeueAt
}

// reconcileInGroup enqueues the pod's Node if its timer or its report is out of date.
func (s *Scheduler) reconcileInGroup(st *podState, isReleaseAdmitted bool, now time.Time) {
	reason, block, recheckAt := st.reason, st.block, st.recheckAt
	if s.reconcilePod(st, isReleaseAdmitted, now); st.reason != reason || st.block != block || reason == reasonLookupPending || st.recheckAt.Before(recheckAt) {
		st.session.enqueueNode()
	}
}

// enqueueGroup runs after a cache has changed. It takes the lock so that it
// cannot miss a pod that read the old value and is about to join the group.
func (s *Scheduler) enqueueGroup(key groupKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.groups[key] != nil {
		s.pool.Enqueue(key)
	}
}

// enqueueWorkload enqueues the groups that depend on a workload's replica counts. The caller holds the lock.
func (s *Scheduler) enqueueWorkload(workload cluster.WorkloadKey) {
	for _, key := range []groupKey{{workloadGroup, workload}, {surgeGroup, workload}} {
		if s.groups[key] != nil {
			s.pool.Enqueue(key)
		}
	}
}

func (s *Scheduler) handlePodChange(old, pod *cluster.Pod) {
	if pod == nil || old != nil && (old.Ready || !pod.Ready) && (old.Unschedulable || !pod.Unschedulable) {
		return
	}
	workload, _ := pod.GetWorkloadKey()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handleMoveEvent(pod, old == nil)
	if s.enqueueWorkload(workload); old == nil && s.window.recordCreation(workload, time.Now()) {
		s.pool.Enqueue(releaseQueueKey)
	}
}

func (s *Scheduler) handlePDBChange(old, pdb *cluster.PDB) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[getPDBGroupKey(cmp.Or(pdb, old))]; g != nil {
		g.probeAt = time.Now().Add(probeInterval) // The watch is evidently working.
		s.pool.Enqueue(g.key)
	}
	// A blocked pod that still waits for its release may not need one now.
	if g := s.groups[releaseQueueKey]; g != nil && old != nil && !old.AllowsDisruption() && (pdb == nil || pdb.AllowsDisruption()) {
		for _, st := range g.pods {
			if st.block.PDB == old.Name && st.pod.Namespace == old.Namespace {
				st.stale = true
				st.session.enqueueNode()
			}
		}
	}
}
