// Package auth decides who may connect, and what they may read and write.
package auth

import "time"

// Settings name the sources of a Policy. An empty field is a source not in use.
type Settings struct {
	// PasswordFile and ACLFile are in Mosquitto's formats.
	PasswordFile, ACLFile string
	AllowAnonymous        bool
	// CertificateLogin makes a verified client certificate's CN the user.
	CertificateLogin bool

	// JWTKeyFile holds PEM public keys or certificates, or else an HMAC secret.
	JWTKeyFile, JWKSURL    string
	JWTIssuer, JWTAudience string
	// JWTUserClaim is the claim that names the user; "sub" if empty.
	JWTUserClaim string

	LoginHookURL, ACLHookURL string
	// HookTokenFile holds a bearer token that goes with each request to a hook.
	HookTokenFile string
	// Zero means a timeout of 5 s, and answers kept for a minute. An answer is
	// kept for at least a second, because Rights.Check reads it from the cache.
	HookTimeout, HookCacheTTL time.Duration
}
