// Package auth decides who may connect, and what they may read and write.
package auth

import (
	"crypto/x509"
	"time"
)

// Settings name the sources of a Policy. An empty field is a source not in use.
type Settings struct {
	// PasswordFile and ACLFile are in Mosquitto's formats.
	PasswordFile, ACLFile string
	AllowAnonymous        bool
	// Accounts makes a login method of the table that [Policy.WithAccounts] is given.
	Accounts bool
	// CertificateLogin makes a verified client certificate's CN the user.
	CertificateLogin bool
	// VerifyClient judges a client's certificates as a handshake would now, and reports
	// whether they prove anything. It is quick, and nil where there is no TLS.
	VerifyClient func(chain []*x509.Certificate) (proved bool, _ error)
	// TrustUserNames lets ACLs go by a name that no login method has proved.
	TrustUserNames bool

	// JWTKeyFile holds PEM public keys or certificates, or else an HMAC secret.
	JWTKeyFile, JWKSURL    string
	JWTIssuer, JWTAudience string
	// JWTUserClaim is the claim that names the user; "sub" if empty.
	JWTUserClaim string
	// KeysChanged, unless nil, is called when a key has left or joined the JWKS.
	KeysChanged func()

	LoginHookURL, ACLHookURL string
	// HookTokenFile holds a bearer token that goes with each request to a hook.
	HookTokenFile string
	// Zero means a timeout of 5 s, and answers kept for a minute. An answer is
	// kept for at least a second, because Rights.Check reads it from the cache.
	HookTimeout, HookCacheTTL time.Duration

	// RefuseUnreadable refuses a subscription under which the rules allow nothing.
	RefuseUnreadable bool
	// SessionsAcrossUsers lets a client take over another user's session.
	SessionsAcrossUsers bool

	// Listeners are a part of the global settings only.
	Listeners []ListenerSettings

	// Previous is the Policy that this one replaces, or nil.
	Previous *Policy
}
