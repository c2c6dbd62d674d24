package probe

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"regexp"
	"time"

	"github.com/heirmq/heirmq/internal/edge/tlsrecord"
)

// A Listener stands before an [http.Server], and mends two things that no handler
// can. The server refuses a check in HTTP/1.1 that has no Host, and it logs every
// TLS handshake that is left unfinished.
type Listener struct {
	// Listener yields plain connections, or those of TLS before their handshake.
	net.Listener
	HandshakeTimeout time.Duration
	Log              *slog.Logger
}

// Accept returns a connection that must go through [Unwrap] if it is hijacked.
func (l Listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if secure, is := accepted.(tlsrecord.Conn); is {
		return &secureConn{conn: conn{Conn: accepted}, secure: secure, listener: l}, nil
	}
	return &conn{Conn: accepted}, nil
}

// Unwrap returns the connection that the inner listener gave.
func Unwrap(c net.Conn) net.Conn {
	if wrapped, is := c.(interface{ inner() net.Conn }); is {
		return wrapped.inner()
	}
	return c
}

// A conn passes a check with no Host off as HTTP/1.0, which needs none.
type conn struct {
	net.Conn
	begun bool
}

func (c *conn) inner() net.Conn { return c.Conn }

var (
	checkLine = regexp.MustCompile(`^(?:GET|HEAD|OPTIONS) /(?:healthz|readyz|metrics)?(?:\?\S*)? HTTP/1\.(1)\r?\n`)
	headEnd   = regexp.MustCompile(`\n\r?\n`)
)

func (c *conn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if c.begun {
		return n, err
	}
	c.begun = true
	line := checkLine.FindSubmatchIndex(into[:n])
	if line == nil {
		return n, err
	}
	for err == nil && n < len(into) && !headEnd.Match(into[:n]) {
		var more int
		more, err = c.Conn.Read(into[n:])
		n += more
	}
	if end := headEnd.FindIndex(into[:n]); end != nil && !bytes.Contains(bytes.ToLower(into[:end[0]]), []byte("\nhost:")) {
		into[line[2]] = '0' // the minor version
	}
	return n, err
}

// CloseWrite lets a refusal reach a client that is still sending.
func (c *conn) CloseWrite() error {
	if half, can := c.Conn.(interface{ CloseWrite() error }); can {
		return half.CloseWrite()
	}
	return nil
}

type secureConn struct {
	conn
	secure   tlsrecord.Conn
	listener Listener
}

// ConnectionState runs the handshake. The HTTP server calls it once, on the
// connection's own goroutine, before it reads. After a failure every read fails.
func (c *secureConn) ConnectionState() tls.ConnectionState {
	ctx, cancel := context.WithTimeout(context.Background(), c.listener.HandshakeTimeout)
	defer cancel()
	err := Handshake(ctx, c.secure, c.listener.Log)
	if plain, is := errors.AsType[tls.RecordHeaderError](err); is && plain.Conn != nil {
		_, _ = io.WriteString(plain.Conn, "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks HTTPS, and the request was not encrypted.\n")
	}
	return c.secure.ConnectionState()
}
