package broker

import (
	"context"
	"log/slog"
	"net/netip"
	"strings"
	"time"
	"unicode/utf8"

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
func (b *Broker) Login(ctx context.Context, credentials auth.Credentials, from netip.AddrPort) (Caller, error) {
	credentials.ClientID, credentials.Address = publisherPrefix+credentials.Username, from.Addr()
	caller, err := b.logIn(ctx, &credentials, from)
	if err != nil && ctx.Err() == nil {
		b.stats.refusedConnects.Add(1)
		if b.stats.webLoginLogged.allows(b.now()) {
			b.log.Warn("refusing web login", slog.String("address", showAddress(from)), slog.String("cause", err.Error()))
		}
	}
	return caller, err
}

func (b *Broker) logIn(ctx context.Context, credentials *auth.Credentials, from netip.AddrPort) (caller Caller, err error) {
	caller.Address = from
	for checked := (*auth.Policy)(nil); ; {
		policy, known, refusal := b.recall(credentials, &caller, checked)
		if refusal != nil {
			return Caller{}, refusal
		}
		if known {
			caller.policy = policy
			return caller, nil
		}
		if caller.Identity, err = checkLogin(ctx, policy, *credentials); err != nil {
			if ctx.Err() != nil || b.policy() == policy {
				return Caller{}, err
			}
			continue // a reload has cut it short
		}
		policy.Remember(credentials, caller.Identity, time.Now())
		checked = policy
	}
}

// recall finds the caller's identity, unless that is from the policy in force, and applies the bans.
func (b *Broker) recall(credentials *auth.Credentials, caller *Caller, checked *auth.Policy) (_ *auth.Policy, known bool, _ *packet.Error) {
	b.state.RLock()
	defer b.state.RUnlock()
	policy, now := b.settings.Policy, time.Now()
	if known = policy == checked; !known {
		caller.Identity, known = policy.Recall(credentials, now)
	}
	if known {
		return policy, true, b.admission.CheckBans(caller.who(caller.publisher()), now)
	}
	b.admitting.Lock()
	defer b.admitting.Unlock()
	return policy, false, b.admission.Screen(admission.Who{Address: credentials.Address}, now)
}

func (b *Broker) policy() *auth.Policy {
	b.state.RLock()
	defer b.state.RUnlock()
	return b.settings.Policy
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
func (w *Worker) checkCaller(caller *Caller, id string) error {
	b := w.broker
	switch {
	case b.cluster.drains():
		return packet.Errorf(packet.UseAnotherServer, "%v", errDraining)
	case b.closed:
		return ErrClosed
	case caller.Operator:
		return nil
	}
	if refusal := b.settings.checkName("the user name", caller.Identity.User, packet.BadUserNameOrPassword); refusal != nil {
		return refusal
	}
	now := time.Now()
	if expires := caller.Identity.Expires; !expires.IsZero() && !now.Before(expires) {
		return packet.Errorf(packet.MaximumConnectTime, "the login has expired")
	}
	if policy := b.settings.Policy; caller.policy != nil && caller.policy != policy { // reloaded meanwhile
		if verdict, refusal := policy.Check(caller.Identity.Proof); verdict == auth.Deny {
			return loginEnded(refusal)
		}
	}
	if refusal := b.admission.CheckBans(caller.who(id), now); refusal != nil {
		return refusal
	}
	return nil
}

// checkServing refuses what needs the other nodes' word while that cannot be had.
func (w *Worker) checkServing() error {
	if err := w.broker.cluster.ready(w.now); err != nil {
		return packet.Errorf(packet.ServerUnavailable, "%v", err)
	}
	return nil
}
