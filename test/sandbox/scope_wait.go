package sandbox

import "time"

// WaitTimeout is the timeout of WaitUntil and of every WaitFor method of Scope
// and Node. It is long because parallel tests compete for CPU.
const WaitTimeout = time.Minute

// ObservationPeriod is how long a test watches for something that must not happen.
const ObservationPeriod = 3 * time.Second

const pollInterval = 50 * time.Millisecond

// WaitUntil polls condition until it is true, and fails the test with
// description after WaitTimeout.
func (s *Scope) WaitUntil(description string, condition func() bool) {
	s.T.Helper()
	s.WaitUntilWithTimeout(WaitTimeout, description, condition)
}

// WaitUntilWithTimeout is WaitUntil for a test that asserts a time bound.
func (s *Scope) WaitUntilWithTimeout(timeout time.Duration, description string, condition func() bool) {
	s.T.Helper()
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			s.T.Fatalf("timed out after %s waiting until %s", timeout, description)
		}
	}
}

// AssertHoldsFor polls condition for period, and fails the test with
// description as soon as it is false.
func (s *Scope) AssertHoldsFor(period time.Duration, description string, condition func() bool) {
	s.T.Helper()
	start := time.Now()
	for ; condition(); time.Sleep(pollInterval) {
		if time.Since(start) > period {
			return
		}
	}
	s.T.Fatalf("condition became false after %s: %s", time.Since(start).Round(time.Millisecond), description)
}
