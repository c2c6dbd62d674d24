package auth

import (
	"crypto/x509"
	"net/netip"
	"time"
)

// Credentials are what a connecting client presents.
type Credentials struct {
	ClientID, Username       string
	HasUsername, HasPassword bool
	Password                 []byte
	// Certificate is the client's certificate if TLS verified it, or nil.
	Certificate *x509.Certificate
	// Address is zero on a Unix socket.
	Address          netip.Addr
	LoopbackListener bool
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
}
