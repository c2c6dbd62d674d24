package web

import (
	"crypto/tls"
	"net"
	"slices"
	"sync"

	"github.com/heirmq/heirmq/internal/edge/tlsrecord"
)

// returns is the listener through which an express gives connections back to net/http.
type returns struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func newReturns(address net.Addr) *returns {
	return &returns{address: address, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// offer reports whether net/http has taken the connection.
func (l *returns) offer(conn net.Conn) bool {
	select {
	case l.conns <- conn:
		return true
	case <-l.closed:
		return false
	}
}

func (l *returns) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *returns) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *returns) Addr() net.Addr { return l.address }

// A rewound connection starts with bytes that have been read from it before.
type rewound struct {
	net.Conn
	unread []byte
}

// rewoundTLS lets net/http see the peer's certificate.
type rewoundTLS struct {
	*rewound
	secure tlsrecord.Conn
}

func (c rewoundTLS) ConnectionState() tls.ConnectionState { return c.secure.ConnectionState() }

// withUnread wraps a connection only once, however often it is given back.
func withUnread(conn net.Conn, unread []byte) net.Conn {
	switch c := conn.(type) {
	case interface{ rewind([]byte) }:
		c.rewind(unread)
		return conn
	case tlsrecord.Conn:
		return rewoundTLS{&rewound{c, unread}, c}
	}
	return &rewound{conn, unread}
}

func (c *rewound) rewind(unread []byte) { c.unread = slices.Concat(unread, c.unread) }

func (c *rewound) Read(into []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(into)
	}
	n := copy(into, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// CloseWrite lets a refusal reach a client that is still sending.
func (c *rewound) CloseWrite() error {
	if half, can := c.Conn.(interface{ CloseWrite() error }); can {
		return half.CloseWrite()
	}
	return nil
}
