package transport

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/heirmq/heirmq/internal/config"
)

// maxUpgradeBytes bounds the headers of a WebSocket upgrade.
const maxUpgradeBytes = 32 << 10

type remoteKey struct{}

// serveWebSocket returns when the listener is closed.
func (s *Server) serveWebSocket(l *listener) {
	server := &http.Server{
		Handler:        http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.upgrade(l, w, r) }),
		ReadTimeout:    s.options.HandshakeTimeout(), // the upgrade lifts both
		WriteTimeout:   s.options.HandshakeTimeout(),
		MaxHeaderBytes: maxUpgradeBytes,
		ErrorLog:       slog.NewLogLogger(s.options.Log.Handler(), slog.LevelInfo),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, remoteKey{}, conn)
		},
	}
	server.SetKeepAlivesEnabled(false)
	var accepting net.Listener = l
	if l.spec.Secure() {
		accepting = tls.NewListener(l, s.options.TLS)
	}
	_ = server.Serve(accepting)
	_ = server.Close() // only the upgraded connections go on
}

func (s *Server) upgrade(l *listener, w http.ResponseWriter, r *http.Request) {
	if l.spec.Path != "" && r.URL.Path != l.spec.Path {
		http.NotFound(w, r)
		return
	}
	if !s.enter() {
		http.Error(w, "the broker is shutting down", http.StatusServiceUnavailable)
		return
	}
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		Subprotocols: []string{"mqtt", "mqttv3.1"}, // [MQTT-6.0.0-4]
		// MQTT logs in by CONNECT, not by cookie, so a page from any origin may try.
		InsecureSkipVerify: true,
	})
	if err != nil {
		s.streams.Done()
		return
	}
	raw := r.Context().Value(remoteKey{}).(net.Conn)
	peer := l.peer(raw.RemoteAddr(), r.TLS)
	if foreignPage(r) {
		// A web site must not get in by where its visitor's browser is, nor by the
		// certificate that the browser shows unasked.
		peer.Certificate, peer.Vouched = nil, false
	}
	go func() { // returning lets the HTTP server's memory for the request go
		defer s.streams.Done()
		// NetConn lifts the limit on a frame's size. The broker limits packets.
		messages := websocket.NetConn(context.Background(), socket, websocket.MessageBinary)
		serveStream(s.options.Broker(), webSocket{messages, socket, raw}, peer)
	}()
}

// A webSocket is the library's net.Conn, made to end as a stream expects.
type webSocket struct {
	net.Conn
	socket *websocket.Conn
	raw    net.Conn
}

// CloseWrite makes the closing handshake. The net.Conn's Close first cancels the
// read that is under way, which drops the connection without one.
func (w webSocket) CloseWrite() error { return w.socket.Close(websocket.StatusNormalClosure, "") }

// SetDeadline goes past the library, which while closing would wait without
// limit for the rest of a frame.
func (w webSocket) SetDeadline(deadline time.Time) error { return w.raw.SetDeadline(deadline) }

// foreignPage reports whether a request comes from a web page that is neither
// this machine's nor the broker's own. Only TLS proves the latter: over plain
// HTTP any site can point its own name at the broker's address.
func foreignPage(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	page, err := url.Parse(origin)
	if err != nil {
		return true
	}
	own := r.TLS != nil && page.Scheme == "https" && strings.EqualFold(page.Hostname(), (&url.URL{Host: r.Host}).Hostname())
	return !own && !config.LoopbackHost(page.Hostname())
}
