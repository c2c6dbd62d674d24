// Package tlsconfig makes the TLS settings of the broker's listeners: their certificate,
// their cipher suites, and which clients' certificates they accept.
package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"

	"github.com/heirmq/heirmq/internal/access/certfile"
)

// Settings are those of the secure listeners.
type Settings struct {
	CertFile, KeyFile string
	// ClientCAFile, if set, has the authorities of which one must sign each client's certificate.
	ClientCAFile string
	// ClientOptional lets a client show none.
	ClientOptional bool
	// CRLFile, if set, has those authorities' lists of revoked certificates.
	CRLFile string
	// Ciphers are cipher strings for TLS 1.2. If there are none, Go's suites are served.
	Ciphers []string
}

// A Server is one loaded set of those settings. It never changes.
type Server struct {
	config *tls.Config
	// chain is the broker's certificate, and those that clients need in order to verify it.
	chain   []*x509.Certificate
	clients *clientTrust // nil if clients are not asked for certificates
}

// Load reads the files, and warns of what in them has no effect. It does not judge
// their dates; see [Server.Lapsed].
func Load(settings Settings, log *slog.Logger) (*Server, error) {
	pair, err := certfile.ReadKeyPair(settings.CertFile, settings.KeyFile)
	if err != nil {
		return nil, err
	}
	s := &Server{
		config: &tls.Config{Certificates: []tls.Certificate{pair.Certificate}, MinVersion: tls.VersionTLS12},
		chain:  needed(pair.Chain),
	}
	if s.config.CipherSuites, err = chooseCiphers(settings.Ciphers, pair.Leaf, log); err != nil {
		return nil, fmt.Errorf("tls-ciphers: %w", err)
	}
	if settings.ClientCAFile == "" {
		return s, nil
	}
	if s.clients, err = loadClientTrust(settings, log); err != nil {
		return nil, err
	}
	s.config.ClientAuth, s.config.ClientCAs = tls.RequireAndVerifyClientCert, s.clients.pool
	if settings.ClientOptional {
		s.config.ClientAuth = tls.VerifyClientCertIfGiven
	}
	// Unlike VerifyPeerCertificate, this is called for a resumed session too.
	s.config.VerifyConnection = s.clients.verifyConnection
	return s, nil
}

// Config is for a handshake.
func (s *Server) Config() *tls.Config { return s.config }

// VerifyClient judges a client's certificate as a handshake would now. It reports whether
// that proves anything: it does not where clients are not asked for any, or where one
// that may do so has shown none.
//
// The chain must be one of the VerifiedChains of an earlier handshake, never what a client
// has merely sent: while its authority is still trusted, its signatures are not checked again.
func (s *Server) VerifyClient(chain []*x509.Certificate) (proved bool, _ error) {
	if s.clients == nil || s.clients.optional && len(chain) == 0 {
		return false, nil
	}
	if len(chain) == 0 {
		return false, errors.New("the client has shown no certificate")
	}
	err := s.clients.verify(chain)
	return err == nil, err
}

// LoadAuthorities reads a CA bundle, and warns of the entries that it leaves out.
func LoadAuthorities(path string, purpose certfile.Purpose, log *slog.Logger) (certfile.Authorities, error) {
	authorities, err := certfile.ReadAuthorities(path, purpose)
	if err == nil && authorities.Skipped != nil {
		log.Warn("a CA file has entries that are left out", "count", len(authorities.Skipped), "first", authorities.Skipped[0])
	}
	return authorities, err
}
