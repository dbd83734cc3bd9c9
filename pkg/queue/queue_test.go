package queue

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap/zapcore"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
)

// fakeSQS is an SQS client whose responses a test supplies.
type fakeSQS struct {
	receive func(context.Context) ([]types.Message, error)
	remove  func(*sqs.DeleteMessageBatchInput) []types.BatchResultErrorEntry
}

func (s fakeSQS) ReceiveMessage(ctx context.Context, _ *sqs.ReceiveMessageInput, _ ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error) {
	messages, err := s.receive(ctx)
	return &sqs.ReceiveMessageOutput{Messages: messages}, err
}

func (s fakeSQS) DeleteMessageBatch(_ context.Context, in *sqs.DeleteMessageBatchInput, _ ...func(*sqs.Options)) (*sqs.DeleteMessageBatchOutput, error) {
	return &sqs.DeleteMessageBatchOutput{Failed: s.remove(in)}, nil
}

func newQueue(s fakeSQS, log logs.Logger) *Queue {
	return New(s, "https://queue", 20*time.Second, log, metrics.New(prometheus.NewRegistry(), ""))
}

func blockUntilDone(ctx context.Context) ([]types.Message, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func runFor(t *testing.T, q *Queue, d time.Duration, handle func(Message)) error {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	return q.Run(ctx, handle)
}

func TestOutageIsRetriedWithFewLogsAndIsNotAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		var q *Queue
		recoveryTime := time.Now().Add(10 * time.Minute)
		q = newQueue(fakeSQS{receive: func(ctx context.Context) ([]types.Message, error) {
			if q.IsStalled() {
				t.Error("an outage counts as a stall")
			}
			if time.Now().Before(recoveryTime) {
				return blockUntilDone(ctx)
			}
			time.Sleep(time.Second)
			return []types.Message{{Body: new("body")}}, nil
		}}, logs.New(&log, zapcore.InfoLevel, false))
		var handled atomic.Bool
		err := runFor(t, q, 11*time.Minute, func(m Message) { handled.Store(m.Body == "body") })
		if lines := strings.Count(log.String(), "\n"); err != nil || !handled.Load() || !q.HasResponded() || lines == 0 || lines > 20 {
			t.Errorf("got %v, handled %v, with %d log lines", err, handled.Load(), lines)
		}
	})
}

func TestBlockedPollerIsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(fakeSQS{receive: func(context.Context) ([]types.Message, error) { return []types.Message{{}}, nil }}, logs.NewNop())
		go q.Run(t.Context(), func(Message) { <-t.Context().Done() }) //nolint:errcheck // It ends with the test.
		time.Sleep(2 * time.Minute)
		if !q.IsStalled() {
			t.Error("no stall is reported")
		}
	})
}

func TestPermanentErrorEndsRunOnlyBeforeTheFirstResponse(t *testing.T) {
	for remedy, failure := range map[string]error{
		"check QUEUE_URL":          &types.QueueDoesNotExist{},
		"allow sqs:ReceiveMessage": &smithy.GenericAPIError{Code: "AccessDeniedException"},
		"check the access key":     &smithy.GenericAPIError{Code: "InvalidClientTokenId"},
	} {
		for _, responded := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				q := newQueue(fakeSQS{receive: func(context.Context) ([]types.Message, error) { return nil, failure }}, logs.NewNop())
				q.responded.Store(responded)
				err := runFor(t, q, time.Minute, nil)
				if responded && err != nil || !responded && (!errors.Is(err, failure) || !strings.Contains(err.Error(), remedy)) {
					t.Errorf("%q, having responded %v: got %v", remedy, responded, err)
				}
			})
		}
	}
}

func TestDeletesAreBatchedAndFailedEntriesRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		calls, attempts := 0, map[string]int{}
		q := newQueue(fakeSQS{receive: blockUntilDone, remove: func(in *sqs.DeleteMessageBatchInput) (failed []types.BatchResultErrorEntry) {
			mu.Lock()
			defer mu.Unlock()
			calls++
			for _, e := range in.Entries {
				handle := *e.ReceiptHandle
				if attempts[handle]++; handle == "invalid" || handle == "permanent" || handle == "transient" && attempts[handle] == 1 {
					failed = append(failed, types.BatchResultErrorEntry{Id: e.Id, SenderFault: handle == "invalid"})
				}
			}
			return failed
		}}, logs.NewNop())
		for handle := range strings.FieldsSeq("invalid transient permanent" + strings.Repeat(" valid", 97)) {
			q.Delete(ReceiptHandle(handle))
		}
		_ = runFor(t, q, time.Minute, nil)
		if calls > 13 || attempts["valid"] != 97 || attempts["invalid"] != 1 || attempts["transient"] != 2 || attempts["permanent"] != maxDeleteAttempts {
			t.Errorf("%d calls made these attempts: %v", calls, attempts)
		}
	})
}
