package transport

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"

	"github.com/heirmq/heirmq/internal/textfile"
)

// underTLS is what crypto/tls takes for its connection. A loop puts its own socket there.
type underTLS struct{ net.Conn }

func overTLS(raw net.Conn, settings *tls.Config) *tls.Conn {
	return tls.Server(&underTLS{raw}, settings)
}

// A tlsListener leaves each handshake to the HTTP server.
type tlsListener struct {
	net.Listener
	settings *tls.Config
}

func (l tlsListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return overTLS(raw, l.settings), nil
}

// LoadTLS reads the files of the secure listeners. With clientCAFile, every
// client must show a certificate that one of those authorities has signed.
func LoadTLS(certFile, keyFile, clientCAFile string) (*tls.Config, error) {
	certPEM, err := textfile.Read(certFile, maxPEMBytes)
	if err != nil {
		return nil, err
	}
	keyPEM, err := textfile.Read(keyFile, maxPEMBytes)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	settings := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	if clientCAFile == "" {
		return settings, nil
	}
	settings.ClientAuth = tls.RequireAndVerifyClientCert
	if settings.ClientCAs, err = LoadAuthorities(clientCAFile); err != nil {
		return nil, err
	}
	return settings, nil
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

const maxPEMBytes = 16 << 20
