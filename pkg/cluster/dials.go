package cluster

import (
	"net/http"
	"net/http/httptrace"
	"sync"
)

const maxConcurrentDials = 2

// dialLimiter lets only a few requests at a time wait for a connection. The API
// server allows 100 streams on one, and Go would start a TLS handshake for
// every request beyond that, only to close all but one of them.
type dialLimiter struct {
	next  http.RoundTripper
	slots chan struct{}
}

func limitDials(next http.RoundTripper) http.RoundTripper {
	return dialLimiter{next, make(chan struct{}, maxConcurrentDials)}
}

func (l dialLimiter) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	select {
	case l.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	connected := sync.OnceFunc(func() { <-l.slots })
	defer connected()
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected() }}
	return l.next.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (l dialLimiter) WrappedRoundTripper() http.RoundTripper { return l.next }
