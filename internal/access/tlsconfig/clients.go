package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/access/certfile"
)

// clientTrust decides which clients' certificates are accepted.
type clientTrust struct {
	authorities []*x509.Certificate
	pool        *x509.CertPool
	// standing has each authority by its DER: nil, or the error that it is revoked.
	// A chain ends at the first authority that it reaches, so it does not show who has signed that one.
	standing map[string]error
	revoked  revocations
	// optional accepts a client that shows none.
	optional bool
}

func loadClientTrust(settings Settings, log *slog.Logger) (*clientTrust, error) {
	authorities, err := LoadAuthorities(settings.ClientCAFile, certfile.ForClients, log)
	if err != nil {
		return nil, err
	}
	t := &clientTrust{authorities: authorities.Certificates, pool: authorities.Pool(), standing: map[string]error{}, optional: settings.ClientOptional}
	if settings.CRLFile != "" {
		if t.revoked, err = loadRevocations(settings.CRLFile, t.authorities, log); err != nil {
			return nil, err
		}
	}
	for _, authority := range t.authorities {
		t.standing[string(authority.Raw)] = nil
	}
	// Each round carries a revocation one step down, to the authorities that a revoked one has signed.
	for changed := settings.CRLFile != ""; changed; {
		changed = false
		for _, authority := range t.authorities {
			for _, issuer := range t.authorities {
				if t.standing[string(authority.Raw)] != nil || authority.Equal(issuer) || !certfile.Issued(issuer, authority) {
					continue
				}
				if err := t.checkRevoked([]*x509.Certificate{authority, issuer}); err != nil {
					t.standing[string(authority.Raw)], changed = err, true
				}
			}
		}
	}
	return t, nil
}

// verifyConnection takes the chains that crypto/tls has just verified, or has found in a session ticket.
func (t *clientTrust) verifyConnection(state tls.ConnectionState) error {
	if t.optional && len(state.PeerCertificates) == 0 {
		return nil
	}
	if len(state.VerifiedChains) == 0 {
		return errors.New("the client has shown no certificate")
	}
	if err := t.verify(state.VerifiedChains[0]); err != nil {
		return err
	}
	return t.checkRevoked(state.VerifiedChains[1:]...)
}

// verify takes a chain that has been verified once, perhaps with other authorities.
func (t *clientTrust) verify(chain []*x509.Certificate) error {
	now := time.Now()
	_, trusted := t.standing[string(chain[len(chain)-1].Raw)]
	if trusted && !slices.ContainsFunc(chain, func(c *x509.Certificate) bool { return now.Before(c.NotBefore) || now.After(c.NotAfter) }) {
		return t.checkRevoked(chain)
	}
	options := x509.VerifyOptions{Roots: t.pool, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := chain[0].Verify(options)
	if err != nil {
		return err
	}
	return t.checkRevoked(chains...)
}

func (t *clientTrust) checkRevoked(chains ...[]*x509.Certificate) error {
	for _, chain := range chains {
		for i, c := range chain[:len(chain)-1] {
			if t.revoked.has(c, chain[i+1]) {
				return fmt.Errorf("the certificate of %q, with the serial number %X, is revoked", c.Subject, c.SerialNumber)
			}
		}
		if err := t.standing[string(chain[len(chain)-1].Raw)]; err != nil {
			return err
		}
	}
	return nil
}
