package simulation

import (
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// These need one cache to be stale at a specific time, which few seeds produce.

func TestHookWaitsForAPodThatTheCacheHasMissed(t *testing.T) {
	runFixture(t, newDefaultScenario(), 1, nil, func(f *fixture) {
		var hook *event
		f.runAt(0, func() {
			f.leader.pods.disconnected = true
			f.deploy(&app{name: "web", replicas: 1, grace: 30, stopDuration: 10 * time.Second, volume: true})
		})
		f.runAt(10*time.Second, func() { hook = f.sendNotice(notice.TerminateHook, f.nodes[0]) })
		f.expect(5*time.Minute, "the hook is held", func() bool { return hook.waiting })
		f.runLocked(f.leader.pods.relist)
		f.expect(6*time.Minute, "the hook is completed", func() bool { return !hook.waiting })
	})
}

func TestNewLeaderCountsADrainThatItsCacheHasMissed(t *testing.T) {
	runFixture(t, newDefaultScenario(), 2, []*app{newUndrainableApp(2)}, func(f *fixture) {
		first, second := f.nodes[0], f.nodes[1]
		f.runAt(0, f.startReplica)
		f.runAt(time.Millisecond, func() {
			f.replicas[1].nodes.disconnected = true
			f.sendNotice(notice.Rebalance, first)
		})
		f.runAt(10*time.Second, func() { f.killReplica(f.leader, time.Hour) })
		f.runAt(20*time.Second, func() { f.sendNotice(notice.Rebalance, second) })
		f.expect(time.Minute, "the second drain is recorded and waits", func() bool {
			return first.node.Unschedulable && second.node.Record != "" && !second.node.Unschedulable
		})
	})
}
