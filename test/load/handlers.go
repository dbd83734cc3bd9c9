package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

// The names of the handlers.
const (
	FloorName     = "floor"
	BaselineName  = "baseline"
	SpotdrainName = "spotdrain"
	PeerName      = "peer"
)

// peerStartupDelay is how long to wait for a peer to start. NTH's probe is
// disabled, because it succeeds before NTH polls and listens on every interface.
const peerStartupDelay = 3 * time.Second

// peerRules are what NTH's chart grants and spotdrain's manifest does not.
var peerRules = []rbacv1.PolicyRule{
	{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get", "update"}},
	{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}},
	{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"patch"}},
}

// handler is a termination handler to measure.
type handler struct {
	name        string
	binary      string // empty for spotdrain's
	env         map[string]string
	cpuLimit    Millicores
	permissions sandbox.Permissions
}

func (o Options) listHandlers() []handler {
	var handlers []handler
	if !o.SkipFloor && !o.hasControllers() && o.Workload != Idle {
		handlers = append(handlers, handler{name: FloorName})
	}
	if o.Workload == Floor {
		return handlers
	}
	env := map[string]string{"WORKERS": strconv.Itoa(o.Workers)}
	maps.Copy(env, o.Env)
	if o.Baseline != "" {
		handlers = append(handlers, handler{name: BaselineName, binary: o.Baseline, env: env, cpuLimit: o.CPULimit})
	}
	if !o.SkipDaemon {
		handlers = append(handlers, handler{name: SpotdrainName, env: env, cpuLimit: o.CPULimit})
	}
	for _, variant := range o.Variants {
		overrides, _ := parseVariant(variant) // Validate reports the error
		variantEnv := maps.Clone(env)
		maps.Copy(variantEnv, overrides)
		handlers = append(handlers, handler{name: variant, env: variantEnv, cpuLimit: o.CPULimit})
	}
	if o.Peer != "" {
		env := map[string]string{"ENABLE_PROBES_SERVER": ""}
		maps.Copy(env, o.PeerEnv)
		handlers = append(handlers, handler{
			name: PeerName, binary: o.Peer, env: env,
			cpuLimit: *cmp.Or(o.PeerCPULimit, &o.CPULimit), permissions: sandbox.Permissions{Extra: peerRules},
		})
	}
	return handlers
}

// parseVariant returns the variables in the value of a --variant flag.
func parseVariant(variant string) (map[string]string, error) {
	env := map[string]string{}
	for assignment := range strings.FieldsSeq(variant) {
		name, value, ok := strings.Cut(assignment, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("--variant=%q: %q is not NAME=VALUE", variant, assignment)
		}
		env[name] = value
	}
	if len(env) == 0 {
		return nil, errors.New("--variant needs at least one NAME=VALUE")
	}
	return env, nil
}

// daemon is a handler's process.
type daemon struct {
	*sandbox.Daemon
	stopThrottling func() error
	readyDuration  time.Duration // zero for a peer
	lastUsage      usage
}

// usage is the resources that a process has consumed since it started.
type usage struct {
	cpu     time.Duration
	peakRSS uint64 // bytes
	fileRSS uint64 // bytes of files that are resident now
}

func (t *trial) startDaemon(ctx context.Context) (*daemon, error) {
	h := t.handler
	env := map[string]string{}
	if h.cpuLimit > 0 && h.name == PeerName {
		// The Go runtime's default in a container with this limit. spotdrain sets its own.
		env["GOMAXPROCS"] = strconv.Itoa(max(2, int(h.cpuLimit+999)/1000))
	}
	if t.opts.Workload == Agents {
		maps.Copy(env, sandbox.AgentsOnlyEnv())
	}
	maps.Copy(env, h.env)
	process, err := t.sb.NewDaemon(ctx, sandbox.DaemonConfig{
		Binary: t.binary, Env: env, InCluster: h.name == PeerName,
		Account: t.account, Proxy: t.proxy, AWSEndpoint: t.aws.getEndpoint(), QueueURL: t.aws.getQueueURL(),
	})
	if err != nil {
		return nil, err
	}
	if err := process.Start(); err != nil {
		return nil, err
	}
	d := &daemon{Daemon: process, stopThrottling: limitCPU(ctx, process, h.cpuLimit)}
	if err := d.waitForStartup(ctx, h.name == PeerName); err != nil {
		return nil, errors.Join(err, d.stop())
	}
	return d, nil
}

func (d *daemon) waitForStartup(ctx context.Context, peer bool) error {
	if peer {
		if err := sleep(ctx, peerStartupDelay); err != nil || d.IsRunning() {
			return err
		}
		return errors.New("the peer exited during startup:\n" + d.GetLogs())
	}
	start := time.Now()
	if err := d.WaitForReady(ctx); err != nil {
		return err
	}
	d.readyDuration = time.Since(start)
	return d.WaitForLeadership(ctx)
}

func (d *daemon) stop() error {
	return errors.Join(d.stopThrottling(), d.Kill())
}

// sampleUsage returns the process's usage: the last one seen if it has exited, and
// zero for the floor or on a system other than Linux.
func (d *daemon) sampleUsage() usage {
	if d == nil {
		return usage{}
	}
	if now, err := readUsage(d.GetPID()); err == nil && d.IsRunning() {
		d.lastUsage = now
	}
	return d.lastUsage
}

// buildProcessReport returns the usage over period, which began at the sample before.
func (d *daemon) buildProcessReport(before usage, period time.Duration) *Process {
	now := d.sampleUsage()
	cpu := (now.cpu - before.cpu).Seconds()
	return &Process{
		ReadySeconds:      d.readyDuration.Seconds(),
		StartUpCPUSeconds: before.cpu.Seconds(),
		CPUSeconds:        cpu,
		MeanMillicores:    1000 * cpu / period.Seconds(),
		PeakMiB:           float64(now.peakRSS) / (1 << 20),
		BinaryMiB:         float64(now.fileRSS) / (1 << 20),
		Exited:            !d.IsRunning(),
		Log:               d.GetLogs(),
	}
}
