package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/nodepatch"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

func TestRebalanceLapsesAfterThirtyMinutes(t *testing.T) {
	web := newBlockedApp()
	web.surge = 1
	runFixture(t, newDefaultScenario(), 1, []*app{web}, func(f *fixture) {
		in := f.nodes[0]
		var rebalance *event
		f.runAt(0, func() { rebalance = f.sendNotice(notice.Rebalance, in) })
		f.expect(time.Minute, "a taint and a released pod", func() bool { return len(in.node.Taints) == 1 && f.listPodsOn(in.name)[0].Release != nil })
		f.expectTransition(30*time.Minute, "the marks are undone", func() bool { return !in.node.Unschedulable && len(in.node.Taints) == 0 })
		f.expect(31*time.Minute, "the pod is restored", func() bool { return f.listPodsOn(in.name)[0].Release == nil })
		f.runLocked(func() { f.send(rebalance) })
		f.expect(32*time.Minute, "a late copy is ignored", func() bool { return f.isQueueEmpty() && !in.node.Unschedulable })
		f.expectTransition(30*time.Minute+day, "the Node has no marks", func() bool { return !in.node.IsMarked() })
	})
}

func TestMaintenanceStartsAtTheLeadTimeAndTurnsUrgent(t *testing.T) {
	runFixture(t, newDefaultScenario(), 2, []*app{newUndrainableApp(2)}, func(f *fixture) {
		const window = 21 * day
		count := func(matches func(*cluster.Node) bool) int {
			return len(f.filterInstances(func(in *instance) bool { return matches(in.node) }))
		}
		inState := func(r cluster.Reason) int {
			return count(func(n *cluster.Node) bool { return n.Condition.Reason == r })
		}
		cordoned := func() int { return count(func(n *cluster.Node) bool { return n.Unschedulable }) }
		f.runAt(0, func() {
			for _, in := range f.nodes {
				f.send(f.newEvent(notice.Maintenance, in, "arn", f.startTime.Add(window)))
			}
		})
		f.expect(time.Second, "both are scheduled", func() bool { return f.isQueueEmpty() && inState(cluster.Scheduled) == 2 })
		f.runAt(7*day, func() { f.killReplica(f.leader, time.Second) })
		f.expectTransition(window-day, "a Node is cordoned", func() bool { return cordoned() > 0 })
		f.expect(window-day+time.Minute, "the other waits for the voluntary budget", func() bool { return inState(cluster.Waiting) == 1 })
		f.expectTransition(window-time.Hour, "both are cordoned", func() bool { return cordoned() == 2 && count(nodepatch.IsVoluntary) == 0 })
		f.runAt(window+time.Minute, func() { f.startInstance(f.nodes[0]) })
		f.expect(window+2*time.Minute, "the rebooted Node is uncordoned", func() bool { return !f.nodes[0].node.Unschedulable })
		f.expectTransition(window+2*time.Hour, "the other is uncordoned too", func() bool { return cordoned() == 0 })
	})
}

func TestUnmatchedMessageIsDeletedAfterItsTimeout(t *testing.T) {
	for kind, wait := range map[notice.Kind]time.Duration{notice.Spot: 3 * time.Minute, notice.TerminateHook: time.Hour, notice.LaunchHook: time.Hour} {
		t.Run(string(kind), func(t *testing.T) {
			runFixture(t, newDefaultScenario(), 1, nil, func(f *fixture) {
				f.runAt(0, func() { f.sendNotice(kind, f.launch("")) })
				f.runAt(wait/2, func() { f.killReplica(f.leader, time.Second) }) // A restart must not reset the timeout.
				f.expectTransition(wait, "the message is deleted", f.isQueueEmpty)
			})
		})
	}
}

func TestLaunchHookIsCompletedWhenItsNodeTurnsReadyAfterThreeMinutes(t *testing.T) {
	runFixture(t, newDefaultScenario(), 1, nil, func(f *fixture) {
		var hook *event
		f.runAt(0, func() {
			hook = f.sendNotice(notice.LaunchHook, f.launch("late"))
			f.runAfter(190*time.Second, func() { f.register(hook.in) })
			f.runAfter(230*time.Second, func() { f.setReady(hook.in, true) })
		})
		f.expectTransition(230*time.Second, "the hook is completed", func() bool { return !hook.waiting })
		f.expect(232*time.Second, "its message is deleted and its Node unmarked", func() bool { return f.isQueueEmpty() && !hook.in.node.IsMarked() })
	})
}

func TestHookOfADeletedNodeIsCompletedOnceItsPodsHaveGone(t *testing.T) {
	runFixture(t, newDefaultScenario(), 1, []*app{newBlockedApp()}, func(f *fixture) {
		var hook *event
		f.runAt(0, func() { f.deleteNode(f.nodes[0]) })
		f.runAt(10*time.Second, func() { hook = f.sendNotice(notice.TerminateHook, f.nodes[0]) })
		f.expect(podGCDelay+5*time.Second, "the hook is completed", func() bool { return !hook.waiting && f.isQueueEmpty() })
	})
}

func TestHeartbeatsStopAtTheirLimit(t *testing.T) {
	c := newDefaultScenario()
	c.options.Hooks.HeartbeatInterval, c.options.Hooks.HeartbeatUntil = 5*time.Minute, 32*time.Minute
	runFixture(t, c, 1, []*app{newBlockedApp()}, func(f *fixture) {
		var hook *event
		f.runAt(0, func() { hook = f.sendNotice(notice.TerminateHook, f.nodes[0]) })
		for count := 1; count <= 6; count++ {
			f.expectTransition(time.Duration(count)*5*time.Minute, fmt.Sprint("heartbeat ", count), func() bool { return len(hook.heartbeats) == count })
		}
		f.expect(2*time.Hour, "no more heartbeats, and the hook still held", func() bool { return len(hook.heartbeats) == 6 && hook.waiting })
	})
}

func TestBlockedPodIsEvictedAsSoonAsItsPDBAllows(t *testing.T) {
	a := newBlockedApp()
	runFixture(t, newDefaultScenario(), 1, []*app{a}, func(f *fixture) {
		const allowedAt = 7*time.Minute + 7*time.Second
		in := f.nodes[0]
		f.runAt(0, func() { f.sendNotice(notice.TerminateHook, in) })
		f.expect(allowedAt, "the Node is blocked", func() bool { return in.node.Condition.Reason == cluster.Blocked })
		f.runLocked(func() {
			a.maxUnavailable = new(1)
			f.syncPDB(a)
		})
		f.expect(allowedAt+250*time.Millisecond, "the pod is evicted", func() bool { return f.listPodsOn(in.name)[0].IsTerminating() })
	})
}

func TestCordonBarrierDelaysEvictionsUpToItsLimit(t *testing.T) {
	const gap = 50 * time.Millisecond
	for name, test := range map[string]struct {
		notices      int
		held, latest time.Duration
	}{
		"a lone notice": {1, 0, 500 * time.Millisecond},
		"a short storm": {40, 40 * gap, 40*gap + 500*time.Millisecond},
		"a long storm":  {160, 4900 * time.Millisecond, 5300 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			web := &app{name: "web", replicas: test.notices + 1, grace: 30, stopDuration: 10 * time.Second}
			runFixture(t, newDefaultScenario(), test.notices+1, []*app{web}, func(f *fixture) {
				var first *pod
				f.runAt(0, func() {
					first = f.listPodsOn(f.nodes[0].name)[0]
					for i, in := range f.nodes[:test.notices] {
						f.runAfter(time.Duration(i)*gap, func() { f.sendNotice(notice.Spot, in) })
					}
				})
				f.expect(test.held, "the first Node's pod is still held", func() bool { return !first.IsTerminating() })
				f.expect(test.latest, "it is evicted", func() bool { return first.IsTerminating() })
			})
		})
	}
}

// A notice that is held in memory is handled as soon as its Node appears. One that
// is not must wait in the queue, and so is late but not lost.
func TestUnmatchedInstancesStayWithinTheirLimit(t *testing.T) {
	const limit, excess = 5000, 20
	c := newDefaultScenario()
	c.options.Ingest.Workers = 1 // The others' order would decide which are refused.
	runFixture(t, c, 1, nil, func(f *fixture) {
		var last []*instance
		f.runAt(0, func() {
			var foreign []*event
			for range limit - excess {
				foreign = append(foreign, f.newEvent(notice.Maintenance, f.launch(""), "arn", f.startTime.Add(time.Hour)))
			}
			f.send(foreign...)
		})
		f.runAt(time.Second, func() {
			for range 2 * excess {
				last = append(last, f.sendNotice(notice.Spot, f.launch(f.newNodeName())).in)
			}
			f.sendNotice(notice.Spot, f.nodes[0])
		})
		f.expect(2*time.Second, "a matched Node is still cordoned", func() bool { return f.nodes[0].node.Unschedulable })
		f.runLocked(func() {
			for _, in := range last {
				f.register(in)
			}
		})
		cordoned := func() int {
			return len(slices.DeleteFunc(slices.Clone(last), func(in *instance) bool { return !in.node.Unschedulable }))
		}
		f.expect(10*time.Second, "only those within the limit were held in memory", func() bool { return cordoned() == excess })
		f.expect(10*time.Second+visibilityTimeout, "the rest are redelivered", func() bool { return cordoned() == 2*excess })
	})
}
