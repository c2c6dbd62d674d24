package certfile

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"time"
)

// A Purpose is what an authority is trusted for, as the identifier of an extended key usage.
type Purpose string

// The purposes.
const (
	ForServers Purpose = "1.3.6.1.5.5.7.3.1"
	ForClients Purpose = "1.3.6.1.5.5.7.3.2"
)

// Authorities are the certificates of a CA bundle.
type Authorities struct {
	Certificates []*x509.Certificate
	// Skipped says why entries were left out. That lets nobody in, so the rest still serves.
	Skipped []error
}

// ReadAuthorities fails unless the file has a certificate that can be used.
func ReadAuthorities(path string, purpose Purpose) (Authorities, error) {
	return Source{Path: path}.Authorities(purpose)
}

// Authorities is ReadAuthorities for any source.
func (s Source) Authorities(purpose Purpose) (a Authorities, _ error) {
	path := s.Path
	f, err := s.read()
	if err != nil {
		return a, err
	}
	for _, e := range f.entries {
		switch c, is := e.value.(*x509.Certificate); {
		case is && e.trust.allows(purpose):
			a.Certificates = append(a.Certificates, c)
		case is:
			a.Skipped = append(a.Skipped, fmt.Errorf("%s: the TRUSTED CERTIFICATE of %q is marked as not trusted for this purpose", path, c.Subject))
		case e.kind == damaged:
			a.Skipped = append(a.Skipped, fmt.Errorf("%s: %w", path, e.problem))
		case e.kind == pkcs7 || e.kind == revocationList:
			a.Skipped = append(a.Skipped, fmt.Errorf("%s: %s has no effect in this file", path, e.kind))
		}
	}
	switch {
	case a.Certificates != nil:
		return a, nil
	case f.has(certificate):
		return a, a.Skipped[0]
	}
	return a, f.lacks(certificate)
}

// Pool is for crypto/tls.
func (a Authorities) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range a.Certificates {
		pool.AddCert(c)
	}
	return pool
}

// ReadRevocationLists fails on any damage, since a list that is left out lets clients in.
func ReadRevocationLists(path string) ([]*pkix.CertificateList, error) { //nolint:staticcheck // see identify
	f, err := read(path)
	if err != nil {
		return nil, err
	}
	if !f.has(revocationList) {
		return nil, f.lacks(revocationList)
	}
	return values[*pkix.CertificateList](f, revocationList), f.damage("CRL") //nolint:staticcheck // see identify
}

// ReadPublicKeys returns the file's public keys, and those of its certificates.
func ReadPublicKeys(path string) ([]crypto.PublicKey, error) {
	f, err := read(path)
	if err != nil {
		return nil, err
	}
	keys := values[crypto.PublicKey](f, publicKey)
	for _, c := range values[*x509.Certificate](f, certificate) {
		keys = append(keys, c.PublicKey)
	}
	if keys == nil {
		return nil, f.lacks(publicKey)
	}
	return keys, f.damage("")
}

// A KeyPair is a private key and its certificates, in the order in which TLS sends them.
type KeyPair struct {
	tls.Certificate
	// Chain is the key's own certificate, then its issuer, and so on, as far as the file has them.
	Chain []*x509.Certificate
}

// ReadKeyPair takes the certificates in any order. The two files may be the same.
func ReadKeyPair(certPath, keyPath string) (KeyPair, error) {
	return Source{Path: certPath}.KeyPair(Source{Path: keyPath})
}

// KeyPair is ReadKeyPair for any sources.
func (s Source) KeyPair(keySource Source) (pair KeyPair, _ error) {
	certPath, keyPath := s.Path, keySource.Path
	certFile, err := s.read()
	if err != nil {
		return pair, err
	}
	keyFile, err := keySource.read()
	if err != nil {
		return pair, err
	}
	switch {
	case !certFile.has(certificate) && keyFile.has(certificate) && (certFile.has(privateKey) || certFile.has(encryptedKey)):
		return pair, fmt.Errorf("the certificate and the key are swapped: %s holds the key, and %s the certificate", certPath, keyPath)
	case !certFile.has(certificate):
		return pair, certFile.lacks(certificate)
	case !keyFile.has(privateKey):
		return pair, keyFile.lacks(privateKey)
	}
	if err := certFile.damage("CERTIFICATE"); err != nil {
		return pair, err
	}
	certificates := values[*x509.Certificate](certFile, certificate)
	for _, key := range values[crypto.PrivateKey](keyFile, privateKey) {
		// An authority's key, given by mistake, must not make its certificate the leaf.
		isLeaf := func(c *x509.Certificate) bool {
			signed := func(other *x509.Certificate) bool { return !belongsTo(key, other) && Issued(c, other) }
			return belongsTo(key, c) && (c == certificates[0] || !slices.ContainsFunc(certificates, signed))
		}
		if pair.Leaf = choose(certificates, isLeaf); pair.Leaf != nil {
			pair.PrivateKey = key
			pair.arrange(certificates)
			return pair, nil
		}
	}
	return pair, fmt.Errorf("the private key in %s does not match the certificate in %s", keyPath, certPath)
}

func belongsTo(key crypto.PrivateKey, c *x509.Certificate) bool {
	signer, signs := key.(crypto.Signer)
	public, known := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return signs && known && public.Equal(signer.Public())
}

// arrange puts the leaf's chain first. The other certificates follow, for a peer that finds its way by them.
func (p *KeyPair) arrange(certificates []*x509.Certificate) {
	for next := p.Leaf; next != nil; {
		last := next
		if p.Chain = append(p.Chain, last); Issued(last, last) {
			break
		}
		next = choose(certificates, func(c *x509.Certificate) bool { return !slices.ContainsFunc(p.Chain, c.Equal) && Issued(c, last) })
	}
	for _, c := range slices.Concat(p.Chain, certificates) {
		if !slices.ContainsFunc(p.Certificate.Certificate, func(sent []byte) bool { return bytes.Equal(sent, c.Raw) }) {
			p.Certificate.Certificate = append(p.Certificate.Certificate, c.Raw)
		}
	}
}

// choose returns the first that fits, or nil. It prefers one that is valid, since a
// renewed certificate is often added to the file beside the old one.
func choose(certificates []*x509.Certificate, fits func(*x509.Certificate) bool) (chosen *x509.Certificate) {
	now := time.Now()
	for _, c := range certificates {
		if !fits(c) {
			continue
		}
		if !now.Before(c.NotBefore) && !now.After(c.NotAfter) {
			return c
		}
		if chosen == nil {
			chosen = c
		}
	}
	return chosen
}

// Issued reports whether issuer has signed c.
func Issued(issuer, c *x509.Certificate) bool {
	return bytes.Equal(c.RawIssuer, issuer.RawSubject) && issuer.CheckSignature(c.SignatureAlgorithm, c.RawTBSCertificate, c.Signature) == nil
}
