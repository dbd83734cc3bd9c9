package daemon

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"
)

// tuneRuntime sizes the Go runtime for a small share of a CPU and a memory limit.
func (d *daemon) tuneRuntime() {
	// One thread is faster than any API server, and more would spend the CPU limit on context switches.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if err := setTimerSlack(); err != nil {
		d.log.Debug("cannot set the timer slack", zap.Error(err))
	}
	// The heap is small, so collecting it early costs little.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	if !d.Servers.Profiling {
		runtime.MemProfileRate = 0
	}
	// The rest of the limit is for the program's own pages.
	if _, err := memlimit.Set(memlimit.WithRatio(0.65)); err != nil {
		d.log.Debug("no container memory limit to follow", zap.Error(err))
	}
}
