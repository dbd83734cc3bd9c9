package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap/zapcore"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
)

const secretURL = "https://secret-host.invalid/secret-path"

func newWebhook(o WebhookOptions, log io.Writer) (*Webhook, error) {
	return NewWebhook(o, nil, "us-east-1", logs.New(log, zapcore.DebugLevel, false), metrics.New(prometheus.NewRegistry(), ""))
}

func TestDefaultBodyIsValidJSONForAnyName(t *testing.T) {
	w, err := newWebhook(WebhookOptions{URL: secretURL, Headers: "{}"}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	const name = "\"},\n{{ .Kind }}\\"
	body, _ := w.renderBody(nthcompat.WebhookPayload{NodeName: name})
	var actual struct{ Text string }
	if err := json.Unmarshal(body, &actual); err != nil || !strings.Contains(actual.Text, "Node: "+name+" - ") {
		t.Errorf("got %s: %v", body, err)
	}
}

func TestInvalidOptionErrorOmitsItsValue(t *testing.T) {
	for name, o := range map[string]WebhookOptions{
		"WEBHOOK_URL":           {URL: "secret", Headers: "{}"},
		"WEBHOOK_PROXY":         {URL: secretURL, Headers: "{}", Proxy: "secret"},
		"WEBHOOK_HEADERS":       {URL: secretURL, Headers: "secret"},
		"WEBHOOK_TEMPLATE":      {URL: secretURL, Headers: "{}", Template: "{{ .Missing }}"},
		"WEBHOOK_TEMPLATE_FILE": {URL: secretURL, Headers: "{}", TemplateFile: t.TempDir()},
	} {
		if _, err := newWebhook(o, io.Discard); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// fakeReceiver responds to every post with one status, or with 0 fails to connect.
type fakeReceiver struct {
	status int
	posts  atomic.Int32
}

func (r *fakeReceiver) RoundTrip(request *http.Request) (*http.Response, error) {
	r.posts.Add(1)
	if r.status == 0 {
		return nil, errors.New("lookup " + request.URL.Host + ": no such host")
	}
	return &http.Response{StatusCode: r.status, Body: http.NoBody}, nil
}

func TestOnlyTransientFailuresAreRetriedAndTheURLIsNeverLogged(t *testing.T) {
	for status, expected := range map[int]int32{200: 1, 400: 1, 429: maxPostAttempts, 503: maxPostAttempts, 0: maxPostAttempts} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			w, _ := newWebhook(WebhookOptions{URL: secretURL, Headers: "{}"}, &log)
			r := &fakeReceiver{status: status}
			w.client.Transport = r
			w.Send(nthcompat.DrainSummary{Node: &cluster.Node{}})
			time.Sleep(time.Hour)
			w.posts.WaitUntilIdle()
			if r.posts.Load() != expected || (log.Len() == 0) != (status == 200) || strings.Contains(log.String(), "secret") {
				t.Errorf("status %d: %d posts, and log %q", status, r.posts.Load(), &log)
			}
		})
	}
}
