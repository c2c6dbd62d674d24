package tlsconfig

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/access/certfile"
)

// revocations are the lists of one file. A list holds after its next update is due:
// what it names stays revoked, and an authority that is late locks nobody out.
type revocations []*revocationList

type revocationList struct {
	issuer  string
	next    time.Time // zero if the list names none
	serials map[string]bool
	// signed is the list with no more than its signature needs.
	signed *pkix.CertificateList //nolint:staticcheck // the only type for lists of version 1
	// signers remembers signedBy's answers, by the DER of the issuer's name and key.
	signers sync.Map
}

func loadRevocations(path string, authorities []*x509.Certificate, log *slog.Logger) (revocations, error) {
	parsed, err := certfile.ReadRevocationLists(path)
	if err != nil {
		return nil, err
	}
	var lists revocations
	var strangers []string
	for _, signed := range parsed {
		content := &signed.TBSCertList
		list := &revocationList{issuer: content.Issuer.String(), next: content.NextUpdate, serials: map[string]bool{}, signed: signed}
		for _, entry := range content.RevokedCertificates {
			if slices.ContainsFunc(entry.Extensions, namesAnotherIssuer) {
				return nil, fmt.Errorf("%s: the list of %q is an indirect one, for other authorities, which is not supported", path, list.issuer)
			}
			if !slices.ContainsFunc(entry.Extensions, liftsHold) {
				list.serials[entry.SerialNumber.Text(16)] = true
			}
		}
		content.RevokedCertificates = nil
		switch {
		case slices.ContainsFunc(authorities, list.signedBy):
		case slices.ContainsFunc(authorities, list.names):
			return nil, fmt.Errorf("%s: the list of %q is not signed by the authority of that name in tls-client-ca", path, list.issuer)
		default:
			strangers = append(strangers, list.issuer)
		}
		lists = append(lists, list)
	}
	if len(strangers) == len(lists) {
		return nil, fmt.Errorf("%s: the list of %q is from no authority in tls-client-ca; if that is an intermediate one, add its certificate there",
			path, strangers[0])
	}
	for _, issuer := range strangers {
		log.Warn("a list in tls-crl is from no authority in tls-client-ca, and counts only for clients that send its issuer's certificate", "issuer", issuer)
	}
	for _, authority := range authorities {
		if !slices.ContainsFunc(lists, func(l *revocationList) bool { return l.signedBy(authority) }) {
			log.Warn("tls-crl has no list from an authority in tls-client-ca, so nothing that it has signed counts as revoked", "authority", authority.Subject.String())
			break
		}
	}
	return lists, nil
}

// namesAnotherIssuer finds the extension of RFC 5280, 5.3.3.
func namesAnotherIssuer(e pkix.Extension) bool {
	return e.Id.Equal(asn1.ObjectIdentifier{2, 5, 29, 29})
}

// liftsHold finds the reason removeFromCRL, of RFC 5280, 5.3.1.
func liftsHold(e pkix.Extension) bool {
	return e.Id.Equal(asn1.ObjectIdentifier{2, 5, 29, 21}) && bytes.Equal(e.Value, []byte{asn1.TagEnum, 1, 8})
}

func (r revocations) has(c, issuer *x509.Certificate) bool {
	serial := c.SerialNumber.Text(16)
	return slices.ContainsFunc(r, func(l *revocationList) bool { return l.serials[serial] && l.signedBy(issuer) })
}

func (l *revocationList) names(issuer *x509.Certificate) bool {
	var name pkix.RDNSequence
	_, err := asn1.Unmarshal(issuer.RawSubject, &name)
	return err == nil && name.String() == l.issuer
}

// signedBy takes only an issuer from a verified chain, so strangers cannot fill its memory.
func (l *revocationList) signedBy(issuer *x509.Certificate) bool {
	key := string(issuer.RawSubject) + string(issuer.RawSubjectPublicKeyInfo)
	if answer, known := l.signers.Load(key); known {
		return answer.(bool)
	}
	answer := l.names(issuer) && issuer.CheckCRLSignature(l.signed) == nil //nolint:staticcheck // as for signed
	l.signers.Store(key, answer)
	return answer
}
