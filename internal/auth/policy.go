package auth

import (
	"errors"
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
	allowAnonymous, certificateLogin bool

	// Each source is nil unless configured.
	passwords          *passwordFile
	tokens             *tokenVerifier
	acl                *aclFile
	loginHook, aclHook *hook

	memory  *loginMemory
	tasks   *tasks
	hashing *pool
	client  *http.Client
}

// Load reads every source, or fails naming the file and line. With a JWKS URL it
// waits for the keys.
func Load(settings Settings, log *slog.Logger) (*Policy, error) {
	p := &Policy{
		allowAnonymous:   settings.AllowAnonymous,
		certificateLogin: settings.CertificateLogin,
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
		p.tokens = newTokenVerifier(settings, keys.algorithms, keys.lookup)
	case settings.JWKSURL != "":
		keys, err := startRemoteKeys(settings.JWKSURL, p.client, p.tasks, log)
		if err != nil {
			return err
		}
		p.tokens = newTokenVerifier(settings, publicKeyAlgorithms(), keys.lookup)
		p.tokens.remote = keys
	}
	return nil
}

// Close stops the Policy's goroutines and waits for them. Pending logins are
// refused with 0x88 and pending Awaits end; since it waits for their callbacks,
// the caller must hold no lock that they take. Afterwards the ACL file still
// answers, and whatever needs slow work is unavailable.
func (p *Policy) Close() {
	p.tasks.stop()
	p.client.CloseIdleConnections()
}
