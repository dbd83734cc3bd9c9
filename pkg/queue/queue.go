// Package queue long-polls an SQS queue and deletes messages in batches. It
// knows nothing of what the messages say.
package queue

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	pollerCount     = 8
	batchSize       = 10
	longPollTimeout = 20 * time.Second
	callTimeout     = 5 * time.Second
	maxBackoff      = 5 * time.Second
)

// API is the part of the SQS client that the daemon may use.
type API interface {
	ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error)
	DeleteMessageBatch(context.Context, *sqs.DeleteMessageBatchInput, ...func(*sqs.Options)) (*sqs.DeleteMessageBatchOutput, error)
}

// Message is one delivery of a message.
type Message struct {
	ID     string
	Body   string
	Handle ReceiptHandle
	// SentAt is when the message entered the queue, by AWS's clock.
	SentAt time.Time
	// Redelivered is set if the message has been delivered before.
	Redelivered bool
}

type Queue struct {
	api               API
	url               string
	visibilityTimeout time.Duration
	log               logs.Logger
	metrics           *metrics.Metrics
	deletes           *workers.Batcher[deletion]
	largeResponseSlot *semaphore.Weighted

	responded atomic.Bool
	// lastError is nil unless the last poll failed.
	lastError atomic.Pointer[error]
	// lastPollTimes holds when each poller last began a call, in Unix seconds.
	lastPollTimes [pollerCount]atomic.Int64
}

// New returns a queue whose messages stay hidden for visibilityTimeout once received.
func New(api API, url string, visibilityTimeout time.Duration, log logs.Logger, m *metrics.Metrics) *Queue {
	q := &Queue{api: api, url: url, visibilityTimeout: visibilityTimeout, log: log, metrics: m, largeResponseSlot: semaphore.NewWeighted(1)}
	q.deletes = workers.NewBatcher(batchSize, 20*time.Millisecond, q.deleteBatch)
	metrics.InitSeries(m.AWSErrors, "ReceiveMessage", "DeleteMessage")
	return q
}

// IsFIFO reports whether a message that is kept blocks those behind it.
func (q *Queue) IsFIFO() bool { return IsFIFO(q.url) }

// IsFIFO reports whether a URL names a FIFO queue.
func IsFIFO(url string) bool { return strings.HasSuffix(url, ".fifo") }

// HasResponded reports whether the queue has ever responded to a poll.
func (q *Queue) HasResponded() bool { return q.responded.Load() }

// GetLastError returns why the last poll failed, or "".
func (q *Queue) GetLastError() string {
	if err := q.lastError.Load(); err != nil {
		return fmt.Sprintf("%.512s", *err)
	}
	return ""
}

// IsStalled reports whether a poller has stopped making calls. Calls that fail
// are not a stall.
func (q *Queue) IsStalled() bool {
	for i := range q.lastPollTimes {
		if last := q.lastPollTimes[i].Load(); last != 0 && time.Since(time.Unix(last, 0)) > 3*longPollTimeout {
			return true
		}
	}
	return false
}

// Run passes messages to handle, from several goroutines, until ctx ends. It
// retries every failure but one: if the queue has never responded and the
// error is permanent, Run returns an error that names the fix.
func (q *Queue) Run(ctx context.Context, handle func(Message)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { q.deletes.Run(ctx); return nil })
	for i := range q.lastPollTimes {
		group.Go(func() error { return q.poll(ctx, &q.lastPollTimes[i], handle) })
	}
	return group.Wait()
}

func (q *Queue) poll(ctx context.Context, lastPollTime *atomic.Int64, handle func(Message)) error {
	defer lastPollTime.Store(0)
	for failureCount := 0; ctx.Err() == nil; {
		lastPollTime.Store(time.Now().Unix())
		err := q.receive(ctx, handle)
		if err == nil {
			failureCount = 0
			q.lastError.Store(nil)
			continue
		}
		if ctx.Err() != nil {
			break
		}
		q.metrics.AWSErrors.WithLabelValues("ReceiveMessage").Inc()
		q.metrics.PollErrors.Inc()
		permanent, err := ExplainError(err, q.url, "sqs:ReceiveMessage")
		if q.lastError.Store(&err); permanent && !q.HasResponded() {
			return err
		}
		q.log.RateLimited.Error("cannot receive from the queue; retrying", zap.Error(err))
		failureCount++
		workers.Sleep(ctx, workers.GetBackoff(failureCount, maxBackoff))
	}
	return nil
}

// receive makes one call, and passes its messages to handle.
func (q *Queue) receive(ctx context.Context, handle func(Message)) error {
	wait := longPollTimeout
	if !q.HasResponded() {
		wait = time.Second // Readiness waits for the first response.
	}
	ctx, cancel := context.WithTimeout(ctx, wait+callTimeout)
	defer cancel()
	reader := &responseReader{slot: q.largeResponseSlot}
	defer reader.Close()
	output, err := q.api.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl:            &q.url,
		MaxNumberOfMessages: batchSize,
		WaitTimeSeconds:     int32(wait.Seconds()),
		VisibilityTimeout:   int32(q.visibilityTimeout.Seconds()),
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{
			types.MessageSystemAttributeNameSentTimestamp,
			types.MessageSystemAttributeNameApproximateReceiveCount,
		},
	}, reader.install)
	if err != nil {
		return err
	}
	q.responded.Store(true)
	q.metrics.LastPoll.SetToCurrentTime()
	for _, m := range append(output.Messages, reader.messages...) {
		handle(convertMessage(m))
	}
	return nil
}

func convertMessage(m types.Message) Message {
	sent := time.Now()
	if ms, err := strconv.ParseInt(m.Attributes[string(types.MessageSystemAttributeNameSentTimestamp)], 10, 64); err == nil {
		sent = time.UnixMilli(ms)
	}
	count, _ := strconv.Atoi(m.Attributes[string(types.MessageSystemAttributeNameApproximateReceiveCount)])
	return Message{
		ID:          aws.ToString(m.MessageId),
		Body:        aws.ToString(m.Body),
		Handle:      ReceiptHandle(aws.ToString(m.ReceiptHandle)),
		SentAt:      sent,
		Redelivered: count > 1,
	}
}
