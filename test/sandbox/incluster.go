package sandbox

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"

	"k8s.io/client-go/rest"
)

const podRunDir = "/var/run"

// Paths as an in-cluster daemon sees them.
const (
	ServiceAccountDir    = podRunDir + "/secrets/kubernetes.io/serviceaccount"
	TokenFile            = ServiceAccountDir + "/token"
	CAFile               = ServiceAccountDir + "/ca.crt"
	NamespaceFile        = ServiceAccountDir + "/namespace"
	WebIdentityTokenFile = podRunDir + "/secrets/openshift/serviceaccount/token"
)

// GetHostPath returns the host path of podPath, a file under an in-cluster
// daemon's /var/run. NewDaemon writes the files above except, like HyperShift,
// NamespaceFile. A test may write, truncate or remove them before or after Start.
func (d *Daemon) GetHostPath(podPath string) string {
	return filepath.Join(d.dir, podPath)
}

// CheckInClusterSupport returns an error if the host cannot run a daemon with
// DaemonConfig.InCluster.
func CheckInClusterSupport() error {
	if output, err := newPodCommand(os.TempDir(), "true").CombinedOutput(); err != nil {
		return fmt.Errorf("running as in a pod needs Linux with unprivileged user namespaces: %w: %s", err, output)
	}
	return nil
}

func (d *Daemon) writePodFiles(api *rest.Config) error {
	server, err := url.Parse(api.Host)
	if err != nil {
		return err
	}
	d.env["KUBERNETES_SERVICE_HOST"], d.env["KUBERNETES_SERVICE_PORT"] = server.Hostname(), server.Port()
	d.env["PATH"] = os.Getenv("PATH") // to find mount
	return errors.Join(
		writeFile(d.GetHostPath(TokenFile), []byte(api.BearerToken)),
		writeFile(d.GetHostPath(CAFile), api.CAData),
		writeFile(d.GetHostPath(WebIdentityTokenFile), []byte("web-identity-token")),
	)
}

// newPodCommand returns a Cmd that runs command in private user and mount
// namespaces, with runDir as its /var/run and a read-only root. Each step execs
// the next, so the process ID is that of command.
func newPodCommand(runDir string, command ...string) *exec.Cmd {
	const script = `mount -n --bind "$0" ` + podRunDir + ` && mount -n -o remount,bind,ro / && exec "$@"`
	return exec.Command("unshare", append([]string{"--user", "--map-root-user", "--mount", "sh", "-c", script, runDir}, command...)...)
}
