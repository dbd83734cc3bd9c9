package sandbox

import (
	"fmt"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// UseFIFOQueue replaces Queue with a FIFO queue. Call it before starting a daemon.
func (s *Scope) UseFIFOQueue() {
	s.Queue = s.AWS.CreateQueue("notices.fifo")
}

// WaitForEmptyQueue waits until every message in Queue is deleted.
func (s *Scope) WaitForEmptyQueue() {
	s.T.Helper()
	s.WaitUntil("every message is deleted", func() bool { return s.Queue.Len() == 0 })
}

// WaitForDeliveries waits until Queue has made at least count deliveries,
// redeliveries included.
func (s *Scope) WaitForDeliveries(count int) {
	s.T.Helper()
	s.WaitUntil(fmt.Sprintf("the queue has made %d deliveries", count), func() bool { return s.Queue.GetStats().Received >= count })
}

// IsHookCompleted reports whether hook has been completed, with any result.
func (s *Scope) IsHookCompleted(hook fakeaws.Hook) bool {
	return s.AWS.GetHookStatus(hook).Result != ""
}

// WaitForHookCompletion waits until hook is completed with result CONTINUE, and
// returns the time of the completion.
func (s *Scope) WaitForHookCompletion(hook fakeaws.Hook) time.Time {
	s.T.Helper()
	s.WaitUntil("hook "+hook.Name+" of "+hook.InstanceID+" is completed", func() bool { return s.AWS.GetHookStatus(hook).Result == "CONTINUE" })
	return s.AWS.GetHookStatus(hook).CompletedAt
}

// AssertHookStaysPending asserts that hook is not completed for
// ObservationPeriod. cause says what must delay it.
func (s *Scope) AssertHookStaysPending(hook fakeaws.Hook, cause string) {
	s.T.Helper()
	s.AssertHoldsFor(ObservationPeriod, "the hook is pending while "+cause, func() bool { return !s.IsHookCompleted(hook) })
}
