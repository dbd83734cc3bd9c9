// Package load runs workloads on the sandbox and measures, from outside the
// binary, how a termination handler performs. Help describes the workloads.
package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

const (
	// The Recorder keeps the timestamps, so this sets only the display's refresh rate.
	progressInterval = 500 * time.Millisecond
	// warmupDelay lets the load from the setup subside before measuring.
	warmupDelay = 2 * time.Second
)

// Run runs the workload opts.Runs times for each handler, and prints progress.
// With opts.Parallel, progress must be safe for concurrent use.
func Run(ctx context.Context, opts Options, progress io.Writer) (*Report, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	if opts.Peer != "" || opts.Workload == Agents {
		if err := sandbox.CheckInClusterSupport(); err != nil {
			return nil, err
		}
	}
	report := &Report{Options: opts, Date: time.Now(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Cores: runtime.NumCPU()}
	// Handlers alternate, so that drift in the machine's speed affects them equally.
	handlers := opts.listHandlers()
	groupSize := 1
	if opts.Parallel {
		groupSize = len(handlers)
	}
	for run := 1; run <= opts.Runs; run++ {
		for group := range slices.Chunk(handlers, groupSize) {
			if err := report.runTrials(ctx, group, run, progress); err != nil {
				if ctx.Err() != nil {
					return nil, context.Cause(ctx)
				}
				return nil, err
			}
		}
	}
	for _, h := range handlers {
		report.Results = append(report.Results, summarizeRuns(report.getRuns(h.name)))
	}
	return report, nil
}

// runTrials runs the handlers at the same time, and appends their results to r.Runs.
func (r *Report) runTrials(ctx context.Context, handlers []handler, run int, progress io.Writer) (err error) {
	setups := newBarrier(len(handlers))
	trials := make([]*trial, len(handlers))
	for i, h := range handlers {
		t := &trial{opts: r.Options, handler: h, display: newDisplay(progress, h.name, r.Options), setups: setups}
		trials[i] = t
		if h.name == FloorName {
			continue
		}
		// Copy before any trial forks. A child that inherited the open file would
		// make its execution fail with ETXTBSY.
		if t.binary, err = copyBinary(ctx, progress, h.name, h.binary, sandbox.BuildDaemon); err == nil && r.Options.Workload == Agents {
			t.agentBinary, err = copyBinary(ctx, progress, h.name+"-agent", "", sandbox.BuildAgent)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", h.name, err)
		}
	}
	results := make([]Result, len(trials))
	err = forEach(ctx, len(trials), len(trials), func(ctx context.Context, i int) (err error) {
		t := trials[i]
		if r.Options.Runs > 1 {
			t.display.printStep(fmt.Sprintf("run %d of %d", run, r.Options.Runs))
		}
		defer t.display.endLine()
		if results[i], err = t.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", t.handler.name, err)
		}
		results[i].Run = run
		return nil
	})
	if err != nil {
		return err
	}
	r.Kubernetes, r.Runs = trials[0].version, append(r.Runs, results...)
	return nil
}

// trial is one run of one handler, on a cluster of its own.
type trial struct {
	opts        Options
	handler     handler
	display     *display
	binary      string // the copy of the handler's binary; empty for the floor
	agentBinary string // empty outside agents
	// setups delays the measurement until the trials that run in parallel are set
	// up, so that their setup does not compete with it for CPU.
	setups *barrier

	sb      *sandbox.Sandbox
	version string
	aws     awsBackend
	account *sandbox.Account
	proxy   *sandbox.Proxy // nil unless latency is added
	// One of these two drains the nodes, or else the peer in agents does.
	floor  *floor
	daemon *daemon

	start       time.Time // when the first notice is sent
	interrupted []*interruptedNode
	provisioner *provisioner // nil outside full
	// These are nil outside agents.
	agents     map[string]*nodeAgent
	idleAgents *IdleAgents
}

func (t *trial) run(ctx context.Context) (result Result, err error) {
	t.display.printStep("starting the control plane")
	t.sb, err = sandbox.Start(ctx, sandbox.Options{Controllers: t.opts.hasControllers() && t.opts.Workload != Full, Progress: t.display.out})
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, t.sb.Stop()) }()
	if t.aws, err = newAWSBackend(ctx, t.opts); err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, t.aws.close(context.WithoutCancel(ctx))) }()

	t.display.printStep("creating nodes and pods")
	if err := t.prepareCluster(ctx); err != nil {
		return Result{}, err
	}
	if t.handler.name == FloorName {
		if t.floor, err = t.newFloor(ctx); err != nil {
			return Result{}, err
		}
	} else if t.opts.Workload != Agents || t.handler.name != PeerName {
		t.display.printStep("starting the daemon")
		if t.daemon, err = t.startDaemon(ctx); err != nil {
			return Result{}, err
		}
		defer func() { err = errors.Join(err, t.daemon.stop()) }()
	}
	if t.opts.Workload == Agents {
		defer func() { err = errors.Join(err, t.stopAgents()) }()
		if err := t.startAgents(ctx); err != nil {
			return Result{}, err
		}
	}
	if err := t.setups.wait(ctx); err != nil {
		return Result{}, err
	}
	if err := sleep(ctx, warmupDelay); err != nil {
		return Result{}, err
	}
	return t.measureWorkload(ctx)
}

func (t *trial) prepareCluster(ctx context.Context) error {
	version, err := t.sb.Client.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	t.version = version.Major + "." + version.Minor
	for _, name := range []string{appNamespace, bystanderNamespace, agentNamespace, daemonNamespace} {
		if err := t.createNamespace(ctx, name); err != nil {
			return err
		}
	}
	if t.account, err = t.sb.NewAccount(ctx, daemonNamespace, "spotdrain", t.handler.permissions); err != nil {
		return err
	}
	if err := t.createFlowSchema(ctx, flowSchema, t.account); err != nil {
		return err
	}
	if t.opts.Latency > 0 {
		if t.proxy, err = t.sb.NewProxy(); err != nil {
			return err
		}
		t.proxy.InjectFault(sandbox.Fault{Delay: t.opts.Latency})
	}
	switch t.opts.Workload {
	case Budgets, Agents:
		return t.createBudgetsCluster(ctx)
	case Full:
		return t.createFullCluster(ctx)
	default:
		return t.seedCluster(ctx)
	}
}

func (t *trial) measureWorkload(ctx context.Context) (Result, error) {
	requestsBefore, err := t.countRequests(ctx, flowSchema)
	if err != nil {
		return Result{}, err
	}
	// Event times are whole seconds, so start on one to get the full 120 s.
	t.start = time.Now().Add(1500 * time.Millisecond).Truncate(time.Second)
	batches := t.scheduleNotices()
	if err := sleep(ctx, time.Until(t.start)); err != nil {
		return Result{}, err
	}
	before := t.daemon.sampleUsage()

	if err := t.runWorkload(ctx, batches); err != nil {
		return Result{}, err
	}
	requests, err := t.countFinalRequests(ctx)
	if err != nil {
		return Result{}, err
	}

	result := t.computeResult()
	result.Requests, result.IdleAgents = requests-requestsBefore, t.idleAgents
	if t.daemon != nil {
		result.Process = t.daemon.buildProcessReport(before, time.Since(t.start))
	}
	if t.daemon == nil || t.handler.name == PeerName || result.Process.Exited {
		return result, nil
	}
	if metrics, err := t.daemon.ScrapeMetrics(ctx); err == nil && t.opts.Workload == Full && t.handler.name != BaselineName {
		result.Process.ReportedLoss = new(metrics.Sum("spotdrain_ready_seconds_lost_total"))
	}
	if t.opts.TimeCommands {
		result.Process.CommandSeconds, err = t.timeCommands(ctx)
	}
	return result, err
}

// runWorkload delivers the batches, and prints progress until the workload ends.
func (t *trial) runWorkload(ctx context.Context, batches []noticeBatch) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel(nil)
	background.Go(func() {
		if err := t.deliverNotices(ctx, batches); err != nil {
			cancel(err)
		}
	})

	end := t.start.Add(t.opts.Duration)
	if len(t.interrupted) > 0 {
		end = t.interrupted[len(t.interrupted)-1].getDeadline()
	}
	displayedLimit := end.Sub(t.start) // full can continue past it
	if t.opts.Workload == Full {
		end = t.start.Add(t.opts.getTimeout())
		background.Go(func() {
			if err := t.provisioner.run(ctx); err != nil {
				cancel(err)
			}
		})
	}
	err := wait.PollUntilContextCancel(ctx, progressInterval, true, func(context.Context) (bool, error) {
		t.daemon.sampleUsage()
		p := t.getProgress()
		done := p.isFinished() || time.Now().After(end)
		t.display.printProgress(p, time.Since(t.start), displayedLimit, done)
		return done, nil
	})
	if err != nil {
		return context.Cause(ctx)
	}
	return nil
}

// barrier blocks a fixed number of goroutines until all have called wait.
type barrier struct {
	remaining atomic.Int64
	released  chan struct{}
}

func newBarrier(count int) *barrier {
	b := &barrier{released: make(chan struct{})}
	b.remaining.Store(int64(count))
	return b
}

func (b *barrier) wait(ctx context.Context) error {
	if b.remaining.Add(-1) == 0 {
		close(b.released)
	}
	select {
	case <-b.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
