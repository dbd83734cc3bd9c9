package load

import (
	"errors"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

type busyProcess struct{ *exec.Cmd }

func (s busyProcess) GetPID() int     { return s.Process.Pid }
func (s busyProcess) IsRunning() bool { return true }
func (s busyProcess) Pause() error    { return s.Process.Signal(syscall.SIGSTOP) }
func (s busyProcess) Resume() error   { return s.Process.Signal(syscall.SIGCONT) }

func TestLimitCPUThrottlesABusyProcess(t *testing.T) {
	process := busyProcess{exec.Command("sh", "-c", "while :; do :; done")}
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	start := time.Now()
	stop := limitCPU(t.Context(), process, 100)
	time.Sleep(3 * time.Second)
	used, err := readCPUTime(process.GetPID())
	share := used.Seconds() / time.Since(start).Seconds()
	if err := errors.Join(err, stop(), process.Process.Kill()); err != nil {
		t.Fatal(err)
	}
	_ = process.Wait() // it was killed
	if share < 0.08 || share > 0.12 {
		t.Errorf("used %.3f of a core, expected 0.1", share)
	}
}
