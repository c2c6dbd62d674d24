package auth

import (
	"bytes"
	"cmp"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

var errNameUnproved = packet.Errorf(packet.NotAuthorized, "its listener proves no user's name, and another now does")

// A method is what has let a client in. The names are stored.
type method string

const (
	// byNothing is for an anonymous client, and for any client where no login method is set.
	byNothing     method = "none"
	byCertificate method = "certificate"
	byToken       method = "jwt"
	byPassword    method = "password"
	byHook        method = "hook"
)

// A Proof is a login that has passed, kept so that a later Policy can judge it
// again. It holds the client's password, and never changes.
type Proof struct {
	Credentials
	user   string
	method method
	// basis stands for what the credentials were checked against: the user's hash, the
	// JWT keys and settings, or the hook's cache. While it is the same, so is the answer.
	basis []byte
	// account is the user's at the time, if there was one.
	account *Account
	// stored is set for a login that outlasts its connection.
	stored *storedLogin
}

// AnonymousProof stands for the login of a client that gave no name and no password,
// which therefore need not keep one.
func AnonymousProof(channel Channel) *Proof {
	return &Proof{Credentials: Credentials{Channel: channel}, method: byNothing}
}

// Anonymous reports whether AnonymousProof can stand for the proof.
func (p *Proof) Anonymous() bool {
	return p.method == byNothing && p.user == "" && len(p.Password) == 0
}

// Check judges a login again, as far as that takes no slow work. It answers Pending
// if it takes more, which is for Recheck to do. A refusal comes with Deny.
func (p *Policy) Check(proof *Proof) (Verdict, *packet.Error) {
	channel := proof.Channel
	if refusal := cmp.Or(p.verifyChannel(&channel), p.CheckAccount(proof)); refusal != nil {
		return Deny, refusal
	}
	certified := p.certificateLogin && channel.certificate() != nil
	switch {
	case p.ignoresNames && proof.user != "":
		return Deny, errNameUnproved
	case !p.ChecksLogins():
		return verdictFor(p.allowAnonymous || channel.vouched(), errAnonymous)
	case certified && proof.method == byCertificate:
		return Allow, nil
	case certified:
		return Pending, nil
	case proof.Anonymous():
		return verdictFor(p.allowAnonymous, errAnonymous)
	case proof.method == byPassword && p.passwordBasis(proof.user) == nil:
		return Deny, errUnknownUser
	case proof.basis != nil && bytes.Equal(proof.basis, p.basisOf(proof.method, proof.user)):
		return Allow, nil
	case proof.stored != nil && !proof.repeatable():
		return p.checkStored(proof)
	}
	return Pending, nil
}

func verdictFor(allowed bool, otherwise *packet.Error) (Verdict, *packet.Error) {
	if allowed {
		return Allow, nil
	}
	return Deny, otherwise
}

// basisOf is nil where the method cannot vouch for the user.
func (p *Policy) basisOf(m method, user string) []byte {
	switch {
	case m == byPassword:
		return p.passwordBasis(user)
	case m == byToken && p.tokens != nil:
		return p.tokens.basis()
	case m == byHook && p.loginHook != nil:
		return p.loginHook.salt
	}
	return nil
}

func (p *Policy) passwordBasis(user string) []byte {
	if found := p.accounts.Account(user); found != nil && found.password != nil {
		return found.password.hash.digest
	}
	return p.passwords.basis(user)
}

// verifyChannel holds a TLS handshake, which may be older than the Policy, to the
// Policy's authorities. Where there are none, the certificate proves nothing.
func (p *Policy) verifyChannel(channel *Channel) *packet.Error {
	if !channel.Secure || p.verifyClient == nil {
		return nil
	}
	proved, err := p.verifyClient(channel.Chain)
	if err != nil {
		return packet.Errorf(packet.NotAuthorized, "tls-client-ca does not admit the client: %v", err)
	}
	if !proved {
		channel.Chain = nil
	}
	return nil
}
