package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Access is what servers ask of their clients, and of each other. The zero
// Access asks nothing.
type Access struct {
	Password string
	// Certificate turns TLS on. Both sides must show it.
	Certificate *Certificate
}

// A Certificate for 127.0.0.1 that is its own authority.
type Certificate struct {
	CertFile, KeyFile string
	client            *tls.Config
}

// NewCertificate returns one that nothing trusts yet.
func NewCertificate(t testing.TB) *Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test Redis " + rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	folder := t.TempDir()
	c := &Certificate{CertFile: filepath.Join(folder, "cert.pem"), KeyFile: filepath.Join(folder, "key.pem")}
	check(t, os.WriteFile(c.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	check(t, os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	check(t, err)
	c.client = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	c.client.RootCAs.AddCert(pair.Leaf)
	return c
}

func (a Access) config(port int) string {
	config := fmt.Sprintf("port %d\n", port)
	if c := a.Certificate; c != nil {
		config = fmt.Sprintf("port 0\ntls-port %d\ntls-cert-file %q\ntls-key-file %q\ntls-ca-cert-file %[2]q\n"+
			"tls-replication yes\ntls-cluster yes\n", port, c.CertFile, c.KeyFile)
	}
	if a.Password != "" {
		config += fmt.Sprintf("requirepass %q\nmasterauth %[1]q\n", a.Password)
	}
	return config
}

func (a Access) url(mode, location string, options url.Values) string {
	scheme, login := "redis", ""
	if options == nil {
		options = url.Values{}
	}
	if c := a.Certificate; c != nil {
		scheme = "rediss"
		options.Set("ca", c.CertFile)
		options.Set("cert", c.CertFile)
		options.Set("key", c.KeyFile)
	}
	if a.Password != "" {
		login = url.UserPassword("", a.Password).String() + "@"
	}
	if len(options) > 0 {
		location += "?" + options.Encode()
	}
	return scheme + mode + "://" + login + location
}
