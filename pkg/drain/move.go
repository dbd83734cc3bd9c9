package drain

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/capacity"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// recreationTimeout is how long a controller gets to recreate a pod that has gone.
const recreationTimeout = 15 * time.Second

// move follows a pod that a voluntary drain evicts without a release, until its
// replacement is Ready. A Node has one move at a time, and so has a controller.
type move struct {
	session *Session
	st      *podState
	// pod is st.pod as it was before the eviction.
	pod *cluster.Pod
	// podCount is how many pods its controller had then.
	podCount int
	// targetNode has the pod's requests reserved until the replacement is bound.
	targetNode  string
	replacement types.UID
	// progressAt is when the pod was last on its Node, or its replacement last unschedulable.
	progressAt time.Time
}

// canStartMove reports whether pod's move may start. Replacements that were
// requested first go first, since they compete for the same capacity.
func (s *Session) canStartMove(pod *cluster.Pod) bool {
	return s.move == nil && !s.replacing && s.scheduler.moves[getOwnerKey(pod)] == nil
}

// isSiblingMissing reports whether pod's controller has a pod that is not Ready,
// as after an earlier leader's move, or has not recreated one that was moved.
func (s *Session) isSiblingMissing(pod *cluster.Pod) bool {
	key, _ := pod.GetOwnerKey()
	counts := s.scheduler.cache.GetReplicaCounts(key)
	return counts.ReadyOwned < max(counts.Owned, s.expectedPodCounts[key])
}

func (s *Session) startMove(st *podState, targetNode string, now time.Time) {
	key, _ := st.pod.GetOwnerKey()
	s.move = &move{session: s, st: st, pod: st.pod, podCount: s.scheduler.cache.GetReplicaCounts(key).Owned, targetNode: targetNode, progressAt: now}
	s.scheduler.moves[getOwnerKey(st.pod)], s.scheduler.estimator = s.move, nil
}

func (s *Session) endMove() {
	if s.move != nil {
		delete(s.scheduler.moves, getOwnerKey(s.move.pod))
		s.move, s.scheduler.estimator = nil, nil
	}
}

// updateMove ends the Node's move if it is over. It reports whether the move's replacement is unschedulable.
func (s *Session) updateMove(now time.Time) (unschedulable bool) {
	m := s.move
	if m == nil {
		s.adoptMove(now)
		return false
	}
	replacement, onNode := s.scheduler.cache.Pods.Get(m.replacement), s.pods[m.pod.UID] != nil
	if unschedulable = replacement != nil && replacement.Unschedulable; onNode || unschedulable {
		m.progressAt = now
	}
	refused := onNode && m.st.phase == phasePending && !m.st.pod.IsTerminating()
	timeout, recovered := recreationTimeout, false
	if replacement != nil {
		timeout, recovered = replacementTimeout, replacement.Ready || replacement.Finished || !m.pod.Ready && replacement.NodeName != ""
	}
	timedOut := now.Sub(m.progressAt) >= timeout
	if key, ok := m.pod.GetOwnerKey(); ok && timedOut && replacement == nil {
		s.expectedPodCounts[key] = m.podCount
	}
	if !s.goal.Voluntary || refused || recovered && !onNode || timedOut {
		s.endMove()
		return false
	}
	return unschedulable
}

// adoptMove takes a pod that an earlier leader evicted as the Node's move.
func (s *Session) adoptMove(now time.Time) {
	if !s.goal.Voluntary || s.syncCount > 1 {
		return
	}
	for _, st := range s.pods {
		if pod := st.pod; s.move == nil && pod.IsTerminating() && pod.Controlled && pod.Release == nil && pod.DaemonSet == "" && s.scheduler.moves[getOwnerKey(pod)] == nil {
			s.startMove(st, "", now)
		}
	}
}

// handleMoveEvent notes a new or changed pod that replaces a moved one. The caller holds the lock.
func (s *Scheduler) handleMoveEvent(pod *cluster.Pod, created bool) {
	m := s.moves[getOwnerKey(pod)]
	if m == nil {
		return
	}
	if created && s.cache.Pods.Get(m.replacement) == nil {
		m.replacement = pod.UID
	}
	if m.replacement == pod.UID {
		m.session.enqueueNode()
	}
}

// getEstimator returns a recent snapshot, less the capacity that moves have reserved.
func (s *Scheduler) getEstimator(now time.Time) *capacity.Estimator {
	if s.estimator == nil || now.Sub(s.estimatedAt) >= recheckInterval {
		s.estimator, s.estimatedAt = capacity.NewEstimator(s.cache), now
		for _, m := range s.moves {
			if replacement := s.cache.Pods.Get(m.replacement); replacement == nil || replacement.NodeName == "" {
				s.estimator.Reserve(m.pod, m.targetNode)
			}
		}
	}
	return s.estimator
}

// checkCapacity carries out actionCheckCapacity. It does not block.
func (s *Scheduler) checkCapacity(ctx context.Context, pod *cluster.Pod, now time.Time) (_ capacityCheck, targetNode string) {
	estimator := s.getEstimator(now)
	var volumes []*corev1.NodeSelector
	assumeZonal, pendingCount := pod.InlineEBSVolume, 0
	for claim := range strings.FieldsSeq(pod.Claims) {
		switch affinity, err := s.claimAffinities.Get(ctx, types.NamespacedName{Namespace: pod.Namespace, Name: claim}); {
		case apierrors.IsForbidden(err):
			assumeZonal = true
		case errors.Is(err, workers.ErrPending):
			if pendingCount++; pendingCount == maxClaimLookups {
				return capacityPending, ""
			}
		case err != nil:
			return capacityNone, ""
		case affinity != nil:
			volumes = append(volumes, affinity)
		}
	}
	if pendingCount > 0 {
		return capacityPending, ""
	}
	if assumeZonal {
		volumes = slices.Concat(volumes, estimator.AssumeZonalVolumes(pod))
	}
	if targetNode = estimator.FindNode(pod, volumes); targetNode == "" {
		return capacityNone, ""
	}
	return capacityAvailable, targetNode
}
