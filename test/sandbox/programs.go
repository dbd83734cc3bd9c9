package sandbox

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// RequireProgram skips the test if the program name is not on PATH. If CI is
// "true" it fails the test instead.
func RequireProgram(t testing.TB, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skipf("this test needs %s on PATH", name)
	}
}

// StartMoto runs moto, a third-party AWS emulator, on loopback until the test
// ends, and returns its URL. conda-forge has it as moto, flask, flask-cors and pyyaml.
func StartMoto(t testing.TB) (url string) {
	t.Helper()
	RequireProgram(t, "moto_server")
	var port string
	if err := allocatePorts(&port); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("moto_server", "--host="+loopback, "--port="+port)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "MOTO_EC2_LOAD_DEFAULT_AMIS=false", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_DEFAULT_REGION=" + fakeaws.Region, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
	}
	url = formatLoopbackURL("http", port)
	startProgram(t, cmd, func(ctx context.Context) error { return discardValue(httpGet(ctx, url+"/moto-api/")) })
	return url
}

// StartMetadataMock runs AWS's amazon-ec2-metadata-mock on loopback until the test ends, and
// returns its URL. It requires IMDSv2, and announces every kind of notice from the start.
func StartMetadataMock(t testing.TB) (url string) {
	t.Helper()
	RequireProgram(t, "ec2-metadata-mock")
	var port string
	if err := allocatePorts(&port); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("ec2-metadata-mock", "--hostname="+loopback, "--port="+port, "--imdsv2")
	cmd.Env = []string{"HOME=" + t.TempDir()}
	startProgram(t, cmd, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(loopback, port))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return formatLoopbackURL("http", port)
}

// startProgram runs cmd until the test ends, and waits until ready succeeds.
func startProgram(t testing.TB, cmd *exec.Cmd, ready func(context.Context) error) {
	t.Helper()
	name := filepath.Base(cmd.Path)
	server, err := startProcess(cmd, filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatalf("start %s: %v", name, err)
	}
	t.Cleanup(func() {
		if err := server.kill(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("log of %s:\n%s", name, server.readOutput())
		}
	})
	if err := waitForServer(t.Context(), name, server, ready); err != nil {
		t.Fatal(err)
	}
}
