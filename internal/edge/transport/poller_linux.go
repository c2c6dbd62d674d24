package transport

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A poller is an epoll instance, and a way to interrupt the wait for it.
//
// It waits in Go's own poller rather than in a system call. That leaves the
// thread free for other goroutines, which matters most on one core, where the
// commit stream would otherwise sit out each wait.
type poller struct {
	fd, wakeFD int
	file       *os.File
	raw        syscall.RawConn
	events     []unix.EpollEvent
	ready      int
	check      func(uintptr) bool
}

const eventsAtOnce = 512

func newPoller() (p *poller, err error) {
	p = &poller{events: make([]unix.EpollEvent, eventsAtOnce)}
	if p.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if p.wakeFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return nil, errors.Join(os.NewSyscallError("eventfd", err), unix.Close(p.fd))
	}
	err = errors.Join(p.add(p.wakeFD, unix.EPOLLIN), unix.SetNonblock(p.fd, true))
	p.file = os.NewFile(uintptr(p.fd), "epoll")
	if err == nil {
		p.raw, err = p.file.SyscallConn()
	}
	if err != nil {
		p.close()
		return nil, err
	}
	p.check = func(uintptr) bool { return len(p.poll()) > 0 }
	return p, nil
}

// add watches a descriptor for edges, so it is never modified again.
func (p *poller) add(fd int, events uint32) error {
	event := unix.EpollEvent{Events: events | unix.EPOLLET, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &event))
}

// remove must come before close. A child process that is just starting holds a
// copy of each descriptor, whose events would go to the next owner of its number.
func (p *poller) remove(fd int) { _ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil) }

// poll returns the events that there are now.
func (p *poller) poll() []unix.EpollEvent {
	count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd),
		uintptr(unsafe.Pointer(&p.events[0])), uintptr(len(p.events)), 0, 0, 0)
	if p.ready = int(count); errno != 0 {
		p.ready = 0
	}
	return p.events[:p.ready]
}

// wait returns the next events, or none once the deadline has passed.
func (p *poller) wait() []unix.EpollEvent {
	if p.raw.Read(p.check) != nil {
		return p.poll()
	}
	return p.events[:p.ready]
}

func (p *poller) setDeadline(deadline time.Time) { _ = p.file.SetReadDeadline(deadline) }

// wake ends a wait, from any goroutine. The counter is never read: each write
// is an edge, and it would take centuries to fill.
func (p *poller) wake() {
	one := uint64(1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(p.wakeFD), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
}

func (p *poller) close() {
	_ = p.file.Close()
	_ = unix.Close(p.wakeFD)
}
