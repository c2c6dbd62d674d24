package auth

import (
	"crypto/x509"
	"encoding/json"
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
	// Token is set for the method byToken.
	Token *tokenFacts `json:"token,omitempty"`
	// Refused is set once the password or the token has failed, which the next
	// process could not find out.
	Refused bool `json:"refused,omitempty"`

	restored bool // so the credentials lack their password
}

var errLoginChanged = packet.Errorf(packet.NotAuthorized, "the user's login has changed since it was made")

// Outlast returns the proof for a session that goes on without its client.
func (p *Policy) Outlast(proof *Proof) *Proof {
	lasting := *proof
	lasting.stored = &storedLogin{Method: proof.method, Local: proof.Local, Secure: proof.Secure}
	for _, certificate := range proof.Chain {
		lasting.stored.Chain = append(lasting.stored.Chain, certificate.Raw)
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
	stored.Refused = refused
	text, _ := json.Marshal(stored) // strings and bytes always encode
	return string(text)
}

// Restore reads what Encode has written. A session that was stored without that text
// stands for as long as some method may know its user.
//
// The password is gone, so a hash that has changed meanwhile cannot be told from the same
// password hashed anew. The proof rests on the hash that the user has now.
func (p *Policy) Restore(user, text string) *Proof {
	stored := &storedLogin{restored: true}
	if json.Unmarshal([]byte(text), stored) != nil {
		stored.Local, stored.Method = true, p.likelyMethod(user)
	}
	proof := &Proof{user: user, method: stored.Method, stored: stored}
	proof.Local, proof.Secure = stored.Local, stored.Secure
	for _, raw := range stored.Chain {
		if certificate, err := x509.ParseCertificate(raw); err == nil {
			proof.Chain = append(proof.Chain, certificate)
		}
	}
	if stored.Method == byPassword && !stored.Refused {
		proof.basis = p.passwordBasis(user)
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
	return !p.ChecksLogins() || p.passwordBasis(user) != nil || p.tokens != nil || p.loginHook != nil || p.certificateLogin
}

// likelyMethod is empty for a user whom only a certificate, a token or the hook can have proved.
func (p *Policy) likelyMethod(user string) method {
	switch {
	case user == "":
		return byNothing
	case p.passwordBasis(user) != nil:
		return byPassword
	}
	return ""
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
	inFile := p.passwordBasis(proof.user) != nil
	switch m := proof.method; {
	case proof.stored.Refused:
		return Deny, errLoginChanged
	case m == byToken:
		return verdictFor(p.tokens != nil && p.tokens.wouldTake(proof.stored.Token), errLoginChanged)
	case m == byHook:
		return verdictFor(p.loginHook != nil && !inFile, errLoginChanged)
	case m == byPassword && inFile && proof.basis != nil:
		return Pending, nil // the hash has changed, and the refusal is Recheck's so that it is stored
	case m == byPassword:
		return verdictFor(inFile, errUnknownUser)
	case m == "":
		return verdictFor(p.MayKnow(proof.user), errUnknownUser)
	}
	return Deny, errLoginChanged
}
