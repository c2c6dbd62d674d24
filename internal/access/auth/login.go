package auth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

var (
	errAnonymous   = packet.Errorf(packet.NotAuthorized, "anonymous clients are not allowed")
	errUnknownUser = packet.Errorf(packet.BadUserNameOrPassword, "the user has no password here")
)

// maxIdenticalLogins bounds the logins that wait for one request to the hook.
const maxIdenticalLogins = 1024

// Login calls done exactly once with the client's identity or its refusal: inline
// if no slow work is needed or none can be taken on, else from another goroutine.
// It never blocks, and keeps no reference to c.Password.
//
// The first method that recognizes the client decides: its certificate, a JWT as
// its password, its account, its name in the password file, the login hook. A refusal's Reason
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

	switch refusal := p.verifyChannel(&l.Channel); {
	case refusal != nil:
		done(Identity{}, refusal)
	case !p.ChecksLogins():
		if p.ignoresNames {
			l.Username = ""
		}
		if p.allowAnonymous || l.vouched() {
			l.accept(byNothing, Identity{User: l.Username})
		} else {
			l.refuse(packet.NotAuthorized, "no login method is configured, and anonymous clients are not allowed")
		}
	case p.certificateLogin && l.certificate() != nil:
		l.byCertificate()
	case p.tokens != nil && bytes.Count(l.Password, []byte(".")) == 2:
		l.submit(p.hashing, l.byToken)
	default:
		l.byName()
	}
}

// AwaitLogin is Login for a caller that can wait. If the context ends first, it returns
// neither a proof nor a refusal.
func (p *Policy) AwaitLogin(ctx context.Context, c Credentials) (Identity, *packet.Error) {
	var identity Identity
	done := make(chan *packet.Error, 1)
	p.Login(c, func(proved Identity, refusal *packet.Error) {
		identity = proved
		done <- refusal
	})
	select {
	case <-ctx.Done():
		return Identity{}, nil
	case refusal := <-done:
		return identity, refusal
	}
}

// A login is one client's way through the methods. One goroutine has it at a time.
type login struct {
	Credentials
	policy        *Policy
	done          func(Identity, *packet.Error)
	refreshedKeys bool
	// basis and account are from before the token or password was checked, since they may change meanwhile.
	basis   []byte
	account *Account
}

func (l *login) accept(by method, identity Identity) {
	if by != byToken && by != byPassword {
		l.basis = l.policy.basisOf(by, identity.User)
	}
	if by != byPassword {
		l.account = l.policy.accounts.Account(identity.User)
	}
	if refusal := l.account.refusal(l.ClientID); refusal != nil {
		l.done(Identity{}, refusal)
		return
	}
	identity.Proof = &Proof{Credentials: l.Credentials, user: identity.User, method: by, basis: l.basis, account: l.account}
	l.done(identity.withCertificate(l.certificate()), nil)
}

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
	user, err := commonName(l.certificate())
	if err = cmp.Or(err, checkUserName(user)); err != nil {
		l.refuse(packet.NotAuthorized, "the certificate's CN cannot be a user: "+err.Error())
		return
	}
	l.accept(byCertificate, Identity{User: user})
}

func (l *login) byToken() {
	tokens := l.policy.tokens
	var known *webKeySet
	if tokens.remote != nil {
		known = tokens.remote.current.Load()
	}
	l.basis = tokens.basis()
	identity, err := tokens.verify(string(l.Password))
	switch {
	case err == nil:
		l.accept(byToken, identity)
	case errors.Is(err, errNotToken):
		l.byName()
	case errors.Is(err, errUnknownSigner) && known != nil && !l.refreshedKeys:
		// The issuer may have rotated its keys since they were fetched.
		l.submit(tokens.remote.fetching, func() {
			if l.refreshedKeys = tokens.remote.current.Load() == known; !l.refreshedKeys || tokens.remote.refresh() {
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
		l.accept(byNothing, Identity{})
	case l.Username == "":
		l.done(Identity{}, errAnonymous)
	case p.passwords != nil || p.takesAccounts:
		l.submit(p.hashing, l.byPassword)
	case p.loginHook != nil:
		l.byHook()
	case p.tokens != nil:
		l.refuse(packet.BadUserNameOrPassword, errNotToken.Error())
	default:
		l.refuse(packet.NotAuthorized, "a user logs in with a client certificate, and there is none")
	}
}

func (l *login) byPassword() {
	var known, matches bool
	p := l.policy
	switch l.account = p.accounts.Account(l.Username); {
	case l.account != nil && l.account.password != nil:
		known, matches = true, l.account.password.matches(p.accounts.acceptedKey, l.Password)
		l.basis = l.account.password.hash.digest
	case p.passwords != nil:
		known, matches = p.passwords.check(l.Username, l.Password)
		l.basis = p.passwords.basis(l.Username)
	default:
		p.accounts.hashDecoy(l.Username, l.Password)
	}
	switch {
	case matches && l.HasPassword:
		l.accept(byPassword, Identity{User: l.Username})
	case known:
		l.refuse(packet.BadUserNameOrPassword, "the password is wrong or missing")
	case l.policy.loginHook != nil:
		l.byHook()
	default:
		l.done(Identity{}, errUnknownUser)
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
		question.CertificateCN, _ = commonName(l.certificate())
	}
	hook := l.policy.loginHook
	key := hook.key(l.ClientID, l.Username, string(l.Password), question.Address, question.CertificateCN)
	hook.ask(l.source(), key, encodeQuestion(question), func(reason packet.Reason) {
		switch {
		case reason == packet.Success:
			l.accept(byHook, Identity{User: l.Username})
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
	return p.passwords != nil || p.takesAccounts || p.tokens != nil || p.loginHook != nil || p.certificateLogin
}
