//go:build linux

package load

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"

	"github.com/coder/websocket"
)

// Transport is what carries MQTT.
type Transport int

// The transports. WebSocket is without TLS, at the path /mqtt.
const (
	TCP Transport = iota
	TLS
	WebSocket
)

func (t Transport) String() string { return [...]string{"TCP", "TLS", "WebSocket"}[t] }

// tunnel puts a library that expects a blocking connection on the event loop.
// To the library it is that connection. The handshake and the reads run in a
// coroutine, which pauses whenever it has used up the bytes that have come.
type tunnel struct {
	net.Conn // nil: neither library asks for addresses or deadlines

	inner              io.ReadWriter // nil until the handshake is done
	incoming, outgoing []byte        // as on the socket
	plain              []byte
	ended              error

	pause  func(struct{}) bool
	resume func() (struct{}, bool)
	stop   func()
}

// newTunnel leaves the start of the handshake in outgoing.
func newTunnel(options Options, port int) *tunnel {
	t := &tunnel{}
	t.resume, t.stop = iter.Pull(func(pause func(struct{}) bool) {
		t.pause = pause
		if options.Transport == TLS {
			t.inner, t.ended = t.shakeTLS(options)
		} else {
			t.inner, t.ended = t.shakeWebSocket(port)
		}
		// A read can pause with this partly filled, so clients cannot share it.
		chunk := make([]byte, 4<<10)
		for t.ended == nil {
			var count int
			count, t.ended = t.inner.Read(chunk)
			t.plain = append(t.plain, chunk[:count]...)
		}
	})
	t.resume()
	return t
}

// unseal takes bytes from the socket, and appends what they carry to plain.
func (t *tunnel) unseal(plain, incoming []byte) (_ []byte, ended error) {
	t.plain, t.incoming = plain, incoming
	t.resume()
	plain, t.plain = t.plain, nil
	return plain, t.ended
}

// seal adds to outgoing.
func (t *tunnel) seal(plain []byte) (err error) {
	if len(plain) > 0 {
		_, err = t.inner.Write(plain)
	}
	return err
}

func (t *tunnel) Read(into []byte) (int, error) {
	for len(t.incoming) == 0 {
		if !t.pause(struct{}{}) {
			return 0, net.ErrClosed
		}
	}
	count := copy(into, t.incoming)
	t.incoming = t.incoming[count:]
	return count, nil
}

func (t *tunnel) Write(data []byte) (int, error) {
	t.outgoing = append(t.outgoing, data...)
	return len(data), nil
}

// Close leaves the socket to its client.
func (t *tunnel) Close() error { return nil }

func (t *tunnel) shakeTLS(options Options) (io.ReadWriter, error) {
	conn := tls.Client(t, &tls.Config{
		RootCAs:    options.Roots,
		ServerName: "127.0.0.1",
		// With a choice, the brokers would not all do the same work.
		MinVersion:       tls.VersionTLS13,
		CurvePreferences: []tls.CurveID{tls.X25519},

		DynamicRecordSizingDisabled: true,
	})
	return conn, conn.Handshake()
}

func (t *tunnel) shakeWebSocket(port int) (io.ReadWriter, error) {
	//nolint:bodyclose // The connection is the body.
	conn, _, err := websocket.Dial(context.Background(), fmt.Sprintf("ws://127.0.0.1:%d/mqtt", port),
		&websocket.DialOptions{HTTPClient: &http.Client{Transport: t}, Subprotocols: []string{"mqtt"}})
	if err != nil {
		return nil, err
	}
	return websocket.NetConn(context.Background(), conn, websocket.MessageBinary), nil
}

// RoundTrip makes the upgrade request on the coroutine, where net/http's own
// transport would start goroutines.
func (t *tunnel) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Write(t); err != nil {
		return nil, err
	}
	// The buffer holds nothing more, since a broker is silent until CONNECT.
	response, err := http.ReadResponse(bufio.NewReader(t), request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		return nil, fmt.Errorf("the upgrade was answered with %s", response.Status)
	}
	response.Body = t
	return response, nil
}
