package broker

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// An inheritance is a successor's side of its hand-overs, under its guard.
type inheritance struct {
	// ready lists the wards that may have something to send, next first.
	ready     []*client
	wardsTurn bool
	// filters indexes the successor's own filters; nil until it is needed.
	filters *topic.Tree[*[]*subscription]
	matched []*[]*subscription
}

func (h *inheritance) markReady(ward *client) {
	if !ward.ready {
		ward.ready = true
		h.ready = append(h.ready, ward)
	}
}

var redeliveredMark = packet.UserProperty{Name: "heir-redelivered", Value: "true"}.Append(nil)

// marks are the encoded user properties of one hand-over's messages.
type marks struct{ first, again []byte }

func newMarks(clientID string, term uint64) *marks {
	first := packet.UserProperty{Name: "heir-for", Value: clientID}.Append(nil)
	first = packet.UserProperty{Name: "heir-term", Value: strconv.FormatUint(term, 10)}.Append(first)
	return &marks{first: first, again: slices.Concat(first, redeliveredMark)}
}

// asLent makes a PUBLISH the successor's.
func asLent(p *packet.Publish, loan *session.Loan) {
	p.QoS, p.SubscriptionIDs, p.Reserved = loan.QoS, loan.Via.IDs(), loan.Marks
}

// sendInherited moves one message on, taking the wards in turn.
func (w *Worker) sendInherited(heir *client) step {
	for h := heir.inheritance; len(h.ready) > 0; {
		ward := h.ready[0]
		result := w.inheritOldest(heir, ward.ClientID)
		switch {
		case result == idle || result == pending:
			h.ready[0], ward.ready = nil, false
			h.ready = h.ready[1:]
			continue
		case result == moved && len(h.ready) > 1:
			h.ready = append(h.ready[1:], ward)
		}
		return result
	}
	return idle
}

// inheritOldest takes from the oldest of a client's sessions that has anything,
// so that a crash loop does not mix up a publisher's messages.
func (w *Worker) inheritOldest(heir *client, id string) step {
	for _, party := range heir.party.CoveredOf(id) {
		ward := w.broker.clientOf(party)
		if ward.resident != nil && ward.resident.behindElder {
			return pending
		}
		if result := w.inheritNext(heir, ward); result != idle {
			return result
		}
	}
	return idle
}

// inheritNext takes the older of what the ward has left unacknowledged and what
// it has queued. A ward that is still connected, during maintenance, finishes
// the former itself.
func (w *Worker) inheritNext(heir, ward *client) step {
	entry, stored := ward.Queue.Peek()
	if w.fetch(ward, false); stored {
		return pending
	}
	if entry == nil && ward.Queue.Gated() { // what is still on another node may be older than any flight
		return pending
	}
	if ward.conn == nil {
		if index, flight := ward.Window.Oldest(); flight != nil && (entry == nil || flight.Seq <= entry.Seq) {
			return w.inheritFlight(heir, ward, index)
		}
	}

	if entry == nil {
		return idle
	}
	result, taken := w.bequeath(heir, ward, *entry, true)
	switch {
	case result != moved:
	case taken:
		w.take(ward)
	case entry.QoS == 0:
		w.take(ward)
		w.drop(ward, session.DropNotInherited, 1)
	default:
		ward.Queue.SetAside()
		w.touch(ward)
		w.counts.setAside++
	}
	return result
}

func (w *Worker) inheritFlight(heir, ward *client, index int) step {
	entry := ward.Window.Flights()[index].Entry
	entry.Redelivered = true
	result, taken := w.bequeath(heir, ward, entry, entry.QoS == 1)
	if taken {
		ward.Window.Withdraw(index)
		w.touch(ward)
	} else if result == moved {
		ward.Window.SetAside()
		w.counts.setAside++
	}
	return result
}

// bequeath offers one entry to the successor. If the result is moved, taken
// tells whether the entry has left the ward, or is to be set aside.
func (w *Worker) bequeath(heir, ward *client, entry session.Entry, shareable bool) (result step, taken bool) {
	m := entry.Message
	if m.Expires.Passed(w.now) {
		w.drop(ward, session.DropExpired, 1)
		return moved, true
	}
	if shareable {
		switch result := w.giveBack(ward, &entry); {
		case result == given:
			return moved, true
		case result == noRoom && w.passesStuckGroup(ward):
			return moved, false
		case result == noRoom:
			w.awaitRoom(ward)
			return pending, false
		}
	}
	t, obstacle := heir.sees(&entry)
	if obstacle != "" {
		return moved, false
	}
	for _, rights := range [2]*auth.Rights{ward.rights, heir.rights} {
		switch w.mayRead(ward, rights, m.Topic) {
		case auth.Pending:
			return pending, false
		case auth.Deny:
			return moved, false
		}
	}
	qos := min(entry.QoS, t.qos)
	if heir.conn.web {
		qos, entry.QoS = 1, max(entry.QoS, 1)
	}
	if !heir.canSend(w, qos) {
		return blocked, false
	}

	loan := &session.Loan{Origin: ward.Key, Via: t.via, Marks: ward.marks.first, QoS: qos}
	if entry.Redelivered {
		loan.Marks = ward.marks.again
	}
	p := w.publishOf(&entry)
	if asLent(p, loan); !heir.conn.accepts(p) {
		return moved, false
	}
	if qos > 0 {
		ward.lent.Add(1)
		ward.recordChanged = true // for the count of messages taken
	}
	ward.party.Took()
	w.counts.inherited++
	w.launch(heir, p, entry, loan)
	return moved, true
}

// sees finds how a successor would receive an entry, or what stands in the way.
// Client libraries drop, or stall on, a message that matches none of their
// filters, and a QoS 0 delivery could lose one that was acknowledged.
func (c *client) sees(entry *session.Entry) (t target, obstacle string) {
	m := entry.Message
	if isReply(m) {
		return t, "is not told what the broker tells others"
	}
	h, sees := c.inheritance, false
	if h.filters == nil {
		h.filters = indexFilters(&c.subscriptions)
	}
	h.matched = h.filters.Match(h.matched[:0], m.Topic)
	for _, subscriptions := range h.matched {
		for _, s := range *subscriptions {
			if !s.refuses(m.Publisher) {
				t.merge(s)
				sees = true
			}
		}
	}
	if offer := c.party.Offer; offer.All && (!sees || t.qos == 0) {
		// The offer itself is the subscription; an operator's takes any QoS.
		if s := c.request(succession.KindOffer); s != nil && s.request.Offer == offer {
			t.merge(s)
		} else {
			t.qos = 2
		}
		sees = true
	}
	switch {
	case !sees:
		return t, "has no filter that matches the topic"
	case t.qos == 0 && entry.QoS > 0:
		return t, "subscribes to the topic only at QoS 0"
	}
	return t, ""
}

func indexFilters(subscriptions *subscriptionSet) *topic.Tree[*[]*subscription] {
	tree := new(topic.Tree[*[]*subscription])
	for s := range subscriptions.all {
		if s.request != nil {
			continue
		}
		list := tree.Get(s.pattern)
		if list == nil {
			list = new([]*subscription)
			tree.Set(s.pattern, list)
		}
		*list = append(*list, s)
	}
	return tree
}

// repay notes that an inherited message has been acknowledged.
func (w *Worker) repay(loan *session.Loan) {
	if origin := w.broker.sessions[loan.Origin]; origin != nil {
		origin.lent.Add(-1)
	}
}

// recallLoans takes what a client has inherited out of its window.
func (w *Worker) recallLoans(c *client) {
	c.Window.WithdrawFunc(func(flight *session.Flight) bool {
		if flight.Loan != nil {
			w.returns = append(w.returns, *flight)
			w.touch(c)
		}
		return flight.Loan != nil
	})
}

// returnLoans puts recalled messages back in the queues that they came from,
// for the next successor or for the client itself. No session is guarded.
func (w *Worker) returnLoans() {
	if len(w.returns) == 0 {
		return
	}
	byOrigin := make(map[session.Key][]session.Entry)
	for _, flight := range w.returns {
		flight.Redelivered = true
		byOrigin[flight.Loan.Origin] = append(byOrigin[flight.Loan.Origin], flight.Entry)
		w.repay(flight.Loan)
	}
	w.returns = emptied(w.returns)
	for key, entries := range byOrigin {
		origin := w.broker.sessions[key]
		if origin == nil {
			w.broker.stats.dropped[session.DropSessionEnded].Add(uint64(len(entries)))
			continue
		}
		mu := origin.guard()
		origin.Queue.Return(origin.withUnacknowledged(entries))
		origin.sweeping = !origin.consumed() && (origin.sweeping || origin.dissolving || origin.Queue.Shared)
		w.touch(origin)
		w.wake(origin)
		mu.Unlock()
	}
}

// withUnacknowledged adds to returned entries those that an offline client
// still has in flight and that are newer. It is sent its window before its
// queue, so left there they would overtake. Those at QoS 2 stay all the same:
// under another packet id, the client would take them for new messages.
func (c *client) withUnacknowledged(returned []session.Entry) []session.Entry {
	if c.conn != nil {
		return returned
	}
	oldest := slices.MinFunc(returned, func(a, b session.Entry) int { return cmp.Compare(a.Seq, b.Seq) }).Seq
	c.Window.WithdrawFunc(func(flight *session.Flight) bool {
		newer := flight.Loan == nil && flight.QoS == 1 && flight.Seq > oldest
		if newer {
			flight.Redelivered = true
			returned = append(returned, flight.Entry)
		}
		return newer
	})
	return returned
}
