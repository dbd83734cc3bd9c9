package daemon

import (
	"syscall"
	"time"
)

// setTimerSlack lets the kernel wake our threads up to two milliseconds late.
// The Go runtime's monitor thread otherwise wakes every 20 µs while there is
// work, and in a storm those switches take a good part of a small CPU share.
func setTimerSlack() error {
	if _, _, errno := syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(2*time.Millisecond), 0); errno != 0 {
		return errno
	}
	return nil
}
