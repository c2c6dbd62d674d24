package auth

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/packet"
)

// maxIdenticalLogins bounds the logins that wait for one request to the hook.
const maxIdenticalLogins = 1024

// Login calls done exactly once with the client's identity or its refusal: inline
// if no slow work is needed or none can be taken on, else from another goroutine.
// It never blocks, and keeps no reference to c.Password.
//
// The first method that recognizes the client decides: its certificate, a JWT as
// its password, its name in the password file, the login hook. A refusal's Reason
// is the CONNACK code, and its Cause is for the log only.
func (p *Policy) Login(c Credentials, done func(Identity, *packet.Error)) {
	l := &login{Credentials: c, policy: p, done: done}
	// Devices that cannot leave the fields out send them empty.
	if !c.HasUsername {
		l.Username = ""
	}
	if l.Password = nil; c.HasPassword {
		l.Password = bytes.Clone(c.Password)
	}

	switch {
	case !p.ChecksLogins():
		if p.allowAnonymous || c.vouched() {
			l.accept(Identity{User: l.Username})
		} else {
			l.refuse(packet.NotAuthorized, "no login method is configured, and anonymous clients are not allowed")
		}
	case p.certificateLogin && c.certificate() != nil:
		l.byCertificate()
	case p.tokens != nil && bytes.Count(l.Password, []byte(".")) == 2:
		l.submit(p.hashing, l.byToken)
	default:
		l.byName()
	}
}

// A login is one client's way through the methods. One goroutine has it at a time.
type login struct {
	Credentials
	policy        *Policy
	done          func(Identity, *packet.Error)
	refreshedKeys bool
}

func (l *login) accept(identity Identity) { l.done(identity.withCertificate(l.certificate()), nil) }

func (l *login) refuse(reason packet.Reason, cause string) {
	l.done(Identity{}, &packet.Error{Reason: reason, Cause: cause})
}

func (l *login) submit(to *pool, run func()) {
	to.submit(&job{
		source: l.source(),
		bytes:  len(l.ClientID) + len(l.Username) + len(l.Password),
		run:    run,
		refuse: l.refuseUnchecked,
	})
}

func (l *login) refuseUnchecked(reason packet.Reason) {
	if reason == packet.ServerBusy {
		l.refuse(reason, "too many logins are waiting to be checked")
	} else {
		l.refuse(reason, "the logins are being reloaded, or the broker is stopping")
	}
}

func (l *login) byCertificate() {
	user := l.certificate().Subject.CommonName
	if err := checkUserName(user); err != nil {
		l.refuse(packet.NotAuthorized, "the certificate's CN cannot be a user: "+err.Error())
		return
	}
	l.accept(Identity{User: user})
}

func (l *login) byToken() {
	tokens := l.policy.tokens
	identity, err := tokens.verify(string(l.Password))
	switch {
	case err == nil:
		l.accept(identity)
	case errors.Is(err, errNotToken):
		l.byName()
	case errors.Is(err, errUnknownSigner) && tokens.remote != nil && !l.refreshedKeys:
		// The issuer may have rotated its keys since they were fetched.
		l.refreshedKeys = true
		l.submit(tokens.remote.fetching, func() {
			if tokens.remote.refresh() {
				l.submit(l.policy.hashing, l.byToken)
			} else {
				l.refuse(packet.ServerUnavailable, "no known key signed the JWT, and the JWKS cannot be fetched")
			}
		})
	default:
		l.refuse(packet.BadUserNameOrPassword, err.Error())
	}
}

func (l *login) byName() {
	p := l.policy
	switch {
	case l.Username == "" && p.tokens != nil && len(l.Password) > 0:
		l.refuse(packet.BadUserNameOrPassword, errNotToken.Error())
	case l.Username == "" && p.allowAnonymous:
		l.accept(Identity{})
	case l.Username == "":
		l.refuse(packet.NotAuthorized, "anonymous clients are not allowed")
	case p.passwords != nil:
		l.submit(p.hashing, l.byPasswordFile)
	case p.loginHook != nil:
		l.byHook()
	case p.tokens != nil:
		l.refuse(packet.BadUserNameOrPassword, errNotToken.Error())
	default:
		l.refuse(packet.NotAuthorized, "a user logs in with a client certificate, and there is none")
	}
}

func (l *login) byPasswordFile() {
	known, matches := l.policy.passwords.check(l.Username, l.Password)
	switch {
	case matches && l.HasPassword:
		l.accept(Identity{User: l.Username})
	case known:
		l.refuse(packet.BadUserNameOrPassword, "the password is wrong or missing")
	case l.policy.loginHook != nil:
		l.byHook()
	default:
		l.refuse(packet.BadUserNameOrPassword, "the user is not in the password file")
	}
}

// loginQuestion is the body of a request to the login hook.
type loginQuestion struct {
	Client   string `json:"client"`
	User     string `json:"user"`
	Password string `json:"password"`
	// PasswordBase64 holds a password that is not UTF-8, which a JSON string would alter.
	PasswordBase64 []byte `json:"password_base64,omitempty"`
	Address        string `json:"address,omitempty"`
	CertificateCN  string `json:"certificate_cn,omitempty"`
}

func (l *login) byHook() {
	question := loginQuestion{Client: l.ClientID, User: l.Username}
	if utf8.Valid(l.Password) {
		question.Password = string(l.Password)
	} else {
		question.PasswordBase64 = l.Password
	}
	if l.Address.IsValid() {
		question.Address = l.Address.Unmap().String()
	}
	if l.certificate() != nil {
		question.CertificateCN = l.certificate().Subject.CommonName
	}
	hook := l.policy.loginHook
	key := hook.key(l.ClientID, l.Username, string(l.Password), question.Address, question.CertificateCN)
	hook.ask(l.source(), key, encodeQuestion(question), func(reason packet.Reason) {
		switch {
		case reason == packet.Success:
			l.accept(Identity{User: l.Username})
		case reason == packet.NotAuthorized:
			l.refuse(packet.BadUserNameOrPassword, "the login hook refused")
		case reason == packet.ServerUnavailable && !l.policy.tasks.stopped():
			l.refuse(reason, "the login hook failed")
		default:
			l.refuseUnchecked(reason)
		}
	})
}

// ChecksLogins reports whether a user's name has been proved, not merely given.
func (p *Policy) ChecksLogins() bool {
	return p.passwords != nil || p.tokens != nil || p.loginHook != nil || p.certificateLogin
}
