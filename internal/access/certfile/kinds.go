package certfile

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"slices"
	"strings"
)

// A kind is what an entry is, in the words of an error.
type kind string

const (
	unknown         kind = ""
	damaged         kind = "a damaged entry"
	certificate     kind = "a certificate"
	privateKey      kind = "a private key"
	publicKey       kind = "a public key"
	revocationList  kind = "a revocation list"
	request         kind = "a certificate signing request (CSR)"
	parameters      kind = "key parameters"
	encryptedKey    kind = "a private key that is encrypted with a passphrase"
	pkcs7           kind = "a PKCS#7 bundle"
	pkcs12          kind = "a PKCS#12 (PFX) bundle"
	keyStore        kind = "a Java key store"
	encryptedSSHKey kind = "an OpenSSH private key that is encrypted with a passphrase"
	sshPublicKey    kind = "an SSH public key in the form of RFC 4716"
	puttyKey        kind = "a PuTTY private key"
)

// An entry is one PEM block or DER value.
type entry struct {
	kind kind
	// value is from crypto/x509, for the kinds that can be loaded.
	value   any
	problem error // why it is damaged
	label   string
	trust   trust
}

// identify goes by the content, since DER has no label and PEM's may be wrong.
func identify(der []byte) (kind, any) {
	if c, err := x509.ParseCertificate(der); err == nil {
		return certificate, c
	}
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return privateKey, key
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return privateKey, key
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return privateKey, key
	}
	if key, err := x509.ParsePKIXPublicKey(der); err == nil {
		return publicKey, key
	}
	// That parser takes anything that starts with two numbers, as a damaged private key does.
	if key, err := x509.ParsePKCS1PublicKey(der); err == nil && key.N.BitLen() > 64 {
		return publicKey, key
	}
	//nolint:staticcheck // Its successor refuses version 1, which "openssl ca -gencrl" writes unless it numbers its lists.
	if list, err := x509.ParseDERCRL(der); err == nil {
		return revocationList, list
	}
	if _, err := x509.ParseCertificateRequest(der); err == nil {
		return request, nil
	}
	return containerKind(der), nil
}

// containerKind knows the outer shapes of RFC 2315, RFC 7292 and RFC 5958.
func containerKind(der []byte) kind {
	type contentInfo struct{ Type asn1.ObjectIdentifier }
	fits := func(shape any) bool {
		_, err := asn1.Unmarshal(der, shape)
		return err == nil
	}
	switch {
	case fits(new(contentInfo)):
		return pkcs7
	case fits(new(struct {
		Version int
		Content contentInfo
	})) && strings.Contains(string(der[:min(len(der), 32)]), pkcs7Data):
		return pkcs12
	case fits(new(struct {
		Algorithm pkix.AlgorithmIdentifier
		Data      []byte
	})):
		return encryptedKey
	}
	return unknown
}

// pkcs7Data is the encoded object identifier 1.2.840.113549.1.7.1.
const pkcs7Data = "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"

// foreignKind knows files that are neither PEM nor DER.
func foreignKind(text string) kind {
	switch {
	// Java and Windows write some bundles in BER, with no lengths.
	case strings.HasPrefix(text, "\x30\x80\x02\x01\x03"):
		return pkcs12
	case strings.HasPrefix(text, "\x30\x80\x06\x09"):
		return pkcs7
	case strings.HasPrefix(text, "\xfe\xed\xfe\xed"), strings.HasPrefix(text, "\xce\xce\xce\xce"):
		return keyStore
	case strings.HasPrefix(text, "PuTTY-User-Key-File"):
		return puttyKey
	case strings.Contains(text, "---- BEGIN SSH2 PUBLIC KEY"):
		return sshPublicKey
	}
	return unknown
}

// parseError says why a block is not what its label says.
func parseError(label string, der []byte) (err error) {
	switch label {
	case "CERTIFICATE", "TRUSTED CERTIFICATE":
		_, err = x509.ParseCertificate(der)
	case "PRIVATE KEY":
		_, err = x509.ParsePKCS8PrivateKey(der)
	case "EC PRIVATE KEY":
		_, err = x509.ParseECPrivateKey(der)
	case "RSA PRIVATE KEY":
		_, err = x509.ParsePKCS1PrivateKey(der)
	case "PUBLIC KEY":
		_, err = x509.ParsePKIXPublicKey(der)
	default:
		err = errors.New("it cannot be parsed")
	}
	return err
}

// trust is what OpenSSL appends to a TRUSTED CERTIFICATE: the purposes for which it counts.
type trust struct {
	Trusted  []asn1.ObjectIdentifier `asn1:"optional"`
	Rejected []asn1.ObjectIdentifier `asn1:"optional,tag:0"`
}

func cutTrust(der []byte) (certificate []byte, t trust, _ error) {
	var first asn1.RawValue
	rest, err := asn1.Unmarshal(der, &first)
	if err == nil && len(rest) > 0 {
		_, err = asn1.Unmarshal(rest, &t)
	}
	return first.FullBytes, t, err
}

func (t trust) allows(purpose Purpose) bool {
	const anyPurpose = "2.5.29.37.0"
	covers := func(id asn1.ObjectIdentifier) bool {
		return id.String() == string(purpose) || id.String() == anyPurpose
	}
	return !slices.ContainsFunc(t.Rejected, covers) && (len(t.Trusted) == 0 || slices.ContainsFunc(t.Trusted, covers))
}
