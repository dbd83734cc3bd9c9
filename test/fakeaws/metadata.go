package fakeaws

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"
)

// The paths under /latest/meta-data/ that announce notices.
const (
	SpotPath        = "spot/instance-action"
	RebalancePath   = "events/recommendations/rebalance"
	MaintenancePath = "events/maintenance/scheduled"
	LifecyclePath   = "autoscaling/target-lifecycle-state"
)

// Metadata is one instance's metadata service, on loopback. It requires IMDSv2.
type Metadata struct {
	*httptest.Server

	mu         sync.Mutex // Guards the fields below.
	responses  map[string]string
	generation int
}

// NewMetadata starts a service that announces no notice. The caller must close it.
func NewMetadata(in Instance) *Metadata {
	m := &Metadata{responses: map[string]string{
		"instance-id": in.ID, "instance-type": "m6i.16xlarge", "instance-life-cycle": "spot", "placement/availability-zone": in.Zone,
		"local-hostname": in.PrivateDNSName, "local-ipv4": in.PrivateIP, MaintenancePath: "[]", LifecyclePath: "InService",
	}}
	m.Server = httptest.NewServer(http.HandlerFunc(m.serveRequest))
	return m
}

// Put sets the response for a path.
func (m *Metadata) Put(path, response string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.responses[path] = response
}

// Interrupt announces a spot interruption at deadline.
func (m *Metadata) Interrupt(deadline time.Time) {
	m.Put(SpotPath, fmt.Sprintf(`{"action":"terminate","time":%q}`, deadline.UTC().Format(time.RFC3339)))
}

// ExpireTokens makes every token so far give 401.
func (m *Metadata) ExpireTokens() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.generation++
}

func (m *Metadata) serveRequest(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	token := fmt.Sprint("token-", m.generation)
	response, found := m.responses[strings.TrimPrefix(r.URL.Path, "/latest/meta-data/")]
	m.mu.Unlock()
	const ttlHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	switch {
	case r.Method == http.MethodPut && r.URL.Path == "/latest/api/token" && r.Header.Get(ttlHeader) != "":
		w.Header().Set(ttlHeader, r.Header.Get(ttlHeader))
		response = token
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
		w.WriteHeader(http.StatusUnauthorized)
		return
	case !found:
		w.WriteHeader(http.StatusNotFound)
	}
	_, _ = io.WriteString(w, response) // The client may have gone.
}
