package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// runWithReleasedPod sends a notice for the Node of a Deployment's only pod,
// whose replacements need startDuration. It runs with and without the optional watches.
func runWithReleasedPod(t *testing.T, kind notice.Kind, grace int64, startDuration time.Duration, run func(*fixture, *pod)) {
	t.Helper()
	for _, optionalWatches := range []bool{false, true} {
		t.Run(fmt.Sprint("optionalWatches=", optionalWatches), func(t *testing.T) {
			c := newDefaultScenario()
			c.optionalWatches = optionalWatches
			web := &app{name: "web", replicas: 1, surge: 1, rolloutUnavailable: 1, grace: grace, stopDuration: 10 * time.Second}
			runFixture(t, c, 2, []*app{web}, func(f *fixture) {
				var p *pod
				f.runAt(0, func() {
					p, web.startDuration = f.listOwnedPods(web.getCurrentReplicaSet())[0], startDuration
					f.sendNotice(kind, f.getHost(p))
				})
				f.expect(time.Second, "the pod is released", func() bool { return p.IsReleased() })
				run(f, p)
			})
		})
	}
}

func TestReleasedPodServesUntilItsReplacementIsReadyOrItsWaitEnds(t *testing.T) {
	for name, test := range map[string]struct {
		grace                    int64
		startDuration, evictedAt time.Duration
	}{
		"a Ready replacement":     {30, 40 * time.Second, 40 * time.Second},
		"its eviction deadline":   {30, time.Hour, 85 * time.Second},
		"a last pod's extra wait": {150, time.Hour, lastPodWait},
	} {
		t.Run(name, func(t *testing.T) {
			runWithReleasedPod(t, notice.Spot, test.grace, test.startDuration, func(f *fixture, p *pod) {
				f.expectTransition(test.evictedAt, "the pod is evicted", func() bool { return p.IsTerminating() })
			})
		})
	}
}

func TestPodOfAnEmptyReplicaSetOutlivesACancelledDrainUntilItsWorkloadRecovers(t *testing.T) {
	runWithReleasedPod(t, notice.Rebalance, 30, 10*time.Minute, func(f *fixture, p *pod) {
		f.runAt(10*time.Second, func() { f.startRollout(p.app) })
		f.runAt(30*time.Second, func() { f.setCordon(f.getHost(p), false) })
		f.runAt(time.Minute, func() { f.killReplica(f.leader, time.Second) })
		f.expect(10*time.Minute, "the pod still serves", func() bool { return p.IsReleased() && !f.getHost(p).node.IsDraining() })
		f.expect(11*time.Minute, "it is evicted", func() bool { return p.IsTerminating() && p.Release != nil })
	})
}

func TestReleasedPodIsRestoredWhenItsReplicaSetExceedsItsQuota(t *testing.T) {
	runWithReleasedPod(t, notice.Spot, 30, time.Hour, func(f *fixture, p *pod) {
		f.runAt(10*time.Second, func() {
			f.inject(quotaFull, time.Hour)
			f.removePod(f.listOwnedPods(p.replicaSet)[0])
		})
		f.expect(20*time.Second, "the pod is restored", func() bool { return p.Release == nil })
	})
}
