package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// An httpConn is one connection on which a test writes HTTP by hand.
type httpConn struct {
	net.Conn
	t       *testing.T
	answers *bufio.Reader
	sent    string
}

// dialHTTP uses TLS if it has a config for it.
func dialHTTP(t *testing.T, base string, secure *tls.Config) *httpConn {
	t.Helper()
	_, address, _ := strings.Cut(base, "://")
	conn, err := net.Dial("tcp", address)
	mqtttest.Check(t, err)
	if secure != nil {
		secure.ServerName, _, _ = net.SplitHostPort(address)
		conn = tls.Client(conn, secure)
	}
	t.Cleanup(func() { _ = conn.Close() })
	mqtttest.Check(t, conn.SetDeadline(time.Now().Add(mqtttest.Patience)))
	return &httpConn{Conn: conn, t: t, answers: bufio.NewReader(conn)}
}

// exchange writes text, and expects answers with these statuses.
func (c *httpConn) exchange(text string, statuses ...int) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	mqtttest.Check(c.t, err)
	c.sent = text
	c.expect(statuses...)
}

func (c *httpConn) expect(statuses ...int) {
	c.t.Helper()
	for i, want := range statuses {
		answer, err := http.ReadResponse(c.answers, nil)
		mqtttest.Check(c.t, err)
		body, err := io.ReadAll(answer.Body)
		mqtttest.Check(c.t, err)
		mqtttest.Check(c.t, answer.Body.Close())
		if answer.StatusCode != want {
			c.t.Fatalf("answer %d to %.200q is %s %s; want %d", i+1, c.sent, answer.Status, body, want)
		}
	}
}

func (c *httpConn) expectEnd() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.answers); len(rest) > 0 || err != nil && !strings.Contains(err.Error(), "reset") {
		c.t.Fatalf("got %q, %v; want the connection's end", rest, err)
	}
}

func rawPost(topic, payload string, headers ...string) string {
	headers = append(headers, fmt.Sprint("Content-Length: ", len(payload)))
	return fmt.Sprintf("POST /publish?topic=%s HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n%s", topic, strings.Join(headers, "\r\n"), payload)
}

func TestWebServesAnyMixOfRequestsOnOneConnection(t *testing.T) {
	authority := mqtttest.NewAuthority(t)
	broker, web := startWeb(t, mqtttest.InMemory, authority.Secure, underACL(t, "pattern readwrite %u/#\n"), func(cfg *heirmq.Config) {
		cfg.TLSClientCA, cfg.CertificateLogin = authority.CertFile, true
	})
	web.TLS = authority.ClientTLS(authority.Issue("ann"))
	stream := web.Subscribe("filter=ann/a")
	const ok = http.StatusOK
	large, disguised := strings.Repeat("x", 20_000), rawPost("ann/a", "in a body")
	kinds := []struct {
		text, payload string
		status        int
	}{
		{rawPost("ann/a", "plain"), "plain", ok},
		{rawPost("ann/a", ""), "", ok},
		{rawPost("ann/a", large), large, ok},
		{rawPost("ann/a", "long head", "Cookie: "+large), "long head", ok},
		{strings.ReplaceAll(rawPost("ann/a", "bare line feeds"), "\r", ""), "bare line feeds", ok},
		{rawPost("ann/a", "line break after") + "\r\n", "line break after", ok},
		{"POST /publish?topic=ann/a HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nchunks\r\n0\r\n\r\n", "chunks", ok},
		{rawPost("ann/a&unknown=1", disguised), "", http.StatusBadRequest},
		{rawPost("bob/a", disguised), "", http.StatusForbidden},
		{"GET /publish HTTP/1.1\r\nHost: localhost\r\nHeir-Sequence: s\r\n\r\n", "", http.StatusNotFound},
	}
	conn := dialHTTP(t, broker.Web, web.TLS.Clone())
	for _, first := range kinds {
		for _, second := range kinds {
			conn.exchange(first.text+second.text, first.status, second.status)
			if first.status == ok {
				stream.Take("ann/a", first.payload)
			}
			if second.status == ok {
				stream.Take("ann/a", second.payload)
			}
		}
	}
	for _, b := range []byte(kinds[0].text + kinds[0].text) {
		conn.exchange(string(b))
	}
	conn.expect(ok, ok)
	conn.exchange(rawPost("ann/a", "last", "Connection: close"), ok)
	conn.expectEnd()
	for _, payload := range []string{"plain", "plain", "last"} {
		stream.Take("ann/a", payload)
	}
}

func TestWebRefusesBadFramingAfterAGoodPost(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Web.Timeout = 300 * time.Millisecond })
	stream := web.Subscribe("filter=jobs")
	good, large := rawPost("other", "good"), rawPost("jobs", strings.Repeat("x", 20_000))
	for text, status := range map[string]int{
		rawPost("jobs", "x", "Transfer-Encoding : chunked"):              http.StatusBadRequest,
		rawPost("jobs", "x", "Transfer-Encoding: gzip"):                  http.StatusNotImplemented,
		rawPost("jobs", "x", "Content-Length: 0"):                        http.StatusBadRequest,
		rawPost("jobs", "x", "Host: localhost"):                          http.StatusBadRequest,
		rawPost("jobs", "x", "Heir-Topic: a\x01b"):                       http.StatusBadRequest,
		strings.Replace(rawPost("jobs", "x"), "Host", "Guest", 1):        http.StatusBadRequest,
		strings.Replace(rawPost("jobs", "x"), "localhost", "local{}", 1): http.StatusBadRequest,
		large[:len(large)-1]:                                             http.StatusRequestTimeout,
	} {
		conn := dialHTTP(t, broker.Web, nil)
		conn.exchange(good, http.StatusOK)
		conn.exchange(text, status)
		conn.expectEnd()
	}
	cut := dialHTTP(t, broker.Web, nil)
	cut.exchange(large[:len(large)-1])
	mqtttest.Check(t, cut.Conn.(*net.TCPConn).CloseWrite())
	cut.expect(http.StatusBadRequest)

	idle := dialHTTP(t, broker.Web, nil)
	idle.exchange(rawPost("jobs", "the only one"), http.StatusOK)
	stream.Take("jobs", "the only one")
	broker.Restart()
	idle.expectEnd()
}
