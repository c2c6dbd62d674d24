package broker

import (
	"cmp"
	"iter"
	"math"
	"net/netip"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Subscriber is a session as routing and succession see it, whichever node has it. So
// a publisher's node judges each message alone, tags and shared groups too, with the
// same code as a broker that has no cluster. It is a part of either a [Session] or a
// [RemoteSession], and changes only under the exclusive state lock.
type Subscriber struct {
	*session.Record
	// Exactly one of these is set. They are concrete, since every delivery asks.
	local  *Session
	remote *RemoteSession

	rights        *auth.Rights
	tags          *tagtable.Row
	subscriptions routing.Set[*Subscriber]
	participant   *succession.Participant // nil unless it has a declaration or an offer
	embedded      bool
	dissolving    bool // over, and only handing its share back to its groups

	// queuedBytes and comingBytes measure what waits for it and what other members of its
	// groups are giving it. They are read with no guard.
	queuedBytes, comingBytes atomic.Int64
}

// Local is nil for a session on another node.
func (s *Subscriber) Local() *Session { return s.local }

// Remote is nil for a session on this node.
func (s *Subscriber) Remote() *RemoteSession { return s.remote }

func (s *Subscriber) key() session.Key {
	if s.remote != nil {
		return s.remote.key
	}
	return s.local.Key
}

// Online reports whether its client is connected, to any node.
func (s *Subscriber) Online() bool {
	if s.remote != nil {
		return s.remote.Presence.Online
	}
	return s.local.conn != nil
}

// Address is that of a client that is online.
func (s *Subscriber) Address() netip.AddrPort {
	if s.remote != nil {
		return s.remote.Presence.Address
	}
	return s.local.conn.peer.Address
}

// Tags returns the client's.
func (s *Subscriber) Tags() tag.Set { return s.tags.Set() }

// Participant is its place in succession, or nil. Only the core may change it.
func (s *Subscriber) Participant() *succession.Participant { return s.participant }

// covered reports whether a successor stands in for it, on any node.
func (s *Subscriber) covered() bool {
	if s.remote != nil {
		return s.remote.Presence.Successor != ""
	}
	return s.local.heir != nil
}

// HasConsumer reports whether anybody is taking from its queue.
func (s *Subscriber) HasConsumer() bool {
	if s.remote != nil {
		return s.Online() || s.covered()
	}
	return s.local.consumed()
}

// stored reports whether its messages are, on its own node.
func (s *Subscriber) stored() bool {
	if s.remote != nil {
		return s.remote.durable
	}
	return s.local.durable
}

// left reports whether the session has just been given to another node.
func (s *Subscriber) left() bool { return s.Move != nil && s.Move.To != 0 }

// born orders sessions across nodes. One that was made outside a cluster is
// newer than any that was made in one.
func (s *Subscriber) born() message.Time { return cmp.Or(s.SessionID.Born, math.MaxInt64) }

// OlderThan compares two sessions of one client.
func (s *Subscriber) OlderThan(other *Subscriber) bool {
	return cmp.Or(cmp.Compare(s.born(), other.born()), cmp.Compare(s.SessionID.Shard, other.SessionID.Shard), cmp.Compare(s.key(), other.key())) < 0
}

// Filters lists those that it is subscribed to, in order.
func (s *Subscriber) Filters() []string { return s.subscriptions.Filters() }

// Subscription finds one by its filter.
func (s *Subscriber) Subscription(filter string) (_ session.Subscription, found bool) {
	if held := s.Listed(filter); held != nil {
		return held.Subscription, true
	}
	return session.Subscription{}, false
}

// Subscriptions lists them all, in the order of their filters.
func (s *Subscriber) Subscriptions() []session.Subscription { return s.subscriptions.Asked() }

// Held lists them as routing has them, in no order.
func (s *Subscriber) Held() iter.Seq[*Subscription] { return s.subscriptions.All }

// Rights are nil for a session to which no ACL applies.
func (s *Subscriber) Rights() *auth.Rights { return s.rights }

// Listed returns routing's subscription for a filter, or nil. Only the core may change it.
func (s *Subscriber) Listed(filter string) *Subscription { return s.subscriptions.Get(filter) }

// who describes a client that is online.
func (s *Subscriber) who() admission.Who {
	return admission.Who{ClientID: s.ClientID, User: s.User, Address: s.Address().Addr()}
}

// ticket returns where the ticket of a client that is online is kept.
func (s *Subscriber) ticket() **admission.Ticket {
	if s.remote != nil {
		return &s.remote.admitted
	}
	return &s.local.conn.ticket
}

// Find returns a client's newest session, or nil. It knows only the named sessions of other nodes,
// and needs the state lock.
func (b *Broker) Find(id string) *Subscriber {
	s, _ := b.clients.Get(id)
	return s
}

// SessionsOf lists a client's session, and then those that it has left to successors.
func (b *Broker) SessionsOf(id string) iter.Seq[*Subscriber] {
	return func(yield func(*Subscriber) bool) {
		current := b.Find(id)
		if current != nil && !yield(current) || b.successions.participants.Len() == 0 {
			return
		}
		b.successions.participants.Ascend(id+"\x00", func(_ string, s *Subscriber) bool {
			return s.ClientID == id && (s == current || yield(s))
		})
	}
}

// subscribers lists every session, on any node.
func (b *Broker) subscribers(yield func(*Subscriber) bool) {
	for _, c := range b.sessions {
		if !yield(&c.Subscriber) {
			return
		}
	}
	for _, r := range b.remotes {
		if !yield(&r.Subscriber) {
			return
		}
	}
}

func (b *Broker) rightsOf(s *Subscriber) *auth.Rights {
	if s.embedded || s.DeadLettersOf != "" || b.extension.Trusts(s.ClientID) {
		return nil
	}
	return s.Policy(b).Rights(s.ClientID, s.User)
}

// Policy is that of the listener through which its client last connected.
func (s *Subscriber) Policy(b *Broker) *auth.Policy { return b.settings.Policy.Of(s.Listener) }

// ID is the client id.
func (s *Subscriber) ID() string { return s.ClientID }

// MayRead asks the ACL about a topic.
func (s *Subscriber) MayRead(name string) auth.Verdict { return s.rights.Check(auth.Read, name) }

// Elsewhere reports whether another node has the session.
func (s *Subscriber) Elsewhere() bool { return s.remote != nil }

// Replaced reports whether its client has started another.
func (s *Subscriber) Replaced() bool { return s.participant != nil && s.participant.ReplacedAt != 0 }

// Load counts what a member has yet to acknowledge.
func (s *Subscriber) Load() int {
	c := s.local
	if c == nil {
		return int(s.remote.owed.Load())
	}
	defer c.Guard().Unlock()
	return c.Window.Len() + c.Queue.Len()
}
