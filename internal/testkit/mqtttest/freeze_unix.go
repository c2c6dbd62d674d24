//go:build unix

package mqtttest

import "syscall"

// Freeze stops the process, and waits until all of its threads have stopped. The signal
// alone leaves them running for a moment, long enough on a busy machine to serve a request.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.PID(), &status, syscall.WUNTRACED, nil)
	Check(p.t, err)
	if status.Exited() || status.Signaled() {
		p.t.Fatal("the process ended before it could be frozen")
	}
}

// Thaw lets a frozen process go on.
func (p *Process) Thaw() {
	p.t.Helper()
	p.Signal(syscall.SIGCONT)
}
