package faults

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

func TestUnusableQueueExitsWithTheCauseAndTheRemedy(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name       string
		breakQueue func(*sandbox.Scope)
		expected   []string
	}{
		{"missing queue", func(s *sandbox.Scope) { s.Queue = &fakeaws.Queue{URL: s.Queue.URL + "-typo"} }, []string{"notices-typo", "does not exist", "QUEUE_URL"}},
		{"bad credentials", func(s *sandbox.Scope) {
			s.AWS.InjectFault(fakeaws.Fault{Error: &fakeaws.Error{Status: http.StatusForbidden, Code: "InvalidClientTokenId", Message: "The token is invalid."}})
		}, []string{"credentials", "access key", "role"}},
		{"no permission", func(s *sandbox.Scope) { s.AWS.AllowOnly() }, []string{"allow sqs:ReceiveMessage", "/notices"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			test.breakQueue(s)
			if line := runUntilFatalError(s, sandbox.DaemonConfig{}); !sandbox.ContainsAll(line, test.expected...) {
				t.Errorf("the error is %q, expected it to contain %q", line, test.expected)
			}
		})
	}
}

// A sidecar or an agent may provide credentials later, so the daemon does not exit.
func TestAbsentCredentialsAreReportedOnce(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	d := s.NewDaemon(sandbox.DaemonConfig{Env: env{"AWS_SHARED_CREDENTIALS_FILE": filepath.Join(t.TempDir(), "absent")}})
	s.RequireNoError(d.Start())

	countReports := func() int { return len(d.FindLogLines("no AWS credentials", "role")) }
	s.WaitUntil("the log names the cause and the remedy", func() bool { return countReports() > 0 })
	s.AssertHoldsFor(sandbox.ObservationPeriod, "the daemon is not ready and does not repeat the error", func() bool { return countReports() == 1 && d.Probe(t.Context(), "/readyz") != nil })
}

func TestMissingRequiredPermissionIsNamedAtStart(t *testing.T) {
	t.Parallel()
	for _, permission := range []string{
		"list nodes", "watch nodes", "patch nodes", "list pods", "watch pods", "create pods/eviction",
		"list poddisruptionbudgets", "watch poddisruptionbudgets", "get daemonsets",
	} {
		t.Run(permission, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			account := s.NewAccount(sandbox.Permissions{Revoked: []string{permission}})
			if line := runUntilFatalError(s, sandbox.DaemonConfig{Account: account}); !sandbox.ContainsAll(line, permission, "ClusterRole") {
				t.Errorf("the error is %q, expected the permission and the remedy", line)
			}
		})
	}
}

// drainSingleReplica drains a Node through a hook. Its pod is one that would be
// replaced first, so the drain uses nearly every permission.
func drainSingleReplica(s *sandbox.Scope, config sandbox.DaemonConfig) (*sandbox.Daemon, *sandbox.Node, fakeaws.Hook) {
	s.T.Helper()
	node := s.AddNode()
	s.AddDeployment(sandbox.NewDeployment("web", 1, fastStart, fastStop))
	s.AddNode()
	d := s.StartLeader(config)
	hook := node.StartHook(fakeaws.Hook{})
	s.WaitUntil("the Node is drained", node.IsDrained)
	return d, node, hook
}

func TestMissingOptionalPermissionIsLoggedWithItsEffectAndTheNodeDrains(t *testing.T) {
	t.Parallel()
	for permission, effect := range map[string]string{
		"create events":              "Events",
		"patch nodes/status":         "condition",
		"patch pods":                 "replacements",
		"get replicasets":            "replacements",
		"get deployments":            "replacements",
		"get namespaces":             "replacements",
		"list services":              "replacements",
		"get persistentvolumeclaims": "claim",
		"delete pods":                "on-deadline",
		"list volumeattachments":     "volumes",
		"get leases":                 "run only one",
		"create leases":              "run only one",
		"update leases":              "run only one",
	} {
		t.Run(permission, func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			d, node, hook := drainSingleReplica(s, sandbox.DaemonConfig{Account: s.NewAccount(sandbox.Permissions{Revoked: []string{permission}})})

			waitForHookAfterPodsStop(s, node, hook, fastStopDelay)
			if lines := d.FindLogLines(permission, effect); len(lines) != 1 {
				t.Errorf("%d log lines name the permission and %q, expected 1", len(lines), effect)
			}
		})
	}
}

func TestMissingIAMActionIsNamedAndTheNodeDrains(t *testing.T) {
	t.Parallel()
	for denied, allowed := range map[fakeaws.Action][]fakeaws.Action{
		fakeaws.DescribeInstances:       {fakeaws.DeleteMessage, fakeaws.CompleteLifecycleAction},
		fakeaws.DeleteMessage:           {fakeaws.DescribeInstances, fakeaws.CompleteLifecycleAction},
		fakeaws.CompleteLifecycleAction: {fakeaws.DescribeInstances, fakeaws.DeleteMessage},
	} {
		t.Run(string(denied), func(t *testing.T) {
			t.Parallel()
			s := sandbox.NewScope(t)
			s.AWS.AllowOnly(append(allowed, fakeaws.ReceiveMessage)...)
			d, _, _ := drainSingleReplica(s, sandbox.DaemonConfig{})

			countReports := func() int { return len(d.FindLogLines("allow " + string(denied))) }
			s.WaitUntil("the log names the action", func() bool { return countReports() > 0 })
			s.AssertHoldsFor(sandbox.ObservationPeriod, "the daemon keeps running and does not repeat the error", func() bool { return countReports() == 1 && d.IsRunning() })
		})
	}
}

func TestRegionComesFromTheQueueURL(t *testing.T) {
	t.Parallel()
	const region = "eu-west-2"
	s := sandbox.NewScope(t)
	var metadataRequestCount, wrongRegionCount atomic.Int64
	metadataURL := s.StartHTTPServer(func(http.ResponseWriter, *http.Request) { metadataRequestCount.Add(1) })
	awsProxy := httputil.NewSingleHostReverseProxy(s.Must(url.Parse(s.AWS.URL)))
	awsProxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {} // Long polls end with the daemon.
	endpoint := s.StartHTTPServer(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), "/"+region+"/") {
			wrongRegionCount.Add(1)
		}
		awsProxy.ServeHTTP(w, r)
	})

	_, node, hook := drainSingleReplica(s, sandbox.DaemonConfig{
		AWSEndpoint: endpoint, QueueURL: endpoint + "/queue/" + region + "/" + fakeaws.AccountID + "/notices",
		Env: env{"AWS_REGION": "", "INSTANCE_METADATA_URL": metadataURL, "AWS_EC2_METADATA_SERVICE_ENDPOINT": metadataURL},
	})

	waitForHookAfterPodsStop(s, node, hook, fastStopDelay)
	if metadataRequestCount.Load() > 0 || wrongRegionCount.Load() > 0 {
		t.Errorf("the daemon made %d metadata requests and signed %d calls for another region, expected 0 of each", metadataRequestCount.Load(), wrongRegionCount.Load())
	}
}
