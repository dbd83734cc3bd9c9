package faults

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestHungCredentialRefreshIsRetried(t *testing.T) {
	t.Parallel()
	for name, configure := range map[string]func(*sandbox.Scope) env{
		"web identity": func(s *sandbox.Scope) env {
			tokenFile := filepath.Join(s.T.TempDir(), "token")
			s.RequireNoError(os.WriteFile(tokenFile, []byte("token"), 0o600))
			s.AWS.InjectFault(fakeaws.Fault{Action: fakeaws.AssumeRoleWithWebIdentity, Delay: fakeaws.Forever, Times: 1})
			return env{"AWS_ROLE_ARN": "arn:aws:iam::" + fakeaws.AccountID + ":role/spotdrain", "AWS_WEB_IDENTITY_TOKEN_FILE": tokenFile}
		},
		"pod identity": func(s *sandbox.Scope) env {
			var requestCount atomic.Int32
			return env{"AWS_SHARED_CREDENTIALS_FILE": "", "AWS_CONTAINER_CREDENTIALS_FULL_URI": s.StartHTTPServer(func(w http.ResponseWriter, r *http.Request) {
				if requestCount.Add(1) == 1 {
					<-r.Context().Done()
					return
				}
				_, _ = fmt.Fprintf(w, `{"AccessKeyId":"id","SecretAccessKey":"key","Token":"token","Expiration":%q}`, time.Now().Add(6*time.Hour).Format(time.RFC3339))
			})}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			node, d := s.AddNode(), s.NewDaemon(sandbox.DaemonConfig{Env: configure(s)})
			s.RequireNoError(d.Start())

			node.Interrupt()

			s.WaitForCordon(node)
		})
	}
}

func TestLeaderKeepsItsLeaseIfOneRenewalHangs(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	proxy := s.NewProxy()
	d := s.StartLeader(sandbox.DaemonConfig{Proxy: proxy})

	isRenewal, startedAt := sandbox.MatchRequest("update", "leases"), time.Now()
	proxy.InjectFault(sandbox.Fault{Match: isRenewal, Delay: sandbox.Forever, Times: 1})

	s.WaitUntil("three more renewals succeed", func() bool {
		return proxy.CountRequests(func(r sandbox.Request) bool {
			return isRenewal(r) && r.Status == http.StatusOK && r.Time.After(startedAt)
		}) >= 3
	})
	if lines := d.FindLogLines("stepped down"); len(lines) > 0 {
		t.Errorf("the leader lost its lease: %q", lines)
	}
}
