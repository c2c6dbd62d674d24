// Package tlsconfig reads certificates and keys, and makes the TLS settings of the
// broker's listeners from them.
package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/textfile"
)

const maxPEMBytes = 16 << 20

// Settings name the files of the secure listeners.
type Settings struct {
	CertFile, KeyFile string
	// ClientCAFile, if set, has the authorities of which one must sign each client's certificate.
	ClientCAFile string
}

// A Server is one loaded set of those files. It never changes.
type Server struct{ config *tls.Config }

// Load reads the files.
func Load(settings Settings) (*Server, error) {
	certPEM, err := textfile.Read(settings.CertFile, maxPEMBytes)
	if err != nil {
		return nil, err
	}
	keyPEM, err := textfile.Read(settings.KeyFile, maxPEMBytes)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", settings.CertFile, settings.KeyFile, err)
	}
	s := &Server{config: &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}}
	if settings.ClientCAFile == "" {
		return s, nil
	}
	s.config.ClientAuth = tls.RequireAndVerifyClientCert
	if s.config.ClientCAs, err = LoadAuthorities(settings.ClientCAFile); err != nil {
		return nil, err
	}
	return s, nil
}

// Config is for a handshake.
func (s *Server) Config() *tls.Config { return s.config }

// VerifyClient judges the certificates that a client showed in an earlier handshake, its
// own first, as a handshake would now. It reports whether they prove anything: they do
// not where clients are not asked for any.
func (s *Server) VerifyClient(chain []*x509.Certificate) (proved bool, _ error) {
	if s.config.ClientCAs == nil {
		return false, nil
	}
	if len(chain) == 0 {
		return false, errors.New("the client has shown no certificate")
	}
	options := x509.VerifyOptions{Roots: s.config.ClientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err == nil, err
}

// LoadAuthorities reads a file of PEM certificates.
func LoadAuthorities(path string) (*x509.CertPool, error) {
	text, err := textfile.Read(path, maxPEMBytes)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return authorities, nil
}

// CheckCipher refuses a name that is not a cipher suite's.
func CheckCipher(name string) error {
	named := func(suite *tls.CipherSuite) bool { return suite.Name == name }
	if !slices.ContainsFunc(append(tls.CipherSuites(), tls.InsecureCipherSuites()...), named) {
		return fmt.Errorf("%.80q is not a cipher suite", name)
	}
	return nil
}
