package mqtttest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
)

// A Certificate is a key pair, in memory and as PEM files.
type Certificate struct {
	tls.Certificate
	CertFile, KeyFile string
}

// An Authority signs certificates for one test.
type Authority struct {
	Certificate
	t testing.TB
}

// NewAuthority returns a root that nothing trusts yet.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	a := &Authority{t: t}
	a.Certificate = a.Sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
	return a
}

// Issue returns a certificate that suits a client, or a server on loopback.
func (a *Authority) Issue(commonName string) Certificate {
	a.t.Helper()
	return a.Sign(&x509.Certificate{
		Subject:  pkix.Name{CommonName: commonName},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
}

// Sign returns a certificate with the template's fields. Unless those give an
// end, it is valid from an hour ago until a year from now.
func (a *Authority) Sign(template *x509.Certificate) Certificate {
	a.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(a.t, err)
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	}
	parent, parentKey := a.Leaf, a.PrivateKey
	if parent == nil {
		parent, parentKey = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	Check(a.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Check(a.t, err)

	issued := Certificate{
		CertFile: WriteFile(a.t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))),
		KeyFile:  WriteFile(a.t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))),
	}
	issued.Certificate, err = tls.LoadX509KeyPair(issued.CertFile, issued.KeyFile)
	Check(a.t, err)
	return issued
}

// Secure is the tweak that gives a broker a new certificate from this authority.
func (a *Authority) Secure(cfg *heirmq.Config) {
	issued := a.Issue("broker")
	cfg.TLSCert, cfg.TLSKey = issued.CertFile, issued.KeyFile
}

// ClientTLS returns the settings of a client that trusts this authority, and
// shows its own certificate, if it has one, whoever signed that.
func (a *Authority) ClientTLS(own ...Certificate) *tls.Config {
	settings := &tls.Config{RootCAs: x509.NewCertPool()}
	settings.RootCAs.AddCert(a.Leaf)
	if len(own) > 0 {
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &own[0].Certificate, nil
		}
	}
	return settings
}

// WriteFile puts text in a new folder of the test's, and returns its path.
func WriteFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Intermediate returns an authority that this one has signed, with the template's name and dates.
func (a *Authority) Intermediate(template *x509.Certificate) *Authority {
	a.t.Helper()
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, a.Leaf.KeyUsage
	return &Authority{Certificate: a.Sign(template), t: a.t}
}

// Chained returns a certificate with the authority's own after it, in memory and in a new file.
func (a *Authority) Chained(c Certificate) Certificate {
	a.t.Helper()
	c.Certificate.Certificate = append(slices.Clip(c.Certificate.Certificate), a.Leaf.Raw)
	var text []byte
	for _, der := range c.Certificate.Certificate {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	c.CertFile = WriteFile(a.t, "chain.pem", string(text))
	return c
}

// Revoke returns a revocation list in PEM.
func (a *Authority) Revoke(nextUpdate time.Time, revoked ...Certificate) string {
	a.t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: nextUpdate.AddDate(0, -1, 0), NextUpdate: nextUpdate}
	for _, c := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: c.Leaf.SerialNumber, RevocationTime: list.ThisUpdate})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, a.Leaf, a.PrivateKey.(crypto.Signer))
	Check(a.t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}))
}
