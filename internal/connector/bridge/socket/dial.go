package socket

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/coder/websocket"

	"github.com/heirmq/heirmq/internal/connector/definition"
)

// A Dialer opens sockets to the addresses of one remote. It uses no proxy and follows no redirect.
type Dialer struct {
	Remote definition.Remote
	// TLS is used if the remote is secure.
	TLS *tls.Config
	// From is the local IP address, or empty.
	From string
	// MaxPacketBytes is the most that is read of one packet.
	MaxPacketBytes int
}

// Reaches reports whether an address takes connections. It sends nothing.
func (d *Dialer) Reaches(ctx context.Context, address string) bool {
	raw, err := d.dialTCP(ctx, address)
	return err == nil && raw.Close() == nil
}

func (d *Dialer) dialTCP(ctx context.Context, address string) (net.Conn, error) {
	var dialer net.Dialer
	if d.From != "" {
		dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(d.From)}
	}
	return dialer.DialContext(ctx, "tcp", address)
}

// Dial connects, and makes the handshakes of TLS and WebSocket. The context is for those alone.
func (d *Dialer) Dial(ctx context.Context, address string) (*Socket, error) {
	raw, err := d.dialTCP(ctx, address)
	if err != nil {
		return nil, err
	}
	stream := raw
	if d.Remote.Secure() {
		config := d.TLS.Clone()
		host, _, _ := net.SplitHostPort(address)
		config.ServerName = cmp.Or(config.ServerName, host)
		secure := tls.Client(raw, config)
		stream, err = secure, secure.HandshakeContext(ctx)
	}
	if err == nil && d.Remote.WebSocket() {
		stream, err = upgrade(ctx, stream, "ws://"+address+cmp.Or(d.Remote.Path, "/"))
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return start(raw, stream, d.MaxPacketBytes), nil
}

func upgrade(ctx context.Context, stream net.Conn, target string) (net.Conn, error) {
	client := &http.Client{
		Transport:     &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return stream, nil }},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	conn, _, err := websocket.Dial(ctx, target, &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{"mqtt"}}) //nolint:bodyclose // the library owns the body
	if failure, is := errors.AsType[*url.Error](err); is {                                                                  // its URL may hold a secret
		return nil, fmt.Errorf("the WebSocket handshake: %w", failure.Err)
	} else if err != nil {
		return nil, err
	}
	return websocket.NetConn(context.Background(), conn, websocket.MessageBinary), nil
}
