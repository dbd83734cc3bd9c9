package simulation

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap/zapcore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/spotdrain/spotdrain/pkg/config"
	"github.com/spotdrain/spotdrain/pkg/daemon"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/ingest"
	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/record"
	"github.com/spotdrain/spotdrain/pkg/report"
	"github.com/spotdrain/spotdrain/pkg/termination"
)

const day = 24 * time.Hour

// scenario is what stays the same for the life of a model.
type scenario struct {
	options config.Config
	fifo    bool
	hooks   hookScenario
	// capacity is how many pods fit on a Node, beside its DaemonSet pod.
	capacity int
	// optionalWatches is false to poll ReplicaSets, Deployments and VolumeAttachments.
	optionalWatches bool
	// createInterval is the least time between two pods that ReplicaSets create.
	createInterval time.Duration
	// clusterAPI makes every Node a Machine's, and autoscaler reports a recent scale-up.
	clusterAPI, autoscaler bool
	mutation               mutation
}

// mutation, unless nil, alters each new replica's configuration and clients.
type mutation func(*config.Config, *daemon.Clients)

// newDefaultScenario follows the daemon's, but adds taints and uses few workers.
func newDefaultScenario() scenario {
	policy := record.Policy{RebalanceLapse: 30 * time.Minute, MaintenanceLead: day}
	return scenario{capacity: 10, options: config.Config{
		Ingest: ingest.Options{Workers: 4, Policy: policy, NodeWait: 3 * time.Minute},
		Termination: termination.Options{
			Workers: 4, MaxInFlight: 40, Policy: policy, VoluntaryBudget: intstr.FromString("10%"), VolumeTimeout: 2 * time.Minute, WriteCondition: true,
			Drain: drain.Options{IgnoreDaemonSets: true, DeleteLocalData: true, ReplaceFirst: true, GraceSeconds: -1, WaitTimeout: 2 * time.Minute, EvictionRate: 100},
		},
		Marks:  nodepatch.Options{Owner: "kube-system/spotdrain", TaintEffect: corev1.TaintEffectNoSchedule},
		Events: report.EventOptions{Enabled: true},
	}}
}

// model simulates Kubernetes and AWS. Its methods expect the lock to be held,
// except for runLocked, runAfter and those that wait.
type model struct {
	scenario
	log   logs.Logger
	trace bytes.Buffer

	mu sync.Mutex // Guards the fields below and all that they point to.
	// jitter decides latencies and which requests a fault hits.
	jitter random
	// serial numbers versions, names and messages.
	serial uint64

	instances       []*instance
	apps            []*app
	pods            []*pod
	reconciling     bool
	nextCreateAt    time.Time
	messages        []*message
	deletedMessages map[string]*message // By ID.
	lease           lease
	replicas        []*replica
	leader          *replica
	resyncs         []func() // One for each optional watch.

	// faults holds when each fault ends, faultStarts when it began, and
	// unstableUntil when the last disturbance of any kind ends.
	faults, faultStarts map[fault]time.Time
	unstableUntil       time.Time
	requestCount        int

	// violation is the first violated invariant. It stops the model.
	violation *violation
	stopped   bool
}

// simulate calls run in virtual time, in a model that starts empty.
func simulate(t *testing.T, c scenario, seed uint64, run func(*testing.T, *model)) *model {
	t.Helper()
	var m *model
	synctest.Test(t, func(t *testing.T) {
		// Virtual time starts in 2000, and no notice is that old.
		time.Sleep(time.Until(time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)))
		m = &model{scenario: c, jitter: newRandom(seed, 0), faults: map[fault]time.Time{}, faultStarts: map[fault]time.Time{}, deletedMessages: map[string]*message{}}
		m.log = logs.New(&m.trace, zapcore.InfoLevel, false)
		defer func() {
			m.runLocked(m.stop)
			time.Sleep(time.Minute) // Lets requests and watch events finish.
		}()
		run(t, m)
	})
	return m
}

func (m *model) stop() {
	m.stopped = true
	for _, r := range m.replicas {
		r.cancel()
	}
}

// runLocked runs one step of the model, unless the model has stopped.
func (m *model) runLocked(step func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopped {
		step()
	}
}

func (m *model) runAfter(d time.Duration, step func()) {
	time.AfterFunc(d, func() { m.runLocked(step) })
}

func (m *model) nextSerial() uint64 {
	m.serial++
	return m.serial
}

func (m *model) logf(format string, args ...any) { m.log.Info("* " + fmt.Sprintf(format, args...)) }

// reportViolation fails the test if an invariant was violated.
func (m *model) reportViolation(t *testing.T) {
	t.Helper()
	if m.violation == nil {
		return
	}
	if err := os.WriteFile(filepath.Join(t.ArtifactDir(), "trace.txt"), m.trace.Bytes(), 0o600); err != nil {
		t.Error(err)
	}
	lines := strings.SplitAfter(m.trace.String(), "\n")
	t.Errorf("%s\nthe trace ends:\n%s", m.violation, strings.Join(lines[max(len(lines)-30, 0):], ""))
}

// fault is a temporary failure.
type fault string

const (
	apiFlaky      fault = "the API server fails some requests"
	apiDown       fault = "the API server is down"
	patchesDenied fault = "admission denies Node patches"
	watchStalled  fault = "watches stall"
	watchBroken   fault = "watches break"
	queueFlaky    fault = "the queue loses some receipts and deletions"
	queueDown     fault = "the queue is down"
	ec2Down       fault = "EC2 is down"
	hooksFlaky    fault = "Auto Scaling fails some calls"
	quotaFull     fault = "ReplicaSets cannot create pods"
	leaseFree     fault = "nobody leads"
)

func (m *model) inject(f fault, d time.Duration) {
	m.logf("for %v, %s", d, f)
	if time.Since(m.faults[f]) >= pollRaceWindow {
		m.faultStarts[f] = time.Now() // Otherwise the caches have not caught up, and the earlier fault continues.
	}
	m.faults[f] = time.Now().Add(max(d, m.getRemaining(f)))
	m.markUnstable(d)
	m.scheduleSync()
	m.runAfter(d, func() { m.scheduleSync(); m.deliver() })
}

// getRemaining returns how much longer a fault lasts.
func (m *model) getRemaining(f fault) time.Duration { return max(time.Until(m.faults[f]), 0) }

func (m *model) hasFault(f fault) bool { return m.getRemaining(f) > 0 }

// markUnstable suspends the timing checks for d.
func (m *model) markUnstable(d time.Duration) {
	m.unstableUntil = time.Now().Add(max(d, time.Until(m.unstableUntil)))
}

type random struct{ *rand.Rand }

func newRandom(seed, stream uint64) random { return random{rand.New(rand.NewPCG(seed, stream))} }

func (rng random) oneIn(n int) bool { return rng.IntN(n) == 0 }

func (rng random) between(minimum, maximum time.Duration) time.Duration {
	return minimum + time.Duration(rng.Int64N(int64(maximum-minimum)))
}

func pick[T any](rng random, from ...T) T { return from[rng.IntN(len(from))] }
