package e2e

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// validFor returns a template whose dates are so far from now.
func validFor(name string, from, until time.Duration) *x509.Certificate {
	template := certificateNamed(name)
	template.NotBefore, template.NotAfter = time.Now().Add(from), time.Now().Add(until)
	return template
}

func showing(own mqtttest.Certificate) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.TLSCert, cfg.TLSKey = own.CertFile, own.KeyFile }
}

func TestAnExpiredCertificateDoesNotReplaceAGoodOne(t *testing.T) {
	t.Parallel()
	root := mqtttest.NewAuthority(t)
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("mqtts://127.0.0.1:0"), root.Secure)
	lapsed := root.Intermediate(validFor("issuer", -2*time.Hour, -time.Hour))
	for want, own := range map[string]mqtttest.Certificate{
		`"CN=old" expired at`:           root.Sign(validFor("old", -2*time.Hour, -time.Minute)),
		`"CN=early" is not valid until`: root.Sign(validFor("early", time.Hour, 2*time.Hour)),
		`"CN=issuer" expired at`:        lapsed.Chained(lapsed.Issue("broker")),
	} {
		showing(own)(&broker.Config)
		expectBadReload(t, broker, want)
		connectOverTLS(t, broker.URL(), root.ClientTLS())
	}

	broker.Reload(showing(lapsed.Chained(root.Issue("broker")))) // which does not need that one
	connectOverTLS(t, broker.URL(), root.ClientTLS())
	expectSame(t, "the warnings", len(broker.Log.Lines("expires soon")), 0)
	broker.Reload(showing(root.Sign(validFor("fresh", time.Minute, 240*time.Hour)))) // from a clock that is ahead
	broker.Log.Await("level=WARN", "tls-cert expires soon")
}

func TestAnExpiredCertificateInUseBlocksNeitherStartNorReload(t *testing.T) {
	t.Parallel()
	expired := mqtttest.NewAuthority(t).Sign(validFor("old", -2*time.Hour, -time.Hour))
	broker := mqtttest.Start(t, mqtttest.InMemory, showing(expired), withPasswordFile(t, "ann", "bob"))
	before := len(broker.Log.AwaitCount(1, "level=ERROR", "expired at"))
	broker.Reload(withPasswordFile(t, "ann"))
	broker.Log.AwaitCount(before+1, "level=ERROR", "expired at")
	broker.Connect(mqtttest.V5, "ann", ownLogin("ann"))
	expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, "bob", ownLogin("bob"))
	if err := heirmq.Check(broker.Config); err == nil {
		t.Error("the check passes")
	}
}

func TestMetricsSayWhenEachTLSFileRunsOut(t *testing.T) {
	t.Parallel()
	root, nextUpdate := mqtttest.NewAuthority(t), time.Now().AddDate(0, 0, 7)
	issuer := root.Intermediate(validFor("issuer", -time.Hour, 1000*time.Hour))
	broker := mqtttest.Start(t, mqtttest.InMemory, demandingCertificatesOf(root))
	broker.Reload(showing(issuer.Chained(issuer.Issue("broker"))), withRevocations(t, root.Revoke(time.Now())+root.Revoke(nextUpdate)))
	_, metrics := broker.Request("GET", "/metrics", "")
	for setting, end := range map[string]time.Time{"tls-cert": issuer.Leaf.NotAfter, "tls-client-ca": root.Leaf.NotAfter, "tls-crl": nextUpdate} {
		if want := fmt.Sprintf("heirmq_tls_certificate_expiry_timestamp_seconds{setting=%q} %g\n", setting, float64(end.Unix())); !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
}
