package install

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	repositoryDir = "../.."
	manifestsDir  = repositoryDir + "/manifests"
)

// awsEnv keeps a program from looking for real credentials.
var awsEnv = []string{"AWS_EC2_METADATA_DISABLED=true", "AWS_DEFAULT_REGION=us-east-1", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test"}

// newCommand returns a command with a timeout of three minutes. See
// sandbox.RequireProgram for a program that is not on PATH.
func newCommand(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	sandbox.RequireProgram(t, name)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, name, args...)
}

// runCommand runs cmd, which must succeed, and returns its standard output.
func runCommand(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return out
}

// startServer runs cmd until the test ends, and returns once url returns status 200.
func startServer(s *sandbox.Scope, cmd *exec.Cmd, url string) {
	t := s.T
	t.Helper()
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	s.RequireNoError(cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test has killed it.
		if t.Failed() {
			t.Logf("%s:\n%s", cmd, &log)
		}
	})
	s.WaitUntil(url+" returns status 200", func() bool { return checkHTTPStatus(url) == nil })
}

func checkHTTPStatus(url string) error {
	client := http.Client{Timeout: 5 * time.Second}
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	if err := resp.Body.Close(); err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, resp.Status)
	}
	return nil
}

func findFreePort(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	requireNoError(t, l.Close())
	return fmt.Sprint(l.Addr().(*net.TCPAddr).Port)
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	requireNoError(t, err)
	return data
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
