package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// hyperShiftEnv is the environment that HyperShift sets for its termination
// handler. NODE_NAME and NAMESPACE refer to the management cluster, so neither
// exists in the sandbox.
var hyperShiftEnv = map[string]string{
	"NODE_NAME":                         "management-node",
	"NAMESPACE":                         "clusters-guest",
	"AWS_REGION":                        fakeaws.Region,
	"ENABLE_SQS_TERMINATION_DRAINING":   "true",
	"ENABLE_SPOT_INTERRUPTION_DRAINING": "true",
	"ENABLE_SCHEDULED_EVENT_DRAINING":   "true",
	"ENABLE_REBALANCE_MONITORING":       "true",
	"ENABLE_REBALANCE_DRAINING":         "true",
	"ENABLE_KUBERNETES_EVENTS":          "true",
	"TAINT_NODE":                        "true",
	"DELETE_SQS_MSG_IF_NODE_NOT_FOUND":  "false",
	"DRY_RUN":                           "false",
	"CORDON_ONLY":                       "false",
	"EXCLUDE_FROM_LOAD_BALANCERS":       "false",
	"WORKERS":                           "20",
	"LOG_LEVEL":                         "info",
	"METADATA_TRIES":                    "3",
	"WEBHOOK_URL":                       "",
}

// Env holds environment variables by name.
type Env = map[string]string

// DaemonConfig configures a Daemon. A Scope fills in Account, AWSEndpoint and
// QueueURL, so the zero value is valid there.
type DaemonConfig struct {
	// Binary is the path of the executable. The default is the result of BuildDaemon.
	Binary string
	Args   []string
	// Env overrides HyperShift's variables and the sandbox's. An empty value
	// removes the variable. Nothing is inherited from this process.
	Env Env
	// JSONLogging sets JSON_LOGGING, which Scope.FindLogEntries requires.
	JSONLogging bool

	Account     *Account
	AWSEndpoint string
	QueueURL    string

	// Proxy, if set, carries the daemon's requests to the API server.
	Proxy *Proxy
	// InCluster runs the daemon as in a pod instead of with a kubeconfig: with a
	// read-only root, and with token and ca.crt in ServiceAccountDir. It requires
	// Linux with user namespaces; see CheckInClusterSupport.
	InCluster bool
	// WebIdentity provides AWS credentials as HyperShift does, through a role and
	// WebIdentityTokenFile. It requires InCluster.
	WebIdentity bool
}

// Daemon is one replica. It can be started again after it has exited.
type Daemon struct {
	config                  DaemonConfig
	dir                     string
	env                     map[string]string
	probesPort, metricsPort string
	current                 atomic.Pointer[daemonRun]
}

type daemonRun struct {
	*process
	podName string
}

// NewDaemon prepares a daemon and its files, but does not start it.
func (sb *Sandbox) NewDaemon(ctx context.Context, config DaemonConfig) (_ *Daemon, err error) {
	if config.Account == nil || config.AWSEndpoint == "" {
		return nil, errors.New("a daemon needs an account and an AWS endpoint")
	}
	if config.Binary == "" {
		if config.Binary, err = BuildDaemon(ctx, sb.progress); err != nil {
			return nil, err
		}
	}
	d := &Daemon{config: config}
	if d.dir, err = os.MkdirTemp(sb.dir, "daemon-"); err != nil {
		return nil, err
	}
	var closedPort string
	if err := allocatePorts(&d.probesPort, &d.metricsPort, &closedPort); err != nil {
		return nil, err
	}
	aws, err := url.Parse(config.AWSEndpoint)
	if err != nil {
		return nil, fmt.Errorf("parse the AWS endpoint: %w", err)
	}
	d.env = maps.Clone(hyperShiftEnv)
	maps.Copy(d.env, map[string]string{
		"HOME":                        d.dir,
		"JSON_LOGGING":                strconv.FormatBool(config.JSONLogging),
		"QUEUE_URL":                   config.QueueURL,
		"AWS_ENDPOINT":                config.AWSEndpoint,
		"AWS_ENDPOINT_URL":            config.AWSEndpoint,
		"AWS_SHARED_CREDENTIALS_FILE": filepath.Join(d.dir, "aws-credentials"),
		"AWS_EC2_METADATA_DISABLED":   "true",
		"INSTANCE_METADATA_URL":       config.AWSEndpoint,
		"BIND_ADDRESS":                loopback,
		"ENABLE_PROBES_SERVER":        "true",
		"PROBES_SERVER_PORT":          d.probesPort,
		"PROMETHEUS_SERVER_PORT":      d.metricsPort,

		// The SDK builds its credentials' STS client before it reads AWS_ENDPOINT_URL.
		"AWS_ENDPOINT_URL_STS": config.AWSEndpoint,
		// Go sends every non-loopback request to these proxies. Their port is closed, so
		// no request can leave the host.
		"HTTP_PROXY":  formatLoopbackURL("http", closedPort),
		"HTTPS_PROXY": formatLoopbackURL("http", closedPort),
		"NO_PROXY":    aws.Host,
	})
	if err := d.writeCredentials(); err != nil {
		return nil, fmt.Errorf("write the daemon's credentials: %w", err)
	}
	maps.Copy(d.env, config.Env)
	sb.addCleanup(d.Kill)
	return d, nil
}

func (d *Daemon) writeCredentials() error {
	profile := "aws_access_key_id = sandbox\naws_secret_access_key = sandbox\n"
	if d.config.WebIdentity {
		profile = fmt.Sprintf("role_arn = arn:aws:iam::%s:role/node-pool\nsts_regional_endpoints = regional\nweb_identity_token_file = %s\n",
			fakeaws.AccountID, WebIdentityTokenFile)
	}
	if err := writeFile(d.env["AWS_SHARED_CREDENTIALS_FILE"], []byte("[default]\n"+profile)); err != nil {
		return err
	}
	api := rest.CopyConfig(d.config.Account.Config)
	if d.config.Proxy != nil {
		api.Host = d.config.Proxy.URL
	}
	if d.config.InCluster {
		return d.writePodFiles(api)
	}
	d.env["KUBECONFIG"] = filepath.Join(d.dir, "kubeconfig")
	return writeKubeconfig(d.env["KUBECONFIG"], api, d.config.Account.Namespace)
}

// Start starts a process, with a new POD_NAME unless Env sets one. It does not
// wait; see WaitForReady.
func (d *Daemon) Start() error {
	if d.IsRunning() {
		return errors.New("the daemon is already running")
	}
	env := map[string]string{"POD_NAME": "spotdrain-" + rand.String(5)}
	maps.Copy(env, d.env)
	cmd := exec.Command(d.config.Binary, d.config.Args...)
	if d.config.InCluster {
		cmd = newPodCommand(d.GetHostPath(podRunDir), cmd.Args...)
	}
	for name, value := range env {
		if override, ok := d.config.Env[name]; !ok || override != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	p, err := startProcess(cmd, filepath.Join(d.dir, "log"))
	if err != nil {
		return fmt.Errorf("start the daemon: %w", err)
	}
	d.current.Store(&daemonRun{p, env["POD_NAME"]})
	return nil
}

// IsRunning reports whether a process has started and not exited.
func (d *Daemon) IsRunning() bool {
	run := d.current.Load()
	return run != nil && !run.hasExited()
}

// GetPodName returns the latest process's POD_NAME.
func (d *Daemon) GetPodName() string { return d.current.Load().podName }

// GetPID returns the latest process's ID.
func (d *Daemon) GetPID() int { return d.current.Load().cmd.Process.Pid }

// GetLogs returns the output of all the daemon's processes so far.
func (d *Daemon) GetLogs() string {
	if run := d.current.Load(); run != nil {
		return string(run.readOutput())
	}
	return ""
}

// WaitForExit waits for the process to exit. Its exit code is -1 if a signal ended it.
func (d *Daemon) WaitForExit(ctx context.Context) (exitCode int, err error) {
	run := d.current.Load()
	select {
	case <-run.done:
		return run.cmd.ProcessState.ExitCode(), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("wait for the daemon to exit: %w", ctx.Err())
	}
}

// Stop sends SIGTERM and waits. An exit code other than 0 is an error.
func (d *Daemon) Stop(ctx context.Context) error {
	run := d.current.Load()
	if err := run.signal(syscall.SIGTERM); err != nil {
		return err
	}
	code, err := d.WaitForExit(ctx)
	if code != 0 {
		return fmt.Errorf("daemon: %w", run.newExitError())
	}
	return err
}

// Kill sends SIGKILL, if a process is running, and waits.
func (d *Daemon) Kill() error {
	if run := d.current.Load(); run != nil {
		return run.kill()
	}
	return nil
}

// Restart kills the process, starts another and waits until it is ready. For a
// clean restart, call Stop first.
func (d *Daemon) Restart(ctx context.Context) error {
	if err := d.Kill(); err != nil {
		return err
	}
	if err := d.Start(); err != nil {
		return err
	}
	return d.WaitForReady(ctx)
}

// Pause suspends the process with SIGSTOP.
func (d *Daemon) Pause() error { return d.current.Load().signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (d *Daemon) Resume() error { return d.current.Load().signal(syscall.SIGCONT) }
