package fakeaws

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// Errors that AWS returns during an outage or when it throttles.
var (
	// ErrUnavailable is an outage of any service.
	ErrUnavailable = &Error{http.StatusServiceUnavailable, "ServiceUnavailable", "The service is unavailable."}
	// ErrEC2Throttled is EC2's throttling error.
	ErrEC2Throttled = &Error{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	// ErrThrottled is the other services' throttling error.
	ErrThrottled = &Error{http.StatusBadRequest, "ThrottlingException", "Rate exceeded"}
)

// Forever is a Fault.Delay that exceeds every caller's timeout.
const Forever = 24 * time.Hour

// Fault delays or fails calls. Faults in what a queue delivers are set on the
// Queue.
type Fault struct {
	Action Action        // empty for every action; a single action covers its batch form
	Times  int           // how many calls it affects; 0 for all until it is removed
	Delay  time.Duration // applied before Error
	Error  *Error        // nil lets the call proceed
}

// InjectFault applies f to calls from now on. Of several faults, the oldest that
// matches applies.
func (s *Server) InjectFault(f Fault) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &f)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.removeFault(&f)
	}
}

func (s *Server) removeFault(f *Fault) {
	s.faults = slices.DeleteFunc(s.faults, func(other *Fault) bool { return other == f })
}

// applyFaults logs a call and applies the allow-list and the faults to it.
func (s *Server) applyFaults(ctx context.Context, call Call) *Error {
	fault := s.selectFault(call)
	if fault.Delay > 0 {
		select {
		case <-time.After(fault.Delay):
		case <-ctx.Done():
			return ErrUnavailable
		}
	}
	return fault.Error
}

func (s *Server) selectFault(call Call) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, call)
	if s.allowed != nil && !slices.Contains(s.allowed, call.Action.getPermission()) {
		return Fault{Error: newAccessDeniedError(call.Action)}
	}
	for _, f := range s.faults {
		if f.Action != "" && f.Action != call.Action && f.Action != call.Action.getPermission() {
			continue
		}
		if f.Times--; f.Times == 0 {
			s.removeFault(f)
		}
		return *f
	}
	return Fault{}
}

func newAccessDeniedError(action Action) *Error {
	code := "AccessDenied"
	if action.getService() == "ec2" {
		code = "UnauthorizedOperation"
	}
	return &Error{http.StatusForbidden, code, fmt.Sprintf(
		"User: arn:aws:sts::%s:assumed-role/sandbox is not authorized to perform: %s", AccountID, action.getPermission())}
}
