package inprocess

import (
	"net/netip"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Caller is who has made a request other than over MQTT.
type Caller struct {
	Identity auth.Identity
	Address  netip.AddrPort
	// Operator is under no ACL, ban or rate, and may change any user's endpoint.
	Operator bool
	// Policy is the one that has let it in.
	Policy *auth.Policy
}

// Publisher is the client id under which it posts.
func (c *Caller) Publisher() string { return PublisherPrefix + c.Identity.User }

// lastingProof is for an endpoint that the caller makes or renews; nil for an operator's.
func (c *Caller) lastingProof() *auth.Proof {
	if c.Policy == nil {
		return nil
	}
	return c.Policy.Outlast(c.Identity.Proof)
}

// Who is the caller, under a client id, as bans and limits know it.
func (c *Caller) Who(id string) admission.Who {
	return admission.Who{ClientID: id, User: c.Identity.User, Address: c.Address.Addr()}
}

// ValidName reports whether a packet could have carried the name.
func ValidName(name string, maxBytes int) bool {
	return len(name) <= maxBytes && utf8.ValidString(name) && !strings.ContainsRune(name, 0)
}

// CheckCaller refuses a request, made under a client id, that its login no longer allows.
func (s *Sessions) CheckCaller(w *broker.Worker, caller *Caller, id string) error {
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
	if policy := w.Settings().Policy; caller.Policy != nil && caller.Policy != policy { // reloaded meanwhile
		if verdict, refusal := policy.Check(caller.Identity.Proof); verdict == auth.Deny {
			return broker.LoginEnded(refusal)
		}
	} else if refusal := policy.CheckAccount(caller.Identity.Proof); refusal != nil {
		return broker.LoginEnded(refusal)
	}
	if refusal := s.core.Admission().CheckBans(caller.Who(id), now); refusal != nil {
		return refusal
	}
	return nil
}
