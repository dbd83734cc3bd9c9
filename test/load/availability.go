package load

import (
	"slices"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// Availability is how the full workload's Deployments were affected. A
// Deployment's missing pods are its desired less its Ready pods, or 0 if that is
// negative, so one Deployment's surplus does not offset another's deficit.
type Availability struct {
	DesiredPods int `json:"desiredPods"`
	// ReadySecondsLost is the integral of the missing pods over MeasuredSeconds.
	ReadySecondsLost float64 `json:"readySecondsLost"`
	MaxMissingPods   int     `json:"maxMissingPods"`
	MeasuredSeconds  float64 `json:"measuredSeconds"`
	// Recovered is true if every Deployment has all its replicas Ready on
	// uninterrupted nodes. RecoverySeconds is since when, from the first notice.
	Recovered       bool    `json:"recovered"`
	RecoverySeconds float64 `json:"recoverySeconds,omitzero"`
	// NodesAdded counts the nodes that were ordered, whether or not they have
	// joined. NodesNeeded is the fewest with which every pod fits.
	NodesAdded  int `json:"nodesAdded"`
	NodesNeeded int `json:"nodesNeeded"`
	// Curve has a point every curveStep, and one at MeasuredSeconds.
	Curve []ReadyPoint `json:"curve"`
}

// ReadyPoint is the desired less the missing pods, some time after the first notice.
type ReadyPoint struct {
	Seconds   float64 `json:"seconds"`
	ReadyPods int     `json:"readyPods"`
}

// workloadKey identifies a pod's Deployment by its app label, which a pod keeps
// when it is released from its ReplicaSet.
type workloadKey struct{ namespace, app string }

func getWorkloadKey(pod sandbox.PodRecord) workloadKey {
	return workloadKey{pod.Namespace, pod.App}
}

// readinessChange is a pod becoming Ready (delta 1) or ceasing to be (delta -1).
type readinessChange struct {
	at                time.Time
	delta             int
	workload          workloadKey
	onInterruptedNode bool
}

// listReadinessChanges returns the pods' changes in chronological order. A pod is
// Ready until it is signalled or its node reaches its deadline.
func listReadinessChanges(pods []sandbox.PodRecord, deadlines map[string]time.Time) []readinessChange {
	var changes []readinessChange
	for _, pod := range pods {
		notReadyAt, isInterrupted := deadlines[pod.NodeName]
		if !isInterrupted || hasOccurredBy(pod.SignalledAt, notReadyAt) {
			notReadyAt = pod.SignalledAt
		}
		if pod.ReadyAt.IsZero() || hasOccurredBy(notReadyAt, pod.ReadyAt) {
			continue
		}
		changes = append(changes, readinessChange{pod.ReadyAt, 1, getWorkloadKey(pod), isInterrupted})
		if !notReadyAt.IsZero() {
			changes = append(changes, readinessChange{notReadyAt, -1, getWorkloadKey(pod), isInterrupted})
		}
	}
	slices.SortFunc(changes, func(a, b readinessChange) int { return a.at.Compare(b.at) })
	return changes
}

// readyCounter counts Ready pods, up to replicas for each Deployment.
type readyCounter struct {
	replicas   int
	byWorkload map[workloadKey]int
	total      int
}

func (c *readyCounter) apply(change readinessChange) {
	before := c.byWorkload[change.workload]
	c.byWorkload[change.workload] = before + change.delta
	c.total += min(before+change.delta, c.replicas) - min(before, c.replicas)
}

// computeAvailability measures, from start to end, Deployments that each desire
// replicas pods. deadlines has the interrupted nodes, by name. It does not set
// the node counts.
func computeAvailability(pods []sandbox.PodRecord, replicas int, deadlines map[string]time.Time, start, end time.Time) Availability {
	workloads := map[workloadKey]bool{}
	for _, pod := range pods {
		workloads[getWorkloadKey(pod)] = true
	}
	a := Availability{DesiredPods: len(workloads) * replicas, MeasuredSeconds: end.Sub(start).Seconds()}
	ready := readyCounter{replicas: replicas, byWorkload: map[workloadKey]int{}}
	readyOnOtherNodes := readyCounter{replicas: replicas, byWorkload: map[workloadKey]int{}}

	// Each iteration covers an interval from now to next in which no pod changes.
	changes, sampleTime := listReadinessChanges(pods, deadlines), start
	for now := start; ; {
		for ; len(changes) > 0 && !changes[0].at.After(now); changes = changes[1:] {
			ready.apply(changes[0])
			if !changes[0].onInterruptedNode {
				readyOnOtherNodes.apply(changes[0])
			}
		}
		missingPods := a.DesiredPods - ready.total
		a.MaxMissingPods = max(a.MaxMissingPods, missingPods)
		if readyOnOtherNodes.total < a.DesiredPods {
			a.Recovered, a.RecoverySeconds = false, 0
		} else if !a.Recovered {
			a.Recovered, a.RecoverySeconds = true, now.Sub(start).Seconds()
		}
		if !now.Before(end) {
			a.Curve = append(a.Curve, ReadyPoint{a.MeasuredSeconds, ready.total})
			return a
		}
		next := end
		if len(changes) > 0 && changes[0].at.Before(end) {
			next = changes[0].at
		}
		a.ReadySecondsLost += float64(missingPods) * next.Sub(now).Seconds()
		for ; sampleTime.Before(next); sampleTime = sampleTime.Add(curveStep) {
			a.Curve = append(a.Curve, ReadyPoint{sampleTime.Sub(start).Seconds(), ready.total})
		}
		now = next
	}
}

// clearSignalsAfterDeadline resets SignalledAt of the pods that were deleted with
// their node. No process received that signal, and no handler sent it.
func clearSignalsAfterDeadline(pods []sandbox.PodRecord, deadlines map[string]time.Time) {
	for i, pod := range pods {
		if hasOccurredBy(deadlines[pod.NodeName], pod.SignalledAt) {
			pods[i].SignalledAt = time.Time{}
		}
	}
}
