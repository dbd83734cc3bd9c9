package simulation

import (
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

func TestNodeThatCannotBePatchedKeepsTheBarrierClosedAndIsThenDrained(t *testing.T) {
	web := &app{name: "web", replicas: 2, grace: 30, stopDuration: 10 * time.Second}
	runFixture(t, newDefaultScenario(), 2, []*app{web}, func(f *fixture) {
		var cordonedPod, unmarkedPod *pod
		f.runAt(0, func() {
			cordonedPod, unmarkedPod = f.listPodsOn(f.nodes[0].name)[0], f.listPodsOn(f.nodes[1].name)[0]
			f.sendNotice(notice.Spot, f.nodes[0])
		})
		f.runAt(75*time.Millisecond, func() {
			f.inject(patchesDenied, time.Minute)
			f.sendNotice(notice.Spot, f.nodes[1])
		})
		f.expectTransition(5*time.Second, "the cordoned Node's pod is evicted", func() bool { return cordonedPod.IsTerminating() })
		f.expect(8*time.Second, "the other is evicted without a cordon", func() bool { return unmarkedPod.IsTerminating() && !f.nodes[1].node.Unschedulable })
		f.expect(63*time.Second, "its Node is cordoned after all", func() bool { return f.nodes[1].node.Unschedulable && f.isQueueEmpty() })
	})
}
