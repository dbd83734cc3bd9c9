package drain

import (
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

// Departure is how a pod left its Node in time. All but Saved are labels of spotdrain_pods_disrupted_total.
type Departure string

const (
	Saved        Departure = "Saved"
	NoController Departure = "NoController"
	JobCutOff    Departure = "Job"
	PDBBypassed  Departure = "PDBBypassed"
)

// GetDeparture returns what an eviction means for pod.
func GetDeparture(pod *cluster.Pod) Departure {
	switch {
	case pod.Job:
		return JobCutOff
	case !pod.Controlled && pod.Release == nil:
		return NoController
	default:
		return Saved
	}
}

// Result is what became of a Node's pods.
type Result struct {
	// PodNames names every pod that left or was lost.
	PodNames        []string
	DepartureCounts map[Departure]int
	// Lost had not left when the Node was taken. Remaining had not left when
	// the drain ended, and their Node is still there.
	Lost, Remaining []BlockedPod
}

// CollectResult returns what became of the pods since the last call.
// instanceTerminated says that the pods still on the Node are lost.
func (s *Session) CollectResult(instanceTerminated bool, now time.Time) (result Result) {
	s.scheduler.mu.Lock()
	defer s.scheduler.mu.Unlock()
	s.syncPods(now)
	for _, st := range s.pods {
		switch {
		case !st.isCounted() || st.tier == tierSelf && !instanceTerminated:
		case instanceTerminated || st.outlivesHook():
			s.recordLoss(st)
		default:
			s.result.Remaining = append(s.result.Remaining, s.explainLoss(st))
		}
	}
	result, s.result = s.result, Result{}
	return result
}

// isCounted reports whether a pod belongs in a Result.
func (st *podState) isCounted() bool {
	wasRunning := !st.pod.Finished || st.pod.IsTerminating() || st.phase == phaseEvicted
	return wasRunning && !st.reportedLost && st.phase != phaseUnverified && (st.filter == filterEvict || st.filter == filterExclude)
}

// recordDeparture counts a pod that is no longer on the Node.
func (s *Session) recordDeparture(st *podState, now time.Time) {
	// A pod that used up a shortened grace period was killed.
	killed := !st.shortenedGraceEnd.IsZero() && !now.Before(st.shortenedGraceEnd)
	switch {
	case !st.isCounted():
	case s.goal.Enforced && (killed || now.After(s.goal.Deadline)):
		s.recordLoss(st)
	default:
		departure := GetDeparture(st.pod)
		if st.deleteResult == deleteBypassedPDB {
			departure = PDBBypassed
		}
		if s.result.DepartureCounts == nil {
			s.result.DepartureCounts = map[Departure]int{}
		}
		s.result.PodNames = append(s.result.PodNames, st.pod.Name)
		if s.result.DepartureCounts[departure]++; departure == Saved {
			s.scheduler.metrics.PodsSaved.Inc()
		} else {
			s.scheduler.metrics.PodsDisrupted.WithLabelValues(string(departure)).Inc()
		}
	}
}

func (s *Session) recordLoss(st *podState) {
	lost := s.explainLoss(st)
	st.reportedLost = true
	s.result.PodNames, s.result.Lost = append(s.result.PodNames, st.pod.Name), append(s.result.Lost, lost)
	s.scheduler.metrics.PodsLost.WithLabelValues(string(lost.Cause)).Inc()
	s.scheduler.metrics.GetNamespaceSeries(st.pod.Namespace).PodsLost.Inc()
}

func (s *Session) explainLoss(st *podState) BlockedPod {
	lost := st.toBlockedPod()
	switch {
	case s.goal.Enforced && s.deadlineSetAt.After(s.goal.Deadline) && !st.firstSeenAt.Before(s.deadlineSetAt):
		lost.Block = Block{Cause: NoWarning, Detail: "the deadline had passed when the drain began"}
	case st.pod.IsTerminating() || st.phase == phaseEvicted:
		lost.Block = Block{Cause: StillStopping, Detail: "it was told to stop and had not finished"}
	case lost.Cause == "":
		lost.Block = Block{Cause: NotEvicted, Detail: "its eviction had not been sent"}
	}
	return lost
}
