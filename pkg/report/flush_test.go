package report

import (
	"bytes"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/notice"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
)

// stoppedDescriber never responds, like cloud.Instances after shutdown.
type stoppedDescriber struct{}

func (stoppedDescriber) DescribeAsync(notice.InstanceID, func(cloud.Instance, error)) {}

// slowReceiver takes a second for each post, and fails the first.
type slowReceiver struct{ postCount atomic.Int32 }

func (r *slowReceiver) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	if r.postCount.Add(1) == 1 {
		return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestFlushWaitsForPendingPostsUntilItsTimeout(t *testing.T) {
	for postCount, expectDrop := range map[int32]bool{1: false, 30: false, 300: true} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			w, _ := newWebhook(WebhookOptions{URL: secretURL, Headers: "{}", Template: "text"}, &log)
			receiver, startedAt := &slowReceiver{}, time.Now()
			w.client.Transport, w.ec2 = receiver, stoppedDescriber{}
			for range postCount {
				w.Send(nthcompat.DrainSummary{Node: &cluster.Node{}})
			}
			w.Flush(t.Context())
			elapsed, deliveredCount := time.Since(startedAt), receiver.postCount.Load()-1
			if elapsed > flushTimeout || (deliveredCount < postCount) != expectDrop || strings.Contains(log.String(), "dropping") != expectDrop {
				t.Errorf("%d of %d posts were delivered in %s, with log %q", deliveredCount, postCount, elapsed, &log)
			}
			time.Sleep(time.Hour) // The remaining posts must end before the test does.
		})
	}
}
