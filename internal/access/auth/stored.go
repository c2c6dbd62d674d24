package auth

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A storedLogin is what is known of a login that outlasts its connection and the
// process, as a SOAP subscription's does. It holds no password and no token. Its
// JSON form is stored.
type storedLogin struct {
	Method method   `json:"method"`
	Local  bool     `json:"local,omitempty"`
	Secure bool     `json:"secure,omitempty"`
	Chain  [][]byte `json:"chain,omitempty"`
	// Hash is a fingerprint of the user's hash, for the method byPassword. It lacks the
	// salt, so no password can be tried against it.
	Hash string `json:"hash,omitempty"`
	// Token is set for the method byToken.
	Token *tokenFacts `json:"token,omitempty"`
	// Refused is set once the hook has refused the password, which the next process
	// could not find out.
	Refused bool `json:"refused,omitempty"`

	restored bool // so the credentials lack their password
}

var errLoginChanged = packet.Errorf(packet.NotAuthorized, "the broker cannot tell that the login which made it would still pass")

// Outlast returns the proof for a session that goes on without its client.
func (p *Policy) Outlast(proof *Proof) *Proof {
	lasting := *proof
	lasting.account = nil // so that it goes on if a deleted account is made again, as it would after a restart
	lasting.stored = &storedLogin{Method: proof.method, Local: proof.Local, Secure: proof.Secure}
	for _, certificate := range proof.Chain {
		lasting.stored.Chain = append(lasting.stored.Chain, certificate.Raw)
	}
	if proof.method == byPassword {
		lasting.stored.Hash = fingerprint(proof.basis)
	}
	if proof.method == byToken && p.tokens != nil {
		lasting.stored.Token = p.tokens.factsOf(string(proof.Password))
	}
	return &lasting
}

// Encode gives the text to store for a proof from Outlast or Restore. Refused says that
// Recheck has refused it.
func (p *Proof) Encode(refused bool) string {
	stored := *p.stored
	stored.Refused = refused && stored.Method == byHook
	text, _ := json.Marshal(stored) // strings and bytes always encode
	return string(text)
}

// Restore reads what Encode has written. With no text, it is not known how the user had
// logged in: one who is in the password file is taken to have used that, and one whom
// only another method can have proved must log in again.
func (p *Policy) Restore(user, text string) *Proof {
	stored := &storedLogin{restored: true}
	if json.Unmarshal([]byte(text), stored) != nil {
		// Where only a certificate can have let a stranger in, there is none to show.
		stored.Method, stored.Local, stored.Secure = byNothing, true, !p.ChecksLogins() && !p.allowAnonymous
		if hash := p.passwordBasis(user); hash != nil {
			stored.Method, stored.Hash = byPassword, fingerprint(hash)
		}
	}
	proof := &Proof{user: user, method: stored.Method, stored: stored}
	proof.Local, proof.Secure = stored.Local, stored.Secure
	for _, raw := range stored.Chain {
		if certificate, err := x509.ParseCertificate(raw); err == nil {
			proof.Chain = append(proof.Chain, certificate)
		}
	}
	return proof
}

// CheckRestored is Check for a proof from Restore, which no slow work could help.
func (p *Policy) CheckRestored(proof *Proof) *packet.Error {
	verdict, refusal := p.Check(proof)
	if verdict == Pending {
		return errLoginChanged
	}
	return refusal
}

// MayKnow reports whether some login could still have the user's name.
func (p *Policy) MayKnow(user string) bool {
	if found := p.accounts.Account(user); found != nil && found.Disabled {
		return false
	}
	return !p.ChecksLogins() || p.passwordBasis(user) != nil || p.tokens != nil || p.loginHook != nil || p.certificateLogin
}

// repeatable reports whether the login can be made again with the same credentials.
// A stored one outlasts its token.
func (p *Proof) repeatable() bool {
	switch s := p.stored; {
	case s == nil:
		return true
	case s.Token != nil && !time.Now().Before(s.Token.Expires):
		return false
	default:
		return !s.restored
	}
}

// checkStored judges a login that cannot be made again by what is known of it.
func (p *Policy) checkStored(proof *Proof) (Verdict, *packet.Error) {
	hash, holds := p.passwordBasis(proof.user), false
	switch stored := proof.stored; proof.method {
	case byPassword:
		holds = fingerprint(hash) == stored.Hash
	case byToken:
		holds = p.tokens != nil && p.tokens.wouldTake(stored.Token)
	case byHook:
		holds = p.loginHook != nil && hash == nil && !stored.Refused
	}
	return verdictFor(holds, errLoginChanged)
}

func fingerprint(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
