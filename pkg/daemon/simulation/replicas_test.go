package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/daemon"
	"github.com/spotdrain/spotdrain/pkg/metrics"
)

// replica is one run of the daemon. It is also that run's client of the model.
type replica struct {
	m           *model
	id          uint64
	controllers *daemon.Controllers
	cache       *cluster.Cache
	ctx         context.Context
	cancel      context.CancelFunc
	endTerm     context.CancelFunc
	// partition is the fault that cuts this replica off from the API server.
	partition fault

	nodes *watch[*cluster.Node]
	pods  *watch[*cluster.Pod]
	pdbs  *watch[*cluster.PDB]
}

func (m *model) startReplica() {
	r := &replica{m: m, id: m.nextSerial(), cache: cluster.NewCache(labels.Everything())}
	r.partition = fault(fmt.Sprintf("replica %d is partitioned", r.id))
	m.logf("replica %d starts", r.id)
	options, clients := m.options, daemon.Clients{
		Cache: r.cache, API: r, Queue: queueClient{r}, EC2: r, Hooks: r, UpdateStore: r.updateStore,
		Log: m.log.With(zap.Uint64("replica", r.id)), Metrics: metrics.New(prometheus.NewRegistry(), ""),
	}
	if m.mutation != nil {
		m.mutation(&options, &clients)
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.controllers = daemon.NewControllers(r.ctx, options, clients)
	r.nodes, r.pods, r.pdbs = newWatch(r, r.cache.Nodes, m.listNodes), newWatch(r, r.cache.Pods, m.listPods), newWatch(r, r.cache.PDBs, m.listPDBs)
	if m.optionalWatches {
		m.resyncs = append(m.resyncs, newWatch(r, r.cache.ReplicaSets, m.listReplicaSets).resync)
		m.resyncs = append(m.resyncs, newWatch(r, r.cache.VolumeAttachments, m.listAttachments).resync)
		m.resyncs = append(m.resyncs, newWatch(r, r.cache.Deployments, m.listDeployments).resync)
	}
	m.replicas = append(m.replicas, r)
	go r.controllers.Run(r.ctx)
	go func() {
		if r.cache.Nodes.WaitForSync(r.ctx) {
			m.runLocked(m.deliver)
		}
		if r.cache.WaitForSync(r.ctx) {
			m.runLocked(r.scheduleLeaseRead)
			m.runAfter(leaseHandoverDelay, m.electLeader)
		}
	}()
}

// killReplica ends a replica at once, and starts another after pause.
func (m *model) killReplica(r *replica, pause time.Duration) {
	m.logf("replica %d is killed", r.id)
	r.cancel()
	m.replicas = slices.DeleteFunc(m.replicas, func(other *replica) bool { return other == r })
	if m.leader == r {
		m.revokeLease(leaseHandoverDelay)
	}
	m.markUnstable(pause + visibilityTimeout)
	m.runAfter(pause, m.startReplica)
}

// leaseHandoverDelay is the shortest time between two terms. A request that was sent in
// one is applied before the next.
const leaseHandoverDelay = 500 * time.Millisecond

// revokeLease ends the current term, and leaves the lease free for a while.
func (m *model) revokeLease(d time.Duration) {
	if m.leader != nil {
		m.leader.endTerm()
		m.leader = nil
	}
	m.inject(leaseFree, d)
	m.runAfter(d, m.electLeader)
}

func (m *model) electLeader() {
	candidates := slices.DeleteFunc(slices.Clone(m.replicas), func(r *replica) bool { return !r.cache.HasSynced() || r.isPartitioned() })
	if m.leader != nil || m.hasFault(leaseFree) || len(candidates) == 0 {
		return
	}
	m.leader = pick(m.jitter, candidates...)
	term, end := context.WithCancel(m.leader.ctx)
	m.leader.endTerm = end
	go m.leader.controllers.Lead(term)
}

// store is a cluster.Store, whose constraint cannot be named from here.
type store[T any] interface {
	Put(T)
	Remove(types.UID)
	Replace([]T, uint64)
}

// watch feeds one store, late but in order.
type watch[T any] struct {
	m       *model
	replica *replica
	store   store[T]
	list    func() []T
	// last is closed once the latest event has been applied.
	last chan struct{}
	// disconnected is set while events are missed, which lasts until the next list.
	disconnected bool
}

func newWatch[T any](r *replica, t store[T], list func() []T) *watch[T] {
	s := &watch[T]{m: r.m, replica: r, store: t, list: list, last: make(chan struct{})}
	close(s.last)
	s.relist()
	return s
}

func (s *watch[T]) put(obj T)            { s.sendEvent(func() { s.store.Put(obj) }) }
func (s *watch[T]) remove(uid types.UID) { s.sendEvent(func() { s.store.Remove(uid) }) }

func (s *watch[T]) resync() {
	list, version := s.list(), s.m.serial
	s.sendEvent(func() { s.store.Replace(list, version) })
}

func (s *watch[T]) sendEvent(apply func()) {
	switch {
	case s.disconnected:
	case s.m.hasFault(watchBroken), s.replica.isPartitioned():
		s.relist()
	default:
		s.send(s.m.jitter.between(time.Millisecond, 50*time.Millisecond), apply)
	}
}

// relist misses every event until it can list. The list is slow to arrive, so
// it may be older than the response to a write.
func (s *watch[T]) relist() {
	s.disconnected = true
	s.m.runAfter(max(s.m.getRemaining(watchBroken), s.m.getRemaining(s.replica.partition)), func() {
		s.disconnected = false
		list, version := s.list(), s.m.serial
		s.send(s.m.jitter.between(10*time.Millisecond, 2*time.Second), func() { s.store.Replace(list, version) })
	})
}

// send applies an event outside the model's lock, which would hide data races.
func (s *watch[T]) send(lag time.Duration, apply func()) {
	before, done := s.last, make(chan struct{})
	s.last = done
	time.AfterFunc(lag+s.m.getRemaining(watchStalled), func() {
		<-before
		apply()
		close(done)
	})
}
