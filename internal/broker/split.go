package broker

import "github.com/heirmq/heirmq/internal/broker/succession"

// This file has the core's part in splitting a session. Package peering has the steps.

// Subscribing reports whether the session's filters are being changed. It cannot be split meanwhile.
func (c *Session) Subscribing() bool {
	return c.placement.barriers > 0 || c.conn != nil && c.conn.awaitsQueue
}

// PassClient gives a session's client, with its connection if it has one, to the other half.
func PassClient(w *Worker, c, to *Session) {
	b, e := w.broker, &w.broker.successions
	to.TakeClient(&c.Session)
	to.conn, to.embedded, to.rights, to.inheritance = c.conn, c.embedded, c.rights, c.inheritance
	if c.conn, c.OfflineSince, c.replay = nil, w.now, nil; to.conn != nil {
		to.conn.client, to.conn.awaitsQueue = to, to.conn.awaitsQueue && !to.conn.inProcess
		b.users.Add(to.User, to.ClientID, &to.Subscriber)
	}
	for _, s := range c.subscriptions.Requests() {
		if hash, watching := e.watchers.told[s]; watching && to.Listed(s.Filter) != nil {
			e.watchers.told[to.Listed(s.Filter)] = hash
		}
		delete(e.watchers.told, s)
	}
	to.expectCovers(w, e.covers[c])
	c.TouchRecord(w)
}

// Reenter gives the session another standing, and its Half effect. It is Arriving until Settle.
func (c *Session) Reenter(w *Worker, standing succession.Standing) {
	c.placement.arriving = true
	c.leaveRegistry(w)
	c.restoreParticipant(w, &standing)
	c.takeName(w, c.Replaced())
	c.relist(w)
	c.TouchRecord(w)
	c.retry(w)
}

// KeepFilters drops those of a session's subscriptions that the other half does not have.
func KeepFilters(w *Worker, c, other *Session) {
	for _, s := range c.subscriptions.Sorted() {
		if other.Listed(s.Filter) == nil {
			w.unsubscribe(s, true)
		}
	}
}
