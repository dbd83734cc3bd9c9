package queue

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"go.uber.org/zap"

	"github.com/spotdrain/spotdrain/pkg/workers"
)

// maxDeleteAttempts is small because giving up is safe: the message is redelivered
// and detected as a duplicate. Retrying at all avoids blocking a FIFO group until then.
const maxDeleteAttempts = 3

// ReceiptHandle identifies one delivery of a message.
type ReceiptHandle string

type deletion struct {
	handle       ReceiptHandle
	failureCount int
}

// Delete deletes a message soon. It does not block.
func (q *Queue) Delete(handle ReceiptHandle) { q.deletes.Add(deletion{handle: handle}) }

func (q *Queue) deleteBatch(ctx context.Context, batch []deletion) {
	in := &sqs.DeleteMessageBatchInput{QueueUrl: &q.url}
	for i, d := range batch {
		in.Entries = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: new(string(d.handle))})
	}
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := q.api.DeleteMessageBatch(callCtx, in)
	if ctx.Err() != nil || err == nil && len(out.Failed) == 0 {
		return
	}
	retries := batch
	if err == nil {
		retries = nil
		for _, f := range out.Failed {
			err = fmt.Errorf("%s: %s", aws.ToString(f.Code), aws.ToString(f.Message))
			if i, parseErr := strconv.Atoi(aws.ToString(f.Id)); parseErr == nil && i >= 0 && i < len(batch) && !f.SenderFault {
				retries = append(retries, batch[i])
			}
		}
	}
	q.metrics.AWSErrors.WithLabelValues("DeleteMessage").Inc()
	_, err = ExplainError(err, q.url, "sqs:DeleteMessage")
	q.log.RateLimited.Error("cannot delete messages; they will be delivered again", zap.Error(err))
	for _, d := range retries {
		if d.failureCount++; d.failureCount < maxDeleteAttempts {
			time.AfterFunc(workers.GetBackoff(d.failureCount, maxBackoff), func() { q.deletes.Add(d) })
		}
	}
}
