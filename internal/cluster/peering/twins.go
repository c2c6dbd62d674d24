package peering

import (
	"log/slog"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Twins are sessions of one client id that began where neither could know of the other, as
// when a standalone broker's folder joins a cluster. They become one in these steps:
//
//  1. One moves to the other's node, as any session does. Meanwhile routing gives a
//     message that matches both to the newer alone.
//  2. That node, which now knows all about both, chooses the one that goes on. In one
//     batch it gives it the other's subscriptions, and marks the other as a donor.
//  3. The donor gives its messages, and ends; see donor.go.
//
// Each step follows from what is stored, so any node may die at any of them.

// twins changes only under the exclusive state lock.
type twins struct {
	// donors has those on this node, by client id. Some may have left or ended since.
	donors map[string][]*donor
	// waiting are the claims that wait for a merge, and the answers to other nodes' claims.
	waiting []twinWaiter
}

type twinWaiter struct {
	clientID string
	until    message.Time
	resume   func(*worker)
}

const (
	// twinsAtOnce bounds the client ids that one review looks at. A map is walked from a
	// random place, so those that have to wait do not hold up the rest.
	twinsAtOnce = 256
	// mergePatience is how long a node lets a CONNECT wait for a merge.
	mergePatience = 2 * time.Second
)

// reviewTwins takes the merges further, and reports whether any is unfinished.
func (w *worker) reviewTwins() (unfinished bool) {
	p, t := w.p, &w.p.twins
	visits := 0
	for id := range p.broker.Twins() {
		if w.resolveTwins(id); visits == twinsAtOnce {
			break
		}
		visits++
	}
	w.reviewDonors()

	waiting := t.waiting
	t.waiting = nil
	for _, waiter := range waiting {
		if p.merging(waiter.clientID) && !waiter.until.Passed(w.Now()) {
			t.waiting = append(t.waiting, waiter)
		} else {
			waiter.resume(w)
		}
	}
	return len(p.broker.Twins())+len(t.donors) > 0
}

// noticeTwins follows news of a session. It acts once that news has been passed on, so
// that no node hears of a donor before it hears who has its subscriptions.
func (w *worker) noticeTwins(id string) {
	if w.noticeHalves(id); w.p.broker.Twins()[id] != nil {
		w.reveal(id)
		w.later(func(w *worker) { w.resolveTwins(id) })
	}
}

// awaitsTwins has resume called once a client's sessions are one, so that it resumes the one
// that has its packet ids, with the messages in order. It reports false if they are already.
func (w *worker) awaitsTwins(id string, resume func(*worker)) bool {
	if !w.p.merging(id) {
		return false
	}
	w.p.twins.waiting = append(w.p.twins.waiting, twinWaiter{clientID: id, until: w.Now().Add(mergePatience), resume: resume})
	return true
}

// merging reports whether a merge of a client's sessions is under way, and can go on.
func (p *Peering) merging(id string) bool {
	all := p.broker.Twins()[id]
	return all != nil && !slices.ContainsFunc(all, Unreachable) || slices.ContainsFunc(p.twins.donors[id], (*donor).giving)
}

// mayMerge reports whether the node knows where every session is.
func (w *worker) mayMerge() bool { return w.p.stage == serving && w.p.serves(w.Now()) && !w.Closed() }

// resolveTwins does this node's part for the two newest sessions of a client id.
func (w *worker) resolveTwins(id string) {
	all := w.p.broker.Twins()[id]
	if all == nil || !w.mayMerge() || all[0].Half.Other == all[1].SessionID.Base() { // halves are no twins
		return
	}
	newer, older := w.p.localOf(all[0]), w.p.localOf(all[1])
	switch stays := all[1].Online() && !all[0].Online(); {
	case older != nil && (all[0].Replaces == older.Line() || !older.Resumable(w.Now()) || older.Inbound != nil):
		// A publisher's sequence has no queue, and publishes what it holds as it ends.
		older.giveWay(w, "ending a session, since another node has a newer one with its client id")
	case older != nil && newer != nil:
		w.mergeTwins(newer, older)
	case older != nil && !stays:
		older.goTo(w, all[0])
	case newer != nil && stays && newer.Movable():
		newer.goTo(w, all[1])
	}
}

// localOf returns nil for a session on another node.
func (p *Peering) localOf(s *broker.Subscriber) *local {
	if s.Local() == nil {
		return nil
	}
	return p.locals[s.SessionID.Base()]
}

// goTo moves a durable session to the node of another, unless that is about to pass it on.
func (l *local) goTo(w *worker, other *broker.Subscriber) {
	to := PeerOf(other)
	if m := &to.member; to.Reachable() && m.State == cluster.Up && !m.Promoted() && !m.Notice.Draining && !to.retiring && !to.census.DiskFull {
		l.disconnect(w)
		l.sendAway(w, to, nil)
	}
}

func (l *local) disconnect(w *worker) {
	if conn := l.Conn(); conn != nil {
		conn.Disconnect(w.Worker, broker.ByResumption, broker.ErrTakenOver)
	}
}

// giveWay ends a twin as a clean start would, which counts its messages as dropped.
func (l *local) giveWay(w *worker, why string) {
	if identity, _ := l.Describe(); identity.Durable {
		w.Log(slog.LevelWarn, why, slog.String("client", l.ClientID), slog.String("user", l.User), slog.Int("queued", l.Owed()))
	}
	l.Settle(w.Worker, nil)
	l.Supersede(w.Worker)
}

// mergeTwins decides about two that are both on this node. The older is resumable.
func (w *worker) mergeTwins(newer, older *local) {
	switch {
	case !newer.Resumable(w.Now()):
		newer.giveWay(w, "ending a session, since a persistent one has its client id")
	case newer.Endpoint != nil && newer.Queue.Gated(): // what still comes by way of its last node would go ahead of the other's messages
	case newer.User == older.User:
		if prefersNewer(newer, older) {
			newer.absorb(w, older)
		} else {
			older.absorb(w, newer)
		}
	case newer.Queue.Gated() || older.Queue.Gated(): // their messages cannot be counted yet
	default:
		emptier := older
		if newer.Owed() < older.Owed() {
			emptier = newer
		}
		emptier.giveWay(w, "ending a session, since another user's has its client id and no fewer messages")
	}
}

// prefersNewer chooses the session that goes on. Packet ids cannot be merged, so it is the
// one whose ids the client is likeliest to hold. If that does not decide, it is the older,
// since the newer's queue ends with what has been routed since the two met.
func prefersNewer(newer, older *local) bool {
	hasIDs := func(l *local) bool { return l.Window.Len()+l.ReceivedCount() > 0 }
	switch {
	case newer.Endpoint != nil: // its definition is the later one
		return true
	case newer.Online() || older.Online():
		return newer.Online()
	case hasIDs(newer) && hasIDs(older):
		return newer.OfflineSince > older.OfflineSince
	}
	return hasIDs(newer)
}

// absorb makes a twin the session's donor. The session lasts as long as either would have.
func (l *local) absorb(w *worker, twin *local) {
	w.Log(slog.LevelWarn, "merging two sessions that have the same client id", slog.String("client", l.ClientID))
	twin.disconnect(w)
	if !l.Online() && twin.OfflineSince > l.OfflineSince {
		l.TakeListener(w.Worker, twin.Session)
	}
	if ends, other := l.Expires(), twin.Expires(); ends != 0 && (other == 0 || other > ends) {
		l.ExpirySeconds, l.OfflineSince = twin.ExpirySeconds, twin.OfflineSince
	}
	twin.Merge, twin.ExpirySeconds = l.BeginMerge(), session.NeverExpires
	l.TouchRecord(w.Worker)
	l.Absorb(w.Worker, twin.Session)
	twin.TouchRecord(w.Worker)
	twin.Settle(w.Worker, nil)
	if w.p.claims[l.ClientID] == nil {
		l.Settle(w.Worker, nil)
	}
	l.Schedule(w.Worker)
	w.p.twins.addDonor(twin)
}
