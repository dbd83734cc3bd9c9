package leader

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

var errLeaseExpired = errors.New("the lease was not renewed in time")

type fenceKey struct{}

// fence is a lock that records when it was last acquired or renewed.
type fence struct {
	resourcelock.Interface
	renewedAt atomic.Pointer[time.Time]
	endTerm   context.CancelFunc
}

// CheckTerm returns an error if ctx has ended, or belongs to a term whose lease
// was last renewed more than renewDeadline ago; it then ends that term. After
// a process is paused, timers fire in no useful order, so every request must
// check the clock itself.
func CheckTerm(ctx context.Context) error {
	if f, ok := ctx.Value(fenceKey{}).(*fence); ok && f.isExpired() {
		f.endTerm()
		return errLeaseExpired
	}
	return ctx.Err()
}

// isExpired reads the wall clock too, because the monotonic one stops while an instance hibernates.
func (f *fence) isExpired() bool {
	renewedAt := *f.renewedAt.Load()
	return max(time.Since(renewedAt), time.Since(renewedAt.Round(0))) > renewDeadline
}

func (f *fence) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return f.recordRenewal(time.Now(), f.Interface.Create(ctx, record))
}

func (f *fence) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return f.recordRenewal(time.Now(), f.Interface.Update(ctx, record))
}

func (f *fence) recordRenewal(sentAt time.Time, err error) error {
	if err == nil {
		f.renewedAt.Store(&sentAt)
	}
	return err
}
