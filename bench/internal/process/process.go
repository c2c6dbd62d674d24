//go:build linux

// Package process runs a program on chosen CPUs and reads what it uses.
package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a running program, which Kill must end.
type Process struct {
	command *exec.Cmd
	exited  chan struct{}
}

// Start runs command on cpus from its first instruction, so that a runtime
// which sizes itself by the CPU count sees only those.
func Start(command *exec.Cmd, cpus CPUs) (*Process, error) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	process := &Process{command: command, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// A child inherits the affinity of the thread that forks it. The thread is
		// never unlocked, so it ends with this goroutine and runs nothing else.
		runtime.LockOSThread()
		defer close(process.exited)
		err := cpus.pinThread(0)
		if err == nil {
			err = command.Start()
		}
		started <- err
		if err == nil {
			_ = command.Wait() // Exited reports the outcome.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return process, nil
}

// Kill sends SIGKILL to the program and its children, and waits for it.
func (p *Process) Kill() {
	if p.Exited() == nil {
		_ = unix.Kill(-p.command.Process.Pid, unix.SIGKILL)
		<-p.exited
	}
}

// Freeze stops the program from running, or lets it run again.
func (p *Process) Freeze(frozen bool) error {
	if frozen {
		return p.command.Process.Signal(unix.SIGSTOP)
	}
	return p.command.Process.Signal(unix.SIGCONT)
}

// Exited returns nil while the program runs, and then says how it ended.
func (p *Process) Exited() error {
	select {
	case <-p.exited:
		return fmt.Errorf("the process ended (%v)", p.command.ProcessState)
	default:
		return nil
	}
}

// CheckAlone returns an error if the program has children, whose CPU time and
// memory would go uncounted.
func (p *Process) CheckAlone() error {
	// Not every kernel has this file, and then there is no cheap way to tell.
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", p.command.Process.Pid))
	if len(children) > 0 {
		return errors.New("the command has child processes, which cannot be measured; a wrapper script must end with exec")
	}
	return nil
}

// CPUTime is the user and system time of all the program's threads, ended ones too.
func (p *Process) CPUTime() (time.Duration, error) { return cpuTime(p.command.Process.Pid) }

// OwnCPUTime is CPUTime for this process.
func OwnCPUTime() (time.Duration, error) { return cpuTime(0) }

// cpuTime reads the clock that clock_getcpuclockid(3) names. It counts
// nanoseconds, where /proc/PID/stat counts hundredths of a second.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var now unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now); err != nil {
		return 0, fmt.Errorf("read CPU time: %w", err)
	}
	return time.Duration(now.Nano()), nil
}

// ResidentKiB is the program's resident memory now.
func (p *Process) ResidentKiB() (int, error) { return p.statusKiB("VmRSS") }

// PeakResidentKiB is the most resident memory that the program has had.
func (p *Process) PeakResidentKiB() (int, error) { return p.statusKiB("VmHWM") }

func (p *Process) statusKiB(field string) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	if err != nil {
		return 0, err
	}
	_, value, _ := bytes.Cut(status, []byte("\n"+field+":"))
	var size int
	if _, err := fmt.Sscanf(string(value), "%d kB", &size); err != nil {
		return 0, fmt.Errorf("read %s: %w", field, err)
	}
	return size, nil
}
