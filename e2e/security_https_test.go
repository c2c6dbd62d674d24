package e2e

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func overHTTPS(own mqtttest.Certificate) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.HTTPTLSCert, cfg.HTTPTLSKey = own.CertFile, own.KeyFile }
}

func TestTheOperatorsServerSpeaksHTTPS(t *testing.T) {
	t.Parallel()
	first, second := mqtttest.NewAuthority(t), mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, overHTTPS(first.Issue("broker")))
	base := "https://" + broker.Embedded.HTTPAddress()
	broker.Log.Await("serving HTTP", base)
	user := mqtttest.NewWebClient(t, func() string { return base })
	user.TLS = first.ClientTLS()
	for _, path := range []string{"/healthz", "/readyz", "/", "/api/v1/status"} {
		user.Expect(http.StatusOK, "GET", path, "", "Origin: "+base)
	}
	user.Expect(http.StatusForbidden, "GET", "/api/v1/status", "", "Origin: "+broker.HTTP)

	expectProblem(t, user.Do("GET", "/api/v1/status", "", "X-Forwarded-Proto: http", bearer("any")), http.StatusForbidden, "reach the proxy by HTTPS")

	command := func(args ...string) *mqtttest.Process {
		return mqtttest.RunCommand(t, mqtttest.Command(t, append([]string{"status", "--server"}, args...)...))
	}
	command(base, "--ca-file", first.CertFile).Succeed()
	command(base).Stderr.Await("--ca-file")
	command(broker.HTTP).Stderr.Await("speaks HTTPS")

	renewed := second.Issue("broker")
	broker.Reload(overHTTPS(renewed))
	user.TLS = second.ClientTLS()
	if metrics := user.Expect(http.StatusOK, "GET", "/metrics", "").Body; !strings.Contains(metrics, `expiry_timestamp_seconds{setting="http-tls-cert"}`) {
		t.Error("the certificate's expiry is not in the metrics")
	}

	lapsed := second.Sign(&x509.Certificate{Subject: pkix.Name{CommonName: "old"}, NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour)})
	for words, bad := range map[string]mqtttest.Certificate{
		"expired at": lapsed, "go together": {CertFile: renewed.CertFile}, lapsed.KeyFile: {CertFile: renewed.CertFile, KeyFile: lapsed.KeyFile}, "needs a restart": {},
	} {
		cfg := broker.Config
		overHTTPS(bad)(&cfg)
		if err := broker.Embedded.Reload(cfg); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("a reload gives %v; want %q", err, words)
		}
		if err := heirmq.Check(cfg); (err == nil) != (bad.CertFile == "") {
			t.Errorf("a check that should say %q gives %v", words, err)
		}
	}
	user.Expect(http.StatusOK, "GET", "/readyz", "")
}

// ownAddress returns an address of this machine's that is not loopback.
func ownAddress(t *testing.T) net.IP {
	t.Helper()
	addresses, err := net.InterfaceAddrs()
	mqtttest.Check(t, err)
	for _, address := range addresses {
		if network, is := address.(*net.IPNet); is && network.IP.To4() != nil && network.IP.IsGlobalUnicast() {
			return network.IP
		}
	}
	t.Skip("this machine has only loopback")
	return nil
}

func TestNoTokenIsTakenInPlainHTTPFromBeyondLoopback(t *testing.T) {
	t.Parallel()
	address, token := ownAddress(t), strings.Repeat(fmt.Sprint(time.Now().UnixNano()), 2)
	broker := mqtttest.Start(t, withAdminToken(t, token), func(cfg *heirmq.Config) { cfg.HTTP = address.String() + ":0" })
	user := localUser(t, broker)
	for _, headers := range [][]string{nil, {bearer("wrong")}, {bearer(token)}, {bearer(token), "X-Forwarded-Proto: https"}} {
		for _, path := range []string{"/api/v1/status", "/metrics"} {
			expectProblem(t, user.Do("GET", path, "", headers...), http.StatusForbidden, "http-allow-plain-tokens")
		}
		user.Expect(http.StatusOK, "GET", "/healthz", "", headers...)
		user.Expect(http.StatusOK, "GET", "/readyz", "", headers...)
	}
	broker.Log.Await("kind=refusal", "token=admin-token", "plain HTTP")

	broker.Reload(func(cfg *heirmq.Config) { cfg.HTTPAllowPlainTokens = true })
	user.Expect(http.StatusOK, "GET", "/api/v1/status", "", bearer(token))
	user.Expect(http.StatusUnauthorized, "GET", "/api/v1/status", "")
	status := []string{"status", "--server", broker.HTTP, "--token-file", broker.Config.AdminTokenFile}
	mqtttest.RunCommand(t, mqtttest.Command(t, status...)).Stderr.Await("unencrypted")
	mqtttest.RunCommand(t, mqtttest.Command(t, append(status, "--allow-plain-tokens")...)).Succeed()

	authority := mqtttest.NewAuthority(t)
	broker.Restart(overHTTPS(authority.Issue("broker")), func(cfg *heirmq.Config) { cfg.HTTPAllowPlainTokens = false })
	user = mqtttest.NewWebClient(t, func() string { return "https://" + broker.Embedded.HTTPAddress() })
	user.TLS = authority.ClientTLS()
	user.TLS.ServerName = "localhost"
	user.Expect(http.StatusOK, "GET", "/api/v1/status", "", bearer(token))
}

func TestAProxyOnLoopbackPassesOnTokensThatItHadOverTLS(t *testing.T) {
	t.Parallel()
	user := localUser(t, mqtttest.Start(t, mqtttest.InMemory, withAdminToken(t, "root")))
	for header, status := range map[string]int{
		"X-Forwarded-For: 192.0.2.1": http.StatusOK, "X-Forwarded-Proto: https": http.StatusOK, "Forwarded: for=192.0.2.1;proto=https": http.StatusOK,
		"X-Forwarded-Proto: http": http.StatusForbidden, "X-Forwarded-Proto: https, HTTP": http.StatusForbidden, `Forwarded: for=192.0.2.1;Proto="http"`: http.StatusForbidden,
	} {
		user.Expect(status, "GET", "/api/v1/status", "", header, bearer("root"))
	}
}
