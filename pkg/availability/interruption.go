package availability

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// Interruption is the tracking of one Node's drain. It outlives the Node.
type Interruption struct {
	tracker *Tracker
	// noticeAt is what recovery times count from.
	noticeAt, beganAt, deadline time.Time
	nodeWorkloads               []*nodeWorkload
	terminated                  bool
	onFinal                     func(Report)
}

// nodeWorkload is the pods that one workload had on one interrupted Node.
type nodeWorkload struct {
	interruption *Interruption
	workload     *workload
	// remainingCount of its podCount pods are still on the Node, and readyCount of those are Ready.
	podCount, remainingCount, readyCount int
	// drainedAt is when the last pod left, or the drain ended without that.
	drainedAt time.Time
	start     totals
	overdue   bool
	// result is nil until the nodeWorkload has ended.
	result *Result
}

// Begin tracks the workloads of the pods that are now on node. It must precede their eviction.
func (t *Tracker) Begin(node *cluster.Meta, noticeAt time.Time) *Interruption {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	i, nodeWorkloads := &Interruption{tracker: t, noticeAt: noticeAt, beganAt: now}, map[cluster.WorkloadKey]*nodeWorkload{}
	for _, pod := range t.Cache.ListPodsOnInstance(node) {
		t.Metrics.GetNamespaceSeries(pod.Namespace) // A series must be scraped at 0 before it increases.
		key, replicated := pod.GetOwnerKey()
		if !replicated || pod.IsTerminating() || pod.Finished || t.ctx.Err() != nil {
			continue
		}
		if nodeWorkloads[key] == nil {
			nodeWorkloads[key] = t.addNodeWorkload(i, key, pod, now)
		}
		nw := nodeWorkloads[key]
		if nw.podCount, nw.remainingCount, nw.workload.totalPodCount = nw.podCount+1, nw.remainingCount+1, nw.workload.totalPodCount+1; pod.Ready {
			nw.readyCount++
		}
		t.pods[pod.UID], nw.workload.podUIDs = trackedPod{nw, pod.Ready}, append(nw.workload.podUIDs, pod.UID)
	}
	return i
}

func (t *Tracker) addNodeWorkload(i *Interruption, key cluster.WorkloadKey, pod *cluster.Pod, now time.Time) *nodeWorkload {
	if w := t.workloads[key]; w != nil {
		t.updateWorkload(w, now)
	}
	if len(t.workloads) == 0 {
		t.pool.Enqueue(struct{}{})
	}
	w := t.workloads[key]
	if w == nil {
		w = newWorkload(t.Cache, key, pod, now)
		t.workloads[key] = w
		w.readCounts(t.Cache)
	}
	// A released pod and its replacement count once.
	w.baselineCount = max(w.baselineCount, min(w.readyCount, max(w.counts.Owned, w.counts.Released)))
	nw := &nodeWorkload{interruption: i, workload: w, start: w.totals}
	w.nodeWorkloads.Insert(nw)
	i.nodeWorkloads = append(i.nodeWorkloads, nw)
	return nw
}

// SetDeadline sets when the Node's workloads should have recovered. Zero means no deadline.
func (i *Interruption) SetDeadline(deadline time.Time) {
	i.tracker.mu.Lock()
	defer i.tracker.mu.Unlock()
	i.deadline = deadline
}

// End says that no more pods will leave the Node. terminated says that those
// still on it have stopped, whatever their status says.
func (i *Interruption) End(terminated bool) {
	t, now := i.tracker, time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if i.terminated || t.ctx.Err() != nil {
		return
	}
	open := slices.DeleteFunc(slices.Clone(i.nodeWorkloads), func(nw *nodeWorkload) bool { return nw.result != nil })
	for _, nw := range open {
		t.updateWorkload(nw.workload, now)
	}
	i.terminated = terminated
	for _, nw := range open {
		if nw.result != nil {
			continue
		}
		if w := nw.workload; terminated {
			w.staleCount, w.departedCount = w.staleCount+nw.readyCount, w.departedCount+nw.readyCount
		} else {
			t.reportIfOverdue(nw, now)
		}
		nw.markDrained(now)
		t.updateWorkload(nw.workload, now)
	}
}

// GetReport returns the results so far. If they are not final, onFinal is called
// once they are, in place of any earlier one. It must neither block nor call the Tracker.
func (i *Interruption) GetReport(onFinal func(Report)) Report {
	t, now := i.tracker, time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	i.onFinal = nil
	for _, nw := range i.nodeWorkloads {
		if nw.result == nil && t.ctx.Err() == nil {
			if t.updateWorkload(nw.workload, now); nw.result == nil {
				t.reportIfOverdue(nw, now)
			}
		}
	}
	report := i.buildReport(now)
	if !report.Final {
		i.onFinal = onFinal
	}
	return report
}

func (i *Interruption) isFinal() bool {
	return !slices.ContainsFunc(i.nodeWorkloads, func(nw *nodeWorkload) bool { return nw.result == nil })
}

func (i *Interruption) reportIfFinal(now time.Time) {
	if i.onFinal != nil && i.isFinal() {
		i.onFinal(i.buildReport(now))
	}
}

func (i *Interruption) buildReport(now time.Time) Report {
	report := Report{Final: i.isFinal(), Workloads: make([]Result, len(i.nodeWorkloads))}
	for index, nw := range i.nodeWorkloads {
		if nw.result != nil {
			report.Workloads[index] = *nw.result
		} else {
			report.Workloads[index] = nw.getResult(now, false)
		}
	}
	report.sumResults()
	return report
}

func (nw *nodeWorkload) isDrained() bool { return !nw.drainedAt.IsZero() }

func (nw *nodeWorkload) markDrained(now time.Time) {
	if !nw.isDrained() {
		nw.drainedAt, nw.workload.drained = now, append(nw.workload.drained, nw)
	}
}

// addReadyPods notes that a pod on the Node has become Ready, for +1, or ceased to be.
func (nw *nodeWorkload) addReadyPods(delta int) {
	if nw.readyCount += delta; nw.interruption.terminated {
		nw.workload.staleCount += delta
	} else if nw.result == nil {
		nw.workload.departedCount -= delta
	}
}

func (nw *nodeWorkload) isOverdue(now time.Time) bool {
	deadline := nw.interruption.deadline
	return deadline.After(nw.interruption.beganAt) && !now.Before(deadline) || nw.isDrained() && now.Sub(nw.drainedAt) >= overdueDelay
}

// getResult returns the workload's result while the nodeWorkload was open, with only the nodeWorkload's part of the loss.
func (nw *nodeWorkload) getResult(now time.Time, ended bool) Result {
	r := nw.workload.getResult(nw.start, ended)
	r.ReadySecondsLost = roundSeconds(float64(nw.podCount) * (nw.workload.lostPerPod - nw.start.lostPerPod))
	if moved := nw.remainingCount == 0 || nw.interruption.terminated; ended && moved && r.Outcome != NotRecovered && r.TargetPods > 0 {
		r.RecoverySeconds = max(roundSeconds(now.Sub(nw.interruption.noticeAt).Seconds()), 0.1)
	}
	return r
}
