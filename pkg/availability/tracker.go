// Package availability measures what an interruption costs each workload. It
// follows Ready counts in the cache, independently of how pods are moved.
package availability

import (
	"cmp"
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	// RecoveryTimeout is how long a workload is tracked after its pods have left a Node.
	RecoveryTimeout = 10 * time.Minute
	// overdueDelay replaces a Node's deadline if it has none, or a later one.
	overdueDelay = 2 * time.Minute
	// outageReportDelay is how long a workload has no Ready pod before that is reported in advance of its result.
	outageReportDelay = 10 * time.Second
	// scaleInterval is how often a workload that lacks pods is read, if the cache does not hold it.
	scaleInterval = 30 * time.Second
	checkInterval = 2 * time.Second
)

// API is the only request that tracking makes.
type API interface {
	GetScale(context.Context, corev1.ObjectReference) (cluster.Scale, error)
}

// Dependencies is everything outside a Tracker.
type Dependencies struct {
	Cache   *cluster.Cache
	API     API
	Limiter *workers.ConcurrencyLimiter
	Metrics *metrics.Metrics
	// Notify receives each workload's result, and before that an outage or a
	// missed deadline. It must neither block nor call the Tracker.
	Notify func(Notification)
}

// Notification is a workload's result so far.
type Notification struct {
	Owner corev1.ObjectReference
	Result
	// Since is when the workload's tracking began. Final is set if it has ended.
	Since time.Time
	Final bool
}

// Tracker follows every workload that has a pod on a Node that is being drained.
type Tracker struct {
	Dependencies
	ctx  context.Context
	pool *workers.Pool[struct{}]

	mu        sync.Mutex // Guards the fields below, and every Interruption, workload and nodeWorkload.
	workloads map[cluster.WorkloadKey]*workload
	// pods holds those that are still on their interrupted Nodes.
	pods map[types.UID]trackedPod
}

type trackedPod struct {
	nodeWorkload *nodeWorkload
	ready        bool
}

// NewTracker returns a Tracker that lasts until ctx ends.
func NewTracker(ctx context.Context, deps Dependencies) *Tracker {
	t := &Tracker{Dependencies: deps, ctx: ctx, workloads: map[cluster.WorkloadKey]*workload{}, pods: map[types.UID]trackedPod{}}
	t.pool = workers.NewPool(1, t.checkTimeouts, nil)
	t.Cache.Pods.Subscribe(ctx, t.handlePodChange)
	return t
}

// InitMetrics starts the series about workloads at 0.
func InitMetrics(m *metrics.Metrics) {
	metrics.InitSeries(m.Workloads, Unaffected, Degraded, Unavailable, NotRecovered)
	metrics.InitSeries(m.ImpairedWorkloads, Degraded, Unavailable)
}

// Run applies the timeouts until the Tracker's context ends.
func (t *Tracker) Run() {
	t.pool.Run(t.ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.workloads {
		t.removeWorkload(w)
	}
}

func (t *Tracker) handlePodChange(old, pod *cluster.Pod) {
	if old != nil && pod != nil && (old.IsTerminating() || old.Ready == pod.Ready && old.Finished == pod.Finished && !pod.IsTerminating() && old.SchedulerMessage == pod.SchedulerMessage) {
		return
	}
	pod = cmp.Or(pod, old)
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.workloads) == 0 {
		return
	}
	key, _ := pod.GetOwnerKey()
	w, now := t.workloads[key], time.Now()
	if tracked, found := t.pods[pod.UID]; found {
		w = tracked.nodeWorkload.workload
		t.updatePod(pod.UID, tracked, now)
	}
	if w == nil {
		return
	}
	if message := pod.SchedulerMessage.String(); message != "" {
		w.schedulerMessage = message
	}
	t.updateWorkload(w, now)
}

// updatePod reads the cache again, because handlers can run out of order.
func (t *Tracker) updatePod(uid types.UID, tracked trackedPod, now time.Time) {
	pod, nw := t.Cache.Pods.Get(uid), tracked.nodeWorkload
	present := pod != nil && !pod.IsTerminating() && !pod.Finished
	if pod != nil && pod.Release != nil {
		nw.workload.owner.UID = cmp.Or(nw.workload.owner.UID, pod.Release.Owner.UID)
	}
	if ready := present && pod.Ready; ready && !tracked.ready {
		nw.addReadyPods(+1)
	} else if !ready && tracked.ready {
		nw.addReadyPods(-1)
	}
	if present {
		t.pods[uid] = trackedPod{nw, pod.Ready}
		return
	}
	delete(t.pods, uid)
	if nw.remainingCount--; nw.remainingCount == 0 {
		nw.markDrained(now)
	}
}

// updateWorkload accounts for the time since the last update, and ends the nodeWorkloads that have recovered.
func (t *Tracker) updateWorkload(w *workload, now time.Time) {
	if lost := w.accumulateLoss(now); lost > 0 {
		t.Metrics.ReadySecondsLost.Add(lost)
		t.Metrics.GetNamespaceSeries(w.key.Namespace).ReadySecondsLost.Add(lost)
	}
	previous := w.getImpairment()
	if w.readCounts(t.Cache); w.getImpairment() != previous {
		t.addImpaired(previous, -1)
		t.addImpaired(w.getImpairment(), +1)
	}
	if w.missingCount == 0 {
		for len(w.drained) > 0 {
			t.endNodeWorkload(w.drained[0], now)
		}
	}
}

func (t *Tracker) addImpaired(impairment Outcome, delta float64) {
	if impairment != Unaffected {
		t.Metrics.ImpairedWorkloads.WithLabelValues(string(impairment)).Add(delta)
	}
}

// endNodeWorkload fixes a nodeWorkload's result, and the workload's if that was its last nodeWorkload.
func (t *Tracker) endNodeWorkload(nw *nodeWorkload, now time.Time) {
	w := nw.workload
	if nw.result = new(nw.getResult(now, true)); nw.result.RecoverySeconds > 0 {
		t.Metrics.RecoveryTime.Observe(nw.result.RecoverySeconds)
	}
	if w.removeNodeWorkload(nw); nw.overdue {
		if w.overdueCount--; w.overdueCount == 0 {
			t.Metrics.UnrecoveredWorkloads.Dec()
		}
	}
	if len(w.nodeWorkloads) == 0 {
		result := w.getResult(totals{}, true)
		t.Metrics.Workloads.WithLabelValues(string(result.Outcome)).Inc()
		t.sendNotification(w, result, true)
		t.removeWorkload(w)
	}
	nw.interruption.reportIfFinal(now)
}

func (t *Tracker) removeWorkload(w *workload) {
	t.addImpaired(w.getImpairment(), -1)
	if w.overdueCount > 0 {
		t.Metrics.UnrecoveredWorkloads.Dec()
	}
	for _, uid := range w.podUIDs {
		delete(t.pods, uid)
	}
	delete(t.workloads, w.key)
}

// sendNotification first reads the workload if its UID is unknown, since kubectl finds Events by UID.
func (t *Tracker) sendNotification(w *workload, result Result, final bool) {
	n := Notification{w.owner, result, w.since, final}
	if n.Owner.UID != "" {
		t.Notify(n)
		return
	}
	t.Limiter.Go(workers.Priority{Class: workers.Background}, func() {
		scale, _ := t.API.GetScale(t.ctx, n.Owner) // An Event without the UID is still listed.
		n.Owner.UID = scale.UID
		t.Notify(n)
	})
}

// checkTimeouts does for every workload what no watch event prompts.
func (t *Tracker) checkTimeouts(context.Context, struct{}) (requeueAt time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for _, w := range t.workloads {
		if t.updateWorkload(w, now); len(w.nodeWorkloads) == 0 {
			continue
		}
		t.refreshScale(w, now)
		if w.getImpairment() == Unavailable && w.unavailable >= outageReportDelay && !w.outageReported && w.overdueCount == 0 {
			result := w.getResult(totals{}, false)
			result.Outcome, w.outageReported = Unavailable, true
			t.sendNotification(w, result, false)
		}
		for nw := range w.nodeWorkloads {
			if t.reportIfOverdue(nw, now); nw.isDrained() && now.Sub(nw.drainedAt) >= RecoveryTimeout {
				t.endNodeWorkload(nw, now)
			}
		}
	}
	if len(t.workloads) > 0 {
		requeueAt = now.Add(checkInterval)
	}
	return requeueAt
}

func (t *Tracker) reportIfOverdue(nw *nodeWorkload, now time.Time) {
	if nw.overdue || !nw.isOverdue(now) {
		return
	}
	w := nw.workload
	if nw.overdue, w.overdueCount = true, w.overdueCount+1; w.overdueCount == 1 {
		t.Metrics.UnrecoveredWorkloads.Inc()
		t.sendNotification(w, w.getResult(totals{}, false), false)
	}
}

// refreshScale finds out whether a workload lacks pods only because it has been scaled down or deleted.
func (t *Tracker) refreshScale(w *workload, now time.Time) {
	if w.watched || w.missingCount == 0 || w.counts.Owned >= w.getTarget() || now.Before(w.scaleExpiry) {
		return
	}
	w.scaleExpiry = now.Add(scaleInterval)
	owner := w.owner
	t.Limiter.Go(workers.Priority{Class: workers.Background}, func() {
		scale, err := t.API.GetScale(t.ctx, owner)
		t.mu.Lock()
		defer t.mu.Unlock()
		if err == nil && t.workloads[w.key] == w {
			w.desiredCount, w.owner.UID = scale.Replicas, cmp.Or(w.owner.UID, scale.UID)
			t.updateWorkload(w, time.Now())
		}
	})
}
