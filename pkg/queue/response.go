package queue

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/semaphore"
)

// maxBufferedSize is the largest response that the SDK decodes. Ten ordinary
// notices take a tenth of it.
const maxBufferedSize = 128 << 10

// responseReader bounds the memory of one ReceiveMessage call. A response can hold
// ten messages of 1 MiB, and the SDK would hold several copies of it for each
// poller. So large responses are decoded as streams, and only one at a time.
type responseReader struct {
	client sqs.HTTPClient
	// slot is shared by the pollers. A large response holds it until Close.
	slot     *semaphore.Weighted
	acquired bool
	// messages are those of a large response, which the SDK sees as empty.
	messages []types.Message
}

// install is an option of the call.
func (r *responseReader) install(options *sqs.Options) {
	r.client, options.HTTPClient = options.HTTPClient, r
}

// Do implements sqs.HTTPClient.
func (r *responseReader) Do(request *http.Request) (*http.Response, error) {
	response, err := r.client.Do(request)
	if err != nil || response.StatusCode != http.StatusOK || response.ContentLength >= 0 && response.ContentLength <= maxBufferedSize {
		return response, err
	}
	body := response.Body
	defer body.Close() //nolint:errcheck // It is only read.
	prefix, err := io.ReadAll(io.LimitReader(body, maxBufferedSize+1))
	if err != nil {
		return nil, err
	}
	if response.Body = io.NopCloser(bytes.NewReader(prefix)); len(prefix) <= maxBufferedSize {
		return response, nil
	}
	if err := r.slot.Acquire(request.Context(), 1); err != nil {
		return nil, err
	}
	r.acquired = true
	var output struct{ Messages []types.Message }
	if err := json.UnmarshalRead(io.MultiReader(response.Body, body), &output, jsontext.AllowInvalidUTF8(true)); err != nil {
		return nil, fmt.Errorf("reading a response of over %d bytes: %w", maxBufferedSize, err)
	}
	r.messages, response.Body, response.ContentLength = output.Messages, io.NopCloser(strings.NewReader("{}")), -1
	return response, nil
}

// Close frees the slot. Call it once the messages have been handled.
func (r *responseReader) Close() {
	if r.acquired {
		r.slot.Release(1)
	}
}
