package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// fixture is a metadata service that requires IMDSv2, and a Node, in virtual time.
type fixture struct {
	mu        sync.Mutex // Guards the fields below.
	responses map[string]string
	token     string
	// fault, unless nil, handles every request whose path contains faultPath.
	fault      func(*http.Request) (*http.Response, error)
	faultPath  string
	apiErr     error
	condition  Condition
	writeCount int
	log        bytes.Buffer
}

var spotPath = notice.MetadataPaths[notice.Spot]

func newFixture() *fixture {
	synctest.Sleep(time.Until(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))) // A timestamp in the year 2000 is refused.
	return &fixture{responses: map[string]string{"instance-id": "i-0a1"}, token: "first"}
}

// startAgent returns a function that stops the agent.
func (f *fixture) startAgent(t *testing.T) func() {
	ctx, cancel := context.WithCancel(t.Context())
	client := &MetadataClient{URL: "http://metadata.invalid", Transport: f}
	a := &Agent{Kinds: slices.Collect(maps.Keys(notice.MetadataPaths)), ReadMetadata: client.Read, WriteCondition: f.writeCondition, Log: slog.New(slog.NewTextHandler(f, nil))}
	go a.Run(ctx)
	synctest.Wait()
	return cancel
}

func (f *fixture) update(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *fixture) Write(p []byte) (n int, err error) {
	f.update(func() { n, err = f.log.Write(p) })
	return n, err
}

func newResponse(status int, body string) (*http.Response, error) {
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	f.mu.Lock()
	body, found := f.responses[strings.TrimPrefix(r.URL.Path, "/latest/meta-data/")]
	token, fault, faultPath := f.token, f.fault, f.faultPath
	f.mu.Unlock()
	switch {
	case fault != nil && strings.Contains(r.URL.Path, faultPath):
		return fault(r)
	case r.Method == http.MethodPut:
		return newResponse(http.StatusOK, token)
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
		return newResponse(http.StatusUnauthorized, "")
	case !found:
		return newResponse(http.StatusNotFound, "")
	default:
		return newResponse(http.StatusOK, body)
	}
}

func (f *fixture) writeCondition(_ context.Context, c Condition) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.writeCount++; f.apiErr == nil {
		if f.condition.Reason = c.Reason; c.Message != "" {
			f.condition.Message = c.Message
		}
	}
	return f.apiErr
}

func (f *fixture) interrupt() (deadline time.Time) {
	deadline = time.Now().Add(2 * time.Minute).UTC().Truncate(time.Second)
	f.update(func() {
		f.responses[spotPath] = fmt.Sprintf(`{"action":"terminate","time":%q}`, deadline.Format(time.RFC3339))
	})
	return deadline
}

// assertCondition checks the reason, and the deadlines of the notices in the message.
func (f *fixture) assertCondition(t *testing.T, reason notice.AgentReason, deadlines ...time.Time) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	report, err := notice.DecodeAgentReport(f.condition.Message)
	if err != nil || f.condition.Reason != reason || !slices.EqualFunc(report.Notices, deadlines, func(n notice.MetadataNotice, d time.Time) bool { return n.Deadline.Equal(d) }) {
		t.Errorf("the condition is %+v, expected %s with deadlines %v; error: %v", f.condition, reason, deadlines, err)
	}
}

func (f *fixture) assertErrorLineCount(t *testing.T, expected int) {
	t.Helper()
	f.update(func() {
		if count := strings.Count(f.log.String(), "level=ERROR"); count != expected {
			t.Errorf("got %d error lines, expected %d:\n%s", count, expected, &f.log)
		}
	})
}

func hangRequest(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestIdleAgentWritesOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.startAgent(t)
		synctest.Sleep(time.Hour)
		f.update(func() { f.token = "renewed" })
		synctest.Sleep(time.Hour)
		f.assertCondition(t, notice.AgentHasNoNotice)
		if f.assertErrorLineCount(t, 0); f.writeCount != 1 {
			t.Errorf("got %d writes, expected 1", f.writeCount)
		}
	})
}

func TestMetadataFaultsLoseNoNotice(t *testing.T) {
	respondWith := func(status int, body string) func(*http.Request) (*http.Response, error) {
		return func(*http.Request) (*http.Response, error) { return newResponse(status, body) }
	}
	//nolint:bodyclose // The client under test closes them.
	for name, fault := range map[string]func(*http.Request) (*http.Response, error){
		"401": respondWith(401, ""), "403": respondWith(403, ""), "429": respondWith(429, ""), "503": respondWith(503, ""), "hung": hangRequest,
		"absent":    func(*http.Request) (*http.Response, error) { return nil, errors.New("connection refused") },
		"malformed": respondWith(200, "<html>\n"), "oversized": respondWith(200, strings.Repeat("x", maxMetadataSize+1)),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture()
				f.startAgent(t)
				f.update(func() { f.fault, f.faultPath = fault, "spot" })
				deadline := f.interrupt()
				synctest.Sleep(30 * time.Second)
				f.assertCondition(t, notice.AgentMetadataUnavailable)
				f.assertErrorLineCount(t, 1)

				f.update(func() { f.fault, f.token = nil, "renewed" })
				synctest.Sleep(metadataTimeout + PollInterval)
				f.assertCondition(t, notice.AgentHasNotice, deadline)
			})
		})
	}
}

func TestHungPathDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.fault, f.faultPath = hangRequest, "events"
		f.startAgent(t)
		deadline := f.interrupt()
		synctest.Sleep(PollInterval)
		f.assertCondition(t, notice.AgentHasNotice, deadline)
	})
}

func TestServiceWithoutTokensIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.fault, f.faultPath, f.token = hangRequest, "token", ""
		deadline := f.interrupt()
		f.startAgent(t)
		synctest.Sleep(metadataTimeout)
		f.assertCondition(t, notice.AgentHasNotice, deadline)
	})
}

func TestNoticeSurvivesAnAPIOutageAndA404(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.startAgent(t)
		f.update(func() { f.apiErr = errors.New("connection refused") })
		deadline := f.interrupt()
		synctest.Sleep(5 * time.Second)
		f.interrupt() // A later deadline does not replace the first.
		synctest.Sleep(5 * time.Second)
		f.update(func() { delete(f.responses, spotPath) })
		synctest.Sleep(time.Minute)
		f.update(func() { f.apiErr = nil })
		synctest.Sleep(PollInterval)
		f.assertCondition(t, notice.AgentHasNotice, deadline)
		f.assertErrorLineCount(t, 1)

		synctest.Sleep(time.Minute)
		f.assertCondition(t, notice.AgentHasNoNotice)
	})
}

func TestRestartWithoutMetadataKeepsTheNotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		deadline := f.interrupt()
		stop := f.startAgent(t)
		stop()
		f.update(func() { f.fault, f.faultPath = hangRequest, "spot" })
		f.startAgent(t)
		synctest.Sleep(30 * time.Second)
		f.assertCondition(t, notice.AgentMetadataUnavailable, deadline)
	})
}

func TestUnchangedNoticesKeepTheirTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		f.responses[notice.MetadataPaths[notice.TerminateHook]] = "Terminated"
		f.responses[notice.MetadataPaths[notice.Maintenance]] = `[{"Code":"system-reboot","EventId":"e","State":"active","NotBefore":"5 Jan 2027 08:00:00 GMT"}]`
		f.startAgent(t)
		var first Condition
		f.update(func() { first, f.condition = f.condition, Condition{} }) // The Node is recreated.
		synctest.Sleep(time.Hour)
		f.assertCondition(t, notice.AgentHasNotice, time.Date(2027, 1, 5, 8, 0, 0, 0, time.UTC), time.Time{})
		if f.condition != first {
			t.Errorf("the condition changed from %+v to %+v", first, f.condition)
		}
	})
}

func TestMaintenanceSurvivesA404(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, path := newFixture(), notice.MetadataPaths[notice.Maintenance]
		f.responses[path] = `[{"EventId":"e","NotBefore":"5 Jan 2027 08:00:00 GMT"}]`
		f.startAgent(t)
		f.update(func() { delete(f.responses, path) })
		synctest.Sleep(time.Minute)
		f.assertCondition(t, notice.AgentMetadataUnavailable, time.Date(2027, 1, 5, 8, 0, 0, 0, time.UTC))
		f.update(func() { f.responses[path] = "[]" })
		synctest.Sleep(PollInterval)
		f.assertCondition(t, notice.AgentHasNoNotice)
	})
}
