package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const startTimeout = 3 * time.Minute

type controlPlane struct {
	binary                      string
	etcdPort, peerPort, apiPort string
	cert, key                   []byte // the API server's; cert includes its CA
	apiServer                   *process
	scheduler, manager          *process // nil until the controllers are started
}

func (sb *Sandbox) startControlPlane(ctx context.Context) (err error) {
	c := &controlPlane{}
	sb.controlPlane = c
	if c.binary, err = buildBinary(ctx, sb.progress, "test/controlplane", "5 to 10 minutes"); err != nil {
		return err
	}
	if err := allocatePorts(&c.etcdPort, &c.peerPort, &c.apiPort); err != nil {
		return err
	}
	if err := sb.writeCredentials(); err != nil {
		return fmt.Errorf("write credentials: %w", err)
	}
	clientURL, peerURL := formatLoopbackURL("http", c.etcdPort), formatLoopbackURL("http", c.peerPort)
	etcd, err := sb.startServer("etcd",
		"--data-dir="+sb.getStatePath("etcd"),
		"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL,
		"--unsafe-no-fsync", "--quota-backend-bytes=8589934592", "--log-level=error")
	if err != nil {
		return err
	}
	if err := sb.StartAPIServer(ctx); err != nil {
		if etcd.hasExited() {
			return fmt.Errorf("etcd: %w", etcd.newExitError())
		}
		return err
	}
	return nil
}

func (sb *Sandbox) writeCredentials() (err error) {
	c := sb.controlPlane
	if c.cert, c.key, err = cert.GenerateSelfSignedCertKey(loopback, nil, []string{"localhost"}); err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	sb.Config = newClientConfig(formatLoopbackURL("https", c.apiPort), c.cert, rand.Text())
	if sb.Client, err = kubernetes.NewForConfig(sb.Config); err != nil {
		return err
	}
	sb.Kubeconfig = sb.getStatePath("kubeconfig")
	return errors.Join(
		writeFile(sb.getStatePath("serving.crt"), c.cert),
		writeFile(sb.getStatePath("serving.key"), c.key),
		writeFile(sb.getStatePath("signing.key"), signingKey),
		writeFile(sb.getStatePath("tokens.csv"), []byte(sb.Config.BearerToken+",admin,admin,system:masters\n")),
		writeKubeconfig(sb.Kubeconfig, sb.Config, metav1.NamespaceDefault),
	)
}

// StartAPIServer starts the API server again after StopAPIServer, at the same
// address and with the same data, and waits until it is ready.
func (sb *Sandbox) StartAPIServer(ctx context.Context) (err error) {
	c := sb.controlPlane
	c.apiServer, err = sb.startServer("kube-apiserver",
		"--etcd-servers="+formatLoopbackURL("http", c.etcdPort),
		"--bind-address="+loopback, "--advertise-address="+loopback, "--secure-port="+c.apiPort,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=172.30.0.0/16",
		"--tls-cert-file="+sb.getStatePath("serving.crt"), "--tls-private-key-file="+sb.getStatePath("serving.key"),
		"--token-auth-file="+sb.getStatePath("tokens.csv"), "--authorization-mode=Node,RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+sb.getStatePath("signing.key"), "--service-account-signing-key-file="+sb.getStatePath("signing.key"),
		"--enable-priority-and-fairness", "--enable-admission-plugins=NodeRestriction",
		// These two plugins depend on controllers that may not be running.
		"--disable-admission-plugins=TaintNodesByCondition,ServiceAccount")
	if err != nil {
		return err
	}
	return waitForServer(ctx, "kube-apiserver", c.apiServer, func(ctx context.Context) error {
		return sb.Client.CoreV1().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

// StopAPIServer kills the API server. That affects every Scope, so a test that
// calls it must not run in parallel with others on the same Sandbox.
func (sb *Sandbox) StopAPIServer() error {
	return sb.controlPlane.apiServer.kill()
}

// RestartAPIServer is StopAPIServer followed by StartAPIServer.
func (sb *Sandbox) RestartAPIServer(ctx context.Context) error {
	if err := sb.StopAPIServer(); err != nil {
		return err
	}
	return sb.StartAPIServer(ctx)
}

func (sb *Sandbox) startServer(name string, args ...string) (*process, error) {
	cmd := exec.Command(sb.controlPlane.binary, append([]string{name}, args...)...)
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" && name != "etcd" {
		cmd = exec.Command(filepath.Join(assets, name), args...)
	}
	cmd.Env = []string{"HOME=" + sb.dir}
	p, err := startProcess(cmd, sb.getStatePath(name+".log"))
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	sb.addCleanup(p.kill)
	return p, nil
}

func waitForServer(ctx context.Context, name string, p *process, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := p.waitUntilReady(ctx, ready); err != nil {
		return fmt.Errorf("wait for %s: %w", name, err)
	}
	return nil
}

func (sb *Sandbox) getStatePath(name string) string {
	return filepath.Join(sb.dir, name)
}

func writeKubeconfig(path string, config *rest.Config, namespace string) error {
	const name = "sandbox"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	}, path)
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
