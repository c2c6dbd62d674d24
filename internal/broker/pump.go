package broker

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// maxWindowBytes bounds the messages in flight to one client, which stay in
// memory until it acknowledges them. One message may always go.
const maxWindowBytes = 16 << 20

// A step is what came of trying to move one message on.
type step byte

const (
	moved   step = iota // sent, dropped or set aside
	idle                // there is none, or it is being fetched; a wake will follow
	pending             // like idle, but a ward has one, which others must not overtake
	blocked             // the consumer has no room; an ack or a write will make some
)

// wake has the session served before the state lock is released. The session is
// guarded, or the state lock is exclusive.
func (w *Worker) wake(c *client) {
	if !c.woken {
		c.woken = true
		w.woken = append(w.woken, c)
	}
}

// serve moves as many of a session's messages on as can go now.
func (w *Worker) serve(c *client) {
	defer c.guard().Unlock()
	c.woken = false
	switch {
	case c.gone:
		return
	case (c.link != nil || c.left()) && w.broker.cluster.stranded(c):
		w.broker.timers.advance(&c.timer, w.now)
		return
	case c.link != nil:
		w.pumpLink(c.link)
		return
	case c.left():
		w.passOn(c)
	}
	if c.heir != nil {
		c.heir.inheritance.markReady(c)
		w.pump(c.heir)
	}
	if c.conn != nil {
		w.pump(c)
	} else if c.sweeping {
		w.sweep(c)
	}
	for c.overfull(w) {
		if !c.Queue.DropOldest() {
			w.fetch(c, true)
			break
		}
		w.drop(c, session.DropQueueFull, 1)
		w.touch(c)
	}
}

// pump sends to a connected client: first what it has not acknowledged, then
// from its own queue and those that it has inherited, in turn.
func (w *Worker) pump(c *client) {
	if c.conn == nil || !w.resend(c) || c.heir != nil {
		return
	}
	defer c.noteBacklog()
	if c.inheritance == nil {
		for w.sendNext(c) == moved {
			continue
		}
		return
	}
	for h, rested := c.inheritance, 0; rested < 2; {
		next := w.sendNext
		if h.wardsTurn {
			next = w.sendInherited
		}
		if rested++; next(c) == moved {
			rested = 0
		}
		// Two rests leave the turn where it was, so neither side can starve the other.
		h.wardsTurn = !h.wardsTurn
	}
}

// canSend reports whether the client has room for a message at this QoS.
func (c *client) canSend(w *Worker, qos byte) bool {
	return (qos == 0 && !c.conn.web || !c.windowFull()) && c.canWrite(w)
}

func (c *client) windowFull() bool {
	return c.Window.Len() >= int(c.conn.maxInFlight) || c.Window.Bytes() >= maxWindowBytes
}

// canWrite reports whether the client's outbox has room.
func (c *client) canWrite(w *Worker) bool {
	full, begun := c.conn.starve()
	if begun && c.Window.Len() == 0 {
		c.owedFrom = w.now
	}
	return !full
}

// mayRead asks the ACL about a message that is next in line. If the answer has
// to be fetched, it returns Pending, and wakes the queue when it comes.
func (w *Worker) mayRead(queue *client, rights *auth.Rights, name string) auth.Verdict {
	verdict := rights.Check(auth.Read, name)
	if verdict == auth.Allow || verdict == auth.Deny {
		return verdict
	}
	if b := w.broker; !queue.asking {
		queue.asking = true
		rights.Await(auth.Read, name, func() {
			b.sharing(func(w *Worker) {
				defer queue.guard().Unlock()
				queue.asking = false
				w.wake(queue)
			})
		})
	}
	return auth.Pending
}

func (w *Worker) sendNext(c *client) step {
	entry, stored := c.Queue.Peek()
	if len(c.Replays) > 0 && !stored && (entry == nil && !c.Queue.Gated() || entry != nil && entry.Seq >= c.Replays[0].At) {
		return w.replayNext(c)
	}
	if w.fetch(c, false); entry == nil {
		return idle
	}
	if entry.Message.Expires.Passed(w.now) { // [MQTT-3.3.2-5]
		w.take(c)
		w.drop(c, session.DropExpired, 1)
		return moved
	}
	if !c.canSend(w, entry.QoS) {
		return blocked
	}
	verdict := auth.Allow
	if !isReply(entry.Message) {
		verdict = w.mayRead(c, c.rights, entry.Message.Topic)
	}
	switch verdict {
	case auth.Pending:
		return idle
	case auth.Allow:
		w.send(c, w.take(c))
	default:
		w.take(c)
		w.drop(c, session.DropDenied, 1)
	}
	return moved
}

// take removes the entry that Peek has just returned.
func (w *Worker) take(c *client) session.Entry {
	entry := c.Queue.Pop()
	if entry.QoS > 0 {
		w.touch(c)
	}
	return entry
}

// send sends one of the client's own entries, for which it has room.
func (w *Worker) send(c *client, entry session.Entry) {
	if c.conn.web {
		w.raiseForPort(c, &entry)
	}
	p := w.publishOf(&entry)
	if !c.conn.accepts(p) { // [MQTT-3.1.2-25]
		w.drop(c, session.DropTooLarge, 1)
		return
	}
	w.launch(c, p, entry, nil)
}

// launch sends a PUBLISH, and at QoS 1 or 2 keeps its entry in the window.
func (w *Worker) launch(c *client, p *packet.Publish, entry session.Entry, loan *session.Loan) {
	if p.QoS > 0 {
		if c.Window.Len() == 0 {
			c.owedFrom = w.now
		}
		flight := c.Window.Add(entry, loan)
		if p.PacketID = flight.PacketID(); c.conn.web {
			w.markPosition(c, p, flight)
		}
		w.touch(c)
		// After a crash, a QoS 2 message must come again under the same id, and
		// one that may go to a successor must be known to have been sent.
		if c.durable && (p.QoS == 2 || loan != nil || c.party != nil && c.party.Declaration != nil) {
			c.conn.hold(w)
		}
	}
	c.conn.publish(w, p)
}

// resend sends again what a resumed session has not acknowledged, under the
// same ids [MQTT-4.4.0-1]. It reports whether all of that is out.
func (w *Worker) resend(c *client) bool {
	for {
		index, flight := c.Window.Cursor()
		switch {
		case flight == nil:
			return true
		case flight.Released():
			c.Window.Advance()
			c.conn.hold(w)
			c.conn.acknowledge(w, packet.TypePubrel, flight.PacketID(), packet.Success)
			continue
		case index >= int(c.conn.maxInFlight) || !c.canWrite(w): // [MQTT-3.3.4-9]
			return false
		}
		p := w.publishOf(&flight.Entry)
		if flight.Loan != nil {
			asLent(p, flight.Loan)
		}
		p.PacketID, p.Dup = flight.PacketID(), true
		switch verdict := w.mayRead(c, c.rights, p.Topic); {
		case verdict == auth.Pending:
			return false
		case verdict == auth.Deny:
			w.abandon(c, index, session.DropDenied)
		case !c.conn.accepts(p):
			w.abandon(c, index, session.DropTooLarge)
		default:
			if c.conn.web {
				w.markPosition(c, p, flight)
			}
			c.Window.Advance()
			c.conn.publish(w, p)
		}
	}
}

// abandon gives up a flight that cannot be sent again.
func (w *Worker) abandon(c *client, index int, reason session.DropReason) {
	if flight := &c.Window.Flights()[index]; flight.Loan != nil {
		w.returns = append(w.returns, *flight)
	} else {
		w.drop(c, reason, 1)
	}
	c.Window.Withdraw(index)
	w.touch(c)
}
