package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/util/retry"

	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/noticestore"
	"github.com/spotdrain/spotdrain/pkg/queue"
)

// Send puts a drill notice for each Node in the queue, or on the daemon's Lease if it has no queue.
func (d *Drill) Send(ctx context.Context) (DrillResult, error) {
	if d.sources.Queue {
		return d.nodes, d.sendToQueue(ctx)
	}
	return d.nodes, d.storeOnLease(ctx)
}

func (d *Drill) storeOnLease(ctx context.Context) error {
	var entries []noticestore.Entry
	for _, n := range d.nodes {
		now := time.Now().UTC()
		notices, err := notice.Parse(notice.FormatDrillMessage(n.Instance, now), now)
		if err != nil {
			return err
		}
		entries = append(entries, noticestore.Entry{MessageID: notices[0].ID, SentAt: now, Notice: notices[0], NodeName: n.Node, Expiry: notices[0].Deadline})
	}
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		return d.client.UpdateStoredNotices(ctx, d.lease, func(text string) string { return noticestore.AppendEntries(text, entries) })
	})
	if err != nil {
		return fmt.Errorf("storing the drill on Lease %s: %w", d.lease, err)
	}
	return nil
}

func (d *Drill) sendToQueue(ctx context.Context) error {
	config, err := d.account.LoadConfig(ctx)
	if err != nil {
		return err
	}
	client, now, url := sqs.NewFromConfig(config), time.Now(), d.account.QueueURL
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(10)
	for _, n := range d.nodes {
		group.Go(func() error {
			in := &sqs.SendMessageInput{QueueUrl: &url, MessageBody: new(notice.FormatDrillMessage(n.Instance, now))}
			if queue.IsFIFO(url) {
				in.MessageGroupId, in.MessageDeduplicationId = new(string(n.Instance)), new(fmt.Sprint(n.Instance, now.UnixNano()))
			}
			ctx, cancel := context.WithTimeout(ctx, awsTimeout)
			defer cancel()
			if _, err := client.SendMessage(ctx, in); err != nil {
				_, err = queue.ExplainError(err, url, "sqs:SendMessage")
				return fmt.Errorf("sending the drill for node %s: %w", n.Node, err)
			}
			return nil
		})
	}
	return group.Wait()
}
