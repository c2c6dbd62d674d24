package auth

import (
	"errors"
	"log/slog"

	"github.com/heirmq/heirmq/internal/packet"
)

var errUnbuilt = errors.New("logins and ACLs are not built yet")

// A Policy is one loaded set of logins and ACLs.
type Policy struct{ settings Settings }

// Load reads every source, or fails naming the file and line.
func Load(settings Settings, _ *slog.Logger) (*Policy, error) {
	if settings.PasswordFile+settings.ACLFile+settings.JWTKeyFile+settings.JWKSURL+settings.LoginHookURL+settings.ACLHookURL != "" || settings.CertificateLogin {
		return nil, errUnbuilt
	}
	return &Policy{settings}, nil
}

// Close waits for the policy's goroutines.
func (p *Policy) Close() {}

// Login calls done exactly once with the client's identity or its refusal.
func (p *Policy) Login(c Credentials, done func(Identity, *packet.Error)) {
	if !p.settings.AllowAnonymous && !c.LoopbackListener {
		done(Identity{}, packet.Errorf(packet.NotAuthorized, "anonymous clients are not allowed"))
		return
	}
	done(Identity{User: c.Username}, nil)
}

// An Action is what a client wants to do with a topic.
type Action byte

// The actions.
const (
	Read Action = iota
	Write
)

// A Verdict answers whether a client may take an action.
type Verdict byte

// The verdicts.
const (
	Allow Verdict = iota
	Deny
	Pending
	Unavailable
)

// Rights are one session's view of the ACLs.
type Rights struct{}

// Rights returns nil when nothing restricts the client.
func (p *Policy) Rights(_, _ string) *Rights { return nil }

// Check answers from the file and from what the hook has said.
func (r *Rights) Check(a Action, topic string) Verdict { return r.CheckFile(a, topic) }

// CheckFile answers from the file alone.
func (r *Rights) CheckFile(Action, string) Verdict {
	if r == nil {
		return Allow
	}
	return Deny
}

// CheckFilter denies a filter under which the file lets the client read nothing.
func (r *Rights) CheckFilter(filter string) Verdict { return r.CheckFile(Read, filter) }

// Await calls done when Check no longer says Pending.
func (r *Rights) Await(_ Action, _ string, done func()) { go done() }

// SetPassword adds a user to a password file, or changes their password.
func SetPassword(_, _ string, _ []byte) error { return errUnbuilt }

// DeletePassword removes a user from a password file.
func DeletePassword(_, _ string) error { return errUnbuilt }
