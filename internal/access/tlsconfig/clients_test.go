package tlsconfig_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/access/tlsconfig"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func trusting(t testing.TB, authority *mqtttest.Authority, lists string) *tlsconfig.Server {
	settings := tlsconfig.Settings{CertFile: authority.CertFile, KeyFile: authority.KeyFile, ClientCAFile: authority.CertFile}
	if lists != "" {
		settings.CRLFile = mqtttest.WriteFile(t, "crl.pem", lists)
	}
	server, err := tlsconfig.Load(settings, slog.New(slog.DiscardHandler))
	mqtttest.Check(t, err)
	return server
}

func TestAChainFromAnEarlierHandshakeIsJudgedAgain(t *testing.T) {
	root, now := mqtttest.NewAuthority(t), time.Now()
	plant := root.Intermediate(&x509.Certificate{Subject: pkix.Name{CommonName: "plant"}})
	pump := plant.Issue("pump")
	for name, c := range map[string]struct {
		server *tlsconfig.Server
		own    mqtttest.Certificate
		want   bool
	}{
		"no change":               {trusting(t, root, ""), pump, true},
		"another is revoked":      {trusting(t, root, root.Revoke(now, root.Issue("other"))), pump, true},
		"its number, by another":  {trusting(t, root, root.Revoke(now, pump)), pump, true},
		"only its issuer trusted": {trusting(t, plant, ""), pump, true},
		"revoked":                 {trusting(t, plant, plant.Revoke(now, pump)), pump, false},
		"its issuer is revoked":   {trusting(t, root, root.Revoke(now, plant.Certificate)), pump, false},
		"another authority":       {trusting(t, mqtttest.NewAuthority(t), ""), pump, false},
		"expired since":           {trusting(t, root, ""), plant.Sign(&x509.Certificate{NotAfter: now.Add(-time.Minute)}), false},
	} {
		if proved, err := c.server.VerifyClient([]*x509.Certificate{c.own.Leaf, plant.Leaf, root.Leaf}); proved != c.want || proved != (err == nil) {
			t.Errorf("%s: got %v, %v", name, proved, err)
		}
	}
}

func BenchmarkVerifyClient(b *testing.B) {
	root := mqtttest.NewAuthority(b)
	server := trusting(b, root, root.Revoke(time.Now(), root.Issue("stolen")))
	chain := []*x509.Certificate{root.Issue("pump").Leaf, root.Leaf}
	for b.Loop() {
		if proved, err := server.VerifyClient(chain); !proved {
			b.Fatal(err)
		}
	}
}
