package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func withCiphers(lists ...string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.TLSCiphers = lists }
}

func TestAModemWithOneOldCipherConnects(t *testing.T) {
	t.Parallel()
	pair := filepath.Join(t.TempDir(), "rsa.pem")
	mqtttest.Run(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-keyout", pair, "-out", pair).Succeed()
	broker := mqtttest.Start(t, mqtttest.InMemory, mqtttest.WithWeb, listeningOn("mqtts://127.0.0.1:0", "wss://127.0.0.1:0"),
		func(cfg *heirmq.Config) { cfg.TLSCert, cfg.TLSKey = pair, pair })
	expect := func(connects bool, options ...string) {
		t.Helper()
		for _, url := range []string{broker.Listeners[0], broker.Listeners[1], broker.Web} {
			_, address, _ := strings.Cut(url, "://")
			output, err := exec.Command("openssl", append([]string{"s_client", "-brief", "-connect", address}, options...)...).CombinedOutput()
			if strings.Contains(string(output), "CONNECTION ESTABLISHED") != connects {
				t.Errorf("%s with %v and %v: %v\n%s", url, broker.Config.TLSCiphers, options, err, output)
			}
		}
	}
	modem := []string{"-tls1_2", "-cipher", "AES128-SHA256"}
	expect(false, modem...)
	for _, lists := range [][]string{{"TLS_RSA_WITH_AES_128_CBC_SHA256"}, {"HIGH", "!ECDHE"}, {"DHE-RSA-AES128-GCM-SHA256:AES128-SHA256:!aNULL"}} {
		broker.Reload(withCiphers(lists...))
		expect(true, modem...)
	}
	expect(false, "-tls1_2", "-cipher", "ECDHE")
	expect(true, "-tls1_3")
	broker.Log.Await("level=WARN", "DHE-RSA-AES128-GCM-SHA256 is not supported")

	host, port := broker.HostPort()
	mqtttest.Run(t, "mosquitto_pub", "-h", host, "-p", port, "--cafile", pair, "--insecure", "--tls-version", "tlsv1.2",
		"--ciphers", "AES128-SHA256", "-q", "1", "-t", "modem", "-m", "up").Succeed()
}

func TestCiphersThatCanHaveNoEffectAreRefused(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, mqtttest.NewAuthority(t).Secure)
	for list, want := range map[string]string{
		"ECDHE:AES128-SHA265":    `"AES128-SHA265" is not a cipher suite`,
		"HIGH:!AES128-SHA265":    "is not a cipher suite",
		"TLS_AES_128_GCM_SHA256": "TLS 1.3",
		"AES128-SHA256":          "needs a certificate with an RSA key",
		"kRSA":                   "needs a certificate with an RSA key",
		"RC4-SHA":                "RC4-SHA is not supported",
		"!aNULL":                 "no suite is left",
	} {
		broker.Config.TLSCiphers = []string{list}
		expectBadReload(t, broker, want)
	}
	broker.Reload(withCiphers("ECDHE+AESGCM", "AES128-SHA256", "TLS_AES_128_GCM_SHA256"))
	broker.Log.Await("level=WARN", "AES128-SHA256 needs a certificate with an RSA key", "TLS 1.3")
}
