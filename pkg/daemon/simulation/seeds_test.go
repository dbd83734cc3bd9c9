package simulation

import (
	"flag"
	"fmt"
	"testing"
)

var (
	seeds  = flag.Uint64("seeds", 200, "run this many seeds, from 1")
	replay = flag.Uint64("seed", 0, "run only this seed, and log its whole trace")
)

func TestSeedsSatisfyTheInvariants(t *testing.T) {
	first, last := uint64(1), *seeds
	if *replay != 0 {
		first, last = *replay, *replay
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			m := runSeed(t, seed, nil)
			if *replay != 0 {
				t.Log("\n" + m.trace.String())
			}
			m.reportViolation(t)
		})
	}
}
