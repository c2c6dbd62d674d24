// Package lobby holds connections to max-memory while the broker does not know of them: during a
// handshake, and while they carry HTTP requests. Each has a lease that grows with what it sends.
package lobby

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/heirmq/heirmq/internal/broker/memory"
)

const (
	// baseBytes is for a goroutine, its buffers and TLS. It includes usualBytes of input.
	baseBytes  = 48 << 10
	usualBytes = 8 << 10
	// Each further byte of a handshake or a header takes about parsedBytes.
	parsedBytes = 6
	// retryTime is how often a listener that has no room looks again.
	retryTime = 10 * time.Millisecond
)

// ErrNoRoom is the failure of a connection that has sent more than there is memory for.
var ErrNoRoom = errors.New("the broker is near max-memory, and has no room for so much input")

type listener struct {
	net.Listener
	budget *memory.Budget
	closed atomic.Bool
}

// Listen wraps a listener of TCP or Unix sockets. While there is no room, new connections wait
// in the kernel, and those that have made no progress for a while are closed.
func Listen(inner net.Listener, budget *memory.Budget) net.Listener {
	return &listener{Listener: inner, budget: budget}
}

func (l *listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: accepted.(socket), budget: l.budget}
	c.lease = l.budget.NewLease(func() {
		l.budget.Count(memory.Closed, 1)
		_ = accepted.Close()
	})
	for waited := false; !c.Begin(); waited = true {
		if l.closed.Load() {
			return nil, errors.Join(net.ErrClosed, accepted.Close())
		}
		if !waited {
			l.budget.Count(memory.Slowed, 1)
		}
		time.Sleep(retryTime)
	}
	return c, nil
}

func (l *listener) Close() error {
	l.closed.Store(true)
	return l.Listener.Close()
}

// A socket is what an event loop can take over.
type socket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// A Conn is a connection with a lease.
type Conn struct {
	socket
	budget *memory.Budget
	lease  *memory.Lease

	// metered is set while what is read counts by itself. An HTTP server reads beside its handler.
	metered     atomic.Bool
	read, bytes atomic.Int64
}

// Of finds the one under any TLS, or returns nil.
func Of(conn net.Conn) *Conn {
	for {
		switch c := conn.(type) {
		case *Conn:
			return c
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		default:
			return nil
		}
	}
}

// Begin starts over, for the next request, and reports whether there is room for that.
func (c *Conn) Begin() bool {
	c.read.Store(0)
	c.bytes.Store(baseBytes)
	c.metered.Store(true)
	return c.lease.Renew(baseBytes, time.Now())
}

func (c *Conn) Read(into []byte) (int, error) {
	n, err := c.socket.Read(into)
	if c.metered.Load() {
		if excess := min(c.read.Add(int64(n))-usualBytes, int64(n)); excess > 0 && !c.Take(int(excess), parsedBytes) {
			return 0, ErrNoRoom
		}
	}
	return n, err
}

// EndHeader stops counting what is read. The caller uses Take for what it keeps of that.
func (c *Conn) EndHeader() { c.metered.Store(false) }

// Take reports whether there is room for so many copies of some bytes that have arrived.
func (c *Conn) Take(arrived, copies int) bool {
	now := time.Now()
	c.lease.Progress(arrived, now)
	granted := c.lease.Resize(c.bytes.Add(int64(arrived*copies)), now)
	if !granted {
		c.budget.Count(memory.Refused, 1)
	}
	return granted
}

// Settle follows a request that the broker now counts as a connection. Only a large header stays.
func (c *Conn) Settle() { c.lease.Resize(c.bytes.Add(-baseBytes), time.Now()) }

// Leave follows a handshake, after which the broker counts the connection. It may be nil.
func (c *Conn) Leave() {
	if c != nil {
		c.EndHeader()
		c.lease.End()
	}
}

// Close ends the lease too.
func (c *Conn) Close() error {
	c.Leave()
	return c.socket.Close()
}
