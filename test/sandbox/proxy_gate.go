package sandbox

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	gateChunkSize = 32 << 10
	// gateChunkCount bounds the chunks that are buffered for one response.
	// Beyond it the proxy stops reading from the API server.
	gateChunkCount = 4096
)

// ResponseGate withholds response bodies at a Proxy. Unlike with a Fault's
// Delay, the API server answers at once, so the client later receives data that
// is out of date: a late list, or a watch that lags.
type ResponseGate struct {
	match Matcher

	mu      sync.Mutex    // guards cutoff and changed
	cutoff  time.Time     // zero while the gate is open
	changed chan struct{} // closed and replaced when cutoff changes
}

// AddResponseGate returns an open gate for the matching requests that the API
// server answers from now on. To freeze a daemon's first watch, add the gate
// before the daemon starts. Responses injected by a Fault bypass it.
func (p *Proxy) AddResponseGate(match Matcher) *ResponseGate {
	gate := &ResponseGate{match: match, changed: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.gates = append(p.gates, gate)
	return gate
}

// WithholdFrom delivers the data that the API server sent before cutoff, and
// withholds the rest until Open or a call with a later cutoff.
func (g *ResponseGate) WithholdFrom(cutoff time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cutoff = cutoff
	close(g.changed)
	g.changed = make(chan struct{})
}

// Open delivers the withheld data, and all later data as it arrives.
func (g *ResponseGate) Open() { g.WithholdFrom(time.Time{}) }

// waitForDelivery blocks while the gate withholds data received at receivedAt.
func (g *ResponseGate) waitForDelivery(ctx context.Context, receivedAt time.Time) error {
	for {
		g.mu.Lock()
		cutoff, changed := g.cutoff, g.changed
		g.mu.Unlock()
		if cutoff.IsZero() || receivedAt.Before(cutoff) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// applyGates routes a response's body through each gate that matches its request.
func (p *Proxy) applyGates(response *http.Response) {
	ctx := response.Request.Context()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, gate := range p.gates {
		if gate.match(*ctx.Value(requestKey{}).(*Request)) {
			response.Body = gate.wrapBody(ctx, response.Body)
		}
	}
}

// bodyChunk is the result of one read from a response body.
type bodyChunk struct {
	data       []byte
	err        error
	receivedAt time.Time
}

// wrapBody returns body as seen through the gate. Its two goroutines end with
// body or with ctx, which is the request's.
func (g *ResponseGate) wrapBody(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	chunks := make(chan bodyChunk, gateChunkCount)
	reader, writer := io.Pipe()
	go readChunks(ctx, body, chunks)
	go func() { writer.CloseWithError(g.writeChunks(ctx, writer, chunks)) }()
	return reader
}

// readChunks reads ahead of the client, so that each chunk has the time at
// which the API server sent it.
func readChunks(ctx context.Context, body io.ReadCloser, chunks chan<- bodyChunk) {
	defer body.Close() //nolint:errcheck // It is only read.
	buffer := make([]byte, gateChunkSize)
	for {
		byteCount, err := body.Read(buffer)
		select {
		case chunks <- bodyChunk{slices.Clone(buffer[:byteCount]), err, time.Now()}:
		case <-ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

// writeChunks returns the error that ended the body, which is io.EOF if it was complete.
func (g *ResponseGate) writeChunks(ctx context.Context, writer io.Writer, chunks <-chan bodyChunk) error {
	for {
		select {
		case chunk := <-chunks:
			if err := g.waitForDelivery(ctx, chunk.receivedAt); err != nil {
				return err
			}
			if _, err := writer.Write(chunk.data); err != nil {
				return err
			}
			if chunk.err != nil {
				return chunk.err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
