package fakeaws

import (
	"cmp"
	"slices"
	"time"
	"uuid"
)

// Transition is the instance transition that a lifecycle hook delays.
type Transition string

// The two transitions.
const (
	Launching   Transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
	Terminating Transition = "autoscaling:EC2_INSTANCE_TERMINATING"
)

// Hook is a lifecycle action on one instance. Only InstanceID is required.
type Hook struct {
	InstanceID       string
	Transition       Transition    // default Terminating
	Group            string        // default "workers"
	Name             string        // default "drain", or "join" for Launching
	Token            string        // default random
	HeartbeatTimeout time.Duration // default an hour
	Target           string        // the ARN that the hook notifies; default none
	// Origin and Destination are EC2, AutoScalingGroup or WarmPool. The
	// defaults are those of a group with no warm pool.
	Origin, Destination string
	Time                time.Time // default now
}

// HookStatus is the state of a lifecycle action.
type HookStatus struct {
	Result         string    // CONTINUE or ABANDON; empty until it is completed
	CompletedAt    time.Time // zero until then
	HeartbeatCount int
	TimedOut       bool
}

type hookState struct {
	Hook
	status  HookStatus
	expires time.Time
}

func (h *hookState) isTimedOut() bool {
	return h.status.Result == "" && time.Now().After(h.expires)
}

// PutHook adds a hook to its group, or replaces the one of that name, and
// returns it with its defaults filled in. It begins no action.
func (s *Server) PutHook(h Hook) Hook {
	h.Transition = cmp.Or(h.Transition, Terminating)
	h.Group = cmp.Or(h.Group, "workers")
	h.Name = cmp.Or(h.Name, map[Transition]string{Terminating: "drain", Launching: "join"}[h.Transition])
	h.HeartbeatTimeout = cmp.Or(h.HeartbeatTimeout, time.Hour)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.hookDefinitions = append(slices.DeleteFunc(s.hookDefinitions, func(old Hook) bool { return old.Group == h.Group && old.Name == h.Name }), h)
	return h
}

// StartHook calls PutHook, begins a lifecycle action and returns it. It sends
// no message: see Hook.FormatNotification and Hook.FormatEvent.
func (s *Server) StartHook(h Hook) Hook {
	h = s.PutHook(h)
	h.Token = cmp.Or(h.Token, uuid.New().String())
	h.Time = cmp.Or(h.Time, time.Now())
	origin, destination := "AutoScalingGroup", "EC2"
	if h.Transition == Launching {
		origin, destination = destination, origin
	}
	h.Origin, h.Destination = cmp.Or(h.Origin, origin), cmp.Or(h.Destination, destination)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks[h.InstanceID] = append(s.hooks[h.InstanceID], &hookState{Hook: h, expires: time.Now().Add(h.HeartbeatTimeout)})
	return h
}

// GetHookStatus returns the status of an action that StartHook returned.
func (s *Server) GetHookStatus(h Hook) HookStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, state := range s.hooks[h.InstanceID] {
		if state.Token == h.Token {
			status := state.status
			status.TimedOut = state.isTimedOut()
			return status
		}
	}
	return HookStatus{}
}

type xmlHook struct {
	AutoScalingGroupName, LifecycleHookName string
	LifecycleTransition                     Transition
	NotificationTargetARN                   string `xml:",omitempty"`
	HeartbeatTimeout, GlobalTimeout         int
}

func (s *Server) describeHooks(group string) any {
	s.mu.Lock()
	defer s.mu.Unlock()
	var result struct {
		Hooks []xmlHook `xml:"DescribeLifecycleHooksResult>LifecycleHooks>member"`
	}
	for _, h := range s.hookDefinitions {
		if h.Group == group {
			seconds := int(h.HeartbeatTimeout.Seconds())
			result.Hooks = append(result.Hooks, xmlHook{h.Group, h.Name, h.Transition, h.Target, seconds, min(100*seconds, 48*3600)})
		}
	}
	return result
}

func (s *Server) serveHook(call Call) (any, *Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h, apiErr := s.findActiveHook(call)
	if apiErr != nil {
		return nil, apiErr
	}
	if call.Action == RecordHeartbeat {
		h.status.HeartbeatCount++
		h.expires = call.Time.Add(h.HeartbeatTimeout)
		return struct{ RecordLifecycleActionHeartbeatResult string }{}, nil
	}
	result := call.Params.Get("LifecycleActionResult")
	if result != "CONTINUE" && result != "ABANDON" {
		return nil, newBadRequestError("ValidationError", "LifecycleActionResult must be CONTINUE or ABANDON")
	}
	h.status.Result, h.status.CompletedAt = result, time.Now()
	return struct{ CompleteLifecycleActionResult string }{}, nil
}

func (s *Server) findActiveHook(call Call) (*hookState, *Error) {
	id, token := call.Params.Get("InstanceId"), call.Params.Get("LifecycleActionToken")
	candidates := s.hooks[id]
	if id == "" && token != "" {
		for _, hooks := range s.hooks {
			candidates = append(candidates, hooks...)
		}
	}
	for _, h := range candidates {
		if h.Group == call.Params.Get("AutoScalingGroupName") && h.Name == call.Params.Get("LifecycleHookName") &&
			(token == "" || token == h.Token) && h.status.Result == "" && !h.isTimedOut() {
			return h, nil
		}
	}
	if token != "" {
		return nil, newBadRequestError("ValidationError", "No active Lifecycle Action found with token %s", token)
	}
	return nil, newBadRequestError("ValidationError", "No active Lifecycle Action found with instance ID %s", id)
}
