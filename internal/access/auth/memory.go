package auth

import (
	"crypto/sha256"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	maxRememberedLogins = 65_536
	rememberFor         = time.Minute
)

// A loginMemory spares a client that logs in with each request the slow check
// of each. It belongs to one Policy, so a reload ends it.
type loginMemory struct {
	salt   []byte
	logins *lru.Cache[hookKey, rememberedLogin]
}

type rememberedLogin struct {
	identity Identity
	until    time.Time
}

func newLoginMemory() *loginMemory {
	logins, _ := lru.New[hookKey, rememberedLogin](maxRememberedLogins) // fails only for a size below 1
	return &loginMemory{salt: randomBytes(keySaltBytes), logins: logins}
}

// key covers all that any method may judge by.
func (m *loginMemory) key(c *Credentials) hookKey {
	var certificate [sha256.Size]byte
	if len(c.Chain) > 0 {
		certificate = sha256.Sum256(c.Chain[0].Raw)
	}
	var flags [5]byte
	for i, set := range [...]bool{c.HasUsername, c.HasPassword, c.Secure, c.Local, c.Foreign} {
		if set {
			flags[i] = 1
		}
	}
	address := c.Address.As16()
	return digest(m.salt, c.ClientID, c.Username, string(c.Password), string(flags[:]), string(address[:]), string(certificate[:]))
}

// Remember notes that Login has accepted credentials, for Recall.
func (p *Policy) Remember(c *Credentials, identity Identity, now time.Time) {
	until := now.Add(rememberFor)
	if p.loginHook != nil {
		until = now.Add(min(rememberFor, p.loginHook.ttl))
	}
	if !identity.Expires.IsZero() && identity.Expires.Before(until) {
		until = identity.Expires
	}
	proof := *identity.Proof
	proof.Credentials, identity.Proof = Credentials{}, &proof // Recall has them again
	p.memory.logins.Add(p.memory.key(c), rememberedLogin{identity: identity, until: until})
}

// Recall returns the identity that the very same credentials have had a short time ago.
func (p *Policy) Recall(c *Credentials, now time.Time) (_ Identity, found bool) {
	known, found := p.memory.logins.Peek(p.memory.key(c))
	if !found || !now.Before(known.until) {
		return Identity{}, false
	}
	proof := *known.identity.Proof
	proof.Credentials, known.identity.Proof = *c, &proof
	verdict, _ := p.Check(&proof) // its key may have left the JWKS
	return known.identity, verdict == Allow
}
