package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func demandingCertificatesOf(authority *mqtttest.Authority) mqtttest.Tweak {
	return func(cfg *heirmq.Config) {
		authority.Secure(cfg)
		cfg.TLSClientCA = authority.CertFile
	}
}

// expectNoTLS allows for TLS 1.3, where a client hears of its refusal only when it reads.
func expectNoTLS(t *testing.T, url string, settings *tls.Config) {
	t.Helper()
	if conn, err := mqtttest.TryDial(url, settings); err == nil {
		_, _ = conn.Write(mqtttest.V5.Encode(mqtttest.V5.Hello("stranger")))
		mqtttest.NewClient(t, conn, mqtttest.V5).ExpectClose()
	}
}

func TestOnlyATrustedCertificateGetsIn(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("mqtts://127.0.0.1:0", "wss://127.0.0.1:0"),
		demandingCertificatesOf(authority), func(cfg *heirmq.Config) { cfg.CertificateLogin = true })
	expired := authority.Sign(&x509.Certificate{Subject: pkix.Name{CommonName: "ann"}, NotAfter: time.Now().Add(-time.Minute)})
	for _, url := range broker.Listeners {
		dial := func(name string) *mqtttest.Client {
			return mqtttest.NewClient(t, mqtttest.Dial(t, url, authority.ClientTLS(authority.Issue(name))), mqtttest.V5)
		}
		dial("ann").Connect("c", mqtttest.Login("root", ""))
		newAPIUser(t, &broker.Endpoints).sees("GET clients/c", "", `{"user":"ann"}`)
		expectConnack(t, dial(""), loginForbidden, "nameless")

		expectNoTLS(t, url, authority.ClientTLS())
		expectNoTLS(t, url, authority.ClientTLS(expired))
		expectNoTLS(t, url, authority.ClientTLS(mqtttest.NewAuthority(t).Issue("ann")))
	}
}

func TestCertificatesReload(t *testing.T) {
	t.Parallel()
	old, fresh := mqtttest.NewAuthority(t), mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("mqtts://127.0.0.1:0"), demandingCertificatesOf(old))
	connect := func(id string, settings *tls.Config) *mqtttest.Client {
		return mqtttest.NewClient(t, mqtttest.Dial(t, broker.URL(), settings), mqtttest.V5).Connect(id)
	}
	oldClient := old.ClientTLS(old.Issue("ann"))
	oldClient.RootCAs.AddCert(fresh.Leaf)
	oldClient.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	connected := connect("before", oldClient)

	mqtttest.Check(t, os.Rename(fresh.Issue("broker").CertFile, broker.Config.TLSCert)) // and not yet its key
	expectBadReload(t, broker, broker.Config.TLSKey)
	connect("meanwhile", oldClient)

	broker.Reload(demandingCertificatesOf(fresh))
	connect("after", fresh.ClientTLS(fresh.Issue("ann")))
	expectNoTLS(t, broker.URL(), oldClient) // nor by resuming its TLS session
	connected.ExpectDisconnect(loginForbidden)
}

func TestAForeignPageGetsInOnlyByALoginOfItsOwn(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("ws://127.0.0.1:0", "wss://127.0.0.1:0"), demandingCertificatesOf(authority))
	browser := &http.Client{Transport: &http.Transport{TLSClientConfig: authority.ClientTLS(authority.Issue("visitor"))}}
	page := func(url, origin string) *mqtttest.Client {
		socket, _, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
			Subprotocols: []string{"mqtt"}, HTTPClient: browser, Host: "broker.example", HTTPHeader: http.Header{"Origin": {origin}},
		})
		mqtttest.Check(t, err)
		client := mqtttest.NewClient(t, websocket.NetConn(t.Context(), socket, websocket.MessageBinary), mqtttest.V5)
		t.Cleanup(func() { _ = socket.CloseNow() })
		return client
	}
	plain, secure := broker.Listeners[0], broker.Listeners[1]
	for _, url := range broker.Listeners {
		page(url, "http://localhost:3000").Connect("local")
		for _, origin := range []string{"https://site.example", "http://localhost.site.example", "http://broker.example", "null"} {
			expectConnack(t, page(url, origin), loginForbidden, "foreign")
		}
	}
	expectConnack(t, page(plain, "https://broker.example"), loginForbidden, "rebound")

	broker.Reload(withPasswordFile(t, "ann"), func(cfg *heirmq.Config) { cfg.CertificateLogin = true })
	expectConnack(t, page(secure, "https://site.example"), loginForbidden, "foreign")
	page(secure, "https://site.example").Connect("foreign", ownLogin("ann"))
	page(secure, "https://broker.example").Connect("own")
	newAPIUser(t, &broker.Endpoints).sees("GET users", "", `{"items":[{"name":"ann"},{"name":"visitor"}]}`)
}
