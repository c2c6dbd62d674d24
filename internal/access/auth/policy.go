package auth

import (
	"crypto/x509"
	"errors"
	"log/slog"
	"net/http"
)

const (
	maxListBytes   = 256 << 20 // a password or ACL file
	maxSecretBytes = 1 << 20   // a key or token file

	maxHashWorkers = 4
)

// A Policy is one loaded set of logins and ACLs. Its files never change: a reload
// is a new Load, then Close of the old Policy. It is safe for concurrent use.
type Policy struct {
	allowAnonymous, certificateLogin, trustUserNames bool
	verifyClient                                     func([]*x509.Certificate) (bool, error)

	takesAccounts, refuseUnreadable, sessionsAcrossUsers bool
	// ignoresNames makes every client anonymous, since names count for something on another listener.
	ignoresNames bool

	sources   *sources
	listeners []listener // of the global Policy

	// Each source is nil unless configured.
	passwords          *passwordFile
	accounts           *Accounts
	tokens             *tokenVerifier
	acl                *aclFile
	loginHook, aclHook *hook

	memory  *loginMemory
	tasks   *tasks
	hashing *pool
	client  *http.Client

	rechecks, hookRechecks *recheckQueue
	unsettled              *workCount
}

func newPolicy(settings Settings, shared *sources) *Policy {
	return &Policy{
		refuseUnreadable:    settings.RefuseUnreadable,
		sessionsAcrossUsers: settings.SessionsAcrossUsers,
		allowAnonymous:      settings.AllowAnonymous,
		certificateLogin:    settings.CertificateLogin,
		trustUserNames:      settings.TrustUserNames,
		verifyClient:        settings.VerifyClient,
		takesAccounts:       settings.Accounts,
		rechecks:            new(recheckQueue),
		hookRechecks:        new(recheckQueue),
		unsettled:           new(workCount),
		memory:              newLoginMemory(),
		tasks:               shared.tasks,
		client:              shared.client,
		hashing:             shared.hashing,
		sources:             shared,
	}
}

func (p *Policy) read(settings Settings, log *slog.Logger) (err error) {
	if settings.PasswordFile != "" {
		if p.passwords, err = once(p.sources.passwords, settings.PasswordFile, func() (*passwordFile, error) { return readPasswordFile(settings.PasswordFile, log) }); err != nil {
			return err
		}
	}
	if settings.ACLFile != "" {
		if p.acl, err = once(p.sources.acls, settings.ACLFile, func() (*aclFile, error) { return readACLFile(settings.ACLFile, log) }); err != nil {
			return err
		}
	}
	if settings.LoginHookURL != "" {
		if p.loginHook, err = p.sources.hook("login hook", settings.LoginHookURL, settings, log); err != nil {
			return err
		}
		p.loginHook.maxWaiters = maxIdenticalLogins
	}
	if settings.ACLHookURL != "" {
		if p.aclHook, err = p.sources.hook("ACL hook", settings.ACLHookURL, settings, log); err != nil {
			return err
		}
	}
	switch {
	case settings.JWTKeyFile != "" && settings.JWKSURL != "":
		return errors.New("JWT keys come from a key file or from a JWKS URL, not both")
	case settings.JWTKeyFile != "":
		keys, err := readKeyFile(settings.JWTKeyFile)
		if err != nil {
			return err
		}
		p.tokens = newTokenVerifier(settings, keys, nil)
	case settings.JWKSURL != "":
		keys, err := once(p.sources.keys, settings.JWKSURL, func() (*remoteKeys, error) { return p.startRemoteKeys(settings, log) })
		if err != nil {
			return err
		}
		p.tokens = newTokenVerifier(settings, nil, keys)
	}
	return nil
}

// TrustsNames reports whether rights may depend on the user.
func (p *Policy) TrustsNames() bool { return p.ChecksLogins() || p.trustUserNames }

// Close stops the Policy's goroutines and waits for them. Pending logins are
// refused with 0x88 and pending Awaits end; since it waits for their callbacks,
// the caller must hold no lock that they take. Afterwards the ACL file still
// answers, and whatever needs slow work is unavailable.
func (p *Policy) Close() {
	p.tasks.stop()
	p.client.CloseIdleConnections()
}
