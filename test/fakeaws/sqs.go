package fakeaws

import (
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // SQS checksums are MD5.
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"time"
)

const (
	maxBatch          = 10
	maxWaitSeconds    = 20
	defaultVisibility = 30 * time.Second
)

// sqsRequest holds the fields of every SQS request. Decoding ignores case, so
// ID matches Id and URL matches Url.
type sqsRequest struct {
	sqsEntry
	QueueURL                    string
	Entries                     []sqsEntry
	MaxNumberOfMessages         int
	WaitTimeSeconds             int
	VisibilityTimeout           *int
	AttributeNames              []string
	MessageSystemAttributeNames []string
}

type sqsEntry struct {
	ID             string
	MessageBody    string
	MessageGroupID string
	ReceiptHandle  string
}

// sqsOutcome is the result of one entry, successful or failed.
type sqsOutcome struct {
	ID               string `json:"Id,omitempty"`
	MessageID        string `json:"MessageId,omitempty"`
	MD5OfMessageBody string `json:",omitempty"`
	Code             string `json:",omitempty"`
	SenderFault      bool   `json:",omitempty"`
}

type sqsMessage struct {
	MessageID     string `json:"MessageId"`
	ReceiptHandle string
	Body          string
	MD5OfBody     string
	Attributes    map[string]string `json:",omitempty"`
}

func (s *Server) serveSQS(ctx context.Context, action Action, body []byte) (any, *Error) {
	var req sqsRequest
	if err := json.Unmarshal(body, &req); err != nil {
		return nil, newBadRequestError("SerializationException", "%v", err)
	}
	s.mu.Lock()
	q := s.queues[path.Base(req.QueueURL)]
	s.mu.Unlock()
	if q == nil {
		return nil, newBadRequestError("QueueDoesNotExist", "The specified queue does not exist.")
	}
	if action == ReceiveMessage {
		return q.serveReceive(ctx, req)
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	switch action {
	case GetQueueAttributes:
		return object{"Attributes": maps.Clone(q.attributes)}, nil
	case SendMessageBatch:
		return serveBatch(req.Entries, q.sendEntry)
	case DeleteMessageBatch:
		return serveBatch(req.Entries, q.deleteEntry)
	case SendMessage:
		outcome := q.sendEntry(req.sqsEntry)
		if outcome.Code != "" {
			return nil, newBadRequestError(outcome.Code, "The request must contain the parameter MessageGroupId.")
		}
		return outcome, nil
	default:
		q.remove(req.ReceiptHandle)
		return struct{}{}, nil
	}
}

func (q *Queue) serveReceive(ctx context.Context, req sqsRequest) (any, *Error) {
	if req.MaxNumberOfMessages > maxBatch || req.WaitTimeSeconds > maxWaitSeconds {
		return nil, newBadRequestError("InvalidParameterValue", "MaxNumberOfMessages must be at most %d and WaitTimeSeconds at most %d.", maxBatch, maxWaitSeconds)
	}
	visibility := defaultVisibility
	if req.VisibilityTimeout != nil {
		visibility = time.Duration(*req.VisibilityTimeout) * time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(req.WaitTimeSeconds)*time.Second)
	defer cancel()

	requested := slices.Concat(req.AttributeNames, req.MessageSystemAttributeNames)
	var result struct {
		Messages []sqsMessage `json:",omitempty"`
	}
	for _, m := range q.receive(ctx, cmp.Or(req.MaxNumberOfMessages, 1), visibility) {
		attributes := map[string]string{
			"SentTimestamp":           strconv.FormatInt(m.sent.UnixMilli(), 10),
			"ApproximateReceiveCount": strconv.Itoa(m.receiveCount),
		}
		if q.fifo {
			attributes["MessageGroupId"] = m.group.id
		}
		if !slices.Contains(requested, "All") {
			maps.DeleteFunc(attributes, func(name, _ string) bool { return !slices.Contains(requested, name) })
		}
		result.Messages = append(result.Messages, sqsMessage{m.id, m.handle, m.body, computeChecksum(m.body), attributes})
	}
	return result, nil
}

func (q *Queue) sendEntry(e sqsEntry) sqsOutcome {
	if q.fifo && e.MessageGroupID == "" {
		return sqsOutcome{ID: e.ID, Code: "MissingParameter", SenderFault: true}
	}
	return sqsOutcome{ID: e.ID, MessageID: q.add(e.MessageGroupID, e.MessageBody), MD5OfMessageBody: computeChecksum(e.MessageBody)}
}

func (q *Queue) deleteEntry(e sqsEntry) sqsOutcome {
	if q.faults.FailDeletes > 0 {
		q.faults.FailDeletes--
		return sqsOutcome{ID: e.ID, Code: "InternalError"}
	}
	q.remove(e.ReceiptHandle)
	return sqsOutcome{ID: e.ID}
}

func serveBatch(entries []sqsEntry, serve func(sqsEntry) sqsOutcome) (any, *Error) {
	ids := map[string]bool{}
	for _, e := range entries {
		ids[e.ID] = true
	}
	switch {
	case len(entries) == 0:
		return nil, newBadRequestError("EmptyBatchRequest", "There should be at least one entry in the request.")
	case len(entries) > maxBatch:
		return nil, newBadRequestError("TooManyEntriesInBatchRequest", "Maximum number of entries per request are %d.", maxBatch)
	case len(ids) < len(entries):
		return nil, newBadRequestError("BatchEntryIdsNotDistinct", "Two or more batch entries have the same Id.")
	}
	var result struct {
		Successful []sqsOutcome `json:",omitempty"`
		Failed     []sqsOutcome `json:",omitempty"`
	}
	for _, e := range entries {
		if outcome := serve(e); outcome.Code == "" {
			result.Successful = append(result.Successful, outcome)
		} else {
			result.Failed = append(result.Failed, outcome)
		}
	}
	return result, nil
}

func computeChecksum(body string) string {
	return fmt.Sprintf("%x", md5.Sum([]byte(body))) //nolint:gosec // SQS checksums are MD5.
}
