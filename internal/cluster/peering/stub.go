package peering

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A stub is what stays behind of a session that has moved. It passes on the queue, and
// whatever still comes for the session.
type stub struct {
	*broker.StoredQueue
	p             *Peering
	told          *announcement
	subscriptions []session.Subscription

	// leftAt is when the session left, and sentOn the connection that there was then. Both are zero after a restart.
	leftAt message.Time
	sentOn *Conn
	// awaitsTakeover is set while it cannot drain, since a node that has died may have more for it.
	awaitsTakeover bool
	// drains is set, under the exclusive state lock, once nothing more is on its way to it.
	drains bool
	// Under the guard.
	waiting bool // in its peer's waiting list
	inlet   session.Inlet
}

// lentCheck is how often a stub looks whether a successor has given its messages back.
const lentCheck = time.Second

func (p *Peering) addStub(s *stub) {
	p.stubs[s.SessionID], s.told.subject = s, s
	p.listing.stubs[s.ClientID]++
}

func (s *stub) id() session.ID { return s.SessionID }

func (s *stub) absent() bool { return s.Gone() || s.Move.Rerouted }

func (s *stub) describe() (identity session.Identity, _ session.Presence) {
	identity = s.Identify(true)
	identity.ReplacedAt, identity.Closed = s.Move.ReplacedAt, s.Move.Closed
	return identity, session.Presence{}
}

func (s *stub) Subscriptions() []session.Subscription { return s.subscriptions }

func (s *stub) Subscription(filter string) (_ session.Subscription, found bool) {
	for _, held := range s.subscriptions {
		if held.Filter == filter {
			return held, true
		}
	}
	return session.Subscription{}, false
}

// intercept has this node's messages for the session go by the stub.
func (s *stub) intercept() {
	if r := s.p.remotes[s.SessionID.Base()]; r != nil && r.SessionID == s.SessionID.Next() && !s.Move.Rerouted {
		r.stub = s
	}
}

func (s *stub) arrive(w *worker, a *wire.Address) {
	defer s.Guard().Unlock()
	s.Arrive(w.Worker, a.Entry, inletFor(s.StoredQueue, a, &s.inlet))
}

func (s *stub) Consuming() bool { return true }

// Serve sends what the stub holds after the session, as far as the peer has room.
func (s *stub) Serve(core *broker.Worker) {
	w, l := workerOf(core), s.p.peers[s.Move.To]
	if l == nil {
		s.DueBy(core, w.Now())
		return
	}
	if !s.AwaitsLoans(core) {
		s.passOn(w, l)
	}
	s.Trim(core)
}

func (s *stub) passOn(w *worker, l *Peer) {
	for {
		entry, stored := s.Queue.Peek()
		if s.Fetch(w.Worker); stored {
			return
		}
		if entry == nil {
			break
		}
		if !s.hasRoomIn(l) {
			return
		}
		taken := *entry
		s.Take(w.Worker)
		w.forward(l, s.SessionID.Next(), &taken, !s.Move.PassedOn || taken.Redelivered)
	}
	if s.drains && !s.Move.PassedOn && !s.Queue.Gated() {
		s.Move.PassedOn = true
		s.TouchRecord(w.Worker)
		tellDurably(w, l, wire.KindPassedOn, s.SessionID.Next())
		s.DueBy(w.Worker, w.Now())
	}
}

// hasRoomIn keeps a long backlog from standing in the way of all other traffic.
func (s *stub) hasRoomIn(l *Peer) bool {
	defer l.queue.Guard().Unlock()
	if l.conn != nil && l.hasShortQueue() {
		return true
	}
	if !s.waiting {
		s.waiting, l.waiting = true, append(l.waiting, s)
	}
	return false
}

// wakeStubs wakes the stubs whose peers have room again.
func (w *worker) wakeStubs() {
	for _, s := range w.stubsToWake {
		mu := s.Guard()
		s.waiting = false
		s.Wake(w.Worker)
		mu.Unlock()
	}
	w.stubsToWake = emptied(w.stubsToWake)
}

func (s *stub) Due(core *broker.Worker) {
	w := workerOf(core)
	if s.p.peers[s.Move.To] != nil {
		s.tend(w)
		return
	}
	addresses := func(entry *session.Entry) wire.Recipients {
		return wire.Recipients{Addresses: []wire.Address{{Session: s.SessionID.Next(), Entry: *entry}}}
	}
	if w.redistribute(s.StoredQueue, s.Move.To, addresses) {
		s.forget(w)
	}
}

// tend forgets a stub that has passed on everything, even what a successor here may yet give back.
func (s *stub) tend(w *worker) {
	switch {
	case s.awaitsTakeover:
		s.awaitsTakeover = false
		s.drain(w)
	case !s.Move.PassedOn:
	case s.Queue.Empty() && !s.Lent():
		s.forget(w)
	default:
		s.DueBy(w.Worker, w.Now().Add(lentCheck))
	}
}

func (s *stub) forget(w *worker) {
	s.Delete(w.Worker)
	delete(s.p.stubs, s.SessionID)
	s.p.listing.endStub(s.ClientID)
	s.told.soon(w)
}

// onRerouted acts on the word that every node sends to the session's new place.
func (s *stub) onRerouted(w *worker) {
	if s.Move.Rerouted {
		return
	}
	s.Move.Rerouted = true
	// Its new node has not spoken of it, so it ended there while this one was down.
	if r := s.p.remotes[s.SessionID.Base()]; r != nil && r.stub == s {
		r.drop(w)
	}
	s.told.soon(w)
	if s.TouchRecord(w.Worker); s.p.stage == serving {
		s.drain(w)
	}
}

// reviewStubs follows a peer's word that it has all that this node had for it when they met. A
// session of which it has not told by then has ended there, and nobody will call it rerouted.
func (w *worker) reviewStubs(x *Conn) {
	p := w.p
	for _, s := range p.stubs {
		id := s.SessionID.Base()
		if r := p.remotes[id]; s.Move.To == x.member.Shard && s.sentOn != x && p.locals[id] == nil && (r == nil || r.stub == s) {
			s.onRerouted(w)
		}
	}
}

func (s *stub) drain(w *worker) {
	if !s.Move.Rerouted || s.Move.PassedOn || s.awaitTakeover(w) {
		return
	}
	w.afterRound(func(w *worker) {
		if !s.awaitTakeover(w) {
			s.drains = true
			s.Wake(w.Worker)
		}
	})
}

// awaitTakeover puts off the draining if a node has died during the move. That may have sent a
// publisher's later messages to the new place, and not yet the earlier ones to this.
func (s *stub) awaitTakeover(w *worker) bool {
	for _, l := range s.p.peers {
		if l.lostAt >= s.leftAt && (l.conn == nil && s.p.awaited(l) || l.conn != nil && !l.conn.caughtUp) {
			s.awaitsTakeover = true
			s.DueBy(w.Worker, w.Now().Add(backlogInterval))
			return true
		}
	}
	return false
}
