package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const (
	metadataTimeout = 2 * time.Second
	maxMetadataSize = 64 << 10
	tokenTTLSeconds = "21600"
)

// ErrNotFound means that a metadata path does not exist, which is its state without a notice.
var ErrNotFound = errors.New("the status is 404")

var errUnauthorized = errors.New("the status is 401")

// MetadataClient reads instance metadata with an IMDSv2 token, or without one
// for as long as the service gives none and requires none.
type MetadataClient struct {
	URL       string
	Transport http.RoundTripper

	// token is nil until one has been requested, and empty if that failed.
	token atomic.Pointer[string]
}

// Read returns the response for a path under /latest/meta-data/.
func (c *MetadataClient) Read(ctx context.Context, path string) ([]byte, error) {
	if c.token.Load() == nil && c.renewToken(ctx) != nil {
		c.token.CompareAndSwap(nil, new("")) // A 401 below reports a lasting failure.
	}
	body, err := c.sendRequest(ctx, http.MethodGet, "/latest/meta-data/"+path)
	if !errors.Is(err, errUnauthorized) {
		return body, err
	}
	if err := c.renewToken(ctx); err != nil {
		// The cause is not wrapped, so that a 404 is not taken for the absence of a notice.
		return nil, fmt.Errorf("requesting an IMDSv2 token, which needs the host's network or a hop limit above 1: %s", err.Error())
	}
	return c.sendRequest(ctx, http.MethodGet, "/latest/meta-data/"+path)
}

func (c *MetadataClient) renewToken(ctx context.Context) error {
	token, err := c.sendRequest(ctx, http.MethodPut, "/latest/api/token")
	if err == nil && !isToken(token) {
		err = errors.New("the response is not a token")
	}
	if err == nil {
		c.token.Store(new(string(token)))
	}
	return err
}

// isToken reports whether text can be a header's value. Any other would make every later request fail.
func isToken(text []byte) bool {
	return len(text) > 0 && !slices.ContainsFunc(text, func(b byte) bool { return b <= ' ' || b > '~' })
}

func (c *MetadataClient) sendRequest(ctx context.Context, method, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, nil)
	if err != nil {
		return nil, err
	}
	if method == http.MethodPut {
		request.Header.Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", tokenTTLSeconds)
	} else if token := c.token.Load(); token != nil && *token != "" {
		request.Header.Set("X-Aws-Ec2-Metadata-Token", *token)
	}
	// An http.Client would follow a redirect, and send the token with it.
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close() //nolint:errcheck // The read reports any failure.
	body, err := io.ReadAll(io.LimitReader(response.Body, maxMetadataSize+1))
	switch {
	case response.StatusCode == http.StatusNotFound:
		return nil, ErrNotFound
	case response.StatusCode == http.StatusUnauthorized:
		return nil, errUnauthorized
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("the status is %d", response.StatusCode)
	case len(body) > maxMetadataSize:
		return nil, fmt.Errorf("the response has more than %d bytes", maxMetadataSize)
	default:
		return body, err
	}
}
