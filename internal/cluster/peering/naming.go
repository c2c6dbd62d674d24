package peering

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A session is named at once when the other nodes need to know it, and stays so while it moves.
// Becoming plain again takes these steps, for many sessions at a time:
//
//  1. The directory lists this shard for it.
//  2. A deep barrier brings the word that it is named to every node, and a second one brings in
//     the messages that they had routed before that word. Every node must be up throughout.
//  3. One announcement withdraws the name, and adds the routes.

// namingInterval is how often those steps begin.
const namingInterval = time.Second

// standing is what the cluster has counted of a session. It changes only under the exclusive state lock.
type standing struct {
	// steering counts its subscriptions that are not plain.
	steering int32
	// listed is set while it is in a worker's list of those that have changed.
	listed bool
	// These are its parts in the census.
	counted, online, persistent bool
}

// naming has the named sessions that need not be. It changes only under the exclusive state lock.
type naming struct {
	// wanted wait for the steps, underWay are in them, and ready wait for the last.
	wanted          map[*local]struct{}
	underWay, ready []candidate
	inBarrier       bool
	next            message.Time
}

// A candidate is a session with the announcement that is to end. If it is named anew, it has another.
type candidate struct {
	*local
	ending *announcement
}

// reviewChanged looks at some of the sessions that have changed under this hold of the state lock.
func (w *worker) reviewChanged() {
	p, count := w.p, min(len(w.changed), updatesAtOnce)
	for _, l := range w.changed[:count] {
		here := !l.Over() && !l.hasLeft()
		switch {
		case !here:
			delete(p.naming.wanted, l)
		case l.needsName(w):
			l.name(w)
		case l.hasKin():
			l.name(w)
			p.naming.want(l)
		case !l.Plain():
			p.naming.want(l)
		}
		if l.listed = false; l.told != nil {
			l.told.soon(w)
		}
		l.takeCensus(here && l.Plain())
	}
	clear(w.changed[:count])
	if w.changed = w.changed[count:]; count > 0 && p.routing.own.Changed() && len(w.unannounced) == 0 {
		w.wantRound()
	}
}

func (n *naming) want(l *local) {
	if n.wanted == nil {
		n.wanted = make(map[*local]struct{})
	}
	n.wanted[l] = struct{}{}
}

func (l *local) takeCensus(counted bool) {
	census := &l.p.routing.census
	set := func(part *bool, total *int, to bool) {
		if *part != to {
			if *part = to; to {
				*total++
			} else {
				*total--
			}
		}
	}
	set(&l.counted, &census.Sessions, counted)
	set(&l.online, &census.Online, counted && l.Conn() != nil)
	set(&l.persistent, &census.Persistent, counted && l.ExpirySeconds > 0)
}

func (l *local) Steered() bool {
	return l.steering > 0 || l.Participant() != nil
}

// needsName reports whether the other nodes need more of the session than its routes.
func (l *local) needsName(w *worker) bool {
	settings := w.Settings()
	return l.steering > 0 || l.Participant() != nil || l.Endpoint != nil ||
		l.Move != nil || l.Merge != nil || l.ExpirySeconds > 0 && !w.p.routing.sparse ||
		settings.Rejects() || l.Conn() != nil && settings.Admission.CountsConnections()
}

// hasKin reports whether its client id has another session, a twin or one left to a successor. It
// needs its name meanwhile, since a message that matches both goes to one of them.
func (l *local) hasKin() bool {
	for s := range l.p.broker.SessionsOf(l.ClientID) {
		if s != &l.Subscriber {
			return true
		}
	}
	return l.p.broker.Twins()[l.ClientID] != nil
}

// name has the next announcement tell of the session, and take it out of the routes. Before
// the incarnation has begun there are no versions, and nobody to tell.
func (l *local) name(w *worker) {
	if !l.Plain() || w.p.routing.version.Incarnation == 0 {
		return
	}
	l.Routed = &session.Span{Shard: l.Routed.Shard, From: l.Routed.From, Until: w.p.routing.next(), Moves: l.SessionID.Moves}
	l.told = &announcement{subject: l}
	l.told.soon(w)
	l.recount(w)
	if w.Settings().Rejects() {
		l.BacklogChanged()
	}
}

func (l *local) recount(w *worker) {
	for s := range l.Held() {
		l.count(s, true)
	}
	l.takeCensus(l.Plain())
	l.TouchRecord(w.Worker)
}

// reveal names this node's sessions of a client id.
func (w *worker) reveal(clientID string) {
	b := w.p.broker
	for _, s := range append(slices.Clip(b.Twins()[clientID]), b.Find(clientID)) {
		if s != nil && s.Local() != nil {
			w.p.localOf(s).name(w)
		}
	}
}

// reviewNames takes the next step, and reports whether another is due at once.
func (w *worker) reviewNames() (busy bool) {
	p, n := w.p, &w.p.naming
	count := min(len(n.ready), 4*updatesAtOnce)
	for _, c := range n.ready[:count] {
		if c.told == c.ending && c.mayBePlain(w) {
			c.makePlain(w)
		}
	}
	if n.ready = n.ready[count:]; len(n.ready) == 0 {
		n.ready = nil
	}
	switch {
	case p.stage != serving || p.emptying() || n.inBarrier || !p.allServe():
	case n.underWay == nil && len(n.wanted) > 0 && n.next <= w.Now():
		for l := range n.wanted {
			if l.mayBePlain(w) {
				n.underWay = append(n.underWay, candidate{l, l.told})
				p.listing.directory.Add(l.ClientID)
			}
		}
		wanted := n.wanted
		n.wanted, n.next = nil, w.Now().Add(namingInterval)
		for l := range wanted {
			if l.hasKin() { // Nothing tells it when that is over.
				n.want(l)
			}
		}
		p.listing.wake()
	case n.underWay != nil && p.listing.directory.Added():
		w.outwaitRoutes()
	}
	return len(n.ready) > 0
}

func (w *worker) outwaitRoutes() {
	p, n := w.p, &w.p.naming
	n.inBarrier = true
	changed := p.lastMemberChange()
	w.barrier(wire.Ping{Deep: true}, func(w *worker) {
		w.barrier(wire.Ping{Deep: true}, func(*worker) {
			if n.inBarrier = false; p.allServe() && p.lastMemberChange() == changed {
				n.ready, n.underWay = append(n.ready, n.underWay...), nil
			}
		})
	})
}

// allServe reports whether every other shard is up, and has all that this one had for it.
func (p *Peering) allServe() bool {
	for _, l := range p.peers {
		if l.member.State != cluster.Up {
			return false
		}
	}
	return p.allUp()
}

func (l *local) mayBePlain(w *worker) bool {
	return !l.Plain() && !l.Over() && !l.hasLeft() && !l.Arriving() && !l.needsName(w) && !l.hasKin()
}

func (l *local) makePlain(w *worker) {
	l.Routed = w.p.routing.newSpan(w.p.broker.Shard())
	l.told.plain = true
	l.told.soon(w)
	l.told = nil
	l.recount(w)
}
