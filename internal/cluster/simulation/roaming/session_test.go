package roaming

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A state is what moves with a session, and what is announced of a named one. Its filters are replaced, never changed.
type state struct {
	session.Record
	durable bool
	filters []string
}

type local struct {
	state
	// accepted is set once a CONNACK has told of it.
	accepted, online bool
}

type remote struct {
	state
	home uint32
	// handed is set from when this shard has sent it away until its new one tells of it.
	handed bool
	// trailed is set if a shard that it has left has told of it since.
	trailed bool
}

type stub struct {
	state
	to               uint32
	rerouted, drains bool
}

func (p *process) beginSession(client string, durable bool) *local {
	l := &local{state: state{durable: durable}}
	l.ClientID, l.Routed = client, &session.Span{Shard: p.member.Shard}
	l.SessionID = session.ID{Born: message.Time(len(p.w.ledger.sessions) + 1), Shard: p.member.Shard}
	p.w.checkNewSession(p, l)
	if p.shard.locals[client] = l; p.needsName(l) {
		p.name(l)
	}
	return l
}

func (p *process) endSession(l *local) {
	p.step("ends", &l.state)
	if p.count(l, false); !l.Plain() {
		p.soon(update{state: l.state, gone: true})
	}
	delete(p.shard.locals, l.ClientID)
	p.ended[l.ClientID] = true
	p.w.ledger.end(l)
}

func (p *process) setFilters(l *local, filters []string) {
	p.count(l, false)
	l.filters = filters
	if p.count(l, true); !l.Plain() {
		p.soon(update{state: l.state})
	}
}

func (p *process) sendAway(l *local, to *peer) {
	p.step("sends away", &l.state)
	p.name(l)
	there := l.state
	there.SessionID = l.SessionID.Next()
	to.tellDurably(func(p *process, x *conn) { p.adopt(x.peer, there) })
	delete(p.shard.locals, l.ClientID)
	p.shard.stubs[l.SessionID] = &stub{state: l.state, to: to.Shard}
	p.shard.remotes[l.SessionID.Base()] = &remote{state: there, home: to.Shard, handed: true}
}

func (p *process) adopt(from *peer, s state) {
	p.step("adopts", &s)
	p.shard.locals[s.ClientID], p.shard.gates[s.SessionID] = &local{state: s, accepted: true}, from.Shard
	delete(p.shard.remotes, s.SessionID.Base())
	p.noteNamed(&s.Record)
	if p.soon(update{state: s}); p.stage == serving {
		p.reroute(s.SessionID)
	}
}

func (p *process) resumeMoves() {
	for _, id := range sortedIDs(p.shard.gates) {
		p.reroute(id)
	}
	for _, id := range sortedIDs(p.shard.stubs) {
		p.drainStub(p.shard.stubs[id])
	}
}

func (p *process) reroute(id session.ID) {
	from := p.shard.gates[id]
	p.afterRound(func() {
		if l := p.byShard[from]; l != nil {
			l.tellDurably(func(p *process, _ *conn) { p.onRerouted(p.shard.stubs[id.Previous()]) })
		}
	})
}

func (p *process) onRerouted(s *stub) {
	if s == nil || s.rerouted {
		return
	}
	s.rerouted = true
	if r := p.shard.remotes[s.SessionID.Base()]; r != nil && r.handed && r.SessionID == s.SessionID.Next() {
		delete(p.shard.remotes, s.SessionID.Base())
	}
	if p.soon(update{state: s.state, gone: true}); p.stage == serving {
		p.drainStub(s)
	}
}

func (p *process) drainStub(s *stub) {
	if s.drains = false; s.rerouted {
		p.afterRound(func() {
			s.drains = true
			p.passOn(s)
		})
	}
}

func (p *process) passOn(s *stub) {
	if s == nil || !s.drains || p.shard.gates[s.SessionID] != 0 || p.stage != serving {
		return
	}
	id := s.SessionID.Next()
	p.byShard[s.to].tellDurably(func(p *process, _ *conn) {
		delete(p.shard.gates, id)
		p.passOn(p.shard.stubs[id])
	})
	delete(p.shard.stubs, s.SessionID)
	p.ended[s.ClientID] = true
}

func (p *process) needsName(l *local) bool {
	return l.durable && !p.shard.sparse || p.shard.gates[l.SessionID] != 0
}

func (p *process) name(l *local) {
	if l.Plain() {
		p.count(l, false)
		l.Routed = &session.Span{Shard: l.Routed.Shard, From: l.Routed.From, Until: p.nextVersion(), Moves: l.SessionID.Moves}
		p.soon(update{state: l.state})
	}
}

func (p *process) reveal(client string) {
	if l := p.shard.locals[client]; l != nil {
		p.name(l)
	}
}

type naming struct {
	underWay, ready []*local
	outwaiting      bool
	nameAt          time.Duration
}

func (p *process) mayBePlain(l *local) bool {
	return p.shard.locals[l.ClientID] == l && !l.Plain() && !p.needsName(l)
}

func (p *process) reviewNames() {
	for _, l := range p.ready {
		if p.mayBePlain(l) {
			p.step("makes plain", &l.state)
			p.w.ledger.madePlain++
			l.Routed = &session.Span{Shard: p.member.Shard, From: p.nextVersion()}
			p.soon(update{state: l.state, gone: true, plain: true})
			p.count(l, true)
		}
	}
	switch p.ready = nil; {
	case p.shard.draining || p.outwaiting || len(p.shard.locals) == 0 || !p.allServe():
	case p.underWay == nil && p.nameAt <= p.w.now:
		for _, id := range sortedKeys(p.shard.locals) {
			if l := p.shard.locals[id]; p.mayBePlain(l) {
				p.underWay, p.nameAt = append(p.underWay, l), p.w.now+p.w.upTo(time.Second)
				p.directory.Add(id)
				p.wake()
			}
		}
	case p.underWay != nil && p.directory.Added():
		p.outwaitRoutes()
	}
}

func (p *process) outwaitRoutes() {
	began := p.w.now
	p.outwaiting = true
	p.barrier(func() {
		p.barrier(func() {
			if p.outwaiting = false; p.allServe() && !slices.ContainsFunc(p.peers, func(l *peer) bool { return l.changedAt >= began }) {
				p.ready, p.underWay = p.underWay, nil
			}
		})
	})
}
