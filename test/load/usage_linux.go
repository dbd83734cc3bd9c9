package load

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// readCPUTime reads a process's CPU clock, which counts the nanoseconds of all its
// threads. /proc counts only in hundredths of a second.
func readCPUTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // as in clock_getcpuclockid(3)
	var now unix.Timespec
	if err := unix.ClockGettime(^int32(pid)<<3|schedulerClock, &now); err != nil { //nolint:gosec // A process ID fits.
		return 0, fmt.Errorf("read the CPU clock of process %d: %w", pid, err)
	}
	return time.Duration(now.Nano()), nil
}

func readUsage(pid int) (usage, error) {
	cpu, err := readCPUTime(pid)
	if err != nil {
		return usage{}, err
	}
	process, err := procfs.NewProc(pid)
	if err != nil {
		return usage{}, err
	}
	status, err := process.NewStatus()
	return usage{cpu: cpu, peakRSS: status.VmHWM, fileRSS: status.RssFile}, err
}
