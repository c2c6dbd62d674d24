package routing

import (
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Strategy is how a shared subscription chooses the member for a message.
type Strategy string

// The strategies.
const (
	RoundRobin      Strategy = "round-robin"
	LeastInFlight   Strategy = "least-in-flight"
	StickyPublisher Strategy = "sticky-publisher"
	StickyTopic     Strategy = "sticky-topic"
)

// A Group is a shared subscription. Each message goes to one of its members.
type Group[C Client[C]] struct {
	online, offline members[C]
	strategy        Strategy
	tagged          bool
	byTags          tag.Index[*Subscription[C]] // of all members, if tagged
	turn            atomic.Uint64
}

// A Pool is those of a group's members that may have a publisher's messages.
type Pool[C Client[C]] struct {
	group           *Group[C]
	strategy        Strategy
	online, offline members[C]
	// suits, if set, narrows the choice.
	suits func(*Subscription[C]) bool
	// Disputed has a QoS 1 or 2 message that no member may read go to one all the same, to wait
	// there until the nodes' ACLs agree.
	Disputed bool
	unjudged bool
}

// PoolFor appends to scratch if it needs memory, and returns it.
func (g *Group[C]) PoolFor(publisher tag.Set, scratch []*Subscription[C]) (Pool[C], []*Subscription[C]) {
	p := Pool[C]{group: g, strategy: g.strategy, online: g.online, offline: g.offline}
	if !g.tagged {
		return p, scratch
	}
	first := len(scratch)
	scratch = g.byTags.Match(scratch, publisher)
	matched, online := scratch[first:], 0
	for i, s := range matched {
		if s.list == &g.online {
			matched[online], matched[i] = s, matched[online]
			online++
		}
	}
	p.online, p.offline = matched[:online], matched[online:]
	return p, scratch
}

// Next chooses the member for a message, or nil, and moves the group on.
func (p *Pool[C]) Next(m *message.Message) *Subscription[C] {
	turn := p.group.turn.Add(1)
	s := p.choose(m, turn)
	if s != nil {
		s.servedAt.Store(turn)
	}
	return s
}

// Peek is next without its effects.
func (p *Pool[C]) Peek(m *message.Message) *Subscription[C] {
	return p.choose(m, p.group.turn.Load()+1)
}

// choose prefers a member that is online, then one whose successor is, then one
// whose queue can hold the message until somebody is.
func (p *Pool[C]) choose(m *message.Message, turn uint64) *Subscription[C] {
	if s := p.best(p.online, m, turn, false); s != nil {
		return s
	}
	if s := p.best(p.offline, m, turn, true); s != nil {
		return s
	}
	if s := p.best(p.offline, m, turn, false); s != nil || !p.Disputed || m.QoS == 0 {
		return s
	}
	keepers := *p
	keepers.Disputed, keepers.unjudged, keepers.suits = false, true, (*Subscription[C]).Acknowledges
	return keepers.choose(m, turn)
}

// best passes over members who may not read the topic.
func (p *Pool[C]) best(candidates members[C], m *message.Message, turn uint64, consumedOnly bool) (best *Subscription[C]) {
	inTurn := p.strategy == RoundRobin && !p.group.tagged
	var key, least uint64
	switch p.strategy {
	case StickyPublisher:
		key = xxhash.Sum64String(m.Publisher)
	case StickyTopic:
		key = xxhash.Sum64String(m.Topic)
	}
	for i := range uint64(len(candidates)) {
		s := candidates[(turn+i)%uint64(len(candidates))]
		if consumedOnly && !s.Client.HasConsumer() || p.suits != nil && !p.suits(s) {
			continue
		}
		cost := p.cost(s, key)
		if best != nil && cost >= least || s.Client.MayRead(m.Topic) == auth.Deny && !p.unjudged {
			continue
		}
		if best, least = s, cost; inTurn {
			break
		}
	}
	return best
}

// cost ranks members; the least wins.
func (p *Pool[C]) cost(s *Subscription[C], key uint64) uint64 {
	switch p.strategy {
	case StickyPublisher, StickyTopic:
		// Rendezvous hashing: a member that joins or leaves moves only its own keys.
		high, low := bits.Mul64(key^xxhash.Sum64String(s.Client.ID()), 0x9E3779B97F4A7C15)
		return (high ^ low) * 0xD6E8FEB86659FD93
	case LeastInFlight:
		const turnBits = 40
		return uint64(min(s.Client.Load(), 1<<(64-turnBits)-1))<<turnBits | s.servedAt.Load()%(1<<turnBits)
	}
	// Members of a tagged group are in different pools for different publishers,
	// so one shared turn could always fall on the same member of a pool.
	return s.servedAt.Load()
}

// Reassign chooses who takes over a message from a member that cannot take it: one that is
// online, or any if the member is gone for good. Unless it is, the message stays rather
// than go where it might be dropped. Full says that a member suits it, and may have room later.
func (g *Group[C]) Reassign(r Reassignment[C]) (to *Subscription[C], full bool) {
	if len(g.online) == 0 && !r.Gone {
		return nil, false
	}
	m := r.Entry.Message
	p, _ := g.PoolFor(r.Publisher.Set(), nil)
	if g.tagged && r.Publisher == nil {
		// Its tags have gone since it was judged, but they suited this member.
		p.online, p.offline = g.online.taggedLike(r.From), g.offline.taggedLike(r.From)
	}
	if p.Disputed = r.Gone && r.Disputed; !r.Gone {
		p.offline = nil
	}
	if p.strategy == LeastInFlight {
		p.strategy = RoundRobin // counting would take a second session's lock
	}
	careful := !r.Gone && r.Entry.QoS > 0
	if careful {
		p.suits = (*Subscription[C]).Acknowledges
	}
	if p.Peek(m) == nil {
		return nil, false
	}
	if careful && p.strategy == RoundRobin { // a sticky message waits for its own member
		p.suits = func(s *Subscription[C]) bool { return s.Acknowledges() && r.HasRoom(s.Client) }
	}
	if to = p.Next(m); careful && (to == nil || !r.HasRoom(to.Client)) {
		return nil, true
	}
	return to, false // nil if an ACL hook has changed its answer
}

// A Reassignment is a group's message that the member From cannot take.
type Reassignment[C Client[C]] struct {
	Entry     *session.Entry
	Publisher *tagtable.Row
	From      C
	Gone      bool
	Disputed  bool
	HasRoom   func(C) bool
}

func (m members[C]) taggedLike(c C) members[C] {
	return slices.DeleteFunc(slices.Clone(m), func(s *Subscription[C]) bool { return !s.Client.Tags().Equal(c.Tags()) })
}
