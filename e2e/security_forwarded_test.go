package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestARequestThroughAProxyOnLoopbackIsNotLocal(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory, listeningOn("ws://127.0.0.1:0"))
	operator := localUser(t, broker)
	upgrade := func(header string) *mqtttest.Client {
		name, value, _ := strings.Cut(header, ": ")
		socket, _, err := websocket.Dial(t.Context(), broker.URL(), &websocket.DialOptions{HTTPHeader: http.Header{name: {value}}}) //nolint:bodyclose // the library owns the body
		mqtttest.Check(t, err)
		client := mqtttest.NewClient(t, websocket.NetConn(t.Context(), socket, websocket.MessageBinary), mqtttest.V5)
		t.Cleanup(func() { _ = socket.CloseNow() })
		return client
	}
	for _, header := range []string{
		"Forwarded: for=192.0.2.1", "X-Forwarded-For: 192.0.2.1", "x-forwarded-for: 127.0.0.1", "X-Forwarded-For: ", "X-Forwarded-Host: localhost",
		"X-Forwarded-Proto: https", "X-Real-IP: 192.0.2.1", "Via: 1.1 proxy", "CF-Connecting-IP: 192.0.2.1", "True-Client-IP: 192.0.2.1",
	} {
		expectProblem(t, operator.Do("POST", publishByAPI, publication, header), http.StatusForbidden, "proxy")
		operator.Expect(http.StatusForbidden, "GET", "/metrics", "", header)
		operator.Expect(http.StatusOK, "GET", "/readyz", "", header)

		web.Expect(http.StatusUnauthorized, "GET", "/subscribe?filter=%23", "", header)
		web.Expect(http.StatusUnauthorized, "POST", "/soap", "", header)
		// A proxy sends the requests of many clients over one connection.
		conn := dialHTTP(t, broker.Web, nil)
		for range 2 {
			conn.exchange(rawPost("jobs", "local"), http.StatusOK)
			conn.exchange(rawPost("jobs", "proxied", header), http.StatusUnauthorized)
		}
		expectConnack(t, upgrade(header), loginForbidden, "proxied")
	}
	upgrade("X-Request-Id: 1").Connect("local")

	const proxied = "X-Forwarded-For: 192.0.2.1"
	broker.Reload(withPasswordFile(t, "ann"))
	upgrade(proxied).Connect("proxied", ownLogin("ann"))
	web.Expect(http.StatusOK, "POST", toJobs, "", proxied, ownBasic("ann"))
	operator.Expect(http.StatusOK, "GET", "/api/v1/status", "", proxied, bearer(broker.AdminToken()))
}
