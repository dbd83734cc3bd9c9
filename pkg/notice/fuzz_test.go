package notice

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
)

// FuzzParse checks what the controller relies on in a notice, whatever the body.
func FuzzParse(f *testing.F) {
	const hook = `"LifecycleTransition":"autoscaling:EC2_INSTANCE_TERMINATING","EC2InstanceId":"i-0a1","AutoScalingGroupName":"g","LifecycleHookName":"h"`
	sent := time.Date(2027, time.January, 4, 10, 0, 0, 0, time.UTC)
	ec2 := func(detailType, at, detail string) string {
		return `{"id":"1","source":"aws.ec2","detail-type":"EC2 ` + detailType + `","time":` + at + `,"detail":{"instance-id":"i-0a1"` + detail + `}}`
	}
	for _, body := range []string{
		ec2("Spot Instance Interruption Warning", `"2027-01-04T09:59:30Z"`, `,"instance-action":"stop"`),
		ec2("Spot Instance Interruption Warning", `"2999-01-01T00:00:00+05:30"`, `,"instance-action":"hibernate"`),
		ec2("Instance Rebalance Recommendation", `1799056000`, ``),
		ec2("Instance State-change Notification", `null`, `,"state":"stopping"`),
		ec2("Instance State-change Notification", `null`, `,"state":"stopping."`),
		ec2("Instance State-change Notification", `"soon"`, `,"state":"running"`),
		ec2("Capacity Reservation Instance Interruption Warning", `1799056000000`, `,"instance-termination-time":"2027-01-04 10:02:00"`),
		`{"source":"aws.health","detail":{"eventArn":"a","service":"EC2","eventTypeCode":"AWS_EC2_INSTANCE_STOP_SCHEDULED","eventTypeCategory":"scheduledChange","startTime":"Tue, 5 Jan 2027 08:00:00 GMT",` +
			`"endTime":"5 Jan 2027 10:00:00","affectedEntities":[{"entityValue":"arn:aws:ec2:::instance/I-0A1"},{"entityValue":"vol-1"},{"entityValue":"i-2","status":"RESOLVED"}]}}`,
		`{"source":"aws.autoscaling","detail":{` + hook + `}}`,
		`{"Type":"Notification","Message":{` + hook + `}}`,
		"\uFEFF{" + strings.Replace(hook, "TERMINATING", "LAUNCHING", 1) + `,"Destination":"WarmPool"}`,
		`{"Event":"autoscaling:TEST_NOTIFICATION"}`,
		`{"Message":{"Message":{"Message":{"Message":{` + hook + `}}}}}`,
		FormatDrillMessage("i-0a1", sent), "", "null", "[",
	} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		notices, err := Parse(body, sent)
		if err != nil && len(notices) > 0 || len(notices) > MaxEntities {
			t.Fatalf("got %d notices and error %v", len(notices), err)
		}
		for _, n := range notices {
			if violation := findViolation(n, sent); violation != "" {
				t.Errorf("%s: %+v", violation, n)
			}
		}

		// An SNS envelope changes nothing, unless it is one too many. Quoting
		// may repair a body's encoding, and makes it up to six times as long.
		if !strings.Contains(strings.ToLower(body), "message") && len(body) < MaxSize/7 && strings.ToValidUTF8(body, "") == body {
			envelope, _ := json.Marshal(map[string]string{"Type": "Notification", "Message": body})
			if actual, gotErr := Parse(string(envelope), sent); !slices.Equal(actual, notices) || (gotErr == nil) != (err == nil) {
				t.Errorf("through SNS: %+v, %v; directly: %+v, %v", actual, gotErr, notices, err)
			}
		}
	})
}

// findViolation returns the first invariant that n violates, or "".
func findViolation(n Notice, sent time.Time) string {
	hook, lead := n.Kind == TerminateHook || n.Kind == LaunchHook, n.Deadline.Sub(n.Time)
	_, encodeErr := json.Marshal(n)
	switch {
	case n.Instance == "" || ParseInstanceID(string(n.Instance)) != n.Instance:
		return "the instance is not canonical"
	case n.Time.IsZero() || n.Time.After(sent):
		return "the time is missing or after the message was sent"
	case encodeErr != nil:
		return encodeErr.Error()
	case max(len(n.ID), len(n.Ref), len(n.Group)) > MaxFieldSize:
		return "a field is over its limit"
	case hook && (n.Ref == "" || n.Group == ""):
		return "the hook cannot be completed"
	case (n.Kind == Spot || n.Kind == Drill || n.Kind == Stop) && lead != 0 && lead != SpotNoticePeriod:
		return "the deadline does not come from the event's time"
	case n.Deadline.IsZero() != (hook || n.Kind == Rebalance || n.Kind == Start) && !n.Closed:
		return "the deadline does not suit the kind"
	case (n.Closed || n.Disruptive) && n.Kind != Maintenance:
		return "only maintenance is closed or disruptive"
	default:
		return ""
	}
}
