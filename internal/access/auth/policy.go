package auth

import (
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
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

	takesAccounts bool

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

// Load reads every source, or fails naming the file and line. It waits for no other
// server; [Policy.Settle] does.
func Load(settings Settings, log *slog.Logger) (*Policy, error) {
	p := &Policy{
		allowAnonymous:   settings.AllowAnonymous,
		certificateLogin: settings.CertificateLogin,
		trustUserNames:   settings.TrustUserNames,
		verifyClient:     settings.VerifyClient,
		takesAccounts:    settings.Accounts,
		rechecks:         new(recheckQueue),
		hookRechecks:     new(recheckQueue),
		unsettled:        new(workCount),
		memory:           newLoginMemory(),
		tasks:            newTasks(),
		client:           newHTTPClient(),
	}
	// Hashing gets half of the processor at most; on one core, by resting.
	cores := runtime.GOMAXPROCS(0)
	p.hashing = newPool(p.tasks, min(max(cores/2, 1), maxHashWorkers))
	p.hashing.rests = cores == 1

	if err := p.read(settings, log); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Policy) read(settings Settings, log *slog.Logger) (err error) {
	if settings.PasswordFile != "" {
		if p.passwords, err = readPasswordFile(settings.PasswordFile, log); err != nil {
			return err
		}
	}
	if settings.ACLFile != "" {
		if p.acl, err = readACLFile(settings.ACLFile, log); err != nil {
			return err
		}
	}
	if settings.LoginHookURL != "" {
		if p.loginHook, err = newHook("login hook", settings.LoginHookURL, settings, p.client, p.tasks, log); err != nil {
			return err
		}
		p.loginHook.maxWaiters = maxIdenticalLogins
	}
	if settings.ACLHookURL != "" {
		if p.aclHook, err = newHook("ACL hook", settings.ACLHookURL, settings, p.client, p.tasks, log); err != nil {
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
		keys, err := p.startRemoteKeys(settings, log)
		if err != nil {
			return err
		}
		p.tokens = newTokenVerifier(settings, nil, keys)
	}
	if p.acl != nil && !p.trustsNames() {
		if line := p.acl.lineThatNamesUsers(); line != 0 {
			return fmt.Errorf("%s:%d: this rule goes by the user's name, and with no login method any client may claim any name; "+
				"set password-file or another login method, or accept that with trust-user-names", settings.ACLFile, line)
		}
	}
	return nil
}

// trustsNames reports whether rights may depend on the user.
func (p *Policy) trustsNames() bool { return p.ChecksLogins() || p.trustUserNames }

// Close stops the Policy's goroutines and waits for them. Pending logins are
// refused with 0x88 and pending Awaits end; since it waits for their callbacks,
// the caller must hold no lock that they take. Afterwards the ACL file still
// answers, and whatever needs slow work is unavailable.
func (p *Policy) Close() {
	p.tasks.stop()
	p.client.CloseIdleConnections()
}
