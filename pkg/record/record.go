// Package record is the state that spotdrain keeps on a Node: the notices it
// has accepted, how a new one merges with them, and when each ends. It does no
// I/O and reads no clock.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	// Version is the format that this release writes.
	Version = 1

	maxSize    = 128 << 10
	maxEntries = 16
	// maxClockSkew is how far the sender's clock may be ahead of the local one.
	maxClockSkew = time.Hour
)

// ErrNewerFormat means that a record is in a format newer than Version.
var ErrNewerFormat = errors.New("it is from a later release")

// Record is the notices of one instance. Its methods return a changed copy.
type Record []Entry

// Entry is one accepted notice. The fields follow notice.Notice, but they are
// the stored format and so are declared apart from it.
type Entry struct {
	Kind         notice.Kind `json:"kind"`
	ID           string      `json:"id,omitempty"`
	Time         time.Time   `json:"time"`
	Deadline     time.Time   `json:"deadline,omitzero"`
	Ref          string      `json:"ref,omitempty"`
	Group        string      `json:"group,omitempty"`
	InstanceType string      `json:"instanceType,omitempty"`
	WindowEnd    time.Time   `json:"windowEnd,omitzero"`
	Disruptive   bool        `json:"disruptive,omitempty"`
	// Postponed is set on maintenance whose voluntary drain was uncordoned.
	Postponed bool `json:"postponed,omitempty"`
	// BootID is the Node's boot ID, by which a restart is recognised.
	BootID string `json:"boot,omitempty"`
	// Owner and TimeoutAt are set on a terminate hook once they are known.
	Owner     HookOwner `json:"owner,omitempty"`
	TimeoutAt time.Time `json:"timeoutAt,omitzero"`
	// Completed is set once a hook no longer holds the instance.
	Completed bool `json:"completed,omitempty"`
	// Ended is when the notice ceased to apply. An ended entry stays for a
	// day, so that late copies of its notice are detected as stale.
	Ended time.Time `json:"ended,omitzero"`
}

// IsLive reports whether the notice still applies.
func (e Entry) IsLive() bool { return e.Ended.IsZero() }

// GetKey identifies the notice among those of its instance.
func (e Entry) GetKey() string { return fmt.Sprintf("%s/%.64s", e.Kind, e.ID) }

// IsPendingHook reports whether e is a hook that spotdrain may still have to complete.
func (e Entry) IsPendingHook() bool {
	return e.IsTerminateHook() && !e.Completed && e.Owner != OwnerOther
}

// IsLive reports whether any notice still applies.
func (r Record) IsLive() bool { return slices.ContainsFunc(r, Entry.IsLive) }

type annotation struct {
	Version  int               `json:"v"`
	Instance notice.InstanceID `json:"instance"`
	Notices  Record            `json:"notices"`
}

// Encode returns the annotation for r, or "" if there is nothing to keep.
func (r Record) Encode(instance notice.InstanceID) string {
	if len(r) == 0 {
		return ""
	}
	text, _ := json.Marshal(annotation{Version, instance, r}) // Fails only for years that Decode and notice.Parse refuse.
	return string(text)
}

// Decode reads an annotation. A kubelet can write its own Node's annotations,
// so everything in it is checked or clamped.
func Decode(text string, instance notice.InstanceID, now time.Time) (Record, error) {
	if text == "" {
		return nil, nil
	}
	if len(text) > maxSize {
		return nil, fmt.Errorf("it has %d bytes; the limit is %d", len(text), maxSize)
	}
	var s annotation
	err := json.Unmarshal([]byte(text), &s)
	switch {
	case s.Version > Version:
		return nil, fmt.Errorf("%w: it has format %d, and this one reads format %d", ErrNewerFormat, s.Version, Version)
	case err != nil:
		return nil, fmt.Errorf("it is not valid: %w", err)
	case s.Version != Version:
		return nil, errors.New("it has no format version")
	case s.Instance != instance:
		return nil, fmt.Errorf("it is about instance %.40q", s.Instance)
	case len(s.Notices) > maxEntries:
		return nil, fmt.Errorf("it has %d notices; the limit is %d", len(s.Notices), maxEntries)
	}
	for i := range s.Notices {
		e := &s.Notices[i]
		if e.truncateFields(); s.Notices.findIndex(e.Kind, e.Ref) != i {
			return nil, errors.New("it has the same notice twice")
		}
		if err := e.clampTimes(now); err != nil {
			return nil, err
		}
	}
	return s.Notices, nil
}

// truncateFields bounds an entry's text, so that maxEntries of them encode to
// less than maxSize even if JSON escapes every byte.
func (e *Entry) truncateFields() {
	truncate := func(s string, size int) string { return strings.ToValidUTF8(s[:min(len(s), size)], "") }
	e.Ref, e.Group = truncate(e.Ref, notice.MaxFieldSize), truncate(e.Group, notice.MaxFieldSize)
	e.ID, e.InstanceType, e.BootID = truncate(e.ID, notice.MaxIDSize), truncate(e.InstanceType, notice.MaxIDSize), truncate(e.BootID, notice.MaxIDSize)
}

// clampTimes brings an entry's times within what its kind allows.
func (e *Entry) clampTimes(now time.Time) error {
	for _, t := range []*time.Time{&e.Time, &e.Deadline, &e.WindowEnd, &e.Ended} {
		if *t = t.UTC(); !t.IsZero() && (t.Year() < 1970 || t.Year() > 9000) {
			return fmt.Errorf("it has a time in the year %d", t.Year())
		}
	}
	if e.Time.IsZero() || e.Time.After(now.Add(maxClockSkew)) || e.Ended.After(now.Add(maxClockSkew)) {
		return errors.New("it has a notice with no time or one in the future")
	}
	e.clampHookFields()
	switch e.Kind {
	case notice.Spot, notice.Drill:
		e.Deadline = GetEarliest(e.Deadline, e.Time.Add(notice.SpotNoticePeriod))
	case notice.Reservation:
		e.Deadline = GetEarliest(e.Deadline, e.Time.Add(24*time.Hour))
	case notice.Stop:
		e.Deadline = GetEarliest(e.Deadline, e.Time)
	case notice.Start, notice.TerminateHook, notice.Rebalance:
		e.Deadline = time.Time{}
	case notice.Maintenance:
	default:
		return fmt.Errorf("it has a notice of kind %.40q", e.Kind)
	}
	return nil
}

// GetEarliest returns the earlier of two times, where zero means never.
func GetEarliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Tracker follows one instance's annotation. If the annotation goes missing or
// becomes unreadable, as when the Node is recreated, the live notices that it
// last held still apply.
type Tracker struct {
	// Current is the record to act on. The caller may replace it.
	Current Record
	// Err is why the annotation cannot be decoded, or nil.
	Err error

	text   string
	stored Record
}

// Update reads the annotation's text. It returns the decoding error, if any,
// only when the text has changed.
func (t *Tracker) Update(text string, instance notice.InstanceID, now time.Time) error {
	if text == t.text {
		return nil
	}
	t.text = text
	if t.stored, t.Err = Decode(text, instance, now); len(t.stored) > 0 || !t.Current.IsLive() {
		t.Current = t.stored
	}
	return t.Err
}

// NeedsWrite reports whether the annotation should be replaced by r. One in a
// newer format is left alone.
func (t *Tracker) NeedsWrite(r Record) bool {
	return !slices.Equal(r, t.stored) && !errors.Is(t.Err, ErrNewerFormat)
}
