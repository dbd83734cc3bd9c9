package notice

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// MetadataPaths has the path, under /latest/meta-data/, of each kind that instance metadata announces.
var MetadataPaths = map[Kind]string{
	Spot:          "spot/instance-action",
	Rebalance:     "events/recommendations/rebalance",
	Maintenance:   "events/maintenance/scheduled",
	TerminateHook: "autoscaling/target-lifecycle-state",
}

// nonIDPattern matches what no event ID has. JSON would escape it, and so could exceed the size of a report.
var nonIDPattern = regexp.MustCompile(`[^a-z0-9-]`)

// ParseMetadata reads the response for one of MetadataPaths. now dates the
// notices for which the response gives no time.
func ParseMetadata(kind Kind, body []byte, now time.Time) ([]MetadataNotice, error) {
	switch kind {
	case TerminateHook:
		return parseLifecycleState(body, now)
	case Maintenance:
		return parseScheduledEvents(body, now)
	default:
	}
	var response struct{ Time, NoticeTime timestamp }
	if err := json.Unmarshal(body, &response); err != nil {
		return nil, fmt.Errorf("the response is not a JSON object: %.64q", body)
	}
	switch {
	case kind == Rebalance:
		return []MetadataNotice{{Kind: kind, Time: cmp.Or(response.NoticeTime.Time, now)}}, nil
	case response.Time.IsZero():
		// The path exists only during an interruption, so an unreadable time must not lose the notice.
		return []MetadataNotice{{Kind: kind, Time: now, Deadline: now.Add(SpotNoticePeriod)}}, nil
	default:
		return []MetadataNotice{{Kind: kind, Time: response.Time.Add(-SpotNoticePeriod), Deadline: response.Time.Time}}, nil
	}
}

func parseLifecycleState(body []byte, now time.Time) ([]MetadataNotice, error) {
	switch state := normalize(unquote(body)); {
	case state == "terminated":
		return []MetadataNotice{{Kind: TerminateHook, Time: now}}, nil
	case strings.ContainsAny(state, "<{ "):
		return nil, fmt.Errorf("the response is not a lifecycle state: %.64q", body)
	default:
		return nil, nil
	}
}

// parseScheduledEvents returns the earliest open events. An event that cannot
// be read gives an error beside the others.
func parseScheduledEvents(body []byte, now time.Time) (notices []MetadataNotice, err error) {
	var events []struct {
		Code, EventID, State string
		NotBefore, NotAfter  timestamp
	}
	if json.Unmarshal(body, &events) != nil {
		return nil, fmt.Errorf("the response is not a JSON list of events: %.64q", body)
	}
	for _, e := range events {
		switch state := normalize(e.State); {
		case state == "completed", state == "canceled", state == "cancelled":
		case e.NotBefore.IsZero():
			err = fmt.Errorf(`"NotBefore" is not a date with an unambiguous spelling: %.64q`, e.NotBefore.text)
		default:
			notices = append(notices, MetadataNotice{
				Kind: Maintenance, EventID: fmt.Sprintf("%.64s", nonIDPattern.ReplaceAllString(normalize(cmp.Or(e.EventID, e.Code)), "")), Time: now,
				Deadline: e.NotBefore.Time, WindowEnd: e.NotAfter.Time, Disruptive: normalize(e.Code) != "system-maintenance",
			})
		}
	}
	slices.SortStableFunc(notices, func(a, b MetadataNotice) int { return a.Deadline.Compare(b.Deadline) })
	return notices[:min(len(notices), maxReportNotices-len(MetadataPaths))], err
}
