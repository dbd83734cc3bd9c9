package report

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
	"go.uber.org/zap"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
	"github.com/spotdrain/spotdrain/pkg/nthcompat"
	"github.com/spotdrain/spotdrain/pkg/workers"
)

const (
	postTimeout        = 5 * time.Second
	maxPostAttempts    = 4
	maxConcurrentPosts = 8
	maxQueuedPosts     = 5000
	// lookupTimeout is how long a post waits for EC2's description of its instance.
	lookupTimeout = 3 * time.Second
	// flushTimeout is well within a pod's default grace period of 30 s.
	flushTimeout = 10 * time.Second
)

// WebhookOptions are the webhook's settings. URL, Proxy and Headers may hold
// secrets, so no error repeats them.
type WebhookOptions struct {
	URL, Proxy, Headers    string
	Template, TemplateFile string
}

// Webhook posts once for each drain. A nil Webhook posts nothing.
type Webhook struct {
	options WebhookOptions
	host    string
	headers http.Header
	client  *http.Client
	funcs   template.FuncMap
	posts   *workers.ConcurrencyLimiter
	log     logs.Logger
	metrics *metrics.Metrics
	ec2     cloud.Describer
	region  string
	// pendingCount counts the posts that are neither delivered nor dropped.
	pendingCount atomic.Int64
}

// NewWebhook validates the options and the template. It returns nil if there is no URL.
func NewWebhook(o WebhookOptions, ec2 cloud.Describer, region string, log logs.Logger, m *metrics.Metrics) (*Webhook, error) {
	if o.URL == "" {
		return nil, nil
	}
	target, err := url.Parse(o.URL)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, errors.New("WEBHOOK_URL is not an http or https URL")
	}
	transport := &http.Transport{MaxIdleConnsPerHost: maxConcurrentPosts, IdleConnTimeout: 30 * time.Second}
	if o.Proxy != "" {
		proxy, err := url.Parse(o.Proxy)
		if err != nil || proxy.Host == "" {
			return nil, errors.New("WEBHOOK_PROXY is not a URL")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	var headers map[string]string
	if json.Unmarshal([]byte(o.Headers), &headers) != nil {
		return nil, errors.New("WEBHOOK_HEADERS is not a JSON object of strings")
	}
	w := &Webhook{
		options: o, host: target.Hostname(), headers: http.Header{}, funcs: sprig.TxtFuncMap(),
		client: &http.Client{Transport: noRedirectTransport{transport}, Timeout: postTimeout},
		posts:  workers.NewConcurrencyLimiter(maxConcurrentPosts), log: log, metrics: m, ec2: ec2, region: region,
	}
	for name, value := range headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errors.New("WEBHOOK_HEADERS has a name or a value that HTTP does not allow")
		}
		w.headers.Set(name, value)
	}
	if _, err := w.renderBody(nthcompat.WebhookPayload{}); err != nil {
		return nil, err
	}
	return w, nil
}

// noRedirectTransport makes a redirect an ordinary response. Following one would
// send the headers to another host, and its errors would quote the URL.
type noRedirectTransport struct{ http.RoundTripper }

func (n noRedirectTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := n.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Header.Del("Location")
	}
	return response, err
}

// renderBody reads the template file each time, since a ConfigMap can change.
func (w *Webhook) renderBody(p nthcompat.WebhookPayload) ([]byte, error) {
	name, text := "WEBHOOK_TEMPLATE", w.options.Template
	if w.options.TemplateFile != "" {
		content, err := os.ReadFile(w.options.TemplateFile)
		if err == nil {
			content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
		}
		if err != nil {
			return nil, fmt.Errorf("reading WEBHOOK_TEMPLATE_FILE: %w", err)
		}
		name, text = "WEBHOOK_TEMPLATE_FILE", string(content)
	} else if text == "" {
		text = nthcompat.DefaultWebhookTemplate
	}
	t, err := template.New(name).Funcs(w.funcs).Parse(text)
	if err != nil {
		return nil, err
	}
	return executeTemplate(t, p)
}

// Send queues a post. Its body is rendered when it is sent.
func (w *Webhook) Send(summary nthcompat.DrainSummary) {
	if w == nil {
		return
	}
	if w.pendingCount.Add(1) > maxQueuedPosts {
		w.dropPost(errors.New("too many posts are waiting"))
		return
	}
	var once sync.Once
	enqueue := func(instance cloud.Instance, _ error) { once.Do(func() { w.enqueuePost(summary, instance, 1) }) }
	if w.options.Template == "" && w.options.TemplateFile == "" {
		enqueue(cloud.Instance{}, nil) // The default template uses nothing from EC2.
		return
	}
	time.AfterFunc(lookupTimeout, func() { enqueue(cloud.Instance{}, nil) })
	w.ec2.DescribeAsync(summary.Node.Instance, enqueue)
}

// Flush waits up to flushTimeout for the pending posts, including their retries.
func (w *Webhook) Flush(ctx context.Context) {
	if w == nil {
		return
	}
	isFlushed := func(context.Context) (bool, error) { return w.pendingCount.Load() == 0, nil }
	if wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, flushTimeout, true, isFlushed) != nil {
		w.log.Error("dropping webhook posts at shutdown", zap.Int64("posts", w.pendingCount.Load()))
	}
}

func (w *Webhook) enqueuePost(summary nthcompat.DrainSummary, instance cloud.Instance, attempt int) {
	w.posts.Go(workers.Priority{}, func() {
		switch retryable, err := w.sendPost(nthcompat.NewWebhookPayload(summary, instance, w.region)); {
		case err == nil:
			w.pendingCount.Add(-1)
		case retryable && attempt < maxPostAttempts:
			time.AfterFunc(workers.GetBackoff(attempt+2, time.Minute), func() { w.enqueuePost(summary, instance, attempt+1) })
		default:
			w.dropPost(err)
		}
	})
}

func (w *Webhook) dropPost(err error) {
	defer w.pendingCount.Add(-1)
	w.metrics.WebhookErrors.Inc()
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	w.log.RateLimited.Error("cannot post to the webhook", zap.String("error", strings.ReplaceAll(err.Error(), w.host, "<host>")))
}

// sendPost reports whether a failure is retryable.
func (w *Webhook) sendPost(p nthcompat.WebhookPayload) (retryable bool, _ error) {
	body, err := w.renderBody(p)
	if err != nil {
		return false, err
	}
	request, err := http.NewRequest(http.MethodPost, w.options.URL, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	request.Header = w.headers.Clone()
	response, err := w.client.Do(request)
	if err != nil {
		return true, err
	}
	defer response.Body.Close() //nolint:errcheck // Only the status matters.
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10)
	if code := response.StatusCode; code/100 != 2 {
		return code >= 500 || code == http.StatusTooManyRequests, fmt.Errorf("the receiver returned status %d", code)
	}
	return false, nil
}
