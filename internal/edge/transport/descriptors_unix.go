//go:build unix

package transport

import (
	"fmt"
	"math"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// reservedDescriptors are kept from clients, up to a quarter of the process's
// limit. The store fails if it cannot open a file, so a crowd of connections
// would otherwise take the whole broker down.
const reservedDescriptors = 512

// A sparingListener closes each connection that would eat into the reserve.
type sparingListener struct {
	net.Listener
	server *Server
	limit  uint64
}

func (s *Server) sparingDescriptors(l net.Listener) net.Listener {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return &sparingListener{Listener: l, server: s, limit: min(uint64(limit.Cur), math.MaxInt32)} //nolint:unconvert // It is signed on FreeBSD.
}

// nextDescriptor says how many descriptors are in use, with no need to count: a
// new one is always the lowest that is free.
func nextDescriptor(conn net.Conn) (next uint64) {
	next = math.MaxUint64
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if probe, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
				next, _ = uint64(probe), unix.Close(probe)
			}
		})
	}
	return next
}

func (l *sparingListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || nextDescriptor(conn) < l.limit-min(reservedDescriptors, l.limit/4) {
			return conn, err
		}
		_ = conn.Close()
		l.server.warn("refusing connections", fmt.Errorf("the process is near its limit of %d open files (ulimit -n)", l.limit))
	}
}
