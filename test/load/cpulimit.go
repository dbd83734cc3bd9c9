package load

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
)

// cpuPeriod is the period of a container's CPU quota.
const cpuPeriod = 100 * time.Millisecond

// pausable is a process that can be throttled.
type pausable interface {
	GetPID() int
	IsRunning() bool
	Pause() error
	Resume() error
}

// limitCPU emulates a container's CPU limit, if limit is positive, until stop
// is called: it pauses the process once it has used its quota for a period. An
// overrun is deducted from later periods, and unused quota does not accumulate.
func limitCPU(ctx context.Context, p pausable, limit Millicores) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	var group errgroup.Group
	if limit > 0 {
		group.Go(func() error {
			err := throttle(ctx, p, cpuPeriod*time.Duration(limit)/1000)
			if ctx.Err() != nil || !p.IsRunning() {
				return nil
			}
			return err
		})
	}
	return func() error {
		cancel()
		return group.Wait()
	}
}

func throttle(ctx context.Context, p pausable, quota time.Duration) error {
	allowed, periodEnd, paused := quota, time.Now().Add(cpuPeriod), false // allowed counts from the process's start
	for {
		used, err := readCPUTime(p.GetPID())
		if err != nil {
			return err
		}
		for ; time.Now().After(periodEnd); periodEnd = periodEnd.Add(cpuPeriod) {
			allowed = min(allowed, used) + quota
		}
		if exhausted := used >= allowed; exhausted != paused {
			change := p.Resume
			if paused = exhausted; paused {
				change = p.Pause
			}
			if err := change(); err != nil {
				return err
			}
		}
		wait := time.Until(periodEnd)
		if !paused {
			// The process cannot exhaust its quota sooner, even on every core.
			wait = min(wait, max(time.Millisecond, (allowed-used)/time.Duration(runtime.NumCPU())))
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
}
