package transport

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/url"

	"github.com/coder/websocket"

	"github.com/heirmq/heirmq/internal/config"
)

// maxUpgradeBytes bounds the headers of a WebSocket upgrade.
const maxUpgradeBytes = 32 << 10

type remoteKey struct{}

// serveWebSocket returns when the listener is closed.
func (s *Server) serveWebSocket(l *listener) {
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.upgrade(l, w, r) }),
		ReadHeaderTimeout: s.options.HandshakeTimeout(),
		MaxHeaderBytes:    maxUpgradeBytes,
		ErrorLog:          slog.NewLogLogger(s.options.Log.Handler(), slog.LevelInfo),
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
		// MQTT logs in by CONNECT, not by cookie, so a page from any origin may
		// try. A foreign page just does not count as being on this machine, so a
		// web site cannot use a loopback listener through its visitor's browser.
		InsecureSkipVerify: true,
	})
	if err != nil {
		s.streams.Done()
		return
	}
	socket.SetReadLimit(-1) // frames are streamed; the broker limits packets
	peer := l.peer(r.Context().Value(remoteKey{}).(net.Conn).RemoteAddr())
	peer.Certificate, peer.Loopback = verified(r.TLS), peer.Loopback && localOrigin(r)
	go func() { // returning lets the HTTP server's memory for the request go
		defer s.streams.Done()
		serveStream(s.options.Broker(), websocket.NetConn(context.Background(), socket, websocket.MessageBinary), peer)
	}()
}

// localOrigin reports whether a request comes from a program, or from a page
// that this machine serves.
func localOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return true
	}
	page, err := url.Parse(origin)
	return err == nil && config.LoopbackHost(page.Hostname())
}
