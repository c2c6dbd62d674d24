package e2e

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// What HAProxy sends for a check with send-proxy, with send-proxy-v2, and with ssl-hello-chk.
const (
	proxyUnknown = "PROXY UNKNOWN\r\n"
	proxyLocal   = "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00"
	ssl3Hello    = "\x16\x03\x00\x00\x79\x01\x00\x00\x75\x03\x00\x00\x00\x00\x00HAPROXYSSLCHK\nHAPROXYSSLCHK\n\x00\x00\x4e" +
		"\x00\x01\x00\x02\x00\x03\x00\x04\x00\x05\x00\x06\x00\x07\x00\x08\x00\x09\x00\x0a\x00\x0b\x00\x0c\x00\x0d\x00\x0e" +
		"\x00\x0f\x00\x10\x00\x11\x00\x12\x00\x13\x00\x14\x00\x15\x00\x16\x00\x17\x00\x18\x00\x19\x00\x1a\x00\x1b" +
		"\x00\x2f\x00\x30\x00\x31\x00\x32\x00\x33\x00\x34\x00\x35\x00\x36\x00\x37\x00\x38\x00\x39\x00\x3a" +
		"\x01\x00"
)

var httpChecks = []string{
	"GET /readyz HTTP/1.0\r\n\r\n",
	"OPTIONS / HTTP/1.0\r\n\r\n",
	"OPTIONS /readyz HTTP/1.0\r\n\r\n",
	"GET / HTTP/1.0\r\n\r\n",
	"HEAD / HTTP/1.1\r\nHost: 10.0.0.7:8080\r\nX-Forwarded-For: 10.0.0.1\r\n\r\n",
	"HEAD /healthz HTTP/1.0\r\n\r\n",
	"GET /readyz HTTP/1.1\r\n\r\n",
	"GET /healthz?full=1 HTTP/1.1\r\nConnection: close\r\n\r\n",
	"GET /readyz HTTP/1.1\r\nHost:\r\n\r\n",
	"GET /readyz?a=b;c HTTP/1.1\r\nHost: node1.example.com\r\n\r\n",
	"GET /healthz HTTP/1.1\r\nHost: 10.0.0.7\r\nForwarded: for=10.0.0.1\r\nVia: 1.1 balancer\r\n\r\n",
}

// A balancer checks one port of a broker.
type balancer struct {
	t                *testing.T
	network, address string
	// greeting is a PROXY header, or empty.
	greeting string
	// tls is nil for a plain port.
	tls *tls.Config
}

func newBalancer(t *testing.T, address string, settings *tls.Config) balancer {
	parsed, err := url.Parse(address)
	mqtttest.Check(t, err)
	b := balancer{t: t, network: "tcp", address: parsed.Host}
	switch parsed.Scheme {
	case "unix":
		b.network, b.address = "unix", parsed.Path
	case "mqtts", "wss", "https":
		b.tls = settings.Clone()
		b.tls.ServerName = "localhost"
	}
	return b
}

func (b balancer) dial() net.Conn {
	b.t.Helper()
	conn, err := net.Dial(b.network, b.address)
	mqtttest.Check(b.t, err)
	b.t.Cleanup(func() { _ = conn.Close() })
	mqtttest.Check(b.t, conn.SetDeadline(time.Now().Add(mqtttest.Patience)))
	_, err = io.WriteString(conn, b.greeting)
	mqtttest.Check(b.t, err)
	return conn
}

func (b balancer) secure(conn net.Conn) net.Conn {
	if b.tls == nil {
		return conn
	}
	return tls.Client(conn, b.tls)
}

// ask sends a request a line at a time, as a shell script does.
func (b balancer) ask(request string) (status int) {
	b.t.Helper()
	conn := b.secure(b.dial())
	for line := range strings.Lines(request) {
		_, err := io.WriteString(conn, line)
		mqtttest.Check(b.t, err)
	}
	answer, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: strings.Fields(request)[0]})
	mqtttest.Check(b.t, err)
	mqtttest.Check(b.t, errors.Join(answer.Body.Close(), conn.Close()))
	return answer.StatusCode
}

// leaveAfter does something on a connection and closes it, and then again with a reset.
func (b balancer) leaveAfter(do func(net.Conn)) {
	b.t.Helper()
	for _, reset := range []bool{false, true} {
		conn := b.dial()
		do(conn)
		if tcp, is := conn.(*net.TCPConn); is && reset {
			mqtttest.Check(b.t, tcp.SetLinger(0))
		}
		mqtttest.Check(b.t, conn.Close())
	}
}

// A deafConn ends a client's handshake once the server has begun to answer its hello.
type deafConn struct{ net.Conn }

func (c deafConn) Read(into []byte) (int, error) {
	_, _ = c.Conn.Read(into)
	return 0, io.EOF
}

func (b balancer) checkTLS() {
	b.t.Helper()
	b.leaveAfter(func(conn net.Conn) { _ = tls.Client(deafConn{conn}, b.tls).Handshake() })
	b.leaveAfter(func(conn net.Conn) {
		_, err := io.WriteString(conn, ssl3Hello)
		mqtttest.Check(b.t, err)
		const alert = 0x15
		kind, err := bufio.NewReader(conn).ReadByte()
		expectSame(b.t, "an SSL 3 hello is answered with an alert", kind == alert && err == nil, true)
	})
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		settings := b.tls.Clone()
		settings.MaxVersion = version
		b.leaveAfter(func(conn net.Conn) { mqtttest.Check(b.t, tls.Client(conn, settings).Handshake()) })
		settings.GetClientCertificate = nil
		b.leaveAfter(func(conn net.Conn) { _ = tls.Client(conn, settings).Handshake() })
	}
}

func loudLines(log *mqtttest.Log) []string {
	return slices.DeleteFunc(log.Lines(), func(line string) bool { return strings.Contains(line, "level=DEBUG") })
}

func TestHealthChecksSucceedAndLeaveTheLogQuiet(t *testing.T) {
	mqtttest.OneProcess(t, "the nodes log their meeting")
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	for name, c := range map[string]struct {
		query     string
		greetings []string
		tweak     mqtttest.Tweak
	}{
		"plain web":           {"", []string{""}, func(cfg *heirmq.Config) { cfg.Web.Address = "http://127.0.0.1:0" }},
		"client certificates": {"", []string{""}, demandingCertificatesOf(authority)},
		"logins":              {"", []string{""}, withPasswordFile(t, "ann")},
		"PROXY":               {proxyQuery, []string{proxyUnknown, proxyLocal}, func(*heirmq.Config) {}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var urls []string
			for _, address := range []string{"mqtt://127.0.0.1:0", "mqtts://127.0.0.1:0", "ws://127.0.0.1:0", "wss://127.0.0.1:0/mqtt", "unix://" + newSocketPath(t)} {
				urls = append(urls, address+c.query)
			}
			broker := mqtttest.Start(t, mqtttest.InMemory, mqtttest.WithWeb, openToAnyone, authority.Secure, listeningOn(urls...), c.tweak)
			atStart := len(loudLines(broker.Log))
			for _, address := range append([]string{broker.HTTP, broker.Web}, broker.Listeners...) {
				b := newBalancer(t, address, authority.ClientTLS(authority.Issue("balancer")))
				b.leaveAfter(func(net.Conn) {})
				greetings := c.greetings
				if strings.HasPrefix(address, "http") {
					greetings = []string{""}
				}
				for _, b.greeting = range greetings {
					b.check(address)
				}
			}
			broker.Stop() // which waits for every connection
			if lines := loudLines(broker.Log)[atStart:]; len(lines) > 0 {
				t.Errorf("the log has:\n%s", strings.Join(lines, "\n"))
			}
		})
	}
}

func (b balancer) check(address string) {
	b.t.Helper()
	b.leaveAfter(func(net.Conn) {})
	if b.tls != nil {
		b.checkTLS()
	}
	if strings.HasPrefix(address, "http") || strings.HasPrefix(address, "ws") {
		for _, request := range httpChecks {
			if status := b.ask(request); status != http.StatusOK {
				b.t.Errorf("%s answers %q with %d", address, request, status)
			}
		}
		return
	}
	b.leaveAfter(func(conn net.Conn) {
		_, err := b.secure(conn).Write(mqtttest.V5.Encode(mqtttest.V5.Hello("")))
		mqtttest.Check(b.t, err)
	})
	b.leaveAfter(func(conn net.Conn) {
		conn = b.secure(conn)
		_, err := conn.Write(mqtttest.V5.Encode(mqtttest.V5.Hello("")))
		mqtttest.Check(b.t, err)
		connack := make([]byte, 4)
		_, err = io.ReadFull(conn, connack)
		mqtttest.Check(b.t, err)
		expectSame(b.t, "the CONNACK's type and reason", [2]byte{connack[0], connack[3]}, [2]byte{0x20, 0})
	})
}

func TestRealTLSFailuresAreLogged(t *testing.T) {
	t.Parallel()
	authority, other := mqtttest.NewAuthority(t), mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, mqtttest.WithWeb, demandingCertificatesOf(authority), listeningOn("mqtts://127.0.0.1:0", "wss://127.0.0.1:0"))
	old := authority.ClientTLS()
	old.MinVersion, old.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	for i, address := range append([]string{broker.Web}, broker.Listeners...) {
		for cause, settings := range map[string]*tls.Config{
			"unknown authority": authority.ClientTLS(other.Issue("ann")), "remote error": other.ClientTLS(), "unsupported versions": old,
		} {
			b := newBalancer(t, address, settings)
			_ = tls.Client(b.dial(), b.tls).Handshake()
			broker.Log.AwaitCount(i+1, "level=INFO", "TLS handshake failed", cause)
		}
	}
	plain := newBalancer(t, strings.Replace(broker.Web, "https", "http", 1), nil)
	expectSame(t, "the answer to plain HTTP", plain.ask("GET / HTTP/1.0\n"), http.StatusBadRequest)
	broker.Log.Await("level=INFO", "does not look like a TLS handshake")
}
