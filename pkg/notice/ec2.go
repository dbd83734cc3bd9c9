package notice

import (
	"cmp"
	"fmt"
	"time"
)

// DrillSource is the event source of a drill.
const DrillSource = "spotdrain"

// FormatDrillMessage returns the message that starts a drill on an instance.
func FormatDrillMessage(instance InstanceID, now time.Time) string {
	return fmt.Sprintf(`{"source":%q,"detail-type":"Drill","id":"drill-%d","time":%q,"detail":{"instance-id":%q}}`,
		DrillSource, now.Unix(), now.UTC().Format(time.RFC3339), instance)
}

// instanceDetail is the detail of an event about a single instance.
type instanceDetail struct {
	detailType string

	Instance        string    `json:"instance-id"`
	Action          string    `json:"instance-action"`
	State           string    `json:"state"`
	TerminationTime timestamp `json:"instance-termination-time"`
}

func (d *instanceDetail) getNotices(n Notice) ([]Notice, error) {
	switch d.detailType {
	case "ec2 spot instance interruption warning":
		n.Kind, n.Deadline = Spot, n.Time.Add(SpotNoticePeriod)
		if normalize(d.Action) == "hibernate" {
			n.Deadline = n.Time
		}
	case "ec2 capacity reservation instance interruption warning":
		n.Kind, n.Deadline = Reservation, cmp.Or(d.TerminationTime.Time, n.Time.Add(SpotNoticePeriod))
	case "ec2 instance rebalance recommendation":
		n.Kind = Rebalance
	case "ec2 instance state-change notification":
		switch normalize(d.State) {
		case "stopping", "stopped", "shutting-down", "terminated":
			n.Kind, n.Deadline = Stop, n.Time
		case "running":
			n.Kind = Start
		case "pending":
			return nil, nil
		default:
			return nil, fmt.Errorf(`"state" is not an instance state: %.64q`, d.State)
		}
	case "drill":
		n.Kind, n.Deadline = Drill, n.Time.Add(SpotNoticePeriod)
	default:
		// EC2 has many other events, but only those above have these fields.
		if d.detailType == "" || d.Action != "" || d.TerminationTime.text != "" || d.Instance != "" && d.State != "" {
			return nil, fmt.Errorf(`"detail-type" is missing or not one that EC2 sends: %.64q`, d.detailType)
		}
		return nil, nil
	}
	return newInstanceNotice(n, "instance-id", d.Instance)
}
