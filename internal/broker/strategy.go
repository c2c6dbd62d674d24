package broker

import (
	"cmp"
	"math/bits"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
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

func (s *Settings) strategyOf(sharedFilter string) Strategy {
	name, _, _ := topic.SplitShared(sharedFilter)
	return cmp.Or(s.Strategies[name], s.Strategies[""], RoundRobin)
}

// A group is a shared subscription. Each message goes to one of its members.
type group struct {
	online, offline members
	strategy        Strategy
	tagged          bool
	byTags          tag.Index[*subscription] // of all members, if tagged
	turn            atomic.Uint64
}

// A pool is those of a group's members that may have a publisher's messages.
type pool struct {
	group           *group
	strategy        Strategy
	online, offline members
	// suits, if set, narrows the choice.
	suits func(*subscription) bool
}

// poolFor appends to scratch if it needs memory, and returns it.
func (g *group) poolFor(publisher tag.Set, scratch []*subscription) (pool, []*subscription) {
	p := pool{group: g, strategy: g.strategy, online: g.online, offline: g.offline}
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

// next chooses the member for a message, or nil, and moves the group on.
func (p *pool) next(m *message.Message) *subscription {
	turn := p.group.turn.Add(1)
	s := p.choose(m, turn)
	if s != nil {
		s.servedAt.Store(turn)
	}
	return s
}

// peek is next without its effects.
func (p *pool) peek(m *message.Message) *subscription { return p.choose(m, p.group.turn.Load()+1) }

// choose prefers a member that is online, then one whose successor is, then one
// whose queue can hold the message until somebody is.
func (p *pool) choose(m *message.Message, turn uint64) *subscription {
	if s := p.best(p.online, m, turn, false); s != nil {
		return s
	}
	if s := p.best(p.offline, m, turn, true); s != nil {
		return s
	}
	return p.best(p.offline, m, turn, false)
}

// best passes over members who may not read the topic.
func (p *pool) best(candidates members, m *message.Message, turn uint64, consumedOnly bool) (best *subscription) {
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
		if consumedOnly && !s.client.consumed() || p.suits != nil && !p.suits(s) {
			continue
		}
		cost := p.cost(s, key)
		if best != nil && cost >= least || s.client.rights.Check(auth.Read, m.Topic) == auth.Deny {
			continue
		}
		if best, least = s, cost; inTurn {
			break
		}
	}
	return best
}

// cost ranks members; the least wins.
func (p *pool) cost(s *subscription, key uint64) uint64 {
	switch p.strategy {
	case StickyPublisher, StickyTopic:
		// Rendezvous hashing: a member that joins or leaves moves only its own keys.
		high, low := bits.Mul64(key^xxhash.Sum64String(s.client.ClientID), 0x9E3779B97F4A7C15)
		return (high ^ low) * 0xD6E8FEB86659FD93
	case LeastInFlight:
		const turnBits = 40
		return uint64(min(s.client.load(), 1<<(64-turnBits)-1))<<turnBits | s.servedAt.Load()%(1<<turnBits)
	}
	// Members of a tagged group are in different pools for different publishers,
	// so one shared turn could always fall on the same member of a pool.
	return s.servedAt.Load()
}

// load counts what a member has yet to acknowledge.
func (c *client) load() int {
	if c.ghost != nil {
		return int(c.ghost.owed.Load())
	}
	defer c.guard().Unlock()
	return c.Window.Len() + c.Queue.Len()
}
