package simulation

import (
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

// scheduleLateEvents adds restarts to a third of the scripts.
func scheduleLateEvents(m *model, rng random) {
	for range pick(rng, 0, 0, 2) {
		m.runAfter(rng.between(time.Minute, scriptDuration), generator{m, newRandom(rng.Uint64(), 0)}.restartBeforeDelivery)
	}
}

// restartBeforeDelivery stops an instance and starts it again. The events of its
// previous run are sent only afterwards, in any order, and the start's may be lost.
func (g generator) restartBeforeDelivery() {
	for _, in := range g.pickReadyNode() {
		if in.isScaledIn() {
			continue
		}
		var events []*event
		for _, kind := range []notice.Kind{notice.Start, notice.Rebalance, notice.TerminateHook, notice.Stop} {
			if g.oneIn(2) {
				e := g.newEvent(kind, in, hookNames[kind], time.Time{})
				e.waiting, e.exempt = false, true // A hook has timed out by the time it is sent.
				events = append(events, e)
			}
		}
		g.stopInstance(in, stopped)
		g.runAfter(g.between(20*time.Second, 2*time.Minute), func() {
			if in.state != stopped {
				return
			}
			if g.startInstance(in); !g.oneIn(3) {
				events = append(events, g.newEvent(notice.Start, in, "", time.Time{}))
			}
			for _, e := range events {
				g.runAfter(g.between(0, pick(g.random, time.Second, 3*time.Minute)), func() { g.sendUnreliably(e) })
			}
		})
	}
}

// checkNoticeIsCurrent requires that a healthy Node's drain begins for a notice
// that outlasts its instance's last start. Without EC2, that cannot always be known.
func (m *model) checkNoticeIsCurrent(in *instance) {
	if !in.node.Ready || in.describeFailed {
		return
	}
	m.require(in.hasEvent(func(e *event) bool {
		outlastsStart := !e.at.Before(in.started) || e.kind == notice.Maintenance || e.kind.IsEnforced() && e.deadline.After(in.started.Truncate(time.Second))
		// One that was sent before the start may have been checked by then, and written or admitted since.
		wasInFlight := e.sent.Before(in.started) && (e.recorded || !m.isStableFor(convergenceTimeout, in.started))
		return !e.sent.IsZero() && e.kind != notice.Start && e.kind != notice.LaunchHook && (outlastsStart || wasInFlight)
	}), noStaleDrain, "%s started at %s, and all of its notices are older", in, in.started.Format(time.TimeOnly))
}

type omitsLaunchTime struct{ cloud.Describer }

func (d omitsLaunchTime) DescribeAsync(id notice.InstanceID, onResult func(cloud.Instance, error)) {
	d.Describer.DescribeAsync(id, func(in cloud.Instance, err error) {
		in.LaunchTime = time.Time{}
		onResult(in, err)
	})
}

func TestUncordonedMaintenanceIsDrainedAgainAnHourBeforeItsWindow(t *testing.T) {
	runFixture(t, newDefaultScenario(), 2, nil, func(f *fixture) {
		const window = 10 * time.Hour
		in := f.nodes[0]
		f.runAt(0, func() { f.send(f.newEvent(notice.Maintenance, in, "arn", f.startTime.Add(window))) })
		f.expect(time.Minute, "the Node is cordoned", func() bool { return in.node.Unschedulable })
		f.runLocked(func() { f.setCordon(in, false) })
		f.expect(2*time.Minute, "the drain has ended", func() bool { return !in.node.IsDraining() })
		f.runAt(time.Hour, func() { f.killReplica(f.leader, time.Second) })
		f.expectTransition(window-time.Hour, "the Node is cordoned again", func() bool { return in.node.Unschedulable })
	})
}
