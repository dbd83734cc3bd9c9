package sandbox

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
)

// Request is a request that reached a Proxy.
type Request struct {
	Time      time.Time
	Verb      string // as in RBAC: get, list, watch, create, patch and so on
	Resource  string // as in RBAC, such as "pods/eviction"; else the path
	Namespace string
	Name      string
	Status    int // 0 until there is a response
}

// Matcher selects requests.
type Matcher func(Request) bool

// MatchRequest selects requests by verb and resource. "*" matches any.
func MatchRequest(verb, resource string) Matcher {
	return func(r Request) bool {
		return (verb == "*" || verb == r.Verb) && (resource == "*" || resource == r.Resource)
	}
}

// IsEviction is the Matcher of every eviction.
func IsEviction(r Request) bool { return r.Verb == "create" && r.Resource == "pods/eviction" }

// MatchEviction selects the evictions of one pod.
func MatchEviction(podName string) Matcher {
	return func(r Request) bool { return IsEviction(r) && r.Name == podName }
}

// Proxy is a reverse proxy between daemons and the API server that records
// requests and injects faults. It serves HTTP/2 with the API server's certificate
// and passes credentials through.
type Proxy struct {
	// URL is the proxy's address.
	URL string

	server   *httptest.Server
	upstream *httputil.ReverseProxy

	mu       sync.Mutex // guards everything below, and each Request's Status
	requests []*Request
	faults   []*Fault
	gates    []*ResponseGate
	watches  map[*http.Request]context.CancelFunc
	expired  sets.Set[string] // paths whose next watch gets an expired resource version
}

type requestKey struct{}

var requestParser = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// NewProxy starts a proxy, which runs until Close or the sandbox's Stop.
func (sb *Sandbox) NewProxy() (*Proxy, error) {
	target, err := url.Parse(sb.Config.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(sb.Config))
	if err != nil {
		return nil, fmt.Errorf("create the proxy's transport: %w", err)
	}
	certificate, err := tls.X509KeyPair(sb.controlPlane.cert, sb.controlPlane.key)
	if err != nil {
		return nil, fmt.Errorf("load the proxy's certificate: %w", err)
	}
	discardLog := log.New(io.Discard, "", 0) // tests break connections on purpose
	p := &Proxy{watches: map[*http.Request]context.CancelFunc{}, expired: sets.New[string]()}
	p.upstream = &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: transport,
		ErrorLog:  discardLog,
		ModifyResponse: func(response *http.Response) error {
			p.recordStatus(response.Request.Context().Value(requestKey{}).(*Request), response.StatusCode)
			p.applyGates(response)
			return nil
		},
	}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.EnableHTTP2 = true
	p.server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	p.server.Config.ErrorLog = discardLog
	p.server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1000}
	p.server.StartTLS()
	p.URL = p.server.URL
	sb.addCleanup(p.Close)
	return p, nil
}

// Close stops the proxy and aborts the requests in flight.
func (p *Proxy) Close() error {
	return p.server.Config.Close()
}

// GetRequests returns the matching requests so far, oldest first.
func (p *Proxy) GetRequests(match Matcher) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var requests []Request
	for _, r := range p.requests {
		if match(*r) {
			requests = append(requests, *r)
		}
	}
	return requests
}

// CountRequests returns the number of matching requests so far.
func (p *Proxy) CountRequests(match Matcher) int { return len(p.GetRequests(match)) }

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	info, err := requestParser.NewRequestInfo(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	record := &Request{Time: time.Now(), Verb: info.Verb, Resource: info.Path, Namespace: info.Namespace, Name: info.Name}
	if info.IsResourceRequest {
		record.Resource = path.Join(info.Resource, info.Subresource)
	}
	p.mu.Lock()
	p.requests = append(p.requests, record)
	p.mu.Unlock()

	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), requestKey{}, record))
	defer cancel()
	r = r.Clone(ctx)
	if p.applyFaults(w, r, record) {
		return
	}
	if info.Verb == "watch" {
		defer p.trackWatch(r, cancel)()
	}
	p.upstream.ServeHTTP(w, r)
}

func (p *Proxy) recordStatus(record *Request, status int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	record.Status = status
}
