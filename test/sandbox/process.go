package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// process is a child process that cannot outlive this one. It has its own process
// group, so Ctrl-C reaches only the parent, which stops its children in order.
type process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{} // closed once it has exited
	err     error         // how it exited; set before done is closed
}

// startProcess starts cmd and appends its output to the file at logPath.
func startProcess(cmd *exec.Cmd, logPath string) (*process, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close() //nolint:errcheck // Only the child writes, through its own descriptor.
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	disarm, err := startWatchdog("kill", "-KILL", "-"+strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	p := &process{cmd: cmd, logPath: logPath, done: make(chan struct{})}
	go func() {
		p.err = errors.Join(cmd.Wait(), disarm())
		close(p.done)
	}()
	return p, nil
}

// startWatchdog runs command if this process exits for any reason before it has
// called disarm. A shell blocks on a pipe whose write end only this process
// holds.
func startWatchdog(command ...string) (disarm func() error, err error) {
	cmd := exec.Command("sh", append([]string{"-c", `read -r line || "$@"`, "watchdog"}, command...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start watchdog: %w", err)
	}
	return func() error {
		_, err := io.WriteString(pipe, "\n")
		return errors.Join(err, cmd.Wait())
	}, nil
}

func (p *process) hasExited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// signal sends sig to the process group. A group that has exited is not an error.
func (p *process) signal(sig syscall.Signal) error {
	if p.hasExited() {
		return nil
	}
	if err := syscall.Kill(-p.cmd.Process.Pid, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("signal %s: %w", p.cmd.Path, err)
	}
	return nil
}

func (p *process) kill() error {
	if err := p.signal(syscall.SIGKILL); err != nil {
		return err
	}
	<-p.done
	return nil
}

// waitUntilReady polls until ready succeeds, and fails if the process exits
// first.
func (p *process) waitUntilReady(ctx context.Context, ready func(context.Context) error) error {
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-p.done:
			return p.newExitError()
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

func (p *process) readOutput() []byte {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return []byte(err.Error())
	}
	return log
}

// newExitError describes an unexpected exit.
func (p *process) newExitError() error {
	return fmt.Errorf("%s; its output ends:\n%s", p.cmd.ProcessState, getLastLines(p.readOutput(), 20))
}

func getLastLines(text []byte, n int) []byte {
	lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	return bytes.Join(lines[max(0, len(lines)-n):], []byte("\n"))
}
