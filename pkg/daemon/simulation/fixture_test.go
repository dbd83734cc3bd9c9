package simulation

import (
	"testing"
	"time"
)

// fixture is a model without faults, driven by a test. The invariants are checked
// there too.
type fixture struct {
	*model
	t         *testing.T
	nodes     []*instance
	startTime time.Time
}

// runFixture calls run once there are Nodes, the apps' pods are Ready and a replica leads.
func runFixture(t *testing.T, c scenario, nodes int, apps []*app, run func(*fixture)) {
	t.Helper()
	t.Parallel()
	simulate(t, c, 1, func(t *testing.T, m *model) {
		f := &fixture{model: m, t: t}
		m.runLocked(func() {
			for range nodes {
				f.nodes = append(f.nodes, m.addNode())
			}
			for _, a := range apps {
				m.deploy(a)
			}
			m.startReplica()
		})
		time.Sleep(time.Minute)
		f.startTime = time.Now()
		run(f)
	}).reportViolation(t)
}

// runAt waits until d has passed since startTime, and runs step.
func (f *fixture) runAt(d time.Duration, step func()) {
	time.Sleep(time.Until(f.startTime.Add(d)))
	f.runLocked(step)
}

func (f *fixture) expect(d time.Duration, description string, condition func() bool) {
	f.t.Helper()
	ok := true
	f.runAt(d, func() { ok = condition() })
	if !ok {
		f.t.Errorf("after %v, expected: %s", d, description)
	}
}

// expectTransition expects something to be false a second before d and true a second after.
func (f *fixture) expectTransition(d time.Duration, description string, condition func() bool) {
	f.t.Helper()
	f.expect(d-time.Second, "not yet: "+description, func() bool { return !condition() })
	f.expect(d+time.Second, description, condition)
}

func (f *fixture) isQueueEmpty() bool { return len(f.messages) == 0 }

// newBlockedApp returns an app whose one pod can be neither evicted nor replaced first.
func newBlockedApp() *app {
	return &app{name: "blocked", replicas: 1, grace: 30, stopDuration: 10 * time.Second, maxUnavailable: new(0)}
}
