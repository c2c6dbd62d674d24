package mqtttest

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
)

// Dial connects to a listener's URL, of any scheme. Settings are for mqtts and wss.
func Dial(t testing.TB, url string, settings *tls.Config) net.Conn {
	t.Helper()
	conn, err := TryDial(url, settings)
	Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// TryDial is [Dial] for where it may fail. The caller closes the connection.
func TryDial(url string, settings *tls.Config) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: Patience}
	switch scheme, address, _ := strings.Cut(url, "://"); scheme {
	case "mqtt":
		return dialer.Dial("tcp", address)
	case "unix":
		return dialer.Dial("unix", address)
	case "mqtts":
		return tls.DialWithDialer(dialer, "tcp", address, settings)
	case "ws", "wss":
		return dialWebSocket(url, settings)
	}
	return nil, fmt.Errorf("%q is not a listener's URL", url)
}

// dialWebSocket returns a connection on which each Write is one frame.
func dialWebSocket(url string, settings *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
		Subprotocols: []string{"mqtt"},
		HTTPClient:   &http.Client{Transport: &http.Transport{TLSClientConfig: settings}},
	})
	if err != nil {
		return nil, err
	}
	return webSocket{websocket.NetConn(context.Background(), socket, websocket.MessageBinary), socket}, nil
}

type webSocket struct {
	net.Conn
	socket *websocket.Conn
}

// Close skips the closing handshake, as a client that dies does.
func (w webSocket) Close() error { return w.socket.CloseNow() }
