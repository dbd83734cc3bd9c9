package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

const (
	namespace     = "default"
	podStartDelay = 3 * time.Second
	detachDelay   = 8 * time.Second
)

type pod struct {
	*cluster.Pod
	app *app
	// replicaSet created the pod. It is nil for a DaemonSet's.
	replicaSet       *replicaSet
	bound, signalled time.Time

	// The rest is history that the checks need.

	evictable, lastReady trackedBool
	// mayOutliveDrain is set for a released pod that can be neither restored nor evicted yet.
	mayOutliveDrain trackedBool
	// exchanged is set if the pod was evicted before the end of its wait for a replacement.
	exchanged bool
}

func (m *model) newMeta(namespace, name string) cluster.Meta {
	version := m.nextSerial()
	return cluster.Meta{Namespace: namespace, Name: name, UID: types.UID(fmt.Sprint("uid-", version)), Version: version}
}

func (m *model) createPod(a *app, rs *replicaSet) *pod {
	p := &pod{app: a, replicaSet: rs, Pod: &cluster.Pod{Meta: m.newMeta(namespace, fmt.Sprint(a.name, "-", m.nextSerial()))}}
	m.pods = append(m.pods, p)
	m.updatePod(p, func(p *cluster.Pod) {
		p.Pending, p.Controlled, p.GraceSeconds, p.Critical, p.OnDeadline = true, true, a.grace, a.critical, a.onDeadline
		if a == daemonSet {
			p.DaemonSet = a.name
			return
		}
		p.GenerateName, p.ReplicaSet = rs.name+"-", types.UID(rs.name)
		p.Labels = cluster.NewLabels(map[string]string{"app": a.name, cluster.HashLabel: rs.hash})
		if a.volume {
			p.Claims = "data "
		}
	})
	return p
}

func (m *model) updatePod(p *pod, change func(*cluster.Pod)) {
	next := *p.Pod
	if change(&next); next == *p.Pod || !slices.Contains(m.pods, p) {
		return
	}
	m.recordServingChange(p, isServing(&next))
	next.Version, p.Pod = m.nextSerial(), &next
	for _, r := range m.replicas {
		r.pods.put(p.Pod)
	}
	m.scheduleSync()
}

// recordServingChange is called before p changes. serving is its next state.
func (m *model) recordServingChange(p *pod, serving bool) {
	switch {
	case p.app == daemonSet || serving == isServing(p.Pod):
	case serving:
		m.logf("%s is Ready on %s", p, p.NodeName)
		p.app.readyGainedAt = time.Now()
	case !p.exchanged:
		p.app.readyLostAt = time.Now()
	}
}

func (m *model) removePod(p *pod) {
	m.recordServingChange(p, false)
	m.pods = slices.DeleteFunc(m.pods, func(other *pod) bool { return other == p })
	for _, r := range m.replicas {
		r.pods.remove(p.UID)
	}
	m.scheduleSync()
}

func (m *model) updatePDB(a *app, change func(*cluster.PDB)) {
	next := *a.pdb
	change(&next)
	next.Version, a.pdb, a.pdbChanged = m.nextSerial(), &next, time.Now()
	for _, r := range m.replicas {
		r.pdbs.put(a.pdb)
	}
}

func (m *model) listPods() (list []*cluster.Pod) {
	for _, p := range m.pods {
		list = append(list, p.Pod)
	}
	return list
}

func (m *model) listPDBs() (list []*cluster.PDB) {
	for _, a := range m.apps {
		if a.pdb != nil {
			list = append(list, a.pdb)
		}
	}
	return list
}

func (m *model) listAttachments() (list []*cluster.VolumeAttachment) {
	for _, in := range m.instances {
		if time.Now().Before(in.detached) || slices.ContainsFunc(m.listPodsOn(in.name), func(p *pod) bool { return p.app.volume }) {
			list = append(list, &cluster.VolumeAttachment{UID: types.UID(in.id), NodeName: in.name})
		}
	}
	return list
}

func (m *model) filterPods(matches func(*pod) bool) (list []*pod) {
	for _, p := range m.pods {
		if matches(p) {
			list = append(list, p)
		}
	}
	return list
}

func (m *model) countPods(matches func(*pod) bool) (count int) {
	for _, p := range m.pods {
		if matches(p) {
			count++
		}
	}
	return count
}

// listPodsOn returns the pods that would have to leave a Node.
func (m *model) listPodsOn(node string) []*pod {
	return m.filterPods(func(p *pod) bool { return p.NodeName == node && p.app != daemonSet })
}

// consumesDisruption and isEvictable are the API server's rules for an eviction.
func (p *pod) consumesDisruption() bool {
	b := p.app.pdb
	return b != nil && !p.Pending && !p.IsTerminating() && (p.Ready || b.CurrentHealthy < b.DesiredHealthy || b.DesiredHealthy == 0)
}

func (p *pod) isEvictable() bool { return !p.consumesDisruption() || p.app.pdb.DisruptionsAllowed > 0 }

// scheduleSync runs Kubernetes' own controllers after a short delay.
func (m *model) scheduleSync() {
	if m.reconciling {
		return
	}
	m.reconciling = true
	m.runAfter(m.jitter.between(10*time.Millisecond, 200*time.Millisecond), func() {
		m.reconciling = false
		m.trackPods()
		m.collectGarbage()
		for _, a := range m.apps {
			m.syncDeployment(a)
			for _, rs := range a.replicaSets {
				m.syncReplicaSet(a, rs)
			}
			m.syncPDB(a)
		}
		for _, p := range m.filterPods(func(p *pod) bool { return p.NodeName == "" }) {
			m.schedule(p)
		}
		m.trackPods()
		for _, resync := range m.resyncs {
			resync()
		}
	})
}

func (m *model) syncPDB(a *app) {
	if a.pdb == nil {
		return
	}
	// Every pod leads to the Deployment's scale, directly if it is released.
	expected, healthy := int32(0), int32(m.countServingPods(a))
	if slices.ContainsFunc(m.pods, func(p *pod) bool { return p.app == a }) {
		expected = int32(a.replicas)
	}
	desired := max(expected-int32(*a.maxUnavailable), 0)
	allowed := max(healthy-desired, 0)
	if expected == 0 {
		allowed = 0
	}
	if b := a.pdb; b.ExpectedPods != expected || b.CurrentHealthy != healthy || b.DesiredHealthy != desired || b.DisruptionsAllowed != allowed {
		m.updatePDB(a, func(b *cluster.PDB) {
			b.ExpectedPods, b.CurrentHealthy, b.DesiredHealthy, b.DisruptionsAllowed = expected, healthy, desired, allowed
		})
	}
}

// schedule binds a pod to the emptiest Node that takes it.
func (m *model) schedule(p *pod) {
	load := func(in *instance) int { return len(m.listPodsOn(in.name)) }
	fit := m.filterInstances(func(in *instance) bool {
		return in.node != nil && in.node.Ready && !in.node.Unschedulable && len(in.node.Taints) == 0 && load(in) < m.capacity
	})
	if len(fit) == 0 {
		m.updatePod(p, func(p *cluster.Pod) { p.Unschedulable = true })
		return
	}
	m.bind(p, slices.MinFunc(fit, func(a, b *instance) int { return cmp.Compare(load(a), load(b)) }))
}

func (m *model) bind(p *pod, in *instance) {
	p.bound = time.Now()
	m.updatePod(p, func(p *cluster.Pod) { p.NodeName, p.Unschedulable = in.name, false })
	m.runAfter(podStartDelay, func() { m.syncPod(p) })
	if p.app.startDuration > podStartDelay {
		m.runAfter(p.app.startDuration, func() { m.syncPod(p) })
	}
}

// syncPod is the kubelet's work, and so needs a Ready Node.
func (m *model) syncPod(p *pod) {
	switch in := m.getInstanceByNode(p.NodeName); {
	case in == nil || !in.node.Ready || !slices.Contains(m.pods, p):
	case !p.IsTerminating():
		ready := p.app == daemonSet || !p.replicaSet.neverReady && time.Since(p.bound) >= p.app.startDuration
		m.updatePod(p, func(p *cluster.Pod) { p.Pending, p.Ready = false, ready })
	case time.Since(p.signalled) >= p.app.stopDuration || time.Now().Unix() >= p.DeletionTimestamp:
		in.lastPodExit = time.Now()
		if p.app.volume && !p.IsTerminated(time.Now()) {
			in.detached = time.Now().Add(detachDelay)
			m.runAfter(detachDelay, m.scheduleSync)
		}
		m.removePod(p)
	}
}

func (m *model) terminate(p *pod, grace int64) {
	switch {
	case p.NodeName == "":
		m.removePod(p)
	case !p.IsTerminating():
		p.signalled = time.Now()
		m.updatePod(p, func(p *cluster.Pod) { p.DeletionTimestamp = time.Now().Unix() + grace })
		m.runAfter(min(p.app.stopDuration, time.Duration(grace)*time.Second), func() { m.syncPod(p) })
	}
}
