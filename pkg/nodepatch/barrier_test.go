package nodepatch

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestHangingCordonClosesTheBarrierForFiveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b CordonBarrier
		b.SetOutstanding("i-1", true)
		time.Sleep(MaxBarrierDelay - time.Millisecond)
		if b.SetOutstanding("i-1", true); b.GetDelay() == 0 {
			t.Error("the barrier opened with a cordon outstanding")
		}
		time.Sleep(time.Millisecond)
		if delay := b.GetDelay(); delay != 0 {
			t.Errorf("got a delay of %v, expected none", delay)
		}
	})
}
