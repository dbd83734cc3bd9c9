package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

var probeClient = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{}}

// Probe requests path, /healthz or /readyz. Any status but 200 is an error.
func (d *Daemon) Probe(ctx context.Context, path string) error {
	return discardValue(httpGet(ctx, formatLoopbackURL("http", d.probesPort)+path))
}

// WaitForReady waits until /readyz succeeds. If the process exits, the error
// includes its output.
func (d *Daemon) WaitForReady(ctx context.Context) error {
	return waitForServer(ctx, "the daemon to be ready", d.current.Load().process, func(ctx context.Context) error {
		return d.Probe(ctx, "/readyz")
	})
}

// WaitForLeadership waits until the metric spotdrain_leader is 1.
func (d *Daemon) WaitForLeadership(ctx context.Context) error {
	return waitForServer(ctx, "the daemon to become leader", d.current.Load().process, func(ctx context.Context) error {
		metrics, err := d.ScrapeMetrics(ctx)
		if leader := metrics.Sum("spotdrain_leader"); err == nil && leader != 1 {
			return fmt.Errorf("spotdrain_leader is %v", leader)
		}
		return err
	})
}

// ScrapeMetrics scrapes the daemon.
func (d *Daemon) ScrapeMetrics(ctx context.Context) (Metrics, error) {
	body, err := httpGet(ctx, formatLoopbackURL("http", d.metricsPort)+"/metrics")
	if err != nil {
		return nil, err
	}
	return ParseMetrics(body)
}

// Metrics is one scrape, with a sample for each series.
type Metrics model.Vector

// ParseMetrics reads Prometheus's text format.
func ParseMetrics(text []byte) (Metrics, error) {
	decoder := expfmt.SampleDecoder{
		Dec:  expfmt.NewDecoder(bytes.NewReader(text), expfmt.NewFormat(expfmt.TypeTextPlain)),
		Opts: &expfmt.DecodeOptions{},
	}
	var metrics Metrics
	for {
		var family model.Vector
		if err := decoder.Decode(&family); errors.Is(err, io.EOF) {
			return metrics, nil
		} else if err != nil {
			return nil, fmt.Errorf("parse metrics: %w", err)
		}
		metrics = append(metrics, family...)
	}
}

// Sum adds up the series that have a name and the given labels, each written
// as "name=value". A histogram's series end in _bucket, _sum and _count.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, sample := range m {
		isMismatch := func(label string) bool {
			key, value, _ := strings.Cut(label, "=")
			return string(sample.Metric[model.LabelName(key)]) != value
		}
		if string(sample.Metric[model.MetricNameLabel]) == name && !slices.ContainsFunc(labels, isMismatch) {
			sum += float64(sample.Value)
		}
	}
	return sum
}

func httpGet(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close() //nolint:errcheck // The body is only read.
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s: %s", url, response.Status, bytes.TrimSpace(body))
	}
	return body, err
}
