package notice

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	eventTime   = time.Date(2027, 1, 4, 10, 0, 0, 0, time.UTC)
	sentTime    = eventTime.Add(3 * time.Second)
	windowStart = time.Date(2027, 1, 5, 8, 0, 0, 0, time.UTC)
)

func newEventBody(source, detailType, detail string) string {
	return fmt.Sprintf(`{"id":"e1","source":%q,"detail-type":%q,"time":"2027-01-04T10:00:00Z","detail":%s}`, source, detailType, detail)
}

func wrapInSNS(body string) string {
	text, _ := json.Marshal(map[string]string{"Type": "Notification", "Message": body})
	return string(text)
}

func newMaintenanceBody(fields string) string {
	return newEventBody("aws.health", "AWS Health Event", `{"eventArn":"arn:e","service":"EC2","eventTypeCategory":"scheduledChange",`+fields+`}`)
}

const hookFields = `"EC2InstanceId":"i-0a1","AutoScalingGroupName":"g","LifecycleHookName":"h","LifecycleActionToken":"t"`

var spotBody = newEventBody("aws.ec2", "EC2 Spot Instance Interruption Warning", `{"instance-id":"i-0a1","instance-action":"terminate"}`)

func TestEveryKindIsParsedFromEveryRoute(t *testing.T) {
	state := func(s string) string {
		return newEventBody("aws.ec2", "EC2 Instance State-change Notification", `{"instance-id":"i-0a1","state":"`+s+`"}`)
	}
	for name, c := range map[string]struct {
		body     string
		expected []Notice
	}{
		"spot":      {spotBody, []Notice{{Kind: Spot, Deadline: eventTime.Add(2 * time.Minute)}}},
		"hibernate": {strings.Replace(spotBody, "terminate", "hibernate", 1), []Notice{{Kind: Spot, Deadline: eventTime}}},
		"reservation": {
			newEventBody("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", `{"instance-id":"i-0a1","instance-termination-time":"2027-01-04T10:01:30Z"}`),
			[]Notice{{Kind: Reservation, Deadline: eventTime.Add(90 * time.Second)}},
		},
		"rebalance":     {newEventBody("aws.ec2", "EC2 Instance Rebalance Recommendation", `{"instance-id":"i-0a1"}`), []Notice{{Kind: Rebalance}}},
		"shutting down": {state("shutting-down"), []Notice{{Kind: Stop, Deadline: eventTime}}},
		"running":       {state("running"), []Notice{{Kind: Start}}},
		"pending":       {state("pending"), nil},
		"terminate hook": {
			newEventBody("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", `{"LifecycleTransition":"autoscaling:EC2_INSTANCE_TERMINATING",`+hookFields+`}`),
			[]Notice{{Kind: TerminateHook, Group: "g", Ref: "h"}},
		},
		"direct launch hook into a warm pool": {
			`{"RequestId":"e1","Time":"2027-01-04T10:00:00.000Z","Destination":"WarmPool","LifecycleTransition":"autoscaling:EC2_INSTANCE_LAUNCHING",` + hookFields + `}`,
			[]Notice{{Kind: LaunchHook, Group: "g", Ref: "h", WarmPool: true, Direct: true}},
		},
		"test notification":   {`{"Event":"autoscaling:TEST_NOTIFICATION"}`, nil},
		"another EC2 event":   {newEventBody("aws.ec2", "EBS Volume Notification", `{"event":"createVolume"}`), nil},
		"an image's state":    {newEventBody("aws.ec2", "EC2 AMI State Change", `{"ImageId":"ami-0a1","State":"available"}`), nil},
		"another group event": {newEventBody("aws.autoscaling", "EC2 Instance Launch Successful", `{"EC2InstanceId":"i-0a1"}`), nil},
		"maintenance of IDs, ARNs and other things": {
			newMaintenanceBody(`"startTime":"Tue, 5 Jan 2027 08:00:00 GMT","affectedEntities":[{"entityValue":"i-0a1"},{"entityValue":"vol-0a1"},` +
				`{"entityValue":"arn:aws:ec2:us-east-1:1:instance/i-0b2","status":"RESOLVED"}]`),
			[]Notice{{Kind: Maintenance, Ref: "arn:e", Deadline: windowStart}, {Kind: Maintenance, Instance: "i-0b2", Ref: "arn:e", Deadline: windowStart, Closed: true}},
		},
		"closed maintenance": {newMaintenanceBody(`"statusCode":"closed","affectedEntities":[{"entityValue":"i-0a1"}]`), []Notice{{Kind: Maintenance, Ref: "arn:e", Closed: true}}},
		"a Health issue":     {strings.Replace(newMaintenanceBody(`"affectedEntities":[{"entityValue":"i-0a1"}]`), "scheduledChange", "issue", 1), nil},
	} {
		for i := range c.expected {
			c.expected[i].ID, c.expected[i].Time = "e1", eventTime
			if c.expected[i].Instance == "" {
				c.expected[i].Instance = "i-0a1"
			}
		}
		for route, body := range map[string]string{"direct": c.body, "SNS": wrapInSNS(c.body), "SNS twice": wrapInSNS(wrapInSNS(c.body))} {
			if actual, err := Parse(body, sentTime); err != nil || !slices.Equal(actual, c.expected) {
				t.Errorf("%s, %s: got %+v, %v; expected %+v", name, route, actual, err, c.expected)
			}
		}
	}
}

func TestEquivalentSpellingsParseEqually(t *testing.T) {
	expected, _ := Parse(spotBody, sentTime)
	bodies := []string{
		"\uFEFF" + spotBody + "\r\n",
		strings.ReplaceAll(strings.ToUpper(spotBody), "E1", "e1"),
		strings.Replace(spotBody, "i-0a1", " I-0A1 ", 1),
		strings.Replace(spotBody, "Spot Instance", "spot  instance", 1),
		`{"Message":` + spotBody + `}`,
		newEventBody("aws.ec2", "EC2 Spot Instance Interruption Warning", `"{\"instance-id\":\"i-0a1\"}"`),
	}
	for _, spelling := range []string{
		`"2027-01-04T10:00:00.000Z"`, `"2027-01-04t10:00:00z"`, `"2027-01-04T11:00:00+01:00"`, `"2027-01-04T10:00:00+0000"`,
		`"2027-01-04 10:00:00"`, `"2027-01-04 10:00:00 UTC"`, `"Mon, 04 Jan 2027 10:00:00 GMT"`, `1799056800`, `"1799056800000"`,
	} {
		bodies = append(bodies, strings.Replace(spotBody, `"2027-01-04T10:00:00Z"`, spelling, 1))
	}
	for _, body := range bodies {
		if actual, err := Parse(body, sentTime); err != nil || !slices.Equal(actual, expected) {
			t.Errorf("%s: got %+v, %v", body, actual, err)
		}
	}
}

func TestSentTimeReplacesAnInvalidEventTime(t *testing.T) {
	for _, spelling := range []string{`null`, `""`, `"01/04/2027 10:00"`, `"Mon, 4 Jan 2027 02:00:00 PST"`, `"2027-01-04T11:00:00Z"`} {
		actual, err := Parse(strings.Replace(spotBody, `"2027-01-04T10:00:00Z"`, spelling, 1), sentTime)
		if err != nil || !actual[0].Deadline.Equal(sentTime.Add(SpotNoticePeriod)) {
			t.Errorf("time %s: got %+v, %v", spelling, actual, err)
		}
	}
}

func TestInvalidMessageIsRejectedWithItsCause(t *testing.T) {
	entities := strings.Repeat(`{"entityValue":"i-0a1"},`, MaxEntities) + `{}`
	for cause, body := range map[string]string{
		"as JSON":                   "hello",
		"exceeded max depth":        strings.Repeat("[", 20_000),
		`source "aws.s3"`:           newEventBody("aws.s3", "Object Created", `{}`),
		`"detail-type" is missing`:  strings.Replace(spotBody, "Warning", "", 1),
		`sends: "state change"`:     newEventBody("aws.ec2", "State Change", `{"instance-id":"i-0a1","state":"stopping"}`),
		`sends: "reservation"`:      newEventBody("aws.ec2", "Reservation", `{"instance-id":"i-0a1","instance-termination-time":"2027-01-04T10:01:30Z"}`),
		`state: "shutting down"`:    newEventBody("aws.ec2", "EC2 Instance State-change Notification", `{"instance-id":"i-0a1","state":"shutting down"}`),
		`sends: "TERMINATING"`:      `{"LifecycleTransition":"TERMINATING",` + hookFields + `}`,
		`sends: "scheduledChange."`: strings.Replace(newMaintenanceBody(`"statusCode":"closed"`), "scheduledChange", "scheduledChange.", 1),
		`no "service"`:              newEventBody("aws.health", "AWS Health Event", `{"eventTypeCategory":"scheduledChange"}`),
		`no "detail"`:               `{"source":"aws.ec2"}`,
		`"instance-id" is not`:      strings.Replace(spotBody, "i-0a1", "node-1", 1),
		"LifecycleHookName":         `{"LifecycleTransition":"autoscaling:EC2_INSTANCE_TERMINATING","EC2InstanceId":"i-0a1"}`,
		`spelling: "01/05/2027"`:    newMaintenanceBody(`"startTime":"01/05/2027"`),
		"the limit is 524288":       spotBody + strings.Repeat(" ", MaxSize),
		"the limit is 5000":         newMaintenanceBody(`"startTime":"2027-01-05T08:00:00Z","affectedEntities":[` + entities + `]`),
		"3 nested envelopes":        wrapInSNS(wrapInSNS(wrapInSNS(wrapInSNS(spotBody)))),
	} {
		if actual, err := Parse(body, sentTime); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, %v; expected an error with %q", actual, err, cause)
		}
	}
}

func TestDrillMessageRoundTrips(t *testing.T) {
	actual, err := Parse(FormatDrillMessage("i-0a1", eventTime), sentTime)
	if err != nil || len(actual) != 1 || actual[0].Kind != Drill || actual[0].Instance != "i-0a1" || !actual[0].Deadline.Equal(eventTime.Add(SpotNoticePeriod)) {
		t.Errorf("got %+v, %v", actual, err)
	}
}

func TestInstanceIDIsTheLastSegmentOfAProviderID(t *testing.T) {
	for providerID, expected := range map[string]InstanceID{
		"aws:///us-east-1a/i-0a1": "i-0a1", "aws:////i-0a1": "i-0a1", "i-0a1": "i-0a1",
		"": "", "aws:///us-east-1a/0a1/fargate-ip-10-0-0-1.ec2.internal": "", "aws:///i-0a1/": "",
	} {
		if actual := ParseInstanceID(providerID); actual != expected {
			t.Errorf("%q: got %q, expected %q", providerID, actual, expected)
		}
	}
}
