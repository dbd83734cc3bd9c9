package drain

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/workers"
)

func TestClaimsAreReadInBoundedBatchesUntilOneIsExclusive(t *testing.T) {
	const claimCount = 100
	for _, test := range []struct {
		exclusiveClaim, expectedReason string
		expectedReadCount              int32
	}{{"claim-0", ineligibleVolume, maxClaimLookups}, {"claim-99", ineligibleVolume, claimCount}, {"none", "", claimCount}} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			var readCount atomic.Int32
			f.scheduler.claims = workers.NewCache(f.scheduler.limiter, time.Minute, func(_ context.Context, name types.NamespacedName) (bool, error) {
				readCount.Add(1)
				time.Sleep(requestLatency)
				return name.Name != test.exclusiveClaim, nil
			}, func(types.NamespacedName) {})
			f.putPod("web-0", "node-0", "web")
			pod := *f.cache.Pods.Get("web-0")
			var claims strings.Builder
			for i := range claimCount {
				fmt.Fprintf(&claims, "claim-%d ", i)
			}
			pod.Claims = claims.String()

			check := f.scheduler.checkSurgeEligibility(t.Context(), &pod, nil)
			for ; check.err != nil; check = f.scheduler.checkSurgeEligibility(t.Context(), &pod, nil) {
				time.Sleep(2 * requestLatency)
			}

			if check.ineligibleReason != test.expectedReason || readCount.Load() != test.expectedReadCount {
				t.Errorf("%s: got reason %q after %d reads", test.exclusiveClaim, check.ineligibleReason, readCount.Load())
			}
		})
	}
}
