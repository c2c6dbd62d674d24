//go:build unix

package redistest

import (
	"os"
	"syscall"
)

func freeze(process *os.Process, frozen bool) error {
	if frozen {
		return process.Signal(syscall.SIGSTOP)
	}
	return process.Signal(syscall.SIGCONT)
}
