package roaming

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/routes"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

type routeState struct {
	own         routes.Own
	table       routes.Table[*peer]
	lookup      routes.Lookup[*peer]
	version     session.Version
	promised    bool
	unannounced []update
}

// An update tells of a named session whole, or that it is gone.
type update struct {
	state
	gone, plain bool
}

func (p *process) beginRouting() {
	p.version = session.Version{Incarnation: p.member.Incarnation}
	for _, l := range p.shard.locals {
		p.count(l, true)
	}
	for id, s := range p.shard.stubs {
		if r := p.shard.remotes[id.Base()]; r != nil && r.SessionID == id.Next() && !s.rerouted {
			r.handed = true
		}
	}
}

// count puts a session's subscriptions into the shard's routes if it is plain, or takes them out.
func (p *process) count(l *local, in bool) {
	if !l.Plain() {
		return
	}
	demands := routes.Delivery | routes.Acknowledgement
	if l.durable {
		demands |= routes.Durability
	}
	for _, filter := range l.filters {
		if in {
			p.own.Replace(filter, 0, demands)
		} else {
			p.own.Replace(filter, demands, 0)
		}
	}
}

func (p *process) nextVersion() session.Version {
	p.promised = true
	return session.Version{Incarnation: p.version.Incarnation, Seq: p.version.Seq + 1}
}

func (p *process) soon(u update) { p.unannounced = append(p.unannounced, u) }

func (p *process) announceDue() {
	if p.promised || p.own.Changed() {
		p.announce()
	}
}

func (p *process) announce() {
	p.version.Seq++
	version, changes, updates := p.version, p.own.Take(), p.unannounced
	p.promised, p.unannounced = false, nil
	onAnnouncement := func(p *process, x *conn) {
		p.table.Apply(x.routes, changes)
		p.hear(x.peer, version)
		for _, u := range updates {
			p.learn(x.peer, u)
		}
	}
	for _, l := range p.peers {
		if l.conn != nil {
			l.conn.news++
			l.conn.say(onAnnouncement)
		}
	}
}

func (p *process) sendRoster(x *conn) {
	var named []state
	for _, id := range sortedKeys(p.shard.locals) {
		if l := p.shard.locals[id]; !l.Plain() {
			named = append(named, l.state)
		}
	}
	for _, id := range sortedIDs(p.shard.stubs) {
		if s := p.shard.stubs[id]; !s.rerouted {
			named = append(named, s.state)
		}
	}
	version, sparse, present := p.version, p.shard.sparse, p.own.Present(p.own.Filters())
	x.say(func(p *process, x *conn) {
		l := x.peer
		p.table.Apply(x.routes, present)
		p.table.Retire(l.routes)
		x.routes.Activate()
		x.listed, l.routes, l.guessed = true, x.routes, false
		p.takeRoster(l, version, sparse, named)
	})
}

func (p *process) takeRoster(l *peer, version session.Version, sparse bool, named []state) {
	p.hear(l, version)
	for _, s := range named {
		p.learn(l, update{state: s})
	}
	for _, base := range sortedIDs(p.shard.remotes) {
		r := p.shard.remotes[base]
		listed := slices.ContainsFunc(named, func(s state) bool { return s.SessionID == r.SessionID })
		// A roster that another shard has passed on may be older than the move.
		if secondHand := l.conn == nil; r.home == l.Shard && !listed && !r.handed && (!secondHand || !r.trailed) {
			delete(p.shard.remotes, base)
			p.restartClaim(r.ClientID)
		}
	}
	l.sparse, l.rosterKnown = sparse, true
}

// knowsRosters asks a shard that is up for the named sessions of those that are down.
func (p *process) knowsRosters() (known bool) {
	known = true
	for _, l := range p.peers {
		if l.rosterKnown {
			continue
		}
		if known = false; l.live() || l.conn != nil || l.askedOf != nil && l.askedOf.peer.conn == l.askedOf {
			continue
		}
		if at := slices.IndexFunc(p.peers, func(from *peer) bool { return from.phase == up && from.conn != nil && !from.conn.over() }); at >= 0 {
			member := l.record
			l.askedOf = p.peers[at].conn
			l.askedOf.say(func(p *process, x *conn) { p.onAskRoster(x, member) })
		}
	}
	return known
}

func (p *process) onAskRoster(x *conn, of record) {
	var named []state
	var heard link
	l := p.byShard[of.Shard]
	known := l != nil && l.rosterKnown && l.conn == nil && !l.live() && l.Member == of.Member
	if known {
		heard = *l.link
		for _, base := range sortedIDs(p.shard.remotes) {
			if r := p.shard.remotes[base]; r.home == of.Shard && !r.handed {
				named = append(named, r.state)
			}
		}
	}
	x.say(func(p *process, _ *conn) {
		l := p.byShard[of.Shard]
		if l == nil {
			return
		}
		if l.askedOf = nil; known && !l.rosterKnown && l.conn == nil && l.Member == of.Member {
			p.takeRoster(l, heard.heard, heard.sparse, named)
			p.reviewPeer(l)
		}
	})
}

func (p *process) learn(l *peer, u update) {
	base := u.SessionID.Base()
	here, r := p.shard.locals[u.ClientID], p.shard.remotes[base]
	switch {
	case here != nil && here.SessionID.Base() == base:
	case r != nil && r.SessionID.Moves > u.SessionID.Moves:
		r.trailed = r.trailed || !u.gone
	case !u.gone:
		p.shard.remotes[base] = &remote{state: u.state, home: l.Shard}
		p.noteNamed(&u.Record)
	case r != nil && r.SessionID == u.SessionID:
		if delete(p.shard.remotes, base); u.plain {
			p.restartClaim(u.ClientID)
		}
	}
}

func (p *process) loseRoutes(x *conn) {
	l := x.peer
	if !x.listed || !l.sparse {
		p.table.Retire(x.routes)
	}
	if x.listed && !l.sparse {
		l.routes = nil
	}
}

func (p *process) guessRoutes(l *peer, awaited bool) {
	switch {
	case l.routes == nil && l.conn == nil && l.sparse && awaited:
		l.routes, l.guessed = routes.NewSource(l), true
		p.table.Apply(l.routes, routes.Changes{"#": routes.Delivery | routes.Acknowledgement | routes.Durability})
		l.routes.Activate()
	case l.guessed && !awaited:
		p.table.Retire(l.routes)
		l.routes, l.guessed = nil, false
	}
}

func (p *process) hear(l *peer, version session.Version) {
	l.heard = version
	for id, until := range l.named {
		if !version.Before(until) {
			delete(l.named, id)
		}
	}
}

func (p *process) noteNamed(r *session.Record) {
	if l := p.byShard[r.Routed.Shard]; l != nil && l.heard.Before(r.Routed.Until) {
		if l.named == nil {
			l.named = make(map[session.ID]session.Version)
		}
		l.named[r.SessionID.Base()] = r.Routed.Until
	}
}

// A publication is a message at QoS 1 that has been acknowledged.
type publication struct {
	number int
	topic  string
}

func (s *state) matches(name string) bool {
	return slices.ContainsFunc(s.filters, func(filter string) bool { return topic.Match(filter, name) })
}

// subscribers lists the sessions here, and the named ones elsewhere, that have a filter for a topic.
func (p *process) subscribers(name string) (found []*state) {
	for _, l := range p.shard.locals {
		if l.matches(name) {
			found = append(found, &l.state)
		}
	}
	for _, r := range p.shard.remotes {
		if r.matches(name) {
			found = append(found, &r.state)
		}
	}
	slices.SortFunc(found, func(a, b *state) int { return int(a.SessionID.Born - b.SessionID.Born) })
	return found
}

func (p *process) publish(m publication) {
	p.table.Match(&p.lookup, m.topic)
	matches := slices.DeleteFunc(p.lookup.Matches, func(m routes.Match[*peer]) bool { return m.Peer.conn == nil && m.Demands&routes.Durability == 0 })
	known := p.subscribers(m.topic)
	p.w.checkAcknowledgement(p, m, known, matches)
	for _, match := range matches {
		version, excluded := match.Peer.heard, sortedIDs(match.Peer.named)
		match.Peer.tellDurably(func(p *process, _ *conn) { p.findPlain(m, version, excluded) })
	}
	for _, s := range known {
		if r := p.shard.remotes[s.SessionID.Base()]; r != nil {
			p.forward(r.home, r.SessionID, m)
		} else {
			p.w.deliver(p, s.SessionID, m)
		}
	}
}

func (p *process) findPlain(m publication, version session.Version, excluded []session.ID) {
	for _, s := range p.subscribers(m.topic) {
		if s.Routed.Covers(p.member.Shard, version) && !slices.Contains(excluded, s.SessionID.Base()) {
			p.deliver(s.RoutedID(), m)
		}
	}
}

func (p *process) forward(to uint32, id session.ID, m publication) {
	p.byShard[to].tellDurably(func(p *process, _ *conn) { p.deliver(id, m) })
}

func (p *process) deliver(id session.ID, m publication) {
	here := p.shard.locals[p.w.ledger.of(id).client]
	if s := p.shard.stubs[id]; s != nil {
		p.forward(s.to, id.Next(), m)
	} else if here != nil && here.SessionID.Base() == id.Base() {
		p.w.deliver(p, id, m)
	} else if r := p.shard.remotes[id.Base()]; r != nil && r.SessionID.Moves > id.Moves {
		p.forward(r.home, r.SessionID, m)
	}
}
