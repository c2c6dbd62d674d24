package peering

import (
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A shard that is up has stored every other shard's named durable sessions, since a pong waits for
// that. So one that has missed changes, and cannot ask a shard that is down, asks one that is current.

// knowsRosters reports whether the node knows the sessions of every shard that is down, and
// asks for those that it lacks.
func (w *worker) knowsRosters() (known bool) {
	known = true
	for _, l := range w.p.peers {
		if !l.rosterKnown && w.p.view.KnowsAll {
			l.rosterKnown = true
			w.reviewPeer(l)
		}
		if l.rosterKnown {
			continue
		}
		known = false
		if from := w.p.currentPeer(); from != nil && !l.member.Live() && l.conn == nil && (l.askedOf == nil || l.askedOf.ctx.Err() != nil) {
			l.askedOf = from
			tell(w, from.peer, wire.KindAskRoster, wire.ShardRoster{Shard: l.member.Shard, Incarnation: l.member.Incarnation})
		}
	}
	return known
}

// currentPeer returns a connection that has brought the shared tables from a shard that has them all, or nil.
func (p *Peering) currentPeer() *Conn {
	for x := range p.conns() {
		if x.caughtUp && x.peer.member.Current && x.peer.member.Incarnation == x.member.Incarnation {
			return x
		}
	}
	return nil
}

// onAskRoster answers once this node has read all that the shard has sent it.
func (w *worker) onAskRoster(x *Conn, roster wire.ShardRoster) {
	l := w.p.peers[roster.Shard]
	roster.Known = l != nil && l.rosterKnown && l.conn == nil && !l.member.Live() && l.member.Incarnation == roster.Incarnation
	if roster.Known {
		roster.Routing = l.heard
		for r := range l.remotes {
			if r.stub == nil { // or else this node still speaks for it
				roster.Sessions = append(roster.Sessions, r.whole())
			}
		}
	}
	tell(w, x.peer, wire.KindRoster, roster)
}

func (r *remote) whole() wire.Update {
	u := wire.Update{ID: r.SessionID, Whole: true, Identity: r.Identity, Presence: r.Presence}
	for _, filter := range r.Filters() {
		s, _ := r.Subscription(filter)
		u.Put = append(u.Put, wire.SubscriptionOf(s))
	}
	return u
}

// onRoster takes the answer. If it is of no use, the node's timer asks again.
func (w *worker) onRoster(roster wire.ShardRoster) {
	l := w.p.peers[roster.Shard]
	if l == nil {
		return
	}
	if l.askedOf = nil; !roster.Known || l.rosterKnown || l.conn != nil || l.member.Incarnation != roster.Incarnation {
		return
	}
	w.hear(l, roster.Routing)
	w.storeHeard(l)
	listed := make(map[session.ID]bool, len(roster.Sessions))
	for i := range roster.Sessions {
		l.learn(w, &roster.Sessions[i])
		listed[roster.Sessions[i].ID] = true
	}
	// The other node may not have heard that a session on its way there has arrived.
	l.keepListed(w, func(r *remote) bool { return listed[r.SessionID] || r.leftBehind })
	l.rosterKnown = true
	w.reviewPeer(l)
	w.advance()
}
