package transport

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/edge/tlsrecord"
)

// A socket is a link served by an event loop. Any goroutine may write to it,
// through its frames and its TLS; all else is its loop's. Sockets never block, so
// their system calls are raw: the scheduler need not hear of them.
type socket struct {
	loop   *loop
	conn   *broker.Conn
	broker *broker.Broker
	secure *sealer // nil without TLS
	frames *webSocket
	// unread is input that the broker has not used: part of a packet, or
	// whatever followed a pause.
	unread []byte
	// lingering is set once the broker has closed the link.
	lingering *lingerer
	fd        int32
	// unreadBytes is the capacity of unread, for other goroutines.
	unreadBytes atomic.Int32

	paused  bool
	hungUp  bool // the peer has closed, though input may be left
	ended   bool // all input has been read
	closed  bool
	backlog bool // in the loop's list of sockets with more to read
}

// newSocket takes over a connection, for one of the loops.
func newSocket(a arrival) (*socket, error) {
	s, raw := &socket{frames: a.frames, unread: a.early}, a.conn
	if secure, is := a.conn.(tlsrecord.Conn); is {
		under := secure.NetConn().(*underTLS)
		raw, s.secure = under.Conn, &sealer{Conn: under.Conn, socket: s, tls: secure}
		under.Conn = s.secure
	}
	fd, err := detach(raw)
	s.fd = int32(fd)
	return s, err
}

// detach takes a connection's descriptor away from Go's poller.
func detach(conn net.Conn) (fd int, err error) {
	defer func() { _ = conn.Close() }()
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, err
	}
	if failed := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); failed != nil {
		return 0, failed
	}
	return fd, os.NewSyscallError("fcntl", err)
}

// Send implements broker.Link.
func (s *socket) Send(vector [][]byte) int {
	switch {
	case s.secure != nil:
		return s.secure.seal(vector)
	case len(vector) == 1:
		return s.write(vector[0])
	}
	sent, errno := s.sendVector(vector)
	return taken(sent, errno, sizeOf(vector))
}

func (s *socket) write(data []byte) int {
	sent, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	return taken(sent, errno, len(data))
}

// taken says how much of a write is done with. Output for a dead socket is thrown
// away, so that a connection that is paused for its sake goes on to read its own end.
func taken(sent uintptr, errno syscall.Errno, offered int) int {
	switch errno {
	case 0:
		return int(sent)
	case unix.EAGAIN, unix.ENOBUFS, unix.ENOMEM:
		return 0
	}
	return offered
}

func (s *socket) sendVector(vector [][]byte) (uintptr, syscall.Errno) {
	var parts [outbox.MaxVector]unix.Iovec
	for i, data := range vector {
		parts[i].Base = unsafe.SliceData(data)
		parts[i].SetLen(len(data))
	}
	header := unix.Msghdr{Iov: &parts[0]}
	header.SetIovlen(len(vector))
	sent, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&header)), unix.MSG_NOSIGNAL)
	return sent, errno
}

// read returns 0 and no error if nothing has come. With more, there may be input
// left that no new edge will announce.
func (s *socket) read(into []byte) (size int, more bool, _ error) {
	count, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(into))), uintptr(len(into)), 0, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		return 0, false, nil
	case errno != 0:
		return 0, false, errno
	case count == 0:
		return 0, false, io.EOF
	}
	return int(count), int(count) == len(into) || s.hungUp, nil
}

// fetch is read, through any TLS, whose failures wait for [socket.over]. What comes
// for a lingering socket is not opened.
func (s *socket) fetch(into []byte) (size int, more bool, _ error) {
	if s.secure == nil || s.lingering != nil {
		return s.read(into)
	}
	size, more = s.secure.open(into)
	return size, more, nil
}

// over returns why the frames or the records have ended, or nil.
func (s *socket) over() error {
	if cause := s.frames.over(); cause != nil || s.secure == nil {
		return cause
	}
	return s.secure.over
}

// Buffers implements broker.BufferedLink.
func (s *socket) Buffers() broker.Buffers {
	buffers := broker.Buffers{Unread: int64(s.unreadBytes.Load())}
	if s.frames != nil {
		buffers.Fixed = webSocketBytes
	}
	if s.secure != nil {
		buffers.Fixed += tlsBytes
		buffers.Other = int64(s.secure.inputBytes.Load()) + int64(s.secure.waiting())
	}
	return buffers
}

// noteUnread follows a change to unread.
func (s *socket) noteUnread(w *broker.Worker) {
	if size, was := int32(cap(s.unread)), s.unreadBytes.Load(); size != was {
		s.unreadBytes.Store(size)
		s.conn.GrowInput(w, max(int64(size-was), 0))
	}
}

// waitingBytes is the input that the kernel has.
func (s *socket) waitingBytes() int {
	waiting, _ := unix.IoctlGetInt(int(s.fd), unix.SIOCINQ) // a broken socket has none
	return waiting
}

// Resume implements broker.Link.
func (s *socket) Resume() { s.loop.post(task{kind: resumeSocket, socket: s}) }

// Close implements broker.Link. Only the loop closes the descriptor, so that it
// is never used after its number has gone to another connection.
func (s *socket) Close(rest [][]byte) { s.loop.post(task{kind: closeSocket, socket: s, rest: rest}) }

// EndsAfter reports whether the peer has closed, and has sent only so many bytes that the broker
// has not used. It is for a call from [broker.Conn.Receive] that follows a pause.
func (s *socket) EndsAfter(unread int) bool {
	return s.hungUp && len(s.unread) == unread && s.waitingBytes() == 0
}
