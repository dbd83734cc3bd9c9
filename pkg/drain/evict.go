package drain

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

// cacheTimeout is how long an accepted eviction may take to appear in the cache
// before it is sent again.
const cacheTimeout = 30 * time.Second

var errAlreadyTerminating = errors.New("the pod was deleted while its eviction was queued")

// startEviction carries out actionEvict or actionDelete. queue is the group of
// in.pdbs[0] if the eviction consumes one of its disruptions, and otherwise nil.
func (s *Session) startEviction(st *podState, d decision, queue *group, in *input) {
	class := workers.Normal
	switch {
	case d.action == actionDelete, queue != nil && st.retryAt.IsZero(), st.failureCount == 0 && (in.isEvictionDeadlineWithin(0) || st.pod.Release != nil):
		class = workers.High // Other pods wait behind it, or it has no time to spare.
	case st.failureCount > 0:
		class = workers.Retry
	}
	pod, pdbs, action := st.pod, in.pdbs, d.action
	st.phase, st.attemptCount = phaseEvicting, min(st.attemptCount+1, 100)
	s.startRequest(st, class, queue, func() error { return s.sendEviction(st, pod, action) }, func(err error) {
		refusal := classifyError(err)
		queuedBehindPDB := queue != nil && refusal.Cause.isPDB()
		if queuedBehindPDB {
			refusal.PDB = pdbs[0].Name
		}
		if queue != nil {
			queue.recordResponse(pdbs[0], err == nil, queuedBehindPDB)
		}
		if action == actionDelete {
			if st.deleteResult = deleteSent; refusal.Cause == Refused {
				st.deleteResult = deleteDenied
			}
		}
		switch {
		case err == nil:
			s.handleAccepted(st, d)
		case errors.Is(err, errAlreadyTerminating) || s.ctx.Err() != nil:
		case isPodNotFound(err):
			st.phase, st.retryAt = phaseEvicted, time.Now().Add(cacheTimeout)
		default:
			s.handleRefused(st, refusal, err, queuedBehindPDB)
		}
	})
}

// sendEviction runs outside the lock, possibly long after the decision.
func (s *Session) sendEviction(st *podState, pod *cluster.Pod, action action) error {
	// The API server charges the PDB before it checks the UID.
	if current := s.scheduler.cache.Pods.Get(pod.UID); current == nil || current.IsTerminating() {
		return errAlreadyTerminating
	}
	grace := s.scheduler.options.getGracePeriod(pod)
	s.scheduler.mu.Lock()
	if available := max(time.Until(s.goal.Deadline).Truncate(time.Second), time.Second); s.goal.Enforced && !s.goal.Orderly && available < grace {
		grace, st.shortenedGraceEnd = available, time.Now().Add(available).Truncate(time.Second)
	}
	s.scheduler.mu.Unlock()
	send := s.scheduler.api.Evict
	if action == actionDelete {
		send = s.scheduler.api.Delete
	}
	// Cancelling it could leave the PDB charged and the pod running; see getDisruptionTime.
	return send(context.WithoutCancel(s.ctx), pod, int64(grace.Seconds()))
}

func (s *Session) handleAccepted(st *podState, d decision) {
	s.scheduler.limiter.IncreaseLimit()
	owner, log := st.pod.GetOwner(), s.scheduler.log
	fields := []zap.Field{zap.String("node", s.node.Name), zap.Stringer("pod", st.pod), zap.String("workload", owner.Kind+"/"+owner.Name)}
	switch d.reason {
	case reasonEvictionDeadline:
		log.Warn("deleted a blocked pod at its eviction deadline, as requested", append(fields, zap.String("pdb", d.block.PDB))...)
		st.deleteResult = deleteBypassedPDB
		s.addWarning(st.pod, "DeletedAtDeadline", "was deleted at its eviction deadline, as "+cluster.OnDeadlineAnnotation+" or ON_DEADLINE requests, because it could not be evicted: "+d.block.Detail+".")
	case reasonAlreadyAdmitted:
		log.Warn("deleted a pod whose eviction its PDB had already allowed", append(fields, zap.String("pdb", d.block.PDB))...)
	default:
		log.Info("evicted a pod", fields...)
	}
	if st.pod.Release != nil {
		s.scheduler.metrics.Replacements.WithLabelValues(string(outcomeEvicted)).Inc()
	}
	st.phase, st.retryAt, st.failureCount, st.refusal = phaseEvicted, time.Now().Add(cacheTimeout), 0, Block{}
	s.clearSharedState(st)
}

func (s *Session) handleRefused(st *podState, refusal Block, err error, queuedBehindPDB bool) {
	st.failureCount, st.shortenedGraceEnd = min(st.failureCount+1, 100), time.Time{}
	// One conflict, or one refusal by a PDB that looked open, is only a race.
	if st.failureCount > 1 || refusal.Cause != APIError && !refusal.Cause.isPDB() {
		st.refusal = refusal
	}
	if queuedBehindPDB {
		return // The PDB's queue schedules the retry.
	}
	maxBackoff := 30 * time.Second
	if s.goal.Enforced && time.Now().Before(s.goal.Deadline) {
		maxBackoff = 4 * time.Second
	}
	delay := workers.GetBackoff(int(st.failureCount), maxBackoff)
	if refusal.Cause == Throttled {
		s.scheduler.limiter.DecreaseLimit()
		seconds, _ := apierrors.SuggestsClientDelay(err)
		delay += min(time.Duration(seconds)*time.Second, maxBackoff)
	}
	st.retryAt = time.Now().Add(delay)
}
