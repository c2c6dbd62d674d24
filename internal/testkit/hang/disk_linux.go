package hang

import (
	"fmt"
	"os/exec"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported says why no disk can hang on this system, or returns nil.
func Supported() error { return supported() }

var supported = sync.OnceValue(func() error {
	listener, err := filtered(func() error { return nil })
	if err != nil {
		return err
	}
	return unix.Close(listener)
})

// Start is [exec.Cmd.Start] for a process on this disk.
func (d *Disk) Start(command *exec.Cmd) error {
	listener, err := filtered(command.Start)
	if err == nil {
		d.watchers.Go(func() { d.watch(listener) })
	}
	return err
}

// filtered calls start on a thread with a seccomp filter, which a new process inherits. The
// kernel then reports each of that process's syncs to the listener, and waits for its answer.
func filtered(start func() error) (listener int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// A filter cannot be taken off. A thread that stays locked ends with its goroutine.
		runtime.LockOSThread()
		if listener, err = installFilter(); err != nil {
			return
		}
		if err = start(); err != nil {
			_ = unix.Close(listener)
		}
	}()
	<-done
	return listener, err
}

func installFilter() (listener int, _ error) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The call's number comes first.
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, fmt.Errorf("preparing for a seccomp filter: %w", err)
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	descriptor, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, fmt.Errorf("installing a seccomp filter: %w", errno)
	}
	return int(descriptor), nil
}

// A notification is the kernel's struct seccomp_notif.
type notification struct {
	id uint64
	_  [72]byte
}

// A response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     [12]byte
	flags uint32
}

// lookMilliseconds is the longest that a watcher takes to notice Resume, or the test's end.
const lookMilliseconds = 20

// watch answers a process's syncs until it has ended.
func (d *Disk) watch(listener int) {
	defer func() { _ = unix.Close(listener) }()
	var waiting []uint64
	for !d.closed.Load() {
		events := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, _ = unix.Poll(events, lookMilliseconds) // An interrupted call reports no event.
		if events[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var call notification
		if events[0].Revents&unix.POLLIN != 0 && ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &call) {
			waiting = append(waiting, call.id)
		}
		if d.hangs.Load() > 0 {
			continue
		}
		for _, id := range waiting {
			ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
		}
		waiting = nil
	}
}

// ioctl reports false if the sync is no longer waiting. A signal has then ended the process,
// or has made it call again.
func ioctl[T notification | response](listener int, request uintptr, argument *T) bool {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(unsafe.Pointer(argument)))
		if errno != unix.EINTR {
			return errno == 0
		}
	}
}
