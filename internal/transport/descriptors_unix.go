//go:build unix

package transport

import (
	"fmt"
	"math"
	"net"
	"syscall"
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

// Accept needs no count: a new descriptor is always the lowest that is free, so
// its number says how many are in use.
func (l *sparingListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		var inUse uint64
		if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { inUse = uint64(fd) })
		}
		if inUse < l.limit-min(reservedDescriptors, l.limit/4) {
			return conn, nil
		}
		_ = conn.Close()
		l.server.warn("refusing connections", fmt.Errorf("the process is near its limit of %d open files (ulimit -n)", l.limit))
	}
}
