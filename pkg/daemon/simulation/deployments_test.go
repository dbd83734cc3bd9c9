package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// app is a Deployment with its ReplicaSets, and perhaps a PDB.
type app struct {
	name            string
	replicas, surge int
	// rolloutUnavailable is the maxUnavailable of the Deployment's strategy.
	rolloutUnavailable int
	// prunesHistory is a revisionHistoryLimit of 0.
	prunesHistory bool
	grace         int64
	// startDuration is how long a bound pod takes to be Ready, and stopDuration
	// how long it takes to stop if its grace allows.
	startDuration, stopDuration time.Duration
	critical, volume            bool
	onDeadline                  cluster.OnDeadline
	// maxUnavailable is nil for no PDB.
	maxUnavailable *int

	// replicaSets ends with the current revision. It is empty once the Deployment is deleted.
	replicaSets []*replicaSet
	pdb         *cluster.PDB

	// The rest is history that the checks need.

	pdbChanged, scaledAt time.Time
	// readyGainedAt and readyLostAt are when the number of serving pods last rose
	// and fell. Evictions in exchange for a Ready replacement do not count.
	readyGainedAt, readyLostAt time.Time
}

// daemonSet is the app of the pod that every Node has.
var daemonSet = &app{name: "agent"}

func (a *app) isDeleted() bool { return len(a.replicaSets) == 0 }

func (a *app) getCurrentReplicaSet() *replicaSet { return a.replicaSets[len(a.replicaSets)-1] }

func (a *app) getRef() cluster.WorkloadRef {
	return cluster.WorkloadRef{Kind: cluster.KindDeployment, Name: a.name, UID: types.UID(a.name)}
}

func (a *app) getSpec() cluster.WorkloadSpec {
	if a.isDeleted() {
		return cluster.WorkloadSpec{}
	}
	return cluster.WorkloadSpec{Ref: a.getRef(), Replicas: a.replicas, MaxSurge: a.surge}
}

type replicaSet struct {
	// name is also its UID.
	name, hash string
	replicas   int
	scaledAt   time.Time
	// neverReady is set if its pods fail their readiness probe.
	neverReady bool
	// failure is the message of its ReplicaFailure condition.
	failure string
}

func (rs *replicaSet) getStatus() cluster.ReplicaSetStatus {
	return cluster.ReplicaSetStatus{HasReplicas: rs.replicas > 0, Failure: rs.failure}
}

func (m *model) deploy(a *app) {
	m.logf("deploying %s: %d replicas, surge %d, grace %d s, start-up %v", a.name, a.replicas, a.surge, a.grace, a.startDuration)
	m.apps = append(m.apps, a)
	if a.maxUnavailable != nil {
		m.logf("the PDB of %s has maxUnavailable %d", a.name, *a.maxUnavailable)
		a.pdb = &cluster.PDB{Meta: m.newMeta(namespace, a.name), Selector: labels.SelectorFromSet(labels.Set{"app": a.name}), ScalesWithReplicas: true}
	}
	m.startRollout(a)
}

// startRollout gives a Deployment a new revision, and returns its ReplicaSet.
func (m *model) startRollout(a *app) *replicaSet {
	hash := fmt.Sprint("h", m.nextSerial())
	rs := &replicaSet{name: a.name + "-" + hash, hash: hash}
	m.logf("%s rolls out %s", a.name, rs.name)
	a.replicaSets = append(a.replicaSets, rs)
	m.scheduleSync()
	return rs
}

// undoRollout makes the previous revision, if there is one, the current one.
func (m *model) undoRollout(a *app) {
	m.logf("%s rolls back", a.name)
	slices.Reverse(a.replicaSets[max(len(a.replicaSets)-2, 0):])
	m.scheduleSync()
}

func (m *model) scaleDeployment(a *app, replicas int) {
	m.logf("%s is scaled from %d to %d", a.name, a.replicas, replicas)
	a.replicas, a.scaledAt = replicas, time.Now()
	m.scheduleSync()
}

// deleteDeployment leaves the PDB, and leaves the pods to collectGarbage.
func (m *model) deleteDeployment(a *app) {
	m.logf("%s is deleted", a.name)
	m.scaleDeployment(a, 0)
	for _, rs := range a.replicaSets {
		m.scaleReplicaSet(rs, 0)
	}
	a.replicaSets = nil
}

func (m *model) scaleReplicaSet(rs *replicaSet, replicas int) {
	if rs.replicas != replicas {
		m.logf("%s is scaled from %d to %d", rs.name, rs.replicas, replicas)
		rs.replicas, rs.scaledAt = replicas, time.Now()
		m.scheduleSync()
	}
}

// listOwnedPods returns the pods that a ReplicaSet counts.
func (m *model) listOwnedPods(rs *replicaSet) []*pod {
	return m.filterPods(func(p *pod) bool { return p.ReplicaSet == types.UID(rs.name) && !p.IsTerminating() })
}

// countAvailablePods is at most rs.replicas, since surplus pods are about to be deleted.
func (m *model) countAvailablePods(rs *replicaSet) int {
	return min(m.countPods(func(p *pod) bool { return p.ReplicaSet == types.UID(rs.name) && isServing(p.Pod) }), rs.replicas)
}

// syncDeployment is one step of a rolling update. Like the real controller, it
// does not count released pods. Unlike it, it does not scale proportionally.
func (m *model) syncDeployment(a *app) {
	if a.isDeleted() {
		return
	}
	current, old := a.getCurrentReplicaSet(), a.replicaSets[:len(a.replicaSets)-1]
	var oldReplicas, oldAvailable int
	for _, rs := range old {
		oldReplicas, oldAvailable = oldReplicas+rs.replicas, oldAvailable+m.countAvailablePods(rs)
	}
	m.scaleReplicaSet(current, min(max(a.replicas+a.surge-oldReplicas, current.replicas), a.replicas))

	maxUnavailable := a.rolloutUnavailable
	if a.surge == 0 {
		maxUnavailable = 1 // The two cannot both be 0.
	}
	// Old replicas that are not available are removed first.
	minOldReplicas := max(a.replicas-maxUnavailable-m.countAvailablePods(current), 0)
	unavailableSurplus, availableSurplus := max(oldReplicas-minOldReplicas, 0), max(oldAvailable-minOldReplicas, 0)
	for _, rs := range old {
		available := m.countAvailablePods(rs)
		unavailableRemoved, availableRemoved := min(rs.replicas-available, unavailableSurplus), min(available, availableSurplus)
		unavailableSurplus, availableSurplus = unavailableSurplus-unavailableRemoved, availableSurplus-availableRemoved
		m.scaleReplicaSet(rs, rs.replicas-unavailableRemoved-availableRemoved)
	}
	if a.prunesHistory && oldReplicas == 0 {
		a.replicaSets = slices.DeleteFunc(a.replicaSets, func(rs *replicaSet) bool { return rs != current && len(m.listOwnedPods(rs)) == 0 })
	}
}

func (m *model) syncReplicaSet(a *app, rs *replicaSet) {
	owned := m.listOwnedPods(rs)
	if rs.failure = ""; len(owned) < rs.replicas && m.hasFault(quotaFull) {
		rs.failure = "exceeded quota"
	}
	for i := len(owned); i < rs.replicas && rs.failure == "" && !time.Now().Before(m.nextCreateAt); i++ {
		if m.createPod(a, rs); m.createInterval > 0 {
			m.nextCreateAt = time.Now().Add(m.createInterval)
			m.runAfter(m.createInterval, m.scheduleSync)
		}
	}
	// Surplus pods are deleted regardless of PDBs or cordons: the least advanced, then the youngest.
	slices.SortStableFunc(owned, func(a, b *pod) int { return cmp.Compare(a.getDeletionRank(), b.getDeletionRank()) })
	for _, p := range owned[min(rs.replicas, len(owned)):] {
		m.logf("%s deletes %s", rs.name, p)
		m.terminate(p, p.GraceSeconds)
	}
}

// getDeletionRank is higher for the pods that a ReplicaSet deletes first.
func (p *pod) getDeletionRank() int {
	switch {
	case p.NodeName == "":
		return 3
	case p.Pending:
		return 2
	case !p.Ready:
		return 1
	default:
		return 0
	}
}

// hasController reports whether the controller in the pod's owner reference exists.
func (p *pod) hasController() bool {
	if p.Release != nil {
		return !p.app.isDeleted() && p.Release.Owner == p.app.getRef()
	}
	return p.app == daemonSet || slices.Contains(p.app.replicaSets, p.replicaSet)
}

// collectGarbage deletes the pods whose controller does not exist, regardless of PDBs.
func (m *model) collectGarbage() {
	for _, p := range m.filterPods(func(p *pod) bool { return !p.IsTerminating() && !p.hasController() }) {
		m.logf("%s is collected", p)
		m.checkCollection(p)
		m.terminate(p, p.GraceSeconds)
	}
}

func (m *model) listReplicaSets() (list []*cluster.ReplicaSet) {
	for _, a := range m.apps {
		for _, rs := range a.replicaSets {
			list = append(list, &cluster.ReplicaSet{UID: types.UID(rs.name), Version: m.nextSerial(), Owner: a.getRef(), ReplicaSetStatus: rs.getStatus()})
		}
	}
	return list
}

func (m *model) listDeployments() (list []*cluster.Deployment) {
	for _, a := range m.apps {
		if !a.isDeleted() {
			list = append(list, &cluster.Deployment{UID: a.getRef().UID, Version: m.nextSerial(), WorkloadSpec: a.getSpec()})
		}
	}
	return list
}
