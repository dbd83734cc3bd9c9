package queue

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/metrics"
)

// newServedQueue returns a queue whose SDK client sends its requests to handler.
func newServedQueue(t *testing.T, handler http.HandlerFunc) *Queue {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client := sqs.New(sqs.Options{BaseEndpoint: &server.URL, Region: "us-east-1", Retryer: aws.NopRetryer{}})
	return New(client, "https://queue", 20*time.Second, logs.NewNop(), metrics.New(prometheus.NewRegistry(), ""))
}

func TestResponsesOfAnySizeYieldTheSameMessages(t *testing.T) {
	for _, bodySize := range []int{0, 10_000, maxBufferedSize} {
		for _, chunked := range []bool{false, true} {
			t.Run(fmt.Sprintf("size=%d,chunked=%t", bodySize, chunked), func(t *testing.T) {
				expected := Message{ID: "id", Handle: "handle", Body: `"<é` + strings.Repeat("x", bodySize), SentAt: time.UnixMilli(1e12), Redelivered: true}
				message := map[string]any{
					"MessageId": expected.ID, "ReceiptHandle": expected.Handle, "Body": expected.Body, "FutureField": 1,
					"Attributes": map[string]string{"SentTimestamp": "1000000000000", "ApproximateReceiveCount": "2"},
				}
				body, _ := json.Marshal(map[string]any{"Messages": []any{message, message}})
				q := newServedQueue(t, func(w http.ResponseWriter, _ *http.Request) {
					if !chunked {
						w.Header().Set("Content-Length", strconv.Itoa(len(body)))
					}
					_ = http.NewResponseController(w).Flush()
					_, _ = w.Write(body)
				})

				for range 2 { // The second call needs the slot that the first held.
					var got []Message
					if err := q.receive(t.Context(), func(m Message) { got = append(got, m) }); err != nil || !slices.Equal(got, []Message{expected, expected}) {
						t.Fatalf("got error %v and messages %.80v, expected two of %.80v", err, got, expected)
					}
				}
			})
		}
	}
}

func TestErrorsAreExplained(t *testing.T) {
	for name, test := range map[string]struct {
		code, message string
		skew          time.Duration
		permanent     bool
		remedy        string
	}{
		"wrong secret key": {"SignatureDoesNotMatch", "The request signature we calculated does not match", 0, true, "check the access key"},
		"skewed Date":      {"SignatureDoesNotMatch", "", time.Hour, false, "clock"},
		"clock behind":     {"SignatureDoesNotMatch", "Signature expired: 20270104T100000Z is now earlier than", 0, false, "clock"},
		"clock ahead":      {"SignatureDoesNotMatch", "Signature not yet current: 20270104T100000Z is still later than", 0, false, "clock"},
		"KMS":              {"KmsAccessDenied", "", 0, false, "kms:Decrypt"},
		"KMS, legacy code": {"KMS.AccessDeniedException", "", 0, false, "kms:Decrypt"},
	} {
		t.Run(name, func(t *testing.T) {
			q := newServedQueue(t, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Date", time.Now().Add(test.skew).UTC().Format(http.TimeFormat))
				w.WriteHeader(http.StatusForbidden)
				_ = json.NewEncoder(w).Encode(map[string]string{"__type": test.code, "message": test.message})
			})
			permanent, err := ExplainError(q.receive(t.Context(), nil), q.url, "sqs:ReceiveMessage")
			if permanent != test.permanent || !strings.Contains(fmt.Sprint(err), test.remedy) {
				t.Errorf("got permanent=%t and %q, expected permanent=%t and %q", permanent, err, test.permanent, test.remedy)
			}
		})
	}
}
