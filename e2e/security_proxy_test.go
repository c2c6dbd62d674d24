package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"
	"github.com/pires/go-proxyproto"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const proxyQuery = "?proxy-protocol=true"

func behindAProxy(cfg *heirmq.Config) { cfg.Listen = []string{"mqtt://127.0.0.1:0" + proxyQuery} }

func openToAnyone(cfg *heirmq.Config) { cfg.AllowAnonymous = true }

// proxyHeader claims that a connection comes from port 1000 of an IP address.
func proxyHeader(t *testing.T, version byte, address string) []byte {
	source := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), 1000))
	header := proxyproto.HeaderProxyFromAddrs(version, source, source)
	mqtttest.Check(t, header.SetTLVs([]proxyproto.TLV{{Type: proxyproto.PP2_TYPE_NOOP, Value: make([]byte, 300)}}))
	encoded, err := header.Format()
	mqtttest.Check(t, err)
	return encoded
}

// dialFrom stands in for a proxy in front of a broker that is behindAProxy.
func dialFrom(t *testing.T, broker *mqtttest.Broker, address string) *mqtttest.Client {
	client := broker.Dial(mqtttest.V5)
	client.SendBytes(proxyHeader(t, 1, address))
	return client
}

func TestAProxyHeaderGivesTheAddressAndCostsNoByte(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, openToAnyone, listeningOn("mqtt://127.0.0.1:0"+proxyQuery, "unix://"+newSocketPath(t)+proxyQuery))
	operator := newAPIUser(t, &broker.Endpoints)
	broker.Dial(mqtttest.V5) // a silent peer holds up nobody
	payload := strings.Repeat("x", 10_000)
	session := mqtttest.V5.Encode(mqtttest.V5.Hello("c"),
		&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "a"}}}, &packets.Publish{Topic: "a", Payload: []byte(payload)})
	for _, url := range broker.Listeners {
		for header, address := range map[string]string{
			"PROXY TCP4 192.0.2.1 192.0.2.9 1000 1883\r\n": "192.0.2.1:1000",
			string(proxyHeader(t, 1, "2001:db8::1")):       "[2001:db8::1]:1000",
			string(proxyHeader(t, 2, "192.0.2.2")):         "192.0.2.2:1000",
			string(proxyHeader(t, 2, "2001:db8::2")):       "[2001:db8::2]:1000",
			"PROXY UNKNOWN\r\n":                            "",
			"\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00":       "",
		} {
			for _, cut := range []int{0, 7} {
				client := mqtttest.NewClient(t, mqtttest.Dial(t, url, nil), mqtttest.V5)
				client.SendBytes([]byte(header[:cut]))
				client.SendBytes(append([]byte(header[cut:]), session...))
				mqtttest.Expect[*packets.Connack](client)
				mqtttest.Expect[*packets.Suback](client)
				client.ExpectMessage("a", payload)
				want := address
				if tcp, is := client.Conn.LocalAddr().(*net.TCPAddr); want == "" && is {
					want = tcp.String()
				} else if want == "" {
					want = "local"
				}
				operator.sees("GET clients/c", "", `{"address":"`+want+`"}`)
				client.Disconnect()
			}
		}
	}
}

func TestAProxyHeaderIsRequiredThereAndRefusedElsewhere(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, openToAnyone, listeningOn("mqtt://127.0.0.1:0"+proxyQuery, "mqtt://127.0.0.1:0"),
		func(cfg *heirmq.Config) { cfg.Limits.ConnectTimeout = time.Hour })
	hello := mqtttest.V5.Encode(mqtttest.V5.Hello("c"))
	expectClosed := func(url string, sent []byte) {
		client := mqtttest.NewClient(t, mqtttest.Dial(t, url, nil), mqtttest.V5)
		client.SendBytes(sent)
		client.ExpectClose()
	}
	for _, header := range []string{"", "PROXY TCP4 nowhere\r\n", "PROXY " + strings.Repeat("x", 200), "\r\n\r\n\x00\r\nQUIT\n\x21\x11\xff\xff"} {
		expectClosed(broker.URL(), append([]byte(header), hello...))
	}
	broker.Log.AwaitCount(4, "no valid PROXY header")
	for version := range byte(2) {
		expectClosed(broker.Listeners[1], append(proxyHeader(t, version+1, "192.0.2.1"), hello...))
	}
	newAPIUser(t, &broker.Endpoints).sees("GET status", "", `{"connects":0}`)

	waiting := broker.Dial(mqtttest.V5)
	dialFrom(t, broker, "192.0.2.1").Connect("later")
	broker.Reload(func(cfg *heirmq.Config) { cfg.Limits.ConnectTimeout = 50 * time.Millisecond })
	expectClosed(broker.URL(), []byte("PROXY TCP4 "))
	broker.Stop()
	waiting.ExpectClose()
}

// These listeners are not loopback, so it is the certificate that lets a client in.
func TestAProxyHeaderComesBeforeTLSAndWebSocket(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, demandingCertificatesOf(authority),
		listeningOn("mqtts://127.0.0.1:0"+proxyQuery, "wss://127.0.0.1:0"+proxyQuery))
	settings := authority.ClientTLS(authority.Issue("ann"))
	settings.ServerName = "localhost"
	throughProxy := func(_ context.Context, _, address string) (net.Conn, error) {
		conn := mqtttest.Dial(t, "mqtt://"+address, nil)
		_, err := conn.Write(proxyHeader(t, 2, "192.0.2.1"))
		return conn, err
	}
	conn, err := throughProxy(t.Context(), "tcp", strings.TrimPrefix(broker.Listeners[0], "mqtts://"))
	mqtttest.Check(t, err)
	mqtttest.NewClient(t, tls.Client(conn, settings), mqtttest.V5).Connect("tls")

	socket, _, err := websocket.Dial(t.Context(), broker.Listeners[1], &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
		Subprotocols: []string{"mqtt"},
		HTTPClient:   &http.Client{Transport: &http.Transport{DialContext: throughProxy, TLSClientConfig: settings}},
	})
	mqtttest.Check(t, err)
	defer func() { _ = socket.CloseNow() }()
	mqtttest.NewClient(t, websocket.NetConn(t.Context(), socket, websocket.MessageBinary), mqtttest.V5).Connect("web")
	newAPIUser(t, &broker.Endpoints).sees("GET clients", "", `{"items":[{"address":"192.0.2.1:1000"},{"address":"192.0.2.1:1000"}]}`)
	for _, url := range broker.Listeners {
		expectNoTLS(t, url, settings)
	}
}

func TestAnOpenListenerNeedsALoginToStartAndToReload(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, behindAProxy, withPasswordFile(t, "ann"))
	broker.Config.PasswordFile = ""
	expectBadReload(t, broker, "--allow-anonymous")
	expectConnack(t, dialFrom(t, broker, "127.0.0.1"), loginForbidden, "anonymous")
	if running, err := heirmq.Start(broker.Config); err == nil {
		t.Error("it started", running.Close())
	}
}

func TestProxiedConnectionsGoOnTheEventLoop(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has event loops")
	}
	server := mqtttest.Serve(t, "--durability=memory", "--allow-anonymous", "--listen=mqtt://127.0.0.1:0"+proxyQuery)
	const clients = 200
	for range clients {
		client := server.Dial(mqtttest.V5)
		client.SendBytes(proxyHeader(t, 2, "192.0.2.1"))
		client.Connect("")
	}
	_, metrics := server.Request(http.MethodGet, "/metrics", "")
	_, rest, _ := strings.Cut(metrics, "\ngo_goroutines ")
	var goroutines int
	if _, err := fmt.Sscan(rest, &goroutines); err != nil || goroutines >= clients {
		t.Errorf("%d goroutines for %d clients: %v", goroutines, clients, err)
	}
}
