package websession

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/edge/inprocess"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// maxWebUserBytes leaves room in a client id for a name that is percent-encoded.
const maxWebUserBytes = 16 << 10

// Login checks the credentials of a request as those of a CONNECT. It is cheap
// for those that have passed a short time ago, and only others count towards
// the address's connect rate. Why a name or password fails is for the log alone.
func (s *Sessions) Login(ctx context.Context, credentials auth.Credentials, from netip.AddrPort) (inprocess.Caller, error) {
	credentials.ClientID, credentials.Address = inprocess.PublisherPrefix+credentials.Username, from.Addr()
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

func (s *Sessions) logIn(ctx context.Context, credentials *auth.Credentials, from netip.AddrPort) (caller inprocess.Caller, err error) {
	caller.Address = from
	for checked := (*auth.Policy)(nil); ; {
		policy, known, refusal := s.recall(credentials, &caller, checked)
		if refusal != nil {
			return inprocess.Caller{}, refusal
		}
		if known {
			caller.Policy = policy
			return caller, nil
		}
		if caller.Identity, err = checkLogin(ctx, policy, *credentials); err != nil {
			if ctx.Err() != nil || s.policy() == policy {
				return inprocess.Caller{}, err
			}
			continue // a reload has cut it short
		}
		policy.Remember(credentials, caller.Identity, time.Now())
		checked = policy
	}
}

// recall finds the caller's identity, unless that is from the policy in force, and applies the bans.
func (s *Sessions) recall(credentials *auth.Credentials, caller *inprocess.Caller, checked *auth.Policy) (policy *auth.Policy, known bool, refusal *packet.Error) {
	s.core.View(func(w *broker.Worker) {
		policy = w.Settings().Policy
		now := time.Now()
		if known = policy == checked; !known {
			caller.Identity, known = policy.Recall(credentials, now)
		}
		if known {
			refusal = s.core.Admission().CheckBans(caller.Who(caller.Publisher()), now)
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
	if !inprocess.ValidName(credentials.Username, maxWebUserBytes) {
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
