package auth

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	maxStringBytes = 65_535 // the longest string in MQTT
	// siteBits is the IPv6 prefix within which one host can pick any address.
	siteBits = 64
)

// Credentials are what a connecting client presents.
type Credentials struct {
	ClientID, Username       string
	HasUsername, HasPassword bool
	Password                 []byte
	// Address is zero on a Unix socket.
	Address netip.Addr
	Channel
}

// An Identity is who a client proved to be.
type Identity struct {
	// User is empty for an anonymous client.
	User string
	// Expires is when the client's JWT ends, or zero for never.
	Expires time.Time
	// Attributes hold a JWT's string, number and string-list claims as
	// "jwt:NAME", and a certificate's subject as "cert:CN", "cert:O", "cert:OU",
	// "cert:L", "cert:ST" and "cert:C". The map is nil if there are none.
	Attributes map[string][]string
	// Proof is set by a login that has passed.
	Proof *Proof
}

// source names the client's lane in a pool.
func (c *Credentials) source() string {
	address := c.Address.Unmap()
	if address.Is6() {
		return netip.PrefixFrom(address, siteBits).Masked().String()
	}
	return address.String()
}

// withCertificate adds the subject of a certificate, which may be nil.
func (i Identity) withCertificate(certificate *x509.Certificate) Identity {
	if certificate == nil {
		return i
	}
	subject := &certificate.Subject
	if name, _ := commonName(certificate); name != "" {
		i.setAttribute("cert:CN", []string{name})
	}
	i.setAttribute("cert:O", subject.Organization)
	i.setAttribute("cert:OU", subject.OrganizationalUnit)
	i.setAttribute("cert:L", subject.Locality)
	i.setAttribute("cert:ST", subject.Province)
	i.setAttribute("cert:C", subject.Country)
	return i
}

// commonName refuses to choose among several. OpenSSL reads the first and Go the last,
// so an authority may have checked one while the broker believes another.
func commonName(certificate *x509.Certificate) (string, error) {
	subject := &certificate.Subject
	for _, name := range subject.Names {
		if name.Type.Equal(asn1.ObjectIdentifier{2, 5, 4, 3}) && name.Value != subject.CommonName {
			return "", errors.New("the subject has more than one")
		}
	}
	return subject.CommonName, nil
}

func (i *Identity) setAttribute(name string, values []string) {
	if len(values) == 0 {
		return
	}
	if i.Attributes == nil {
		i.Attributes = map[string][]string{}
	}
	i.Attributes[name] = values
}

// checkUserName holds a name that did not come in a CONNECT to the rules of one that did.
func checkUserName(user string) error {
	if user == "" || len(user) > maxStringBytes {
		return fmt.Errorf("a user name is 1 to %d bytes", maxStringBytes)
	}
	if !utf8.ValidString(user) || strings.ContainsFunc(user, unicode.IsControl) {
		return errors.New("a user name is UTF-8 text with no control characters")
	}
	return nil
}
