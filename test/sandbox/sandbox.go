// Package sandbox runs spotdrain against a real Kubernetes control plane on
// loopback, with simulated kubelets. It needs only Go: etcd and the Kubernetes
// servers are built from their modules into the repository's bin directory.
//
// A Sandbox is one cluster. Its Recorder records the lifecycle of each pod and
// Node, and its Daemons are processes of the real binary. The tests of a package
// share one Sandbox, and each works in its own Scope:
//
//	func TestMain(m *testing.M) { sandbox.RunTests(m) }
//
//	func TestSpotNoticeEvictsPods(t *testing.T) {
//		t.Parallel()
//		s := sandbox.NewScope(t)
//		node, pod := s.AddNodeWithPod()
//		s.StartDaemon(sandbox.DaemonConfig{})
//
//		node.Interrupt()
//
//		s.WaitForEviction(pod)
//	}
//
// Methods of Scope and Node fail the test on an error. Methods of Sandbox, Daemon
// and Proxy return it, so programs can use them too. A helper that only one
// package needs is a function there whose first parameter is the Scope.
//
// Three environment variables change what runs:
//
//	KUBEBUILDER_ASSETS  a directory with kube-apiserver, kube-controller-manager
//	                    and kube-scheduler to use instead of the built ones
//	SPOTDRAIN_BINARY    a daemon to use instead of building cmd/spotdrain
//	SANDBOX_KEEP        if not empty, the state directory and its logs are kept
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Options configure a Sandbox.
type Options struct {
	// Controllers adds the controller manager and the scheduler.
	Controllers bool
	// Progress receives progress messages during slow builds. The default is standard
	// error.
	Progress io.Writer
}

// Sandbox is a running cluster.
type Sandbox struct {
	// Config and Client belong to an administrator with no rate limit.
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig is the path of the administrator's kubeconfig.
	Kubeconfig string
	// Recorder records the lifecycle of every pod and Node.
	Recorder *Recorder

	dir          string
	progress     io.Writer
	controlPlane *controlPlane
	kubelets     *kubelets

	mu       sync.Mutex // guards cleanups
	cleanups []func() error
}

// Start builds the control plane if it is out of date, starts it and waits until
// it is ready. ctx bounds only the start. If this process exits without calling
// Stop, its children are killed and the state directory is removed.
func Start(ctx context.Context, opts Options) (*Sandbox, error) {
	sb := &Sandbox{progress: opts.Progress}
	if sb.progress == nil {
		sb.progress = os.Stderr
	}
	if err := sb.start(ctx, opts); err != nil {
		return nil, errors.Join(err, sb.Stop())
	}
	return sb, nil
}

func (sb *Sandbox) start(ctx context.Context, opts Options) error {
	if err := sb.createStateDir(); err != nil {
		return err
	}
	if err := sb.startControlPlane(ctx); err != nil {
		return err
	}
	if opts.Controllers {
		if err := sb.StartControllers(ctx); err != nil {
			return err
		}
	}
	return sb.startInformers(ctx)
}

// Stop kills every process of the sandbox and removes its state.
func (sb *Sandbox) Stop() error {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	var errs []error
	for _, v := range slices.Backward(sb.cleanups) {
		errs = append(errs, v())
	}
	sb.cleanups = nil
	return errors.Join(errs...)
}

func (sb *Sandbox) addCleanup(cleanup func() error) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.cleanups = append(sb.cleanups, cleanup)
}

func (sb *Sandbox) createStateDir() (err error) {
	if sb.dir, err = os.MkdirTemp("", "spotdrain-sandbox-"); err != nil {
		return err
	}
	if os.Getenv("SANDBOX_KEEP") != "" {
		_, err := fmt.Fprintln(sb.progress, "sandbox state is kept in", sb.dir)
		return err
	}
	sb.addCleanup(func() error { return os.RemoveAll(sb.dir) })
	// The sleep gives the other watchdogs time to kill the child processes.
	disarm, err := startWatchdog("sh", "-c", `sleep 1; rm -rf "$0"`, sb.dir)
	if err != nil {
		return err
	}
	sb.addCleanup(disarm)
	return nil
}

// startInformers starts the recorder and the kubelets, which share their watches.
func (sb *Sandbox) startInformers(ctx context.Context) error {
	factory := informers.NewSharedInformerFactoryWithOptions(sb.Client, 0, informers.WithTransform(stripUnusedFields))
	sb.Recorder = newRecorder()
	sb.kubelets = newKubelets(sb.Client, sb.Recorder)
	if err := sb.Recorder.addEventHandlers(factory, sb.kubelets.enqueue); err != nil {
		return err
	}
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	wg.Go(func() { sb.kubelets.run(running) })
	factory.Start(running.Done())
	sb.addCleanup(func() error {
		cancel()
		wg.Wait()
		factory.Shutdown()
		return nil
	})
	factory.WaitForCacheSync(ctx.Done())
	return ctx.Err()
}

func newClientConfig(host string, ca []byte, token string) *rest.Config {
	return &rest.Config{
		Host:               host,
		BearerToken:        token,
		CAData:             ca,
		ContentType:        runtime.ContentTypeProtobuf,
		QPS:                -1,
		DisableCompression: true,
		WarningHandler:     rest.NoWarnings{},
	}
}
