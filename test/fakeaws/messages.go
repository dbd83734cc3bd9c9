package fakeaws

import (
	"cmp"
	"encoding/json"
	"time"
	"uuid"
)

// SpotNoticePeriod is how long before a spot interruption its warning comes.
const SpotNoticePeriod = 2 * time.Minute

type object = map[string]any

// NewSpotInterruptionEvent returns a warning that an instance terminates
// SpotNoticePeriod after at. Like every EventBridge time, at is
// rounded down to the second.
func NewSpotInterruptionEvent(instanceID string, at time.Time) string {
	return NewSpotActionEvent(instanceID, "terminate", at)
}

// NewSpotActionEvent returns a spot warning whose action is terminate, stop or hibernate.
func NewSpotActionEvent(instanceID, action string, at time.Time) string {
	return newEC2Event("EC2 Spot Instance Interruption Warning", instanceID, at, object{"instance-action": action})
}

// NewRebalanceEvent returns a rebalance recommendation.
func NewRebalanceEvent(instanceID string, at time.Time) string {
	return newEC2Event("EC2 Instance Rebalance Recommendation", instanceID, at, object{})
}

// NewStateChangeEvent returns the notification that an instance has entered state.
func NewStateChangeEvent(instanceID string, state State, at time.Time) string {
	return newEC2Event("EC2 Instance State-change Notification", instanceID, at, object{"state": state})
}

// NewReservationInterruptionEvent returns a warning that a capacity reservation
// reclaims an instance at deadline.
func NewReservationInterruptionEvent(instanceID string, at, deadline time.Time) string {
	return newEC2Event("EC2 Capacity Reservation Instance Interruption Warning", instanceID, at,
		object{"instance-termination-time": formatTimestamp(deadline)})
}

// Maintenance is scheduled maintenance, as AWS Health announces it.
type Maintenance struct {
	ID       string    // the same in every update of one event
	Code     string    // eventTypeCode; default a reboot
	Entities []string  // instance IDs or ARNs
	Start    time.Time // of the window, which lasts two hours
	Closed   bool      // finished or cancelled
}

// FormatEvent returns the announcement, or an update to it, made at the given time.
func (m Maintenance) FormatEvent(at time.Time) string {
	const layout = "Mon, 2 Jan 2006 15:04:05 GMT"
	code, status := cmp.Or(m.Code, "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED"), "upcoming"
	if m.Closed {
		status = "closed"
	}
	var entities []object
	for _, entity := range m.Entities {
		entities = append(entities, object{"entityValue": entity})
	}
	return newEvent("aws.health", "AWS Health Event", at, m.Entities, object{
		"eventArn":          "arn:aws:health:" + Region + "::event/EC2/" + code + "/" + code + "_" + m.ID,
		"service":           "EC2",
		"eventTypeCode":     code,
		"eventTypeCategory": "scheduledChange",
		"statusCode":        status,
		"startTime":         m.Start.UTC().Format(layout),
		"endTime":           m.Start.Add(2 * time.Hour).UTC().Format(layout),
		"lastUpdatedTime":   at.UTC().Format(layout),
		"affectedEntities":  entities,
		"page":              "1",
		"totalPages":        "1",
	})
}

// FormatEvent returns the hook's EventBridge event.
func (h Hook) FormatEvent() string {
	detailType := "EC2 Instance-terminate Lifecycle Action"
	if h.Transition == Launching {
		detailType = "EC2 Instance-launch Lifecycle Action"
	}
	return newEvent("aws.autoscaling", detailType, h.Time,
		[]string{formatARN("autoscaling", "autoScalingGroup:*:autoScalingGroupName/"+h.Group)}, h.buildDetail())
}

// FormatNotification returns the message that Auto Scaling itself sends to a queue or topic.
func (h Hook) FormatNotification() string {
	return newAutoScalingMessage(h.Time, h.buildDetail())
}

func (h Hook) buildDetail() object {
	return object{
		"LifecycleTransition":  h.Transition,
		"EC2InstanceId":        h.InstanceID,
		"AutoScalingGroupName": h.Group,
		"LifecycleHookName":    h.Name,
		"LifecycleActionToken": h.Token,
		"Origin":               h.Origin,
		"Destination":          h.Destination,
	}
}

// NewTestNotification returns the test notification that Auto Scaling sends for a new hook.
func NewTestNotification() string {
	return newAutoScalingMessage(time.Now(), object{"Event": "autoscaling:TEST_NOTIFICATION", "AutoScalingGroupName": "workers"})
}

// WrapInSNS wraps a message in an SNS envelope.
func WrapInSNS(body string) string {
	return encodeJSON(object{
		"Type":      "Notification",
		"MessageId": uuid.New().String(),
		"TopicArn":  formatARN("sns", "notices"),
		"Message":   body,
		"Timestamp": formatTimestamp(time.Now()),
	})
}

func newAutoScalingMessage(at time.Time, body object) string {
	body["Service"], body["AccountId"] = "AWS Auto Scaling", AccountID
	body["RequestId"], body["Time"] = uuid.New().String(), at.UTC().Format("2006-01-02T15:04:05.000Z")
	return encodeJSON(body)
}

func newEC2Event(detailType, instanceID string, at time.Time, detail object) string {
	detail["instance-id"] = instanceID
	return newEvent("aws.ec2", detailType, at, []string{formatARN("ec2", "instance/"+instanceID)}, detail)
}

func newEvent(source, detailType string, at time.Time, resources []string, detail object) string {
	return encodeJSON(object{
		"version":     "0",
		"id":          uuid.New().String(),
		"detail-type": detailType,
		"source":      source,
		"account":     AccountID,
		"time":        formatTimestamp(at),
		"region":      Region,
		"resources":   resources,
		"detail":      detail,
	})
}

func formatARN(service, resource string) string {
	return "arn:aws:" + service + ":" + Region + ":" + AccountID + ":" + resource
}

func formatTimestamp(t time.Time) string {
	return t.UTC().Format(time.RFC3339)
}

func encodeJSON(o object) string {
	body, err := json.Marshal(o)
	if err != nil {
		panic(err) // the objects in this file hold only strings
	}
	return string(body)
}
