package availability

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	// RecordAnnotation is on the Events that end a drain or its tracking.
	RecordAnnotation = "spotdrain/interruption"
	recordVersion    = 1
	// MaxRecordWorkloads keeps a storm's Events small.
	MaxRecordWorkloads = 5
)

// Record is one interruption as an Event stores it, which outlives the Node.
type Record struct {
	Version  int               `json:"v"`
	Node     string            `json:"node"`
	Instance notice.InstanceID `json:"instance"`
	Kind     notice.Kind       `json:"kind"`
	// StartedAt identifies the drain. Of its records, the one with the latest ReportedAt holds.
	StartedAt    time.Time `json:"startedAt"`
	ReportedAt   time.Time `json:"reportedAt"`
	Availability Report    `json:"availability"`
	// Resumed is set if an earlier leader began the drain, so that the report lacks its first part.
	Resumed bool `json:"resumed,omitempty"`
}

// Encode returns the value of RecordAnnotation.
func (r Record) Encode() string {
	r.Version = recordVersion
	text, _ := json.Marshal(r) // The type cannot fail to encode.
	return string(text)
}

// DecodeRecord reads the value of RecordAnnotation.
func DecodeRecord(text string) (r Record, err error) {
	if err = json.Unmarshal([]byte(text), &r); err == nil && r.Version != recordVersion {
		err = fmt.Errorf("it has format %d, and this release reads format %d", r.Version, recordVersion)
	}
	return r, err
}
