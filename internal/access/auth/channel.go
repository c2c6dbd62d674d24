package auth

import (
	"crypto/tls"
	"crypto/x509"
)

// A Channel is what a listener knows of the way by which a client has come.
type Channel struct {
	// Chain is the client's certificate and those that lead from it to an authority,
	// if TLS has verified one.
	Chain []*x509.Certificate
	// Secure is set over TLS.
	Secure bool
	// Local says that the client is on this machine, and is not a proxy for others.
	Local bool
	// Foreign says that the client is another site's page. It must not get in by where
	// its visitor's browser is, nor by the certificate that the browser shows unasked.
	Foreign bool
	// Listener counts [Settings.Listeners] from 1. It is zero for a client that came through none.
	Listener uint32
}

// NewChannel describes a connection; state is nil without TLS.
func NewChannel(local bool, state *tls.ConnectionState) Channel {
	c := Channel{Local: local, Secure: state != nil}
	if c.Secure && len(state.VerifiedChains) > 0 {
		c.Chain = state.VerifiedChains[0]
	}
	return c
}

// certificate returns the one by which the client may log in, or nil.
func (c *Channel) certificate() *x509.Certificate {
	if c.Foreign || len(c.Chain) == 0 {
		return nil
	}
	return c.Chain[0]
}

// vouched reports whether the client may come in where no login method is set.
func (c *Channel) vouched() bool { return c.Local && !c.Foreign || c.certificate() != nil }
