package availability

import (
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// totals are a workload's integrals over time. A nodeWorkload's part is their
// increase while it lasts, so a pod event costs the same for any number of Nodes.
type totals struct {
	degraded, unavailable time.Duration
	readySecondsLost      float64
	// lostPerPod divides each second's loss among the pods of the nodeWorkloads that were open then.
	lostPerPod float64
}

// workload is the replicas of one owner, from the first drain that includes
// one of its pods until it has recovered from the last.
type workload struct {
	key   cluster.WorkloadKey
	owner corev1.ObjectReference
	since time.Time
	// watched is set if the cache holds the owner, and then replicaSet is that of its first pod.
	watched    bool
	replicaSet types.UID

	// baselineCount is how many pods were Ready before the drain.
	baselineCount, desiredCount int
	// departedCount is how many Ready pods the drains have taken. A larger deficit has another cause.
	departedCount int
	// staleCount is how many pods are Ready only in the cache, because their Node has been terminated.
	staleCount int

	counts cluster.ReplicaCounts
	// readyCount is counts.Ready less staleCount, as readCounts last saw them.
	readyCount                    int
	missingCount, maxMissingCount int
	schedulerMessage, failure     string
	totals
	updatedAt, scaleExpiry time.Time

	nodeWorkloads sets.Set[*nodeWorkload]
	// drained holds the nodeWorkloads that wait only for the workload's Ready count.
	drained []*nodeWorkload
	// totalPodCount is the sum of the nodeWorkloads' podCount.
	totalPodCount int
	podUIDs       []types.UID

	// overdueCount is how many of the nodeWorkloads have missed their deadline.
	overdueCount   int
	outageReported bool
}

func newWorkload(cache *cluster.Cache, key cluster.WorkloadKey, pod *cluster.Pod, now time.Time) *workload {
	w := &workload{key: key, owner: pod.GetOwner(), since: now, updatedAt: now, desiredCount: math.MaxInt, nodeWorkloads: sets.New[*nodeWorkload]()}
	if spec, cached := cache.GetWorkload(pod); cached && spec.Ref.UID != "" {
		w.watched, w.owner.UID, w.replicaSet = true, spec.Ref.UID, pod.ReplicaSet
	}
	return w
}

// getTarget returns how many Ready pods the workload needs to have recovered.
func (w *workload) getTarget() int { return min(w.baselineCount, w.desiredCount) }

func (w *workload) readCounts(cache *cluster.Cache) {
	if w.watched {
		w.desiredCount, w.failure = 0, ""
		if deployment := cache.Deployments.Get(w.owner.UID); deployment != nil {
			w.desiredCount = deployment.Replicas
		}
		if replicaSet := cache.ReplicaSets.Get(w.replicaSet); replicaSet != nil {
			w.failure = replicaSet.Failure
		}
	}
	w.counts = cache.GetReplicaCounts(w.key)
	w.readyCount = max(w.counts.Ready-w.staleCount, 0)
	w.missingCount = max(min(w.getTarget()-w.readyCount, w.departedCount), 0)
}

// getImpairment returns Unaffected, Degraded or Unavailable for the present.
func (w *workload) getImpairment() Outcome {
	switch {
	case w.missingCount == 0:
		return Unaffected
	case w.readyCount == 0:
		return Unavailable
	default:
		return Degraded
	}
}

// accumulateLoss adds the time since its last call to the totals, and returns the Ready-seconds lost in it.
func (w *workload) accumulateLoss(now time.Time) (lost float64) {
	elapsed := now.Sub(w.updatedAt)
	if w.updatedAt = now; w.missingCount == 0 || w.totalPodCount == 0 {
		return 0
	}
	if w.degraded += elapsed; w.readyCount == 0 {
		w.unavailable += elapsed
	}
	lost, w.maxMissingCount = float64(w.missingCount)*elapsed.Seconds(), max(w.maxMissingCount, w.missingCount)
	w.readySecondsLost += lost
	w.lostPerPod += lost / float64(w.totalPodCount)
	return lost
}

func (w *workload) removeNodeWorkload(nw *nodeWorkload) {
	w.nodeWorkloads.Delete(nw)
	if i := slices.Index(w.drained, nw); i == 0 {
		w.drained = w.drained[1:]
	} else if i > 0 {
		w.drained = slices.Delete(w.drained, i, i+1)
	}
	w.totalPodCount -= nw.podCount
}

// minImpairment ignores the moments in which the watches of two kinds of object disagree.
const minImpairment = 100 * time.Millisecond

// getResult returns the result since the totals were start. ended says that tracking stops now.
func (w *workload) getResult(start totals, ended bool) Result {
	degraded, unavailable := w.degraded-start.degraded, w.unavailable-start.unavailable
	r := Result{
		Kind: w.owner.Kind, Namespace: w.owner.Namespace, Name: w.owner.Name, Outcome: Unaffected,
		ReadyPods: w.readyCount, TargetPods: w.getTarget(), ReadySecondsLost: roundSeconds(w.readySecondsLost - start.readySecondsLost),
		DegradedSeconds: roundSeconds(degraded.Seconds()), UnavailableSeconds: roundSeconds(unavailable.Seconds()),
	}
	switch {
	case ended && w.missingCount > 0, !ended && w.overdueCount > 0:
		r.Outcome, r.Reason = NotRecovered, w.explainDeficit()
	case !ended:
		r.Outcome, r.Reason = Recovering, w.explainDeficit()
	case unavailable >= minImpairment:
		r.Outcome = Unavailable
	case degraded >= minImpairment:
		r.Outcome = Degraded
	}
	if r.Outcome != Unaffected {
		r.MaxMissingPods = max(w.maxMissingCount, w.missingCount)
	}
	return r
}

func roundSeconds(seconds float64) float64 { return math.Round(10*seconds) / 10 }

// explainDeficit says why the workload has not recovered. It quotes outside text.
func (w *workload) explainDeficit() string {
	switch {
	case w.counts.Unschedulable > 0:
		return fmt.Sprintf("a replacement is unschedulable: %.256q", w.schedulerMessage)
	case w.failure != "":
		return fmt.Sprintf("its ReplicaSet cannot create a replacement: %.256q", w.failure)
	case w.counts.Owned > w.counts.ReadyOwned:
		return "a replacement is not Ready"
	case w.missingCount > 0:
		return "a replacement has not been created"
	default:
		return "a pod is still on a node that is being drained"
	}
}
