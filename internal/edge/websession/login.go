package websession

import (
	"context"
	"log/slog"
	"net/netip"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/sys"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// maxWebUserBytes leaves room in a client id for a name that is percent-encoded.
const maxWebUserBytes = 16 << 10

// A Caller is who has made a request over HTTP.
type Caller struct {
	Identity auth.Identity
	Address  netip.AddrPort
	// Operator is under no ACL, ban or rate, and may change any user's endpoint.
	Operator bool
	// policy is the one that has let it in.
	policy *auth.Policy
}

func (c *Caller) publisher() string { return publisherPrefix + c.Identity.User }

// lastingProof is for an endpoint that the caller makes or renews; nil for an operator's.
func (c *Caller) lastingProof() *auth.Proof {
	if c.policy == nil {
		return nil
	}
	return c.policy.Outlast(c.Identity.Proof)
}

func (c *Caller) who(id string) admission.Who {
	return admission.Who{ClientID: id, User: c.Identity.User, Address: c.Address.Addr()}
}

// Login checks the credentials of a request as those of a CONNECT. It is cheap
// for those that have passed a short time ago, and only others count towards
// the address's connect rate. Why a name or password fails is for the log alone.
func (s *Sessions) Login(ctx context.Context, credentials auth.Credentials, from netip.AddrPort) (Caller, error) {
	credentials.ClientID, credentials.Address = publisherPrefix+credentials.Username, from.Addr()
	caller, err := s.logIn(ctx, &credentials, from)
	if err != nil && ctx.Err() == nil {
		s.core.CountRefusedLogin()
		if s.loginLogged.allows(s.core.Now()) {
			s.core.View(func(w *broker.Worker) {
				w.Log(slog.LevelWarn, "refusing web login", slog.String("address", sys.ShowAddress(from)), slog.String("cause", err.Error()))
			})
		}
	}
	return caller, err
}

func (s *Sessions) logIn(ctx context.Context, credentials *auth.Credentials, from netip.AddrPort) (caller Caller, err error) {
	caller.Address = from
	for checked := (*auth.Policy)(nil); ; {
		policy, known, refusal := s.recall(credentials, &caller, checked)
		if refusal != nil {
			return Caller{}, refusal
		}
		if known {
			caller.policy = policy
			return caller, nil
		}
		if caller.Identity, err = checkLogin(ctx, policy, *credentials); err != nil {
			if ctx.Err() != nil || s.policy() == policy {
				return Caller{}, err
			}
			continue // a reload has cut it short
		}
		policy.Remember(credentials, caller.Identity, time.Now())
		checked = policy
	}
}

// recall finds the caller's identity, unless that is from the policy in force, and applies the bans.
func (s *Sessions) recall(credentials *auth.Credentials, caller *Caller, checked *auth.Policy) (policy *auth.Policy, known bool, refusal *packet.Error) {
	s.core.View(func(w *broker.Worker) {
		policy = w.Settings().Policy
		now := time.Now()
		if known = policy == checked; !known {
			caller.Identity, known = policy.Recall(credentials, now)
		}
		if known {
			refusal = s.core.Admission().CheckBans(caller.who(caller.publisher()), now)
		} else {
			refusal = s.core.Screen(admission.Who{Address: credentials.Address})
		}
	})
	return policy, known, refusal
}

func (s *Sessions) policy() (policy *auth.Policy) {
	s.core.View(func(w *broker.Worker) { policy = w.Settings().Policy })
	return policy
}

func checkLogin(ctx context.Context, policy *auth.Policy, credentials auth.Credentials) (auth.Identity, error) {
	if !validName(credentials.Username, maxWebUserBytes) {
		return auth.Identity{}, errWebUser
	}
	identity, refusal := policy.AwaitLogin(ctx, credentials)
	switch {
	case refusal != nil:
		return auth.Identity{}, refusal
	case ctx.Err() != nil:
		return auth.Identity{}, ctx.Err()
	case len(identity.User) > maxWebUserBytes:
		return auth.Identity{}, errWebUser
	}
	return identity, nil
}

var errWebUser = packet.Errorf(packet.BadUserNameOrPassword, "a user name is up to %d bytes of UTF-8, without U+0000", maxWebUserBytes)

func validName(name string, maxBytes int) bool {
	return len(name) <= maxBytes && utf8.ValidString(name) && !strings.ContainsRune(name, 0)
}

// checkCaller refuses a request, made under a client id, that its login no longer allows.
func (s *Sessions) checkCaller(w *broker.Worker, caller *Caller, id string) error {
	switch {
	case s.peering.Draining():
		return packet.Errorf(packet.UseAnotherServer, "%v", broker.ErrDraining)
	case w.Closed():
		return broker.ErrClosed
	case caller.Operator:
		return nil
	}
	if refusal := w.Settings().CheckName("the user name", caller.Identity.User, packet.BadUserNameOrPassword); refusal != nil {
		return refusal
	}
	now := time.Now()
	if expires := caller.Identity.Expires; !expires.IsZero() && !now.Before(expires) {
		return packet.Errorf(packet.MaximumConnectTime, "the login has expired")
	}
	if policy := w.Settings().Policy; caller.policy != nil && caller.policy != policy { // reloaded meanwhile
		if verdict, refusal := policy.Check(caller.Identity.Proof); verdict == auth.Deny {
			return broker.LoginEnded(refusal)
		}
	} else if refusal := policy.CheckAccount(caller.Identity.Proof); refusal != nil {
		return broker.LoginEnded(refusal)
	}
	if refusal := s.core.Admission().CheckBans(caller.who(id), now); refusal != nil {
		return refusal
	}
	return nil
}

// checkServing refuses what needs the other nodes' word while that cannot be had. It returns
// errAsking if that word is about to come.
func (s *Sessions) checkServing(w *broker.Worker, p *posting) error {
	switch routes, err := s.peering.AwaitRoutes(w.Now()); {
	case err != nil:
		return packet.Errorf(packet.ServerUnavailable, "%v", err)
	case routes != nil:
		p.answered = routes
		return errAsking
	}
	return nil
}

// recheckEndpoint suspends the calls to a SOAP subscriber while its maker's login does
// not hold. Its messages wait, as those of a client that cannot connect do.
func (s *Sessions) recheckEndpoint(w *broker.Worker, c *broker.Session, state *endpointState) {
	proof, endpoints := state.proof, &s.endpoints
	if proof == nil {
		return
	}
	w.JudgeLogin(proof, func(w *broker.Worker, result broker.LoginResult) {
		if endpoints.here[c] != state || state.proof != proof { // ended, moved or renewed meanwhile
			return
		}
		refused := result.Refusal != nil
		if !refused {
			state.proof = result.Proof
		}
		if result.Repeated {
			c.Endpoint.Login = state.proof.Encode(refused)
			c.TouchRecord(w)
			w.NextCommit()
		}
		was := state.suspension
		if state.suspension = result.Refusal; refused == (was != nil) {
			return
		}
		endpoints.notify()
		if noteSuspension(w, c, state); refused && c.Conn() != nil {
			c.Conn().Disconnect(w, broker.ByFailure, broker.LoginEnded(result.Refusal))
		}
	})
}

func noteSuspension(w *broker.Worker, c *broker.Session, state *endpointState) {
	if state.suspension != nil {
		w.Log(slog.LevelWarn, "suspending a SOAP subscription until its user's login holds again, or the user renews it",
			slog.String("client", c.ClientID), slog.String("user", c.User), slog.String("cause", state.suspension.Cause))
	}
}
