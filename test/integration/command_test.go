package integration

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// syncBuffer collects a process's output and can be read while the process runs.
type syncBuffer struct {
	mu     sync.Mutex // guards buffer
	buffer strings.Builder
}

func (o *syncBuffer) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *syncBuffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// operatorCommand is one run of the binary from an administrator's terminal.
type operatorCommand struct {
	*exec.Cmd
	scope          *sandbox.Scope
	stdout, stderr syncBuffer
}

// newCommand prepares a command whose environment selects the scope's queue and
// Nodes.
func newCommand(s *sandbox.Scope, args ...string) *operatorCommand {
	s.T.Helper()
	binary := s.Must(sandbox.BuildDaemon(s.T.Context(), os.Stderr))
	ctx, cancel := context.WithTimeout(s.T.Context(), 2*sandbox.WaitTimeout)
	s.T.Cleanup(cancel)
	c := &operatorCommand{Cmd: exec.CommandContext(ctx, binary, args...), scope: s}
	c.Stdout, c.Stderr = &c.stdout, &c.stderr
	c.Env = []string{
		"HOME=" + s.T.TempDir(), "KUBECONFIG=" + s.Sandbox.Kubeconfig, "NODE_SELECTOR=" + s.GetNodeSelector(),
		"QUEUE_URL=" + s.Queue.URL, "AWS_ENDPOINT=" + s.AWS.URL, "AWS_REGION=" + fakeaws.Region,
		"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
	}
	return c
}

// requireExitCode starts the command if necessary, waits for it, and fails the
// test unless it exits with code.
func (c *operatorCommand) requireExitCode(code int) *operatorCommand {
	c.scope.T.Helper()
	finish := c.Run
	if c.Process != nil {
		finish = c.Wait
	}
	err := finish()
	if _, isExitError := errors.AsType[*exec.ExitError](err); err != nil && !isExitError {
		c.scope.T.Fatal(err)
	}
	c.scope.T.Logf("spotdrain %s\n%s%s", strings.Join(c.Args[1:], " "), &c.stdout, &c.stderr)
	if actual := c.ProcessState.ExitCode(); actual != code {
		c.scope.T.Fatalf("the exit code is %d, expected %d", actual, code)
	}
	return c
}

// getText returns the standard output with its line breaks undone.
func (c *operatorCommand) getText() string {
	return strings.Join(strings.Fields(c.stdout.String()), " ")
}

func (c *operatorCommand) assertFitsTerminal() {
	c.scope.T.Helper()
	for line := range strings.Lines(c.stdout.String()) {
		if utf8.RuneCountInString(strings.TrimSuffix(line, "\n")) > 80 || strings.Contains(line, " 1 pods") {
			c.scope.T.Errorf("the line %q is over 80 columns, or has a wrong plural", line)
		}
	}
}

func (c *operatorCommand) decodeOutput(result any) {
	c.scope.T.Helper()
	if err := json.Unmarshal([]byte(c.stdout.String()), result); err != nil {
		c.scope.T.Fatalf("the output is not JSON: %v", err)
	}
}

// newKubeconfigFlags writes a kubeconfig and returns the flags that route a
// command through proxy. The context that they name is not the file's current
// one.
func newKubeconfigFlags(s *sandbox.Scope, proxy *sandbox.Proxy) []string {
	s.T.Helper()
	path := filepath.Join(s.T.TempDir(), "kubeconfig")
	s.RequireNoError(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"proxy": {Server: proxy.URL, CertificateAuthorityData: s.Sandbox.Config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"admin": {Token: s.Sandbox.Config.BearerToken}},
		Contexts:  map[string]*clientcmdapi.Context{"proxied": {Cluster: "proxy", AuthInfo: "admin"}},
	}, path))
	return []string{"--kubeconfig", path, "--context", "proxied"}
}

func TestCommandsExitWithCodeOneAndAnErrorMessageOnFailure(t *testing.T) {
	t.Parallel()
	s := sandbox.NewScope(t)
	for _, tc := range []struct {
		args     []string
		expected string
	}{
		{[]string{"check", "--context", "elsewhere"}, "elsewhere"},
		{[]string{"check", "--workers", "0"}, "WORKERS"},
		{[]string{"status", "--kubeconfig", filepath.Join(t.TempDir(), "absent")}, "absent"},
		{[]string{"status", "-o", "yaml"}, "json"},
		{[]string{"status", "no-such-node"}, "no-such-node"},
		{[]string{"drill"}, "node"},
		{[]string{"drill", "--yes", s.AddNode().Name, "no-such-node"}, "no-such-node"},
		{[]string{"drill", "--yes", "--queue-url", s.Queue.URL + "-absent", s.AddNode().Name}, "does not exist"},
		{[]string{"reset", "--dry-run", "--context", "elsewhere"}, "elsewhere"},
	} {
		run := newCommand(s, tc.args...).requireExitCode(1)
		s.AssertContains("stderr", run.stderr.String(), tc.expected)
		if run.stdout.String() != "" || s.Queue.Len() > 0 {
			t.Errorf("%v printed a result or sent a message", tc.args)
		}
	}
}
