package transport

import (
	"crypto/tls"
	"net"
)

// underTLS is what crypto/tls takes for its connection. A loop puts its own socket there.
type underTLS struct{ net.Conn }

func overTLS(raw net.Conn, settings *tls.Config) *tls.Conn {
	return tls.Server(&underTLS{raw}, settings)
}

// A tlsListener leaves each handshake to the HTTP server.
type tlsListener struct {
	net.Listener
	settings *tls.Config
}

func (l tlsListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return overTLS(raw, l.settings), nil
}
