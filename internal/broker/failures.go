package broker

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// This file counts failed deliveries, and finds the message that causes them. A consumer that
// fails has each message that it had been sent counted against it. One that has failed twice is
// then sent alone, and only a failure alone can park it.

// deliveryLimit returns how many deliveries of a flight may fail, and whether they count at all.
func (c *Session) deliveryLimit(w *Worker, flight *session.Flight) (limit int, counts bool) {
	b := w.broker
	if assigned := b.successions.assigned[c.originOf(w, flight).ClientID].MaxDeliveries; assigned != nil {
		return *assigned, true
	}
	return b.settings.Limits.MaxDeliveries, flight.Loan != nil || flight.Shared() || flight.History != nil ||
		c.Endpoint != nil || c.participant != nil && c.participant.Declaration != nil
}

// originOf returns the queue that a flight came from.
func (c *Session) originOf(w *Worker, flight *session.Flight) *StoredQueue {
	if flight.Loan == nil {
		return &c.StoredQueue
	}
	return cmp.Or(w.broker.queue(flight.Loan.Origin), &c.StoredQueue)
}

// A failure is one of any number of deliveries. Neighbours whose histories were the same share
// the new one too, or the failure of many full windows would take more memory than they do.
type failure struct {
	cause         string
	before, after *session.History
	limit         int
}

// fail counts a failure of the flight at an index, if its failures count, and reports whether
// it has now had too many. The session is guarded.
func (c *Session) fail(w *Worker, index int, f *failure) (exhausted bool) {
	flight := &c.Window.Flights()[index]
	if flight.Released() {
		return false
	}
	limit, counts := c.deliveryLimit(w, flight)
	if !counts {
		return false
	}
	if f.after == nil || f.before != flight.History || f.limit != limit {
		f.before, f.after, f.limit = flight.History, flight.History.Failed(c.ClientID, f.cause, limit), limit
	}
	c.Window.SetHistory(index, f.after)
	c.Touch(w)
	w.broker.stats.FailedDeliveries.Add(1)
	return limit > 0 && f.after.Failures >= limit
}

// blame follows the failure of the client's connection, under the exclusive state lock.
func (c *Session) blame(w *Worker, conn *Conn, cause string) {
	// An in-process consumer says itself which message has failed. And a message that is still
	// held for a commit has not reached its consumer.
	if conn.inProcess || c.Window.Isolating() && w.broker.commits.Committed() < conn.aloneIn {
		return
	}
	sent, f := c.Window.Sent(), failure{cause: cause}
	for index := range sent {
		if c.fail(w, index, &f) && sent == 1 {
			c.park(w, &c.Window.Flights()[index])
			c.Window.Withdraw(index)
		}
	}
}

// onRefusal acts on a PUBACK or PUBREC with a reason code of 0x80 or more, under the exclusive
// state lock. The caller removes the flight.
func (c *Session) onRefusal(w *Worker, index int, reason packet.Reason) {
	flight := &c.Window.Flights()[index]
	if _, counts := c.deliveryLimit(w, flight); !counts {
		c.Drop(w, session.DropRefused, 1)
		return
	}
	c.fail(w, index, &failure{cause: fmt.Sprintf("the client refused it: %s", reason)})
	c.park(w, flight)
}

// FailDelivery counts a failure of an in-process connection's delivery, and reports whether
// that has now had too many. The session is guarded.
func (c *Session) FailDelivery(w *Worker, position uint64, cause string) (exhausted bool) {
	index, found := c.Window.FindMessage(position)
	return found && c.fail(w, index, &failure{cause: cause})
}

// ParkDelivery makes a dead letter of a delivery that has failed, under the exclusive state lock.
func (c *Session) ParkDelivery(w *Worker, position uint64) {
	if index, found := c.Window.FindMessage(position); found && c.Window.Flights()[index].History != nil {
		c.park(w, &c.Window.Flights()[index])
		c.Window.Remove(index)
		c.madeRoom(w)
	}
}

// admits reports whether an entry may join those in flight. An in-process consumer needs no
// message alone, since it tells which has failed.
func (c *Session) admits(entry *session.Entry) bool {
	return c.conn.inProcess || c.Window.Admits(entry)
}

// noteAlone follows the holding of a PUBLISH.
func (c *Session) noteAlone() {
	if c.Window.Isolating() {
		c.conn.aloneIn = c.conn.out.HeldFor()
	}
}

// markRepeat numbers a delivery that is not the message's first.
func (c *Session) markRepeat(p *packet.Publish, entry *session.Entry) {
	unmarked := p.Reserved
	if p.Reserved = entry.AppendDeliveries(slices.Clip(unmarked)); !c.conn.accepts(p) {
		p.Reserved = unmarked // a mark is not worth the message
	}
}
