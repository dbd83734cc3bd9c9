package notice

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	// AgentConditionType is the Node condition that an agent writes. Its message is an AgentReport.
	AgentConditionType = "SpotDrainNotice"

	agentReportVersion = 1
	// maxReportSize is also the limit in the agents' admission policy.
	maxReportSize    = 4096
	maxReportNotices = 12
	// metadataPrefix begins the ID of every notice from an agent, and the Ref of its maintenance.
	metadataPrefix = "metadata-"
)

// AgentReason is the reason of an agent's condition.
type AgentReason string

const (
	AgentHasNotice           AgentReason = "NoticeReceived"
	AgentHasNoNotice         AgentReason = "NoNotice"
	AgentMetadataUnavailable AgentReason = "MetadataUnavailable"
)

// AgentReport is what an agent has read in its instance's metadata.
type AgentReport struct {
	Version  int        `json:"v"`
	Instance InstanceID `json:"instance"`
	// Complete is set once every path has been read, so that an absent event has ended.
	Complete bool             `json:"complete,omitempty"`
	Notices  []MetadataNotice `json:"notices,omitempty"`
}

// MetadataNotice is one notice in an AgentReport. Its fields follow Notice.
type MetadataNotice struct {
	Kind       Kind      `json:"kind"`
	EventID    string    `json:"event,omitempty"`
	Time       time.Time `json:"time"`
	Deadline   time.Time `json:"deadline,omitzero"`
	WindowEnd  time.Time `json:"windowEnd,omitzero"`
	Disruptive bool      `json:"disruptive,omitempty"`
}

// Encode returns the condition's message.
func (r AgentReport) Encode() string {
	r.Version = agentReportVersion
	text, _ := json.Marshal(r) // Fails only for years that ParseMetadata refuses.
	return string(text)
}

// DecodeAgentReport reads a condition's message, which anyone who controls the Node can write.
func DecodeAgentReport(text string) (AgentReport, error) {
	if len(text) > maxReportSize {
		return AgentReport{}, fmt.Errorf("it has %d bytes; the limit is %d", len(text), maxReportSize)
	}
	var r AgentReport
	switch err := json.Unmarshal([]byte(text), &r); {
	case r.Version > agentReportVersion, err == nil && r.Version != agentReportVersion:
		return AgentReport{}, fmt.Errorf("it has format %d, and this release reads format %d", r.Version, agentReportVersion)
	case err != nil:
		return AgentReport{}, fmt.Errorf("it is not valid: %w", err)
	case r.Instance == "" || ParseInstanceID(string(r.Instance)) != r.Instance:
		return AgentReport{}, errors.New("it has no instance ID")
	case len(r.Notices) > maxReportNotices:
		return AgentReport{}, fmt.Errorf("it has %d notices; the limit is %d", len(r.Notices), maxReportNotices)
	}
	for _, n := range r.Notices {
		if MetadataPaths[n.Kind] == "" || n.Time.IsZero() || n.Deadline.IsZero() && (n.Kind == Spot || n.Kind == Maintenance) {
			return AgentReport{}, fmt.Errorf("it has a notice of kind %.40q that is not a metadata kind, or that lacks its time or deadline", n.Kind)
		}
	}
	return r, nil
}

// ListNotices converts the report's notices. A terminate hook has no name, so none is ever completed.
func (r AgentReport) ListNotices() (notices []Notice) {
	for _, m := range r.Notices {
		n := Notice{Kind: m.Kind, Instance: r.Instance, ID: metadataPrefix + string(m.Kind), Time: m.Time, Deadline: m.Deadline}
		switch m.Kind {
		case Maintenance:
			n.ID = fmt.Sprintf("%s%.64s", metadataPrefix, m.EventID)
			n.Ref, n.WindowEnd, n.Disruptive = n.ID, m.WindowEnd, m.Disruptive
		case Spot, Rebalance:
			n.ID = fmt.Sprint(metadataPrefix, m.Time.Unix())
		default:
		}
		notices = append(notices, n)
	}
	return notices
}

// IsFromMetadata reports whether a notice's ID is that of an agent's notice.
func IsFromMetadata(id string) bool { return strings.HasPrefix(id, metadataPrefix) }
