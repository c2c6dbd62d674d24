package mqtttest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/freeze"
)

// Need returns the path of a program. If it is missing, the test is skipped,
// or fails when HEIRMQ_TEST_STRICT is set.
func Need(t testing.TB, program string) string {
	t.Helper()
	// Debian puts servers in /usr/sbin, which only root has on its PATH.
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("HEIRMQ_TEST_STRICT") != "" {
		t.Fatalf("%s is not installed", program)
	}
	t.Skipf("%s is not installed", program)
	return ""
}

// A Process is a program that runs beside a test, and is killed when it ends.
type Process struct {
	// Stdout and Stderr collect its output, unless the command sends that elsewhere.
	Stdout, Stderr *Log

	t       testing.TB
	command *exec.Cmd
	exited  chan struct{}
}

// Run starts a program that the test [Need]s.
func Run(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	return RunCommand(t, exec.Command(Need(t, program), args...))
}

// RunCommand starts a command, which may have its own input or environment.
func RunCommand(t testing.TB, command *exec.Cmd) *Process {
	t.Helper()
	return runCommand(t, command, (*exec.Cmd).Start)
}

func runCommand(t testing.TB, command *exec.Cmd, start func(*exec.Cmd) error) *Process {
	t.Helper()
	name := filepath.Base(command.Path)
	p := &Process{
		Stdout: NewLog(t, name+"'s output"), Stderr: NewLog(t, name+"'s log"),
		t: t, command: command, exited: make(chan struct{}),
	}
	if command.Stdout == nil {
		command.Stdout = p.Stdout
	}
	if command.Stderr == nil {
		command.Stderr = p.Stderr
	}
	Check(t, start(command))
	go func() {
		defer close(p.exited)
		_ = command.Wait()
	}()
	t.Cleanup(func() {
		if p.Kill(); len(p.Stderr.Lines("WARNING: DATA RACE")) > 0 {
			t.Errorf("%s has a data race:\n%s", name, p.Stderr)
		}
	})
	return p
}

// PID returns the process id.
func (p *Process) PID() int { return p.command.Process.Pid }

// Signal sends a signal, and does not wait for its effect.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	Check(p.t, p.command.Process.Signal(signal))
}

// Freeze stops the process, and waits for that.
func (p *Process) Freeze() {
	p.t.Helper()
	Check(p.t, freeze.Stop(p.command.Process))
}

// Thaw lets a frozen process go on.
func (p *Process) Thaw() {
	p.t.Helper()
	Check(p.t, freeze.Resume(p.command.Process))
}

// Kill ends the process as kill -9 does, if it is running, and waits for that.
func (p *Process) Kill() {
	_ = p.command.Process.Kill()
	<-p.exited
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit status once there is one; -1 after a fatal signal.
func (p *Process) Wait() int {
	p.t.Helper()
	Await(p.t, filepath.Base(p.command.Path)+" to exit", p.exited)
	return p.command.ProcessState.ExitCode()
}

// Succeed waits for exit status 0, and returns the output.
func (p *Process) Succeed() string {
	p.t.Helper()
	if status := p.Wait(); status != 0 {
		p.t.Fatalf("%s: exit status %d", p.command, status)
	}
	return p.Stdout.String()
}
