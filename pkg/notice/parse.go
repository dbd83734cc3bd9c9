package notice

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Limits on one message. AWS splits a Health event at 256 KB.
const (
	MaxSize      = 512 << 10
	MaxEnvelopes = 3
	MaxEntities  = 5000
	MaxFieldSize = 512
	MaxIDSize    = 64
)

// message has the fields of all three routes: an SNS envelope, an EventBridge
// event and a hook sent directly.
type message struct {
	Type    string
	Message json.RawMessage

	ID         string
	Source     string
	DetailType string `json:"detail-type"`
	Detail     json.RawMessage
	Time       timestamp

	RequestID string
	Event     string
	hookDetail
}

// Parse returns the notices in a message body. A well-formed event that requires
// no action, such as a test notification, has none. An error means an invalid message.
//
// sent is when the message entered the queue. It replaces an event time
// that is missing, unreadable or later than the message itself.
func Parse(body string, sent time.Time) ([]Notice, error) {
	if len(body) > MaxSize {
		return nil, fmt.Errorf("the body has %d bytes; the limit is %d", len(body), MaxSize)
	}
	m, err := unwrapEnvelopes(body)
	if err != nil {
		return nil, err
	}
	base := Notice{ID: cmp.Or(m.ID, m.RequestID), Time: m.Time.Time}
	base.ID = strings.Clone(base.ID[:min(len(base.ID), MaxIDSize)])
	if base.Time.IsZero() || base.Time.After(sent) {
		base.Time = sent.UTC()
	}

	switch source := normalize(m.Source); {
	case m.LifecycleTransition != "":
		// An EventBridge target with an input path of $.detail has neither field.
		base.Direct = m.RequestID != "" || !m.Time.IsZero()
		return m.getNotices(base)
	case normalize(m.Event) == "autoscaling:test_notification":
		return nil, nil
	case source == "aws.ec2", source == DrillSource:
		return parseDetail(m, base, &instanceDetail{detailType: normalize(m.DetailType)})
	case source == "aws.autoscaling":
		return parseDetail(m, base, &hookDetail{})
	case source == "aws.health":
		return parseDetail(m, base, &healthDetail{})
	default:
		return nil, fmt.Errorf("not an EC2, Auto Scaling or Health event (source %.64q)", m.Source)
	}
}

// unwrapEnvelopes decodes a body and takes it out of its SNS envelopes.
func unwrapEnvelopes(body string) (message, error) {
	for range MaxEnvelopes + 1 {
		var m message
		if err := json.Unmarshal([]byte(strings.TrimPrefix(body, "\uFEFF")), &m); err != nil {
			return m, fmt.Errorf("reading the body as JSON: %w", err)
		}
		if m.Message == nil || m.Source != "" {
			return m, nil
		}
		body = unquote(m.Message)
	}
	return message{}, fmt.Errorf("more than %d nested envelopes", MaxEnvelopes)
}

// unquote returns the JSON that raw holds, directly or inside a string.
func unquote(raw json.RawMessage) string {
	var s string
	if len(raw) > 0 && raw[0] == '"' && json.Unmarshal(raw, &s) == nil {
		return s
	}
	return string(raw)
}

// detail is the part of an event that depends on its source.
type detail interface {
	getNotices(base Notice) ([]Notice, error)
}

func parseDetail(m message, base Notice, d detail) ([]Notice, error) {
	if m.Detail == nil {
		return nil, errors.New(`the event has no "detail"`)
	}
	if err := json.Unmarshal([]byte(unquote(m.Detail)), d); err != nil {
		return nil, fmt.Errorf(`reading "detail": %w`, err)
	}
	return d.getNotices(base)
}

// newInstanceNotice completes n with the instance that a message's field names.
func newInstanceNotice(n Notice, field, value string) ([]Notice, error) {
	if n.Instance = ParseInstanceID(value); n.Instance == "" {
		return nil, fmt.Errorf("%q is not an instance ID: %.64q", field, value)
	}
	return []Notice{n}, nil
}
