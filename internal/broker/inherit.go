package broker

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// An inheritance is a successor's side of its hand-overs, under its guard.
type inheritance struct {
	// ready lists the covered sessions that may have something to send, next first.
	ready         []*Session
	inheritedTurn bool
	// filters indexes the successor's own filters; nil until it is needed.
	filters *topic.Tree[*[]*Subscription]
	matched []*[]*Subscription
}

func (h *inheritance) markReady(covered *Session) {
	if !covered.ready {
		covered.ready = true
		h.ready = append(h.ready, covered)
	}
}

// sendInherited moves one message on, taking the covered sessions in turn.
func (c *Session) sendInherited(w *Worker) step {
	for h := c.inheritance; len(h.ready) > 0; {
		covered := h.ready[0]
		result := c.inheritOldest(w, covered.ClientID)
		switch {
		case result == idle || result == pending:
			h.ready[0], covered.ready = nil, false
			h.ready = h.ready[1:]
			continue
		case result == moved && len(h.ready) > 1:
			h.ready = append(h.ready[1:], covered)
		}
		return result
	}
	return idle
}

// inheritOldest takes from the oldest of a client's sessions that has anything,
// so that a crash loop does not mix up a publisher's messages.
func (c *Session) inheritOldest(w *Worker, id string) step {
	for _, participant := range c.participant.CoveredOf(id) {
		covered := w.broker.clientOf(participant)
		if covered.placement != nil && covered.placement.behindOlder {
			return pending
		}
		if result := w.inheritNext(c, covered); result != idle {
			return result
		}
	}
	return idle
}

// inheritNext takes the older of what the covered session has left unacknowledged and what
// it has queued. A covered session that is still connected, during maintenance, finishes
// the former itself.
func (w *Worker) inheritNext(heir, covered *Session) step {
	entry, stored := covered.Queue.Peek()
	if covered.Fetch(w); stored {
		return pending
	}
	if entry == nil && covered.Queue.Gated() { // what is still on another node may be older than any flight
		return pending
	}
	if covered.conn == nil {
		if index, flight := covered.Window.Oldest(); flight != nil && (entry == nil || flight.Seq <= entry.Seq) {
			return w.inheritFlight(heir, covered, index)
		}
	}

	if entry == nil {
		covered.endReview(w)
		return idle
	}
	if covered.rejects(w, entry) {
		covered.dropDenied(w, entry)
		covered.Take(w)
		return moved
	}
	result, taken := w.offerToHeir(heir, covered, *entry, true)
	switch {
	case result != moved:
	case taken:
		covered.Take(w)
	case entry.QoS == 0:
		covered.Take(w)
		covered.Drop(w, session.DropNotInherited, 1)
	default:
		covered.Queue.SetAside()
		covered.Touch(w)
		w.counts.SetAside++
	}
	return result
}

func (w *Worker) inheritFlight(heir, covered *Session, index int) step {
	entry := covered.Window.Flights()[index].Entry
	entry.Redelivered = true
	result, taken := w.offerToHeir(heir, covered, entry, entry.QoS == 1)
	if taken {
		covered.Window.Withdraw(index)
		covered.Touch(w)
	} else if result == moved {
		covered.Window.SetAside()
		w.counts.SetAside++
	}
	return result
}

// offerToHeir offers one entry to the successor. If the result is moved, taken
// tells whether the entry has left the covered session, or is to be set aside.
func (w *Worker) offerToHeir(heir, covered *Session, entry session.Entry, shareable bool) (result step, taken bool) {
	m := entry.Message
	if m.Expires.Passed(w.now) {
		covered.Drop(w, session.DropExpired, 1)
		return moved, true
	}
	if shareable {
		switch result := covered.giveBack(w, &entry); {
		case result == given:
			return moved, true
		case result == noRoom && covered.passesStuckGroup(w):
			return moved, false
		case result == noRoom:
			covered.awaitRoom(w)
			return pending, false
		}
	}
	t, obstacle := heir.sees(&entry)
	if obstacle != "" {
		return moved, false
	}
	for _, rights := range [2]*auth.Rights{covered.rights, heir.rights} {
		switch covered.awaitRight(w, rights, m.Topic) {
		case auth.Pending:
			return pending, false
		case auth.Deny:
			return moved, false
		}
	}
	qos := min(entry.QoS, t.QoS)
	if heir.conn.numbered {
		qos, entry.QoS = 1, max(entry.QoS, 1)
	}
	if !heir.admits(&entry) || !heir.canSend(w, qos) {
		return blocked, false
	}

	loan := &session.Loan{Origin: covered.Key, Via: t.Via, Marks: covered.marks.First, QoS: qos, Failed: entry.History != nil}
	if entry.Redelivered {
		loan.Marks = covered.marks.Again
	}
	p := w.publishOf(&entry)
	if loan.Apply(p); !heir.conn.accepts(p) {
		return moved, false
	}
	if qos > 0 {
		covered.lent.add(loan, 1)
		covered.recordChanged = true // for the count of messages taken
	}
	covered.participant.Took()
	w.counts.Inherited++
	heir.launch(w, p, &entry, loan)
	return moved, true
}

// sees finds how a successor would receive an entry, or what stands in the way.
// Client libraries drop, or stall on, a message that matches none of their
// filters, and a QoS 0 delivery could lose one that was acknowledged.
func (c *Session) sees(entry *session.Entry) (t target, obstacle string) {
	m := entry.Message
	if isReply(m) {
		return t, "is not told what the broker tells others"
	}
	h, sees := c.inheritance, false
	if h.filters == nil {
		h.filters = c.subscriptions.Tree()
	}
	h.matched = h.filters.Match(h.matched[:0], m.Topic)
	for _, subscriptions := range h.matched {
		for _, s := range *subscriptions {
			if !s.Refuses(m.Publisher) {
				t.Merge(s)
				sees = true
			}
		}
	}
	if offer := c.participant.Offer; offer.All && (!sees || t.QoS == 0) {
		// The offer itself is the subscription; an operator's takes any QoS.
		if s := c.request(succession.KindOffer); s != nil && s.Request.Offer == offer {
			t.Merge(s)
		} else {
			t.QoS = 2
		}
		sees = true
	}
	switch {
	case !sees:
		return t, "has no filter that matches the topic"
	case t.QoS == 0 && entry.QoS > 0:
		return t, "subscribes to the topic only at QoS 0"
	}
	return t, ""
}
