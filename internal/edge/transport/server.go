// Package transport carries bytes between sockets and the broker.
//
// On Linux, sockets are served by event loops, one for each core, so that an idle
// connection costs no goroutine and no buffer of ours. Handshakes, other systems
// and the program's own connections use a net.Conn and a goroutine each. The broker
// sees both as a [broker.Link], and either can carry TLS and WebSocket frames.
package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/edge/lobby"
	"github.com/heirmq/heirmq/internal/edge/probe"
)

// lingerTime is how long a closed connection's input is read and thrown away.
// Closing with unread input would reset the connection, and the client might
// never see why it was closed.
const lingerTime = 2 * time.Second

// Options are what a server needs besides its listeners.
type Options struct {
	// Broker returns the broker for new connections. It changes when the broker
	// is restarted after a disk failure.
	Broker func() *broker.Broker
	// HandshakeTimeout bounds what comes before MQTT: the PROXY header, TLS
	// and the WebSocket upgrade, each by itself.
	HandshakeTimeout func() time.Duration
	Log              *slog.Logger
}

// A Server accepts connections for a broker.
type Server struct {
	options   Options
	listeners []*listener
	loops     *loops // nil where there are none

	// stopping ends the handshakes that are under way.
	stopping  context.Context
	stop      context.CancelFunc
	entering  sync.RWMutex // orders enter with stop
	accepting sync.WaitGroup
	streams   sync.WaitGroup
	lastWarn  atomic.Int64
}

// An arrival is a connection that is past its handshakes.
type arrival struct {
	conn   net.Conn
	peer   broker.Peer
	frames *webSocket // nil unless it is one
	early  []byte     // input that a handshake has read ahead
}

// newLoops lets a test on Linux serve as other systems do.
var newLoops = startLoops

// NewServer returns a server with no listeners.
func NewServer(options Options) (*Server, error) {
	loops, err := newLoops()
	if err != nil {
		return nil, fmt.Errorf("starting the event loops: %w", err)
	}
	s := &Server{options: options, loops: loops}
	s.stopping, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Listen starts to serve a listener, and returns its URL with the real port. The calls must
// come in the order of the policy's listeners. Only a secure one uses its TLS settings.
func (s *Server) Listen(spec config.Listener, tls TLS) (string, error) {
	l, err := listen(spec)
	if err != nil {
		return "", err
	}
	l.number, l.tls = uint32(len(s.listeners)+1), tls
	l.Listener = countingListener{s.sparingDescriptors(l.Listener), s.options.Broker}
	if spec.ProxyProtocol {
		l.Listener = s.behindProxy(l.Listener)
	}
	framed := spec.Scheme == "ws" || spec.Scheme == "wss"
	if framed || spec.Secure() {
		l.Listener = lobby.Listen(l.Listener, s.options.Broker().Memory())
	}
	s.listeners = append(s.listeners, l)
	if framed {
		s.accepting.Go(func() { s.serveWebSocket(l) })
	} else {
		s.accepting.Go(func() { s.accept(l) })
	}
	return l.url(), nil
}

// A countingListener counts each socket before any handshake can fail.
type countingListener struct {
	net.Listener
	broker func() *broker.Broker
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.broker().CountSocket()
	}
	return conn, err
}

func (s *Server) accept(l *listener) {
	s.acceptEach(l, func(conn net.Conn) {
		if l.spec.Secure() {
			s.accepting.Go(func() { s.serveTLS(l, conn) })
		} else {
			s.serve(arrival{conn: conn, peer: l.peer(conn.RemoteAddr(), nil)})
		}
	})
}

// acceptEach returns when the listener is closed.
func (s *Server) acceptEach(l net.Listener, serve func(net.Conn)) {
	for {
		conn, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Most often there are no descriptors left, until a client leaves.
			s.warn("cannot accept a connection", err)
			time.Sleep(10 * time.Millisecond)
		default:
			serve(conn)
		}
	}
}

// warn logs once a second at most, since the cause tends to repeat.
func (s *Server) warn(text string, err error) {
	if now := time.Now().Unix(); s.lastWarn.Swap(now) != now {
		s.options.Log.Warn(text, "cause", err)
	}
}

func (s *Server) serveTLS(l *listener, raw net.Conn) {
	conn := overTLS(raw, l.tls)
	ctx, cancel := context.WithTimeout(s.stopping, s.options.HandshakeTimeout())
	defer cancel()
	if probe.Handshake(ctx, conn, s.options.Log) != nil {
		_ = raw.Close()
		return
	}
	s.serve(arrival{conn: conn, peer: l.peer(raw.RemoteAddr(), new(conn.ConnectionState()))})
}

func (s *Server) serve(a arrival) {
	if lobby.Of(a.conn).Leave(); s.loops == nil {
		s.startStream(a)
	} else if err := s.loops.adopt(s.options.Broker(), a); err != nil {
		s.warn("cannot accept a connection", err)
	}
}

func (s *Server) startStream(a arrival) {
	s.streams.Go(func() { serveStream(s.options.Broker(), a) })
}

// enter counts work that does not come from an accept loop as accepting, unless
// the server is stopping.
func (s *Server) enter() bool {
	s.entering.RLock()
	defer s.entering.RUnlock()
	if s.stopping.Err() != nil {
		return false
	}
	s.accepting.Add(1)
	return true
}

// Embed returns one end of a connection that the program itself makes.
func (s *Server) Embed() (net.Conn, error) {
	if !s.enter() {
		return nil, broker.ErrClosed
	}
	defer s.accepting.Done()
	ours, theirs := net.Pipe()
	s.startStream(arrival{conn: theirs, peer: broker.Peer{Embedded: true}})
	return ours, nil
}

// StopListening turns new connections away.
func (s *Server) StopListening() {
	s.entering.Lock()
	s.stop()
	s.entering.Unlock()
	for _, l := range s.listeners {
		_ = l.Close()
	}
	s.accepting.Wait()
}

// Close waits for the connections, which the broker must have closed.
func (s *Server) Close() {
	s.StopListening()
	if s.loops != nil {
		s.loops.stop()
	}
	s.streams.Wait()
}

func addressOf(remote net.Addr) netip.AddrPort {
	tcp, ok := remote.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	address := tcp.AddrPort()
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}
