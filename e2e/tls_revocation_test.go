package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func withRevocations(t *testing.T, lists string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.TLSCRL = mqtttest.WriteFile(t, "crl.pem", lists) }
}

func certificateNamed(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}}
}

func connectOverTLS(t *testing.T, url string, settings *tls.Config) {
	t.Helper()
	mqtttest.NewClient(t, mqtttest.Dial(t, url, settings), mqtttest.V5).Connect("device").Close()
}

func TestARevokedCertificateIsRefusedEvenWithATicket(t *testing.T) {
	t.Parallel()
	root, tomorrow := mqtttest.NewAuthority(t), time.Now().AddDate(0, 0, 1)
	plant, sold := root.Intermediate(certificateNamed("plant")), root.Intermediate(certificateNamed("sold"))
	direct, underPlant := root.Issue("stolen"), plant.Chained(plant.Issue("stolen"))
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("mqtts://127.0.0.1:0", "wss://127.0.0.1:0"), demandingCertificatesOf(root))

	var revoked []*tls.Config
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, own := range []mqtttest.Certificate{direct, underPlant, sold.Chained(sold.Issue("pump"))} {
			settings := root.ClientTLS(own)
			settings.MaxVersion, settings.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
			connectOverTLS(t, broker.Listeners[0], settings)
			again := mqtttest.Dial(t, broker.Listeners[0], settings)
			mqtttest.NewClient(t, again, mqtttest.V5).Connect("device").Close()
			expectSame(t, "resumption", again.(*tls.Conn).ConnectionState().DidResume, true)
			revoked = append(revoked, settings)
		}
	}
	broker.Reload(withRevocations(t, root.Revoke(tomorrow, direct, sold.Certificate)+plant.Revoke(tomorrow, underPlant)))
	for _, url := range broker.Listeners {
		for _, settings := range revoked {
			expectNoTLS(t, url, settings)
		}
		connectOverTLS(t, url, root.ClientTLS(root.Issue("sound")))
		connectOverTLS(t, url, root.ClientTLS(plant.Chained(plant.Issue("sound"))))
	}
	broker.Log.Await("CN=sold", "is revoked")

	// A chain ends at an intermediate that is in the CA file, and does not show the root that has revoked it.
	below := sold.Intermediate(certificateNamed("below"))
	broker.Reload(func(cfg *heirmq.Config) {
		cfg.TLSClientCA = mqtttest.WriteFile(t, "ca.pem", readText(t, below.CertFile)+readText(t, sold.CertFile)+readText(t, root.CertFile))
	})
	expectNoTLS(t, broker.Listeners[0], root.ClientTLS(sold.Issue("pump")))
	expectNoTLS(t, broker.Listeners[0], root.ClientTLS(below.Issue("pump")))
}

func TestAnOverdueListStillHolds(t *testing.T) {
	t.Parallel()
	root := mqtttest.NewAuthority(t)
	stolen := root.Issue("stolen")
	list, _ := pem.Decode([]byte(root.Revoke(time.Now().Add(-time.Hour), stolen)))
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("mqtts://127.0.0.1:0"), demandingCertificatesOf(root), withRevocations(t, string(list.Bytes)))
	broker.Log.Await("level=WARN", "past its next update")
	expectNoTLS(t, broker.URL(), root.ClientTLS(stolen))
	connectOverTLS(t, broker.URL(), root.ClientTLS(root.Issue("sound")))
}

// With no crlnumber, "openssl ca" writes a list of version 1.
func TestTheSimplestListOfOpenSSLHolds(t *testing.T) {
	t.Parallel()
	root, folder := mqtttest.NewAuthority(t), t.TempDir()
	stolen := root.Issue("stolen")
	command := exec.Command("sh", "-ec", `: > index; printf '[ca]\ndefault_ca=d\n[d]\ndatabase=index\ndefault_md=sha256\n' > ca.cnf
		openssl ca -config ca.cnf -cert "$1" -keyfile "$2" -revoke "$3"
		openssl ca -config ca.cnf -cert "$1" -keyfile "$2" -gencrl -crldays 7 -out crl.pem`, "sh", root.CertFile, root.KeyFile, stolen.CertFile)
	command.Dir = folder
	mqtttest.Need(t, "openssl")
	mqtttest.RunCommand(t, command).Succeed()
	broker := mqtttest.Start(t, mqtttest.InMemory, listeningOn("mqtts://127.0.0.1:0"), demandingCertificatesOf(root),
		func(cfg *heirmq.Config) { cfg.TLSCRL = filepath.Join(folder, "crl.pem") })
	expectNoTLS(t, broker.URL(), root.ClientTLS(stolen))
	connectOverTLS(t, broker.URL(), root.ClientTLS(root.Issue("sound")))
}

func TestAListThatCannotHoldIsRefused(t *testing.T) {
	t.Parallel()
	root, other, tomorrow := mqtttest.NewAuthority(t), mqtttest.NewAuthority(t), time.Now().AddDate(0, 0, 1)
	namesake := other.Intermediate(&x509.Certificate{Subject: root.Leaf.Subject})
	broker := mqtttest.Start(t, mqtttest.InMemory, demandingCertificatesOf(root))
	sound := root.Revoke(tomorrow)
	for lists, want := range map[string]string{
		namesake.Revoke(tomorrow):  "is not signed by",
		other.Revoke(tomorrow):     "from no authority in tls-client-ca",
		sound + sound[:100]:        "damaged",
		readText(t, root.CertFile): "should hold a revocation list, but holds a certificate",
		"":                         "should hold a revocation list",
	} {
		withRevocations(t, lists)(&broker.Config)
		expectBadReload(t, broker, want)
	}
}
