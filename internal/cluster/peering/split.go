package peering

import (
	"log/slog"
	"slices"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A successor takes from a queue on its own node, and a connection cannot move. So a session
// that an operator hands over while its client is connected to another node is split:
//
//  1. In one batch, a new session takes the client: its id, connection, will and packet ids.
//     This client half has a copy of the subscriptions, but is routed nothing.
//  2. The original, now the queue half, follows the successor as a replaced session does,
//     except that its filters go on collecting.
//  3. The halves meet again, by an ordinary move, when the split has no more use. A client half
//     that has lost its connection goes to the queue. The queue goes to one that is connected, if
//     it is released, has no successor, or is needed for a change of subscriptions.
//  4. In one batch, the original takes the client back. If it is still handed over, it may be
//     split again.
//
// Messages have one queue and one route throughout, so the moves keep their order. Each step
// follows from what is stored, so any node may die at any of them.

// splits changes only under the exclusive state lock.
type splits struct {
	// halves has those on this node, by client id. Some may have left, ended or become whole since.
	halves map[string][]*half
	// deferred are the sessions that are to follow a successor once their clients have subscribed.
	deferred []*local
}

type half struct {
	*local
	inBarrier bool
}

func (h *half) finished() bool { return h.Over() || h.hasLeft() || !h.Half.Split() }

// OtherHalf returns the rest of a split session, on any node, or nil. It needs the state lock.
func (p *Peering) OtherHalf(s *broker.Subscriber) *broker.Subscriber {
	if !s.Half.Split() {
		return nil
	}
	other := p.Find(s.Half.Other)
	if other == nil || other.Half.Other != s.SessionID.Base() || other.Local() != nil && other.Local().Over() {
		return nil
	}
	return other
}

// split leaves a connected client behind, and reports whether the session can now move.
func (l *local) split(w *worker) bool {
	if l.Subscribing() || l.unsubscribing == l.Conn() {
		w.p.splits.deferred = append(w.p.splits.deferred, l)
		w.p.broker.Timers().Advance(w.p.timer, w.Now().Add(orderInterval))
		return false
	}
	if l.Endpoint != nil { // any node can call it
		l.disconnect(w)
		return true
	}
	l.Half = session.Half{Queue: true}
	l.Reenter(w.Worker, succession.Standing{Phase: succession.Away, Held: true, ReplacedAt: w.Now(), Covers: l.Participant().Covers})
	client := w.Import(&broker.State{
		Record: session.Record{
			ClientID: l.ClientID, User: l.User, Replaces: l.Line(), Half: session.Half{Client: true, Other: l.SessionID.Base()},
		},
		Subscriptions: l.Subscriptions(), Standing: &succession.Standing{Phase: succession.Present, Held: true},
	}, 0, nil)
	l.Half.Other = client.SessionID.Base()
	broker.PassClient(w.Worker, l.Session, client)
	client.OpenGate(w.Worker)
	client.Settle(w.Worker, nil)
	w.Log(slog.LevelDebug, "a session is split", slog.String("client", l.ClientID))
	return true
}

// noticeHalf follows a change to a session on this node.
func (l *local) noticeHalf(w *worker) {
	if !l.Half.Split() {
		return
	}
	s := &w.p.splits
	if s.halves == nil {
		s.halves = make(map[string][]*half)
	}
	if !slices.ContainsFunc(s.halves[l.ClientID], func(h *half) bool { return h.local == l }) {
		s.halves[l.ClientID] = append(s.halves[l.ClientID], &half{local: l})
	}
	w.noticeHalves(l.ClientID)
}

// noticeHalves follows news of a session, on any node. It acts once that news has been passed on.
func (w *worker) noticeHalves(id string) {
	if w.p.splits.halves[id] != nil {
		w.later(func(w *worker) { w.reviewHalves(id) })
	}
}

// reviewSplits takes the steps that no news has called for.
func (w *worker) reviewSplits() {
	s := &w.p.splits
	deferred := s.deferred
	s.deferred = nil
	for _, l := range deferred {
		l.FollowSuccessor(w.Worker)
	}
	for id := range s.halves {
		w.noticeHalves(id)
	}
}

func (w *worker) reviewHalves(id string) {
	s := &w.p.splits
	if s.halves[id] = slices.DeleteFunc(s.halves[id], (*half).finished); len(s.halves[id]) == 0 {
		delete(s.halves, id)
	}
	for _, h := range slices.Clone(s.halves[id]) {
		if w.mayMerge() && !h.finished() && !h.Arriving() {
			h.review(w)
		}
	}
}

func (h *half) review(w *worker) {
	switch other := w.p.OtherHalf(&h.Subscriber); {
	case other == nil:
		h.confirmAlone(w)
	case other.Local() != nil:
		// Once its gate is open, every node knows where the client half is, and so hears of its end.
		if h.Half.Client && !h.Queue.Gated() && !other.Local().Arriving() {
			w.p.localOf(other).join(w, h.local)
		}
	case h.Half.Client:
		if !h.Online() {
			h.goTo(w, other)
		}
	case other.Online() && (other.Remote().Presence.AwaitsQueue || h.Participant().Heir() == nil && h.NeededSuccessor(w.Worker) == nil):
		h.goTo(w, other)
	}
}

// join makes a queue half whole again.
func (l *local) join(w *worker, client *local) {
	var heir *broker.Subscriber
	if p := l.Participant().Heir(); p != nil {
		heir = w.p.broker.Find(p.ID)
	}
	standing := succession.Joined(l.Participant().Standing, client.Participant().Standing)
	l.Half = session.Half{}
	broker.PassClient(w.Worker, client.Session, l.Session)
	broker.KeepFilters(w.Worker, l.Session, client.Session)
	l.Reenter(w.Worker, standing)
	l.Absorb(w.Worker, client.Session)
	client.Discard(w.Worker, broker.ByGoodbye, nil)
	l.settleWhole(w, heir)
	w.Log(slog.LevelDebug, "a session is whole again", slog.String("client", l.ClientID))
}

// settleWhole does what had to wait while the session was split.
func (l *local) settleWhole(w *worker, heir *broker.Subscriber) {
	l.Settle(w.Worker, heir)
	if conn := l.Conn(); conn != nil {
		conn.Resume()
	} else if p := l.Participant(); l.Ended && (p == nil || !p.Outlives()) {
		l.Discard(w.Worker, broker.ByGoodbye, nil)
	}
}

// confirmAlone lets a half go on by itself if the other has gone with a node that was removed.
// A barrier first brings any word of it that is on its way.
func (h *half) confirmAlone(w *worker) {
	if h.inBarrier {
		return
	}
	h.inBarrier = true
	w.barrier(wire.Ping{Deep: true}, func(w *worker) {
		if h.inBarrier = false; w.mayMerge() && !h.finished() && !h.Arriving() && w.p.OtherHalf(&h.Subscriber) == nil {
			h.goOnAlone(w)
		}
	})
}

// goOnAlone leaves a client half with an empty queue, and a queue half to the successor.
func (h *half) goOnAlone(w *worker) {
	standing := h.Participant().Standing
	if h.Half.Queue {
		h.Ended, h.Replays = true, nil
		standing.Phase, standing.EndedAt, standing.ReplacedAt = succession.Failed, w.Now(), 0
		if w.p.broker.Find(h.ClientID) != nil {
			standing.ReplacedAt = w.Now()
		}
	}
	h.Half = session.Half{}
	h.Reenter(w.Worker, standing)
	h.settleWhole(w, nil)
}
