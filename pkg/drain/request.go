package drain

import (
	"time"

	"github.com/spotdrain/spotdrain/pkg/workers"
)

// startRequest queues send for a pod, and counts it in g unless that is nil.
// handleResponse then runs under the lock, with the pod in phasePending again.
func (s *Session) startRequest(st *podState, class workers.Class, g *group, send func() error, handleResponse func(error)) {
	s.requestCount++
	if g != nil {
		g.inFlightCount++
	}
	owner := getOwnerKey(st.pod)
	s.recreationCounts[owner] = max(s.recreationCounts[owner], st.recreationCount+1)
	s.scheduler.limiter.GoInNamespace(st.pod.Namespace, workers.Priority{Class: class, Deadline: s.goal.Deadline}, func() {
		sentAt, err := time.Now(), s.ctx.Err()
		if err == nil {
			err = send()
		}
		s.scheduler.mu.Lock()
		defer s.scheduler.mu.Unlock()
		if err == nil {
			s.scheduler.backlog.recordLatency(time.Since(sentAt))
		}
		st.phase, st.stale = phasePending, true
		s.requestCount--
		if g != nil {
			g.inFlightCount--
			s.scheduler.pool.Enqueue(g.key)
		}
		// After an accepted eviction, the pod's watch event enqueues the Node.
		if handleResponse(err); st.phase != phaseEvicted || s.requestCount == 0 {
			s.enqueueNode()
		}
	})
}
