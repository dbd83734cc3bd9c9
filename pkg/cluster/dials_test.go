package cluster

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestABurstOfRequestsOpensFewConnections(t *testing.T) {
	const burst = 100
	var arrived, connections atomic.Int32
	all := make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if arrived.Add(1) == burst {
			close(all)
		}
		select {
		case <-all:
		case <-r.Context().Done():
		}
	}))
	server.EnableHTTP2 = true
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()

	client := &http.Client{Transport: limitDials(server.Client().Transport), Timeout: time.Minute}
	var requests sync.WaitGroup
	for range burst {
		requests.Go(func() {
			if response, err := client.Get(server.URL); err != nil {
				t.Errorf("the requests were not all in flight together: %v", err)
			} else {
				_ = response.Body.Close()
			}
		})
	}
	requests.Wait()
	if n := connections.Load(); n > 2*maxConcurrentDials {
		t.Errorf("%d connections were opened", n)
	}
}
