package peering

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// A remote is the cluster's part of a named session on another node, and that session's
// [broker.Home]. It changes only under the exclusive state lock.
type remote struct {
	*broker.RemoteSession
	peer *Peer
	// toldBy is the connection that last told of it whole.
	toldBy *Conn
	// stub takes the messages of a session that has left this node, until its
	// new node announces it. So this node changes its route when the others do.
	stub *stub
	// leftBehind is set if an earlier place of the session still tells of it.
	leftBehind bool
}

func (r *remote) Address(core *broker.Worker, entry *session.Entry) {
	if r.stub != nil {
		defer r.stub.Guard().Unlock()
		r.stub.Offer(core, entry) // its new node asks the ACL
		return
	}
	w := workerOf(core)
	p := w.envelopeFor(r.peer)
	p.data = wire.AppendAddress(p.data, r.SessionID, entry, false)
	p.addresses++
	if entry.QoS > 0 {
		p.durable = true
		r.Expect(entry, w.Dispatching())
	}
	if len(p.data) >= maxEnvelopeBytes {
		p.ship(w)
		p.reset(p.peer)
	}
}

func (r *remote) Forward(w *broker.Worker, entry *session.Entry) {
	workerOf(w).forward(r.peer, r.SessionID, entry, false)
}

func (r *remote) Tell(w *broker.Worker, news session.News) {
	tell(workerOf(w), r.peer, wire.KindNews, news)
}

func (r *remote) Refusal() refuse.Reason { return r.peer.refusal(r.Identity.Durable) }

func (l *Peer) refusal(durable bool) refuse.Reason {
	switch {
	case l.census.DiskFull && durable:
		return refuse.DiskFull
	case l.overLimit:
		return refuse.NodeBacklog
	}
	return refuse.None
}

func (r *remote) Expected() bool { return r.peer.conn != nil || r.peer.expected }

func (r *remote) Describe() (node, absence string) {
	if !r.peer.Reachable() {
		absence = r.peer.Absence()
	}
	return r.peer.member.Name, absence
}

// learn applies what the peer has said of one of its sessions.
func (l *Peer) learn(w *worker, u *wire.Update) {
	p, base := w.p, u.ID.Base()
	if here := p.locals[base]; here != nil {
		if !u.Whole || here.SessionID.Moves >= u.ID.Moves {
			return
		}
		// Only a disk that has gone back, by a restore or a power cut, can hold such a copy.
		w.Log(slog.LevelWarn, "discarding an old copy of a session that is now on another node", slog.String("client", here.ClientID))
		delete(p.locals, base)
		here.Abandon(w.Worker)
	}
	r := p.remotes[base]
	if r != nil && u.Whole && !u.Gone && r.SessionID == u.ID && r.ClientID != u.Identity.ClientID { // a bridge has taken it over
		r.drop(w)
		r = nil
	}
	switch {
	case r != nil && r.SessionID.Moves > u.ID.Moves: // it has moved on since
		r.leftBehind = !u.Gone
		return
	case !u.Whole && (r == nil || r.SessionID != u.ID):
		return
	case u.Gone:
		if r.drop(w); u.Plain {
			w.restartClaim(r.ClientID)
		}
		return
	case r == nil:
		r = &remote{peer: l}
		r.RemoteSession = w.AddRemote(u.ID, u.Identity.ClientID, r)
		p.remotes[base] = r
		p.raiseClock(u.ID.Born)
	case r.SessionID != u.ID:
		r.unstore(w)
		delete(r.peer.remotes, r)
		r.SessionID, r.peer = u.ID, l
	}
	r.stub = nil
	if l.remotes[r] = struct{}{}; u.Whole {
		r.toldBy = l.conn
		r.narrow(u)
	}
	if !p.restoring {
		for key, value := range u.Rows(r.Identity) {
			w.PutRow(store.TableRemoteSessions, shardKey(l.member.Shard)+key, value)
			l.learnedIn = p.broker.Commits().Open()
		}
	}
	r.Update(w.Worker, u.Identity, u.Presence, fromWire(u.Put), u.Drop)
	p.noteNamed(r.Record)
	w.noticeTwins(r.ClientID)
}

// narrow makes a whole update into one that lists what differs.
func (r *remote) narrow(u *wire.Update) {
	listed := make(map[string]bool, len(u.Put))
	for _, s := range u.Put {
		listed[s.Filter] = true
	}
	u.Drop = slices.DeleteFunc(r.Filters(), func(filter string) bool { return listed[filter] })
	if u.Identity.Durable == r.Identity.Durable { // or else none is stored yet
		u.Put = slices.DeleteFunc(u.Put, func(s wire.Subscription) bool {
			old, found := r.Subscription(s.Filter)
			return found && old == s.Asked()
		})
	}
}

// outlive leaves of the session what lasts while its node is down.
func (r *remote) outlive(w *worker) {
	if r.Identity.Durable {
		r.Update(w.Worker, r.Identity, session.Presence{OwedBytes: r.Presence.OwedBytes}, nil, nil)
	} else {
		r.drop(w)
	}
}

func (r *remote) unstore(w *worker) {
	gone := wire.Update{ID: r.SessionID, Gone: true, Identity: r.Identity, Drop: r.Filters()}
	for key := range gone.Rows(r.Identity) {
		w.PutRow(store.TableRemoteSessions, shardKey(r.peer.member.Shard)+key, nil)
	}
	r.Identity.Durable = false
}

func (r *remote) drop(w *worker) {
	r.unstore(w)
	delete(r.peer.remotes, r)
	delete(w.p.remotes, r.SessionID.Base())
	r.Remove(w.Worker)
}

// keepListed drops the sessions that the peer has not listed, but for those that
// this node has sent it and it may not have taken in yet.
func (l *Peer) keepListed(w *worker, listed func(*remote) bool) {
	for _, r := range slices.Collect(maps.Keys(l.remotes)) {
		if !listed(r) && r.stub == nil {
			r.drop(w)
			w.restartClaim(r.ClientID) // It may have become plain.
		}
	}
}

func (x *Conn) onRosterEnd(w *worker, told wire.Routing) {
	w.takeRoutes(x, told)
	x.peer.keepListed(w, func(r *remote) bool { return r.toldBy == x })
	x.peer.rosterKnown = true
	w.reviewPeer(x.peer)
	w.advance()
}
