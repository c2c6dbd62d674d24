package broker

import "github.com/heirmq/heirmq/internal/broker/session"

// While the ACLs of a cluster's nodes differ, they are disputed, and no node knows whose will
// last. So a QoS 1 or 2 message that this node's file denies is withheld: it stays in its queue,
// and is set aside when its turn comes. Rights go by topic, and whatever changes them brings
// back what is aside, so each topic keeps its order. Once the nodes agree, a review of the
// queue sends or drops what has been withheld.
//
// Only a denial leads here, so a message that is allowed pays nothing for it.

// SetDisputed says whether another node's ACLs may allow what this one's deny. It needs the
// exclusive state lock.
func (w *Worker) SetDisputed(disputed bool) {
	b := w.broker
	if b.index.Disputed == disputed {
		return
	}
	if b.index.Disputed = disputed; disputed {
		return
	}
	for _, c := range b.sessions {
		// A group's message may have been given to a member whose right has gone since.
		if c.withheld = c.withheld || c.rights != nil && c.HoldsShares(); !c.withheld {
			continue
		}
		if c.consumed() {
			c.retry(w)
		} else {
			c.startSweep(w)
		}
	}
}

// Disputed reports whether denied messages are being withheld.
func (w *Worker) Disputed() bool { return w.broker.index.Disputed }

// withholds reports whether the guarded session must keep a message although it may not
// read it, and if so notes that its queue will need a review. A node that is not open yet may
// still lack the latest roles.
func (c *Session) withholds(w *Worker, qos byte, name string) bool {
	if qos == 0 || !w.Disputed() || w.broker.open && !c.rights.FileDenies(name) {
		return false
	}
	c.withheld = true
	return true
}

// withholdFlight takes a denied flight out of the way of those behind it, and reports whether
// it could. One at QoS 2 must keep its packet id, or the client might take it twice.
func (c *Session) withholdFlight(w *Worker, first session.Flight) bool {
	if first.QoS == 2 {
		return false
	}
	var entries []session.Entry
	c.Window.WithdrawFunc(func(flight *session.Flight) bool {
		// None may stay in the window while an older one on its topic is in the queue.
		taken := flight.Position >= first.Position && flight.Loan == nil && flight.QoS == 1 && c.withholds(w, 1, flight.Message.Topic)
		if taken {
			flight.Redelivered = true
			entries = append(entries, flight.Entry)
		}
		return taken
	})
	c.Queue.Return(entries)
	c.Touch(w)
	return true
}

// rejudge brings back what is withheld from a connected client, whose rights have changed.
func (c *Session) rejudge(w *Worker) {
	if c.withheld && c.conn != nil {
		c.retry(w)
	}
}

// reviewing reports whether the nodes agree, and the queue may still have withheld messages.
func (c *Session) reviewing(w *Worker) bool { return c.withheld && !w.Disputed() }

// rejects reports whether a review finds that an entry is denied for good.
func (c *Session) rejects(w *Worker, entry *session.Entry) bool {
	return c.reviewing(w) && !isReply(entry.Message) && c.rights.FileDenies(entry.Message.Topic)
}

// endReview follows a pass over the whole queue.
func (c *Session) endReview(w *Worker) {
	if c.reviewing(w) && !c.Queue.Gated() {
		c.withheld = false
	}
}

// dropDenied counts an entry that is leaving the session, unless a review finds it another
// member of its group.
func (c *Session) dropDenied(w *Worker, entry *session.Entry) {
	if !c.rejects(w, entry) || c.giveAway(w, entry, true) != given {
		c.Drop(w, session.DropDenied, 1)
	}
}
