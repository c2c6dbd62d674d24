package web

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/edge/probe"
)

// maxExpressBytes is the largest body that is worth reading only to skip it.
const maxExpressBytes = 64 << 10

// An express serves the plain posts that follow one another on a connection.
//
// For each request, net/http's server starts a goroutine to watch the connection,
// makes a context and moves many deadlines, which costs more than to route and
// store a message. An express keeps net/http's parser and our handler, and does
// without the rest. At the first request of any other kind, even a malformed one,
// it gives the connection back with that request unread.
type express struct {
	server *Server
	conn   net.Conn
	reader *bufio.Reader
	// first is the request that net/http has vetted, for what belongs to the connection.
	first *http.Request
	// seen is what was buffered before the latest head was parsed.
	seen   []byte
	body   fixedBody
	answer shortAnswer
}

// isPlainPost holds for a publication that needs nothing of HTTP but a length.
func isPlainPost(r *http.Request) bool {
	if r.Method != http.MethodPost || r.URL.Path != publishPath || r.Proto != "HTTP/1.1" || r.Close ||
		r.ContentLength < 0 || r.ContentLength > maxExpressBytes {
		return false
	}
	for name := range r.Header {
		// Of the names that net/http's server refuses, its parser lets those with a space through.
		if name == "Expect" || strings.Contains(name, " ") {
			return false
		}
	}
	return true
}

// serveExpress takes the connection of a plain post from net/http.
func (s *Server) serveExpress(w http.ResponseWriter, r *http.Request) error {
	conn, buffers, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	conn = probe.Unwrap(conn)
	e := express{server: s, conn: conn, reader: buffers.Reader, first: r}
	e.answer.header = make(http.Header)
	stop := context.AfterFunc(s.closing, e.hurry)
	defer stop()
	giveBack := false
	defer func() { // after a panic too
		s.track(conn, http.StateClosed)
		if !giveBack || !s.returns.offer(withUnread(conn, e.seen)) {
			_ = conn.Close()
		}
	}()
	for !giveBack && e.serve(r) == nil && e.awaitRequest() {
		r = e.readPost()
		giveBack = r == nil
	}
	return nil
}

func (e *express) serve(r *http.Request) error {
	settings := e.server.options.Settings()
	if int64(e.reader.Buffered()) < r.ContentLength {
		e.allow(settings.Timeout)
	}
	e.body = fixedBody{reader: e.reader, left: r.ContentLength}
	r.Body = &e.body
	e.answer.reset()
	if err := e.server.answer(&e.answer, r, settings); err != nil {
		fail(&e.answer, err)
	}
	_, unread := e.reader.Discard(int(e.body.left))
	if unread != nil {
		e.answer.header.Set("Connection", "close")
	}
	e.allow(idleTimeout) // for this answer to go, and for the next request to come
	if _, err := e.conn.Write(e.answer.encode()); err != nil {
		return err
	}
	return unread
}

func (e *express) allow(patience time.Duration) {
	_ = e.conn.SetDeadline(time.Now().Add(patience))
	if e.server.closing.Err() != nil {
		e.hurry()
	}
}

// hurry lets the last answer out, and nothing more in.
func (e *express) hurry() {
	now := time.Now()
	_ = e.conn.SetReadDeadline(now)
	_ = e.conn.SetWriteDeadline(now.Add(closeTimeout))
}

func (e *express) awaitRequest() bool {
	// One commit releases many answers. If the others go first, the next request has
	// often come by then, which saves a read that finds nothing.
	runtime.Gosched()
	for {
		next, err := e.reader.Peek(1)
		if err != nil || next[0] != '\r' && next[0] != '\n' {
			return err == nil && e.server.closing.Err() == nil
		}
		_, _ = e.reader.Discard(1) // old clients end a body with a line break
	}
}

// readPost returns nil unless the whole head of a plain post is buffered. So it never
// reads from the connection, and e.seen has all that it has taken.
func (e *express) readPost() *http.Request {
	buffered, _ := e.reader.Peek(e.reader.Buffered())
	e.seen = append(e.seen[:0], buffered...)
	if !bytes.Contains(buffered, []byte("\r\n\r\n")) {
		return nil
	}
	r, err := http.ReadRequest(e.reader)
	if err != nil || !isPlainPost(r) || r.URL.Host != "" || r.Host == "" || r.Host != e.first.Host {
		return nil
	}
	r.RemoteAddr, r.TLS = e.first.RemoteAddr, e.first.TLS
	return r
}

// A fixedBody is the announced number of a reader's bytes.
type fixedBody struct {
	reader io.Reader
	left   int64
}

func (b *fixedBody) Read(into []byte) (int, error) {
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.reader.Read(into[:min(int64(len(into)), b.left)])
	if b.left -= int64(n); err == io.EOF && b.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (b *fixedBody) Close() error { return nil }

// A shortAnswer is an [http.ResponseWriter] whose answer goes out whole, afterwards.
type shortAnswer struct {
	status        int
	header        http.Header
	body, encoded bytes.Buffer
}

func (a *shortAnswer) Header() http.Header            { return a.header }
func (a *shortAnswer) WriteHeader(status int)         { a.status = status }
func (a *shortAnswer) Write(data []byte) (int, error) { return a.body.Write(data) }

func (a *shortAnswer) reset() {
	a.status = http.StatusOK
	clear(a.header)
	a.body.Reset()
	a.encoded.Reset()
}

func (a *shortAnswer) encode() []byte {
	line := strconv.AppendInt(append(a.encoded.AvailableBuffer(), "HTTP/1.1 "...), int64(a.status), 10)
	line = append(append(line, ' '), http.StatusText(a.status)...)
	line = time.Now().UTC().AppendFormat(append(line, "\r\nDate: "...), http.TimeFormat)
	line = strconv.AppendInt(append(line, "\r\nContent-Length: "...), int64(a.body.Len()), 10)
	a.encoded.Write(append(line, "\r\n"...))
	_ = a.header.Write(&a.encoded) // a buffer cannot fail
	a.encoded.WriteString("\r\n")
	a.encoded.Write(a.body.Bytes())
	return a.encoded.Bytes()
}
