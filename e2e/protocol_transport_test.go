package e2e

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func onUnixSocket(t *testing.T) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.Listen = []string{"unix://" + newSocketPath(t)} }
}

// everyTransport is a broker with one listener of each scheme. The secure ones
// demand a client certificate.
type everyTransport struct {
	*mqtttest.Broker
	t         *testing.T
	authority *mqtttest.Authority
	own       mqtttest.Certificate
}

func startOnEveryTransport(t *testing.T, tweaks ...mqtttest.Tweak) *everyTransport {
	authority := mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, append(tweaks, authority.Secure, func(cfg *heirmq.Config) {
		cfg.Listen = append(cfg.Listen, "mqtts://127.0.0.1:0", "ws://127.0.0.1:0", "wss://127.0.0.1:0/mqtt", "unix://"+newSocketPath(t))
		cfg.TLSClientCA = authority.CertFile
	})...)
	return &everyTransport{Broker: broker, t: t, authority: authority, own: authority.Issue("client")}
}

func (b *everyTransport) clientTLS() *tls.Config { return b.authority.ClientTLS(b.own) }

func (b *everyTransport) dial(url string, version mqtttest.Version) *mqtttest.Client {
	return b.Adopt(mqtttest.Dial(b.t, url, b.clientTLS()), version)
}

func (b *everyTransport) listener(scheme string) string {
	return b.Listeners[slices.IndexFunc(b.Listeners, func(url string) bool { return strings.HasPrefix(url, scheme+"://") })]
}

type transportTest func(t *testing.T, broker *everyTransport, url string)

func onEachTransport(t *testing.T, test transportTest) {
	onSchemes(t, []string{"mqtt", "mqtts", "ws", "wss", "unix"}, test)
}

func onSchemes(t *testing.T, schemes []string, test transportTest, tweaks ...mqtttest.Tweak) {
	t.Parallel()
	for _, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			broker := startOnEveryTransport(t, tweaks...)
			test(t, broker, broker.listener(scheme))
		})
	}
}

func TestEveryTransportCarriesEveryVersionToItsEnd(t *testing.T) {
	onEachTransport(t, func(_ *testing.T, broker *everyTransport, url string) {
		other := broker.Connect(v5, "other").Subscribe(2, "out")
		for _, version := range []mqtttest.Version{v31, v311, v5} {
			c := broker.dial(url, version).Connect("c", mqtttest.Will("out", "will", 1)).Subscribe(2, "in")
			for qos := range byte(3) {
				c.Publish("out", "question", qos)
				other.Take("out", "question")
				other.Publish("in", "answer", qos)
				c.Take("in", "answer")
			}
			c.Close()
			other.Take("out", "will")

			c = broker.dial(url, version).Connect("c", mqtttest.Will("out", "will", 1))
			c.Send(&packets.Publish{Topic: "out", Payload: []byte("last words")}, new(packets.Disconnect))
			c.Close()
			other.Take("out", "last words")

			c = broker.dial(url, version).Connect("bad")
			c.SendBytes(mqtttest.Frame(0, ""))
			c.ExpectDisconnect(malformed)
		}
		other.ExpectNothing()
	})
}

// On a WebSocket each write is a frame, and over TLS a record.
func TestPacketsAreIntactHoweverTheyAreSplitOrJoined(t *testing.T) {
	onEachTransport(t, func(_ *testing.T, broker *everyTransport, url string) {
		c := broker.dial(url, v311)
		c.Send(v311.Hello("c"), &packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "t"}}}, &packets.Publish{Topic: "t"})
		mqtttest.Expect[*packets.Connack](c)
		mqtttest.Expect[*packets.Suback](c)
		c.Take("t", "")

		publish := func(size int) []byte {
			return v311.Encode(&packets.Publish{Topic: "t", Payload: []byte(numbered(size, size))})
		}
		for _, split := range []struct{ size, piece int }{{200, 1}, {200, 7}, {70_000, 1001}, {300_000, 65_537}} {
			for piece := range slices.Chunk(slices.Repeat(publish(split.size), 3), split.piece) {
				c.SendBytes(piece)
				c.SendBytes(nil)
			}
			for range 3 {
				c.Take("t", numbered(split.size, split.size))
			}
		}
		for _, boundary := range []int{126, 512, 32 << 10, 64 << 10} {
			for size := boundary - 9; size <= boundary-4; size++ {
				c.SendBytes(publish(size))
				c.Take("t", numbered(size, size))
			}
		}
	})
}

func TestOutputIsIntactAfterTheSocketHasBeenFull(t *testing.T) {
	onEachTransport(t, func(_ *testing.T, broker *everyTransport, url string) {
		const count = 48 // several times what a socket holds
		size := func(i int) int { return []int{700_000, 100, 9_000}[i%3] + i }
		reader, sender := broker.dial(url, v311).Connect("reader").Subscribe(1, "t"), broker.Connect(v311, "sender")
		for i := range count {
			sender.Publish("t", numbered(i, size(i)), 1)
		}
		for i := range count {
			reader.Take("t", numbered(i, size(i)))
		}
	})
}

func TestASecureListenerDemandsACertificateOfItsAuthority(t *testing.T) {
	t.Parallel()
	broker := startOnEveryTransport(t)
	stranger := mqtttest.NewAuthority(t).Issue("stranger")
	for _, url := range []string{broker.listener("mqtts"), broker.listener("wss")} {
		expectNoTLS(t, url, broker.authority.ClientTLS())
		expectNoTLS(t, url, broker.authority.ClientTLS(stranger))
		broker.dial(url, v5).Connect("trusted")
	}
}

func TestWebSocketPathsSubprotocolsAndFrames(t *testing.T) {
	t.Parallel()
	broker := startOnEveryTransport(t)
	ctx, cancel := context.WithTimeout(t.Context(), mqtttest.Patience)
	defer cancel()
	dial := func(url, subprotocol string) (*websocket.Conn, int) {
		socket, response, err := websocket.Dial(ctx, url, &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
			Subprotocols: []string{"chat", subprotocol},
			HTTPClient:   &http.Client{Transport: &http.Transport{TLSClientConfig: broker.clientTLS(), DisableKeepAlives: true}},
		})
		if response == nil {
			t.Fatal(err)
		}
		return socket, response.StatusCode
	}
	_, status := dial(broker.listener("wss")+"/other", "mqtt")
	expectSame(t, "the status for another path", status, http.StatusNotFound)

	for _, subprotocol := range []string{"mqtt", "mqttv3.1"} {
		socket, _ := dial(broker.listener("ws")+"/any/path", subprotocol)
		expectSame(t, "the subprotocol", socket.Subprotocol(), subprotocol)
		c := mqtttest.NewClient(t, websocket.NetConn(ctx, socket, websocket.MessageBinary), v311)

		// One WebSocket message, in continuation frames.
		fragments, err := socket.Writer(ctx, websocket.MessageBinary)
		mqtttest.Check(t, err)
		for piece := range slices.Chunk(v311.Encode(v311.Hello("c")), 3) {
			_, err = fragments.Write(piece)
			mqtttest.Check(t, err)
		}
		mqtttest.Check(t, fragments.Close())
		mqtttest.Expect[*packets.Connack](c)

		mqtttest.Check(t, socket.Write(ctx, websocket.MessageText, v311.Encode(new(packets.Pingreq))))
		c.ExpectClose() // [MQTT-6.0.0-1]
	}
}

func TestAStaleSocketFileIsReplacedAndNoOtherFileIs(t *testing.T) {
	mqtttest.OneProcess(t, "it is about one listener's file")
	t.Parallel()
	path := newSocketPath(t)
	crashed, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	mqtttest.Check(t, err)
	crashed.SetUnlinkOnClose(false)
	mqtttest.Check(t, crashed.Close())
	// A process that another test is starting may hold the socket for a moment.
	mqtttest.Eventually(t, "the socket to be stale", func() bool {
		conn, err := net.Dial("unix", path)
		return err != nil || conn.Close() != nil
	})
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("unix://"+path))

	expectRefused := func() {
		second, err := heirmq.Start(broker.Config)
		if err == nil {
			_ = second.Close()
		}
		if err == nil || !strings.Contains(err.Error(), path) {
			t.Fatalf("got %v; want an error that names the path", err)
		}
	}
	expectRefused()
	broker.Connect(v5, "c").Disconnect()
	broker.Stop()

	mqtttest.Check(t, os.WriteFile(path, []byte("precious"), 0o600)) // which fails on a socket
	expectRefused()
	text, err := os.ReadFile(path)
	mqtttest.Check(t, err)
	expectSame(t, "the file", string(text), "precious")
}

func TestConnectTimeoutCoversEveryStageOfEveryTransport(t *testing.T) {
	t.Parallel()
	broker := startOnEveryTransport(t, func(cfg *heirmq.Config) { cfg.Limits.ConnectTimeout = time.Second })
	punctual := broker.Connect(v5, "punctual")
	late := map[string]net.Conn{}
	for _, url := range broker.Listeners {
		scheme, rest, _ := strings.Cut(url, "://")
		c := broker.dial(url, v5)
		c.SendBytes(v5.Encode(v5.Hello("late"))[:10])
		late[scheme+" CONNECT"] = c.Conn
		if scheme != "unix" {
			late[scheme+" silence"] = mqtttest.Dial(t, "mqtt://"+strings.TrimSuffix(rest, "/mqtt"), nil)
		}
	}
	for name, request := range map[string]string{"ws header": "GET / HTTP/1.1\r\n", "ws body": "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"} {
		c := broker.dial("mqtt"+strings.TrimPrefix(broker.listener("ws"), "ws"), v5)
		c.SendBytes([]byte(request))
		late[name] = c.Conn
	}
	for name, conn := range late {
		t.Run(name, func(t *testing.T) {
			ended := make(chan struct{})
			go func() {
				defer close(ended)
				_, _ = io.Copy(io.Discard, conn)
			}()
			mqtttest.Await(t, "the broker to close the connection", ended)
		})
	}
	broker.Log.Await("refusing connection", "within the limit of 1s")
	punctual.Ping()
}
