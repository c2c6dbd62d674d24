package peering

import (
	"cmp"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A local is the cluster's part of a session on this node. It is the session's [broker.Announcer].
type local struct {
	*broker.Session
	p *Peering
	// told is nil while the session is plain.
	told *announcement
	standing
	// unsubscribing is the connection whose UNSUBSCRIBE waits for a round, which sets drained.
	unsubscribing *broker.Conn
	drained       bool

	// Under the guard. gauged is set while it is listed for a report of its backlog, and
	// fed once another node has added to that.
	toReport, fed bool
	inlet         session.Inlet
}

func (w *worker) Place(c *broker.Session) broker.Announcer {
	p := w.p
	if c.SessionID == (session.ID{}) {
		born := w.stamp()
		c.SessionID = session.ID{Born: born.Time, Shard: born.Shard}
		if q := p.claims[c.ClientID]; q != nil {
			c.Replaces = cmp.Or(c.Replaces, q.claims[0].replaces)
		}
		// One that a standalone broker has brought is named, since it may have a twin.
		if p.stage == serving && !c.Half.Split() {
			c.Routed = p.routing.newSpan(p.broker.Shard())
		}
	}
	p.raiseClock(c.SessionID.Born)
	l := &local{Session: c, p: p}
	if !c.Plain() {
		l.told = &announcement{subject: l}
	}
	p.locals[c.SessionID.Base()] = l
	if c.Merge != nil {
		p.twins.addDonor(l)
	}
	l.Changed(w.Worker)
	return l
}

func (l *local) Changed(core *broker.Worker) {
	w := workerOf(core)
	if l.noticeHalf(w); !l.listed {
		l.listed, w.changed = true, append(w.changed, l)
	}
}

func (l *local) FilterChanged(w *broker.Worker, filter string) {
	if l.told != nil {
		l.told.filters = append(l.told.filters, filter)
	}
	l.Changed(w)
}

func (l *local) MayUnsubscribe(w *broker.Worker) (may bool) {
	conn := l.Conn()
	if may = l.unsubscribing == conn && l.drained; may {
		l.unsubscribing = nil
	} else if l.unsubscribing != conn {
		l.unsubscribing, l.drained = conn, false
		workerOf(w).afterAnswers(func(*worker) {
			l.drained = l.drained || l.unsubscribing == conn
			conn.Resume()
		})
	}
	return may
}

func (l *local) Forgotten(w *broker.Worker) {
	if id := l.SessionID.Base(); l.p.locals[id] == l {
		delete(l.p.locals, id)
	}
	l.p.listing.end(l.ClientID, l.Recorded())
	l.Changed(w)
}

func (l *local) id() session.ID { return l.SessionID }

func (l *local) absent() bool { return l.Over() }

func (l *local) describe() (session.Identity, session.Presence) { return l.Describe() }

func (l *local) Subscriptions() []session.Subscription {
	if l.p.routing.newcomer {
		return nil
	}
	return l.Session.Subscriptions()
}

// hasLeft reports whether the session has moved to another node.
func (l *local) hasLeft() bool { return l.Move != nil && l.Move.To != 0 }

// BacklogChanged has the other nodes told of the backlog, which they steer by.
func (l *local) BacklogChanged() {
	if p := l.p; !l.toReport {
		l.toReport = true
		p.mu.Lock()
		p.toReport = append(p.toReport, l)
		p.mu.Unlock()
	}
}

func (p *Peering) reportBacklogs(w *worker) {
	toReport := p.toReport
	p.toReport = nil
	for _, l := range toReport {
		if l.toReport = false; l.Gone() || l.hasLeft() || l.told == nil {
			continue
		}
		a := l.told
		before := a.owed
		a.owed, a.owedBytes = l.Queue.Len()+l.Window.Len(), l.Queue.Bytes()
		// The others add what they have sent to the last report, so one is due
		// even if it says the same.
		a.insist = a.insist || l.fed || a.owed != before
		if l.fed = false; a.insist {
			a.soon(w)
		}
		if a.owed > 0 {
			l.BacklogChanged()
		}
	}
}

// arrive gives the session the message being dispatched.
func (l *local) arrive(w *worker, a *wire.Address) {
	defer l.Guard().Unlock()
	if a.Entry.QoS > 0 && (a.Entry.Shared() || l.Conn() == nil && w.Settings().Rejects()) {
		l.fed = true
		l.BacklogChanged()
	}
	l.Arrive(w.Worker, a.Entry, inletFor(&l.StoredQueue, a, &l.inlet))
}

// inletFor returns nil unless a message goes ahead of those that have come straight to a queue.
func inletFor(q *broker.StoredQueue, a *wire.Address, inlet *session.Inlet) *session.Inlet {
	if a.Earlier && (q.SessionID == a.Session && q.Queue.Gated() || a.Entry.Redelivered && a.Entry.QoS > 0) {
		return inlet
	}
	return nil
}
