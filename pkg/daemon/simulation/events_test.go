package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const group = "workers"

// event is a notice as its sender knows it. It states the documented timings
// independently, so that the checks do not depend on the code that they check.
type event struct {
	kind notice.Kind
	in   *instance
	ref  string
	// at is when it happened, and sent when it first entered the queue.
	at, sent, deadline time.Time
	// closes is set on the Health event that ends maintenance.
	closes bool

	// The notice calls for a drain between from and until, which need not wait
	// for the voluntary budget once it is urgent. ended overrides until.
	from, urgent, until, ended time.Time

	// recorded is set once the Node has shown the notice, or a later one like it.
	recorded bool
	// exempt is set once the notice no longer requires an action.
	exempt bool

	// waiting is set while a hook holds its instance, and onComplete runs when it is completed.
	waiting    bool
	onComplete func()
	heartbeats []time.Time
}

func (e *event) String() string {
	return fmt.Sprintf("%s of %s for %s", e.kind, e.at.Format("15:04:05.000"), e.in)
}

// newEvent returns a new event. Only maintenance needs to be given its deadline.
func (m *model) newEvent(kind notice.Kind, in *instance, ref string, deadline time.Time) *event {
	now := time.Now()
	e := &event{kind: kind, in: in, ref: ref, at: now, deadline: deadline, from: now, urgent: now}
	switch kind {
	case notice.Spot, notice.Reservation:
		e.deadline, e.until = now.Add(2*time.Minute), now.Add(12*time.Minute)
		m.scheduleGraceChecks(e)
	case notice.Stop:
		e.deadline, e.until = now, now.Add(10*time.Minute)
	case notice.Drill:
		e.deadline, e.until = now.Add(2*time.Minute), now.Add(2*time.Minute)
	case notice.Rebalance:
		e.until = now.Add(m.options.Ingest.Policy.RebalanceLapse)
		e.urgent = e.until
	case notice.Maintenance:
		in.exemptEvents(func(old *event) bool { return old.ref == ref })
		if e.closes = deadline.IsZero(); !e.closes {
			e.from, e.urgent, e.until = deadline.Add(-m.options.Ingest.Policy.MaintenanceLead), deadline.Add(-time.Hour), deadline.Add(2*time.Hour)
		}
	case notice.TerminateHook:
		e.waiting, e.until = true, now.Add(2*day)
	case notice.LaunchHook:
		e.waiting = true
	case notice.Start:
	}
	e.exempt = in.state == terminated
	in.events = append(in.events, e)
	return e
}

// sendNotice sends a notice of any kind but maintenance.
func (m *model) sendNotice(kind notice.Kind, in *instance) *event {
	e := m.newEvent(kind, in, hookNames[kind], time.Time{})
	m.send(e)
	return e
}

var hookNames = map[notice.Kind]string{notice.TerminateHook: "drain", notice.LaunchHook: "join"}

func (e *event) end() {
	if e.ended.IsZero() {
		e.ended = time.Now()
	}
}

// permitsDrain reports whether the notice justifies a drain, now or as of a
// time. A new Node has no tombstones, so a late copy can revive a notice.
func (e *event) permitsDrain(asOf time.Time) bool {
	ended := !e.ended.IsZero() && e.ended.Before(asOf) && !e.in.nodeDeleted
	return !e.sent.IsZero() && !time.Now().Before(e.from) && !ended && (asOf.Before(e.until) || e.kind.IsEnforced() && e.in.state != running)
}

// requiresAction reports whether the controller has to act on the notice.
func (m *model) requiresAction(e *event) bool {
	return !e.sent.IsZero() && !e.exempt && e.in.name != "" && (!m.options.Ingest.CheckTag || !e.in.untagged)
}

func (in *instance) exemptEvents(matches func(*event) bool) {
	for _, e := range in.events {
		e.exempt = e.exempt || matches(e)
	}
}

func (in *instance) hasEvent(matches func(*event) bool) bool {
	return slices.ContainsFunc(in.events, matches)
}

// formatBody is the message for an event, or for one Health event about many instances.
func formatBody(events []*event) string {
	e := events[0]
	formatTime := func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }
	source, detailType, detail := "aws.ec2", "", fmt.Sprintf(`"instance-id":%q`, e.in.id)
	switch e.kind {
	case notice.Spot:
		detailType = "EC2 Spot Instance Interruption Warning"
	case notice.Reservation:
		detailType = "EC2 Capacity Reservation Instance Interruption Warning"
	case notice.Rebalance:
		detailType = "EC2 Instance Rebalance Recommendation"
	case notice.Stop:
		detailType, detail = "EC2 Instance State-change Notification", detail+`,"state":"stopping"`
	case notice.Start:
		detailType, detail = "EC2 Instance State-change Notification", detail+`,"state":"running"`
	case notice.Drill:
		source, detailType = notice.DrillSource, "Drill"
	case notice.TerminateHook, notice.LaunchHook:
		transition := map[notice.Kind]string{notice.TerminateHook: "TERMINATING", notice.LaunchHook: "LAUNCHING"}[e.kind]
		source, detail = "aws.autoscaling", fmt.Sprintf(`"LifecycleTransition":"autoscaling:EC2_INSTANCE_%s","EC2InstanceId":%q,"AutoScalingGroupName":%q,"LifecycleHookName":%q`,
			transition, e.in.id, group, e.ref)
	case notice.Maintenance:
		status, entities := `"statusCode":"closed"`, make([]string, len(events))
		if !e.closes {
			status = fmt.Sprintf(`"statusCode":"upcoming","startTime":%q`, formatTime(e.deadline))
		}
		for i, e := range events {
			entities[i] = fmt.Sprintf(`{"entityValue":%q}`, e.in.id)
		}
		source, detail = "aws.health", fmt.Sprintf(`"service":"EC2","eventTypeCategory":"scheduledChange","eventArn":%q,%s,"affectedEntities":[%s]`,
			e.ref, status, strings.Join(entities, ","))
	}
	return fmt.Sprintf(`{"id":"%x","source":%q,"detail-type":%q,"time":%q,"detail":{%s}}`, e.at.UnixNano(), source, detailType, formatTime(e.at), detail)
}
