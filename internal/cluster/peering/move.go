package peering

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A session is named while it moves from node A to node B, in these steps. Each is stored before the
// next begins, so either node may die at any of them and go on when it returns.
//
//  1. A sends the Handover, and keeps a stub that passes on the queue, and
//     whatever still comes for the session.
//  2. B adopts the session and announces it. Messages that come straight to B
//     wait behind a gate, while those that A passes on are delivered.
//  3. After a barrier, B tells A that the session is Rerouted.
//  4. After a barrier of its own, A has had all that was sent to it. Once the
//     stub is empty it says PassedOn, and B opens the gate.

// sendAway moves a durable session that has no connection, for its client or for a successor.
func (l *local) sendAway(w *worker, to *Peer, successor *broker.Subscriber) {
	p := w.p
	l.name(w)
	s := &stub{StoredQueue: &l.StoredQueue, p: p, told: l.told, leftAt: w.Now(), sentOn: to.conn}
	var there wire.Update
	l.Export(w.Worker, to.member.Shard, s, func(state *broker.State) {
		handover := wire.Handover{
			Clocks: w.clocks(), Record: state.Record, Subscriptions: toWire(state.Subscriptions),
			Standing: state.Standing, Packets: state.Packets,
		}
		if successor != nil {
			handover.Successor = successor.SessionID
		}
		tellDurably(w, to, wire.KindHandover, handover)
		there, s.subscriptions = l.told.whole(), state.Subscriptions
		there.ID, there.Presence.Successor, there.Presence.Covering = state.Record.SessionID, "", 0
	}, func() {
		delete(p.locals, l.SessionID.Base())
		p.addStub(s)
		to.learn(w, &there)
		s.intercept()
	})
	s.inlet = l.inlet
	p.counts.moves.Add(1)
	w.Log(slog.LevelDebug, "a session moves", slog.String("client", l.ClientID), slog.String("to", to.member.Name))
}

// FollowSuccessor moves the session once the successor's node has answered a ping: one
// that has just died would keep it from the next successor.
func (l *local) FollowSuccessor(w *broker.Worker) {
	workerOf(w).later(func(w *worker) { l.follow(w, nil) })
}

func (l *local) follow(w *worker, answered *Conn) {
	successor := l.NeededSuccessor(w.Worker)
	if successor != nil && successor.Remote() != nil {
		home := PeerOf(successor)
		if to := home.conn; to != answered {
			w.barrierAmong(func(x *Conn) bool { return x == to }, wire.Ping{}, func(w *worker) { l.follow(w, to) })
			return
		}
		if l.Online() && !l.split(w) {
			return
		}
		successor.Participant().Expect()
		l.sendAway(w, home, successor)
	}
	l.EndFollowing(w.Worker, successor)
}

// adopt takes in a session from the peer.
func (l *Peer) adopt(w *worker, h *wire.Handover) {
	p := w.p
	w.setClocks(h.Clocks)
	var replaces *broker.RemoteSession
	shadow := p.remotes[h.Record.SessionID.Base()]
	if shadow != nil {
		replaces = shadow.RemoteSession
	}
	state := broker.State{Record: h.Record, Subscriptions: fromWire(h.Subscriptions), Standing: h.Standing, Packets: h.Packets}
	c := w.Import(&state, l.member.Shard, replaces)
	p.noteNamed(c.Record)

	if here := p.locals[h.Successor.Base()]; here != nil && here.told != nil {
		here.told.insist = true // the sender has counted this session against the successor's capacity
		here.told.soon(w)
	}
	if p.stage == serving && (p.broker.Find(c.ClientID) != &c.Subscriber || p.claims[c.ClientID] == nil) {
		c.Settle(w.Worker, p.Find(h.Successor))
	} else {
		c.OfferEarly(w.Worker)
	}
	if shadow != nil { // last, so that those whom it covers can go straight to the session
		shadow.drop(w)
	}
	if p.stage == serving {
		w.reroute(&c.StoredQueue)
	}
	w.noticeTwins(c.ClientID)
}

// gated lists the sessions and stubs that wait for messages from their last node.
func (p *Peering) gated() (queues []*broker.StoredQueue) {
	for c := range p.broker.Sessions() {
		if c.Queue.Gated() {
			queues = append(queues, &c.StoredQueue)
		}
	}
	for _, s := range p.stubs {
		if s.Queue.Gated() {
			queues = append(queues, s.StoredQueue)
		}
	}
	return queues
}

// resumeMoves goes on with those that a restart has interrupted, or that began while the
// node was joining.
func (p *Peering) resumeMoves(w *worker) {
	stubs := slices.Collect(maps.Values(p.stubs))
	for _, c := range slices.Collect(p.broker.Sessions()) {
		c.Settle(w.Worker, nil)
	}
	for _, s := range stubs {
		s.drain(w)
		s.tend(w)
		s.Wake(w.Worker)
	}
}

// reroute tells a session's old node when every node sends to the new one.
func (w *worker) reroute(q *broker.StoredQueue) {
	if !q.Queue.Gated() {
		return
	}
	from, id := q.Move.From, q.SessionID.Previous()
	w.afterRound(func(w *worker) {
		if l := w.p.peers[from]; l != nil {
			tellDurably(w, l, wire.KindRerouted, id)
		}
	})
}

func (w *worker) onRerouted(id session.ID) {
	if s := w.p.stubs[id]; s != nil {
		s.onRerouted(w)
	}
}

func (w *worker) onPassedOn(id session.ID) {
	var q *broker.StoredQueue
	if s := w.p.stubs[id]; s != nil {
		q = s.StoredQueue
	} else if l := w.p.locals[id.Base()]; l != nil {
		q = &l.StoredQueue
	}
	if q != nil && q.SessionID == id && q.Queue.Gated() {
		q.OpenGate(w.Worker)
	}
}
