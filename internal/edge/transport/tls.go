package transport

import (
	"crypto/tls"
	"net"

	"github.com/heirmq/heirmq/internal/edge/tlsrecord"
)

// TLS is what a secure listener needs.
type TLS struct {
	// Config gives each handshake its settings, through GetConfigForClient.
	Config *tls.Config
	// MaxRecordSize bounds the records sent on a new connection; see [tlsrecord.Server].
	MaxRecordSize func() int
}

// underTLS is what crypto/tls takes for its connection. A loop puts its own socket there.
type underTLS struct{ net.Conn }

// NetConn is for [lobby.Of].
func (u *underTLS) NetConn() net.Conn { return u.Conn }

func overTLS(raw net.Conn, settings TLS) tlsrecord.Conn {
	return tlsrecord.Server(&underTLS{raw}, settings.Config, settings.MaxRecordSize())
}

// NewTLSListener is tls.NewListener for an HTTP server, with the bound on records.
func NewTLSListener(l net.Listener, settings TLS) net.Listener { return tlsListener{l, settings} }

// A tlsListener leaves each handshake to the HTTP server.
type tlsListener struct {
	net.Listener
	settings TLS
}

func (l tlsListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return overTLS(raw, l.settings), nil
}
