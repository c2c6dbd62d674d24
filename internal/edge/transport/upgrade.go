package transport

import (
	"cmp"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gobwas/ws"

	"github.com/heirmq/heirmq/internal/access/locality"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/edge/probe"
)

// maxUpgradeBytes bounds the headers of a WebSocket upgrade.
const maxUpgradeBytes = 32 << 10

// serveWebSocket returns when the listener is closed.
func (s *Server) serveWebSocket(l *listener) {
	server := &http.Server{
		Handler:        http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.upgrade(l, w, r) }),
		ReadTimeout:    s.options.HandshakeTimeout(), // the upgrade lifts both
		WriteTimeout:   s.options.HandshakeTimeout(),
		MaxHeaderBytes: maxUpgradeBytes,
		ErrorLog:       slog.NewLogLogger(s.options.Log.Handler(), slog.LevelInfo),
	}
	server.SetKeepAlivesEnabled(false)
	var accepting net.Listener = l
	if l.spec.Secure() {
		accepting = tlsListener{l, l.tls}
	}
	_ = server.Serve(probe.Listener{Listener: accepting, HandshakeTimeout: s.options.HandshakeTimeout(), Log: s.options.Log})
	_ = server.Close() // only the upgraded connections go on
}

func (s *Server) upgrade(l *listener, w http.ResponseWriter, r *http.Request) {
	// A handshake whose Upgrade header a proxy has dropped still has its key, and is told what is wrong.
	if probe.Asks(r) && offer(r, "Upgrade", "websocket") == "" && r.Header.Get("Sec-WebSocket-Key") == "" {
		probe.Answer(w, r, s.options.Broker().Ready)
		return
	}
	if l.spec.Path != "" && r.URL.Path != l.spec.Path {
		http.NotFound(w, r)
		return
	}
	if offer(r, "Upgrade", "websocket") == "" {
		w.Header().Set("Upgrade", "websocket")
		http.Error(w, "this port serves MQTT over WebSocket", http.StatusUpgradeRequired)
		return
	}
	if !s.enter() {
		http.Error(w, "the broker is shutting down", http.StatusServiceUnavailable)
		return
	}
	defer s.accepting.Done()
	conn, early, err := shakeHands(w, r, s.options.HandshakeTimeout())
	if err != nil {
		return
	}
	a := arrival{conn: conn, peer: l.peer(conn.RemoteAddr(), r.TLS), frames: newWebSocket(), early: early}
	a.peer.Foreign = foreignPage(r)
	a.peer.Local = a.peer.Local && !locality.Proxied(r)
	s.serve(a)
}

// shakeHands answers an upgrade, and returns any bytes that were read past it. A
// page from any origin may try, since MQTT logs in by CONNECT and not by cookie.
func shakeHands(w http.ResponseWriter, r *http.Request, timeout time.Duration) (_ net.Conn, early []byte, _ error) {
	upgrader := ws.HTTPUpgrader{Timeout: timeout}
	const protocols = "Sec-WebSocket-Protocol"
	if chosen := cmp.Or(offer(r, protocols, "mqtt"), offer(r, protocols, "mqttv3.1")); chosen != "" { // [MQTT-6.0.0-4]
		upgrader.Header = http.Header{protocols: {chosen}}
	}
	// These are lists, of which the library would read only a part.
	r.Header.Set("Connection", offer(r, "Connection", "upgrade"))
	r.Header.Set("Upgrade", offer(r, "Upgrade", "websocket"))
	conn, buffered, _, err := upgrader.Upgrade(r, w)
	if err != nil {
		if conn != nil {
			_ = conn.Close()
		}
		return nil, nil, err
	}
	early, _ = buffered.Peek(buffered.Reader.Buffered())
	return probe.Unwrap(conn), append([]byte(nil), early...), nil
}

// offer finds a token in a header's list, as the client has spelt it, or returns "".
func offer(r *http.Request, header, wanted string) string {
	for token := range strings.SplitSeq(strings.Join(r.Header.Values(header), ","), ",") {
		if token = strings.TrimSpace(token); strings.EqualFold(token, wanted) {
			return token
		}
	}
	return ""
}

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
	own := r.TLS != nil && page.Scheme == "https" && strings.EqualFold(page.Hostname(), locality.Host(r))
	return !own && !config.LoopbackHost(page.Hostname())
}
