package redistest

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"testing"
)

// NewCertificateFor returns a certificate that has a host name, and no IP address.
func NewCertificateFor(t testing.TB, name string) *Certificate {
	t.Helper()
	c := NewCertificate(t)
	pair := c.client.Certificates[0]
	template := *pair.Leaf
	template.IPAddresses, template.DNSNames = nil, []string{name}
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, template.PublicKey, pair.PrivateKey)
	check(t, err)
	check(t, os.WriteFile(c.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	pair, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	check(t, err)
	c.client = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), ServerName: name}
	c.client.RootCAs.AddCert(pair.Leaf)
	return c
}

// RenewCertificate overwrites the certificate's files with those of a new one, for
// 127.0.0.1. The server then trusts only that, and closes its clients' connections.
func (s *Server) RenewCertificate() { renewCertificate(s) }

// RenewCertificate is [Server.RenewCertificate] for every primary.
func (c *Cluster) RenewCertificate() { renewCertificate(c.Primaries...) }

// RenewCertificate is [Server.RenewCertificate] for all three servers.
func (s *Sentinel) RenewCertificate() {
	renewCertificate(s.Primary, s.Replica)
	// A sentinel has no CONFIG SET.
	s.sentinel.Restart()
}

func renewCertificate(servers ...*Server) {
	t, old := servers[0].t, servers[0].access.Certificate
	t.Helper()
	fresh := NewCertificate(t)
	check(t, os.Rename(fresh.CertFile, old.CertFile))
	check(t, os.Rename(fresh.KeyFile, old.KeyFile))
	for _, s := range servers {
		// Only a change of the setting makes every version read the files again.
		s.Do("CONFIG", "SET", "tls-session-cache-timeout", "301")
	}
	old.client = fresh.client
	for _, s := range servers {
		s.Do("CLIENT", "KILL", "TYPE", "normal")
	}
}
