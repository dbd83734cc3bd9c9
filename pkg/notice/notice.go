// Package notice turns the body of a queue message into typed notices. It does
// no I/O and reads no clock.
package notice

import (
	"regexp"
	"strings"
	"time"
)

// SpotNoticePeriod is the warning that EC2 gives before it takes a spot instance.
const SpotNoticePeriod = 2 * time.Minute

// Kind says what is about to happen to an instance. The values are stored on
// Nodes, so they never change.
type Kind string

const (
	Spot          Kind = "spot"
	Reservation   Kind = "reservation"
	Stop          Kind = "stop"
	Start         Kind = "start"
	TerminateHook Kind = "terminate-hook"
	LaunchHook    Kind = "launch-hook"
	Rebalance     Kind = "rebalance"
	Maintenance   Kind = "maintenance"
	Drill         Kind = "drill"
)

var Kinds = []Kind{Spot, Reservation, Stop, Start, TerminateHook, LaunchHook, Rebalance, Maintenance, Drill}

// IsEnforced reports whether AWS takes the instance at the notice's deadline.
func (k Kind) IsEnforced() bool { return k == Spot || k == Reservation || k == Stop }

// EndsInstance reports whether the notice announces that the instance will stop or terminate.
func (k Kind) EndsInstance() bool { return k.IsEnforced() || k == TerminateHook }

// IsHook reports whether the notice is an Auto Scaling lifecycle action.
func (k Kind) IsHook() bool { return k == TerminateHook || k == LaunchHook }

// Notice is one upcoming event for one instance.
type Notice struct {
	Kind     Kind
	Instance InstanceID
	// ID is the sender's ID for the event.
	ID string
	// Time is when the event happened, by the sender's clock.
	Time time.Time
	// Deadline is when the instance stops or its maintenance window opens. It
	// is zero for hooks and rebalance recommendations.
	Deadline time.Time
	// Ref distinguishes notices of one kind: a hook's name or a Health event's ARN.
	Ref string

	// Group is the Auto Scaling group. Only a hook's message names it, and none names InstanceType.
	Group, InstanceType string
	// WarmPool is set on a launch hook whose instance does not enter service.
	WarmPool bool
	// Direct is set on a hook that Auto Scaling itself sent to the queue or its topic.
	Direct bool

	// WindowEnd is the end of a maintenance window, if it has one.
	WindowEnd time.Time
	// Disruptive is set on maintenance that stops, terminates or reboots the instance.
	Disruptive bool
	// Closed is set when maintenance has finished or was cancelled.
	Closed bool
}

// InstanceID is an EC2 instance ID in its canonical spelling.
type InstanceID string

var instancePattern = regexp.MustCompile(`^i-[0-9a-z]{1,32}$`)

// ParseInstanceID finds the instance in a bare ID, an ARN or a Node's
// providerID. It returns "" if s names something else.
func ParseInstanceID(s string) InstanceID {
	id := normalize(s[strings.LastIndexByte(s, '/')+1:])
	if !instancePattern.MatchString(id) {
		return ""
	}
	return InstanceID(strings.Clone(id))
}

// normalize removes the differences of case and spacing that people introduce when
// they write a message by hand.
func normalize(s string) string {
	return strings.ToLower(strings.Join(strings.Fields(s), " "))
}
