package backplane

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/access/certfile"
)

// loadTLS returns nil for a plain connection.
func (l *location) loadTLS() (*tls.Config, error) {
	if !l.secure {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if l.ca != "" {
		authorities, err := certfile.ReadAuthorities(l.ca, certfile.ForServers)
		if err != nil {
			return nil, fmt.Errorf("reading the Redis URL's ca: %w", err)
		}
		config.RootCAs = authorities.Pool()
	}
	if l.cert != "" {
		pair, err := certfile.ReadKeyPair(l.cert, l.key)
		if err != nil {
			return nil, fmt.Errorf("reading the Redis URL's cert and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair.Certificate}
	}
	return config, nil
}

// An encrypter makes the TLS handshakes of one session. It reads the URL's files for each,
// because a session with a Redis Cluster may outlast any certificate.
type encrypter struct {
	location *location
	// last is what the files held when they could last be read, and nil without TLS. It
	// serves while they are half replaced.
	last atomic.Pointer[tls.Config]
}

func (e *encrypter) reload() error {
	config, err := e.location.loadTLS()
	if err == nil {
		e.last.Store(config)
	}
	return err
}

func (e *encrypter) handshake(ctx context.Context, plain net.Conn, address string) (net.Conn, error) {
	unreadable := e.reload()
	config := e.last.Load().Clone()
	names := e.location.certifiedNames(address)
	config.ServerName = names[0]
	if len(names) > 1 {
		// crypto/tls can check only one name, so verifyServer does all of its checks instead.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return verifyServer(state.PeerCertificates, config.RootCAs, names)
		}
	}
	encrypted := tls.Client(plain, config)
	err := encrypted.HandshakeContext(ctx)
	switch {
	case err == nil:
		return encrypted, nil
	case unreadable != nil:
		return nil, fmt.Errorf("%w; the earlier TLS files were used, after %w", err, unreadable)
	}
	return nil, err
}

// certifiedNames returns the names of which a server's certificate must have one. The
// first is the one to ask it for.
//
// An address that is not in the URL was announced by a Redis Cluster or a sentinel, most
// often as an IP address that no certificate has. There a host of the URL will do as well:
// whoever has its certificate could have announced any other address.
func (l *location) certifiedNames(address string) []string {
	own, _, _ := net.SplitHostPort(address)
	if slices.Contains(l.addresses, address) {
		return []string{own}
	}
	var names []string
	// An IP address goes last, since a handshake cannot ask for one.
	if net.ParseIP(own) == nil {
		names = append(names, own)
	}
	for _, known := range append(slices.Clone(l.addresses), address) {
		if host, _, _ := net.SplitHostPort(known); !slices.Contains(names, host) {
			names = append(names, host)
		}
	}
	return names
}

// verifyServer checks a server's chain as crypto/tls does, but for any of several names.
// Nil roots are the system's. crypto/tls has already refused an empty chain.
func verifyServer(chain []*x509.Certificate, roots *x509.CertPool, names []string) error {
	// If no name matches, Verify says so of the first.
	matching := max(0, slices.IndexFunc(names, func(name string) bool { return chain[0].VerifyHostname(name) == nil }))
	options := x509.VerifyOptions{DNSName: names[matching], Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
