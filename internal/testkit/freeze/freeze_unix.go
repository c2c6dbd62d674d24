//go:build unix

package freeze

import (
	"errors"
	"os"
	"syscall"
)

// Stop freezes a running process, and waits until all of its threads have stopped. The signal
// alone leaves them running for a moment, long enough on a busy machine to serve a request.
func Stop(process *os.Process) error {
	if err := process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(process.Pid, &status, syscall.WUNTRACED, nil); err != nil {
		return err
	}
	if status.Exited() || status.Signaled() {
		return errors.New("the process ended before it could be frozen")
	}
	return nil
}

// Resume lets a frozen process go on.
func Resume(process *os.Process) error { return process.Signal(syscall.SIGCONT) }
