package transport

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/pires/go-proxyproto"
)

// The sizes in the PROXY protocol's specification.
const (
	maxTextHeaderBytes = 107 // version 1: a line
	binaryPrefixBytes  = 16  // version 2: a prefix that ends in the length of the rest
)

// A proxyListener yields the connections that began with a PROXY header. Each
// header is read on a goroutine of its own, so a silent peer holds up no other.
type proxyListener struct {
	net.Listener
	server *Server
	ready  chan net.Conn

	closing context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// A rawSocket is a TCP or Unix connection, which an event loop can take over.
type rawSocket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// A proxiedSocket reports the client's address in place of the proxy's.
type proxiedSocket struct {
	rawSocket
	client net.Addr
}

func (p proxiedSocket) RemoteAddr() net.Addr { return p.client }

func (s *Server) behindProxy(inner net.Listener) net.Listener {
	l := &proxyListener{Listener: inner, server: s, ready: make(chan net.Conn)}
	l.closing, l.stop = context.WithCancel(context.Background())
	l.running.Go(func() {
		s.acceptEach(inner, func(conn net.Conn) { l.running.Go(func() { l.greet(conn) }) })
	})
	return l
}

func (l *proxyListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.ready:
		return conn, nil
	case <-l.closing.Done():
		return nil, net.ErrClosed
	}
}

func (l *proxyListener) Close() error {
	l.stop()
	defer l.running.Wait()
	return l.Listener.Close()
}

func (l *proxyListener) greet(conn net.Conn) {
	ctx, cancel := context.WithTimeout(l.closing, l.server.options.HandshakeTimeout())
	defer cancel()
	inTime := context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })
	header, err := readProxyHeader(conn)
	if !inTime() {
		err = errors.New("it did not come in time")
	}
	if err != nil {
		// A balancer's health check connects and leaves without a word.
		if !errors.Is(err, errSilent) && l.closing.Err() == nil {
			l.server.options.Log.Info("refusing a connection with no valid PROXY header", "address", conn.RemoteAddr(), "cause", err)
		}
		_ = conn.Close()
		return
	}
	if client, _, isTCP := header.TCPAddrs(); isTCP && header.Command.IsProxy() {
		conn = proxiedSocket{conn.(rawSocket), client}
	}
	select {
	case l.ready <- conn:
	case <-l.closing.Done():
		_ = conn.Close()
	}
}

var errSilent = errors.New("the peer sent nothing")

// readProxyHeader reads not one byte past the header. The library alone would
// read ahead, into a buffer that an event loop cannot see.
func readProxyHeader(conn io.Reader) (*proxyproto.Header, error) {
	var header bytes.Buffer
	read := func(count int) error {
		_, err := io.CopyN(&header, conn, int64(count))
		return err
	}
	if read(1) != nil {
		return nil, errSilent
	}
	var err error
	switch header.Bytes()[0] {
	case proxyproto.SIGV1[0]:
		for err == nil && header.Len() < maxTextHeaderBytes && !bytes.HasSuffix(header.Bytes(), []byte("\n")) {
			err = read(1)
		}
	case proxyproto.SIGV2[0]:
		if err = read(binaryPrefixBytes - 1); err == nil {
			// The library refuses a length over its limit, so that much is not waited for.
			if rest := binary.BigEndian.Uint16(header.Bytes()[binaryPrefixBytes-2:]); rest <= proxyproto.MaxV2HeaderSize {
				err = read(int(rest))
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return proxyproto.Read(bufio.NewReaderSize(&header, header.Len()))
}
