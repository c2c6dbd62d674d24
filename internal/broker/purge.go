package broker

import "github.com/heirmq/heirmq/internal/broker/session"

// This file has the ways in which an operator takes messages from a session. They need the
// exclusive state lock.

// Purge empties the queue, and counts what it drops. What a connected client has been sent
// is left for it to acknowledge, unless it is an endpoint, which may be stuck on that very message.
func (c *Session) Purge(w *Worker) (messages int) {
	if messages = c.Queue.Clear(); c.conn == nil || c.Endpoint != nil {
		messages += c.empty()
	}
	c.Drop(w, session.DropPurged, messages)
	c.Touch(w)
	c.Wake(w)
	return messages
}

// RemoveQueued takes out an entry that is [session.Queue.Removable], and does not count it. A
// dead-letter queue ends with its last entry.
func (c *Session) RemoveQueued(w *Worker, place session.Place, entry *session.Entry) {
	c.Queue.Remove(place, entry.Message.Size())
	c.noteBacklog()
	c.Touch(w)
	if c.Wake(w); c.DeadLettersOf != "" && c.Queue.Empty() {
		c.End(w)
	}
}

// RemoveInFlight takes a client's message from whoever on this node has been sent it, the client
// or a successor, and counts it as purged.
func (w *Worker) RemoveInFlight(clientID, id string) (removed bool) {
	b := w.broker
	for s := range b.SessionsOf(clientID) {
		removed = removed || s.local != nil && s.local.removeInFlight(w, clientID, id)
	}
	b.successions.participants.Scan(func(_ string, s *Subscriber) bool {
		removed = removed || s.local != nil && s.local.inheritance != nil && s.local.removeInFlight(w, clientID, id)
		return !removed
	})
	return removed
}

func (c *Session) removeInFlight(w *Worker, clientID, id string) (removed bool) {
	c.Window.WithdrawFunc(func(flight *session.Flight) bool {
		origin := c.originOf(w, flight)
		if removed || origin.ClientID != clientID || flight.ID() != id {
			return false
		}
		if removed = true; flight.Loan != nil {
			w.repay(flight.Loan)
		}
		origin.Drop(w, session.DropPurged, 1)
		c.Touch(w)
		c.Wake(w)
		return true
	})
	return removed
}
