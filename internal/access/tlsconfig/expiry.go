package tlsconfig

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/access/certfile"
)

// clockSkew is how far the clock of a certificate's issuer may be ahead of ours.
const clockSkew = 5 * time.Minute

// needed cuts off the end of a chain that clients have their own copy of: a root, or a
// public root that an older one has cross-signed. Its dates matter to nobody.
func needed(chain []*x509.Certificate) []*x509.Certificate {
	for i := 1; i < len(chain); i++ {
		if certfile.Issued(chain[i], chain[i]) {
			return chain[:i]
		}
		if i > 1 { // A public root signs no leaf.
			if _, err := chain[i-1].Verify(x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err == nil {
				return chain[:i]
			}
		}
	}
	return chain
}

// Lapsed returns an error if the broker's certificate, or one that is needed in its chain,
// has expired or is not valid yet. It overlooks the certificates of inUse, which may be nil.
func (s *Server) Lapsed(now time.Time, inUse *Server) error {
	for _, c := range s.chain {
		switch {
		case inUse != nil && slices.ContainsFunc(inUse.chain, c.Equal):
		case now.After(c.NotAfter):
			return fmt.Errorf("the certificate of %q expired at %s", c.Subject, c.NotAfter.Format(time.RFC3339))
		case now.Add(clockSkew).Before(c.NotBefore):
			return fmt.Errorf("the certificate of %q is not valid until %s", c.Subject, c.NotBefore.Format(time.RFC3339))
		}
	}
	return nil
}

// An Expiry is the first thing in a file to run out.
type Expiry struct {
	// Setting names the file: tls-cert, tls-client-ca or tls-crl.
	Setting string
	Subject string
	Time    time.Time
}

// Expiries has one for each file that is set. For a revocation list it is the next update.
func (s *Server) Expiries() []Expiry {
	first := slices.MinFunc(s.chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	expiries := []Expiry{{"tls-cert", first.Subject.String(), first.NotAfter}}
	if s.clients == nil {
		return expiries
	}
	var authorities, lists []Expiry
	for _, c := range s.clients.authorities {
		authorities = append(authorities, Expiry{"tls-client-ca", c.Subject.String(), c.NotAfter})
	}
	for _, list := range s.clients.revoked {
		if !list.next.IsZero() {
			lists = append(lists, Expiry{"tls-crl", list.issuer, list.next})
		}
	}
	return slices.Concat(expiries, firstUnrenewed(authorities), firstUnrenewed(lists))
}

// firstUnrenewed returns the earliest, if any, of those that have no later one of the same subject.
func firstUnrenewed(all []Expiry) []Expiry {
	slices.SortFunc(all, func(a, b Expiry) int { return a.Time.Compare(b.Time) })
	for i, e := range all {
		if !slices.ContainsFunc(all[i+1:], func(later Expiry) bool { return later.Subject == e.Subject }) {
			return all[i : i+1]
		}
	}
	return nil
}
