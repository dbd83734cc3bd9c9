package notice

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// disruptivePattern matches the event type codes of maintenance that takes an
// instance down, such as AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED. Network maintenance does not.
var disruptivePattern = regexp.MustCompile(`(?i)_(retirement|stop|termination|reboot|power)_`)

// healthDetail is one page of an AWS Health event. Pages need no reassembly,
// since each names its own instances.
type healthDetail struct {
	EventARN          string
	Service           string
	EventTypeCategory string
	EventTypeCode     string
	StatusCode        string
	StartTime         timestamp
	EndTime           timestamp
	AffectedEntities  []struct{ EntityValue, Status string }
}

func (d *healthDetail) getNotices(n Notice) ([]Notice, error) {
	switch category := normalize(d.EventTypeCategory); {
	case normalize(d.Service) == "":
		return nil, errors.New(`the event has no "service"`)
	case normalize(d.Service) != "ec2", category == "issue", category == "accountnotification", category == "investigation":
		return nil, nil
	case category != "scheduledchange":
		return nil, fmt.Errorf(`"eventTypeCategory" is not one that AWS Health sends: %.64q`, d.EventTypeCategory)
	}
	closed := normalize(d.StatusCode) == "closed"
	switch {
	case len(d.AffectedEntities) > MaxEntities:
		return nil, fmt.Errorf("the event has %d entities; the limit is %d", len(d.AffectedEntities), MaxEntities)
	case len(d.EventARN) > MaxFieldSize:
		return nil, fmt.Errorf(`"eventArn" is longer than %d bytes`, MaxFieldSize)
	case d.StartTime.IsZero() && !closed:
		return nil, fmt.Errorf(`"startTime" is not a date with an unambiguous spelling: %.64q`, d.StartTime.text)
	}
	n.Kind, n.Ref = Maintenance, strings.TrimSpace(d.EventARN)
	n.Deadline, n.WindowEnd, n.Disruptive = d.StartTime.Time, d.EndTime.Time, disruptivePattern.MatchString(d.EventTypeCode)
	var notices []Notice
	for _, entity := range d.AffectedEntities {
		n.Closed = closed || normalize(entity.Status) == "resolved"
		if n.Instance = ParseInstanceID(entity.EntityValue); n.Instance != "" {
			notices = append(notices, n)
		}
	}
	return notices, nil
}
