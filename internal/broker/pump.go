package broker

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// MaxWindowBytes bounds the messages in flight to one client, which stay in
// memory until it acknowledges them. One message may always go.
const MaxWindowBytes = 16 << 20

// A step is what came of trying to move one message on.
type step byte

const (
	moved   step = iota // sent, dropped or set aside
	idle                // there is none, or it is being fetched; a wake will follow
	pending             // like idle, but a covered session has one, which others must not overtake
	blocked             // the consumer has no room; an ack or a write will make some
)

// deliverQueued moves as many of the guarded session's messages on as can go now.
func (c *Session) deliverQueued(w *Worker) {
	if c.heir != nil {
		c.heir.inheritance.markReady(c)
		c.heir.pump(w)
	}
	if c.conn != nil {
		c.pump(w)
	} else if c.sweeping {
		c.sweep(w)
	}
	c.Trim(w)
}

// pump sends to a connected client: first what it has not acknowledged, then
// from its own queue and those that it has inherited, in turn.
func (c *Session) pump(w *Worker) {
	if c.Window.Reconsider(); c.conn == nil || !c.resend(w) || c.heir != nil || c.placement.follows() {
		return
	}
	defer c.noteBacklog()
	if c.inheritance == nil {
		for c.sendNext(w) == moved {
			continue
		}
		return
	}
	for h, rested := c.inheritance, 0; rested < 2; {
		next := c.sendNext
		if h.inheritedTurn {
			next = c.sendInherited
		}
		if rested++; next(w) == moved {
			rested = 0
		}
		// Two rests leave the turn where it was, so neither side can starve the other.
		h.inheritedTurn = !h.inheritedTurn
	}
}

// canSend reports whether the client has room for a message at this QoS.
func (c *Session) canSend(w *Worker, qos byte) bool {
	return (qos == 0 && !c.conn.numbered || !c.windowFull()) && (!c.conn.bridge || c.bridgeHasRoom(qos)) && c.canWrite(w)
}

// bridgeHasRoom keeps a bridge of MQTT 3, which cannot tell its limit, within Mosquitto's usual one.
// Once that has so many messages of QoS 2 it drops any more, and those of QoS 1 too.
func (c *Session) bridgeHasRoom(qos byte) bool {
	flights := c.Window.Flights()
	if qos == 0 || len(flights) < packet.ModestQoS2 || c.conn.inProcess {
		return true
	}
	last := &flights[len(flights)-1]
	return qos == 1 && !last.Released() && last.SentQoS() == 1
}

func (c *Session) windowFull() bool {
	return c.Window.Len() >= int(c.conn.maxInFlight) || c.Window.Bytes() >= int64(c.conn.windowMiB)<<20
}

// canWrite reports whether the client's outbox has room.
func (c *Session) canWrite(w *Worker) bool {
	full, begun := c.conn.out.Starve()
	if begun && c.Window.Len() == 0 {
		c.conn.owedFrom = w.now
	}
	return !full && (w.level < memory.Holding || !c.lacksMemory(w))
}

// awaitRight asks the ACL about a message that is next in line. If the answer has
// to be fetched, it returns Pending, and wakes the queue when it comes.
func (c *Session) awaitRight(w *Worker, rights *auth.Rights, name string) auth.Verdict {
	verdict := rights.Check(auth.Read, name)
	if verdict == auth.Allow || verdict == auth.Deny {
		return verdict
	}
	if b := w.broker; !c.asking {
		c.asking = true
		rights.Await(auth.Read, name, func() {
			b.View(func(w *Worker) {
				defer c.Guard().Unlock()
				c.asking = false
				c.Wake(w)
			})
		})
	}
	return auth.Pending
}

func (c *Session) sendNext(w *Worker) step {
	if c.AwaitsLoans(w) {
		return idle
	}
	entry, stored := c.Queue.Peek()
	if len(c.Replays) > 0 && !stored && (entry == nil && !c.Queue.Gated() || entry != nil && entry.Seq >= c.Replays[0].At) {
		return c.replayNext(w)
	}
	if stored && !c.canSend(w, 1) { // so a queue that is paged out stays so
		return blocked
	}
	if c.Fetch(w); entry == nil {
		if c.withheld && !stored {
			c.endReview(w)
		}
		return idle
	}
	if entry.Message.Expires.Passed(w.now) { // [MQTT-3.3.2-5]
		c.Take(w)
		c.Drop(w, session.DropExpired, 1)
		return moved
	}
	if !c.admits(entry) || !c.canSend(w, entry.QoS) || !c.hasMemoryToSend(w, entry.QoS, entry.Message) {
		return blocked
	}
	verdict := auth.Allow
	if !isReply(entry.Message) {
		verdict = c.awaitRight(w, c.rights, entry.Message.Topic)
	}
	switch verdict {
	case auth.Pending:
		return idle
	case auth.Allow:
		taken := *entry
		c.Take(w)
		c.send(w, &taken)
	default:
		if c.withholds(w, entry.QoS, entry.Message.Topic) {
			c.Queue.SetAside()
			c.Touch(w)
			break
		}
		c.dropDenied(w, entry)
		c.Take(w)
	}
	return moved
}

// send sends one of the client's own entries, for which it has room.
func (c *Session) send(w *Worker, entry *session.Entry) {
	if c.conn.numbered {
		entry = new(*entry) // the caller may have other receivers for its own
		c.number(w, entry)
	}
	p := w.publishOf(entry)
	if !c.conn.accepts(p) { // [MQTT-3.1.2-25]
		c.Drop(w, session.DropTooLarge, 1)
		return
	}
	c.launch(w, p, entry, nil)
}

// launch sends a PUBLISH, and at QoS 1 or 2 keeps its entry in the window.
func (c *Session) launch(w *Worker, p *packet.Publish, entry *session.Entry, loan *session.Loan) {
	if entry.Redelivered {
		c.markRepeat(p, entry)
	}
	if p.QoS > 0 {
		if c.Window.Len() == 0 {
			c.conn.owedFrom = w.now
		}
		w.Grow(entryBytes)
		flight := c.Window.Add(entry, loan)
		if p.PacketID = flight.PacketID(); c.conn.inProcess {
			c.markPosition(w, p, flight)
		}
		c.Touch(w)
		// After a crash, a QoS 2 message must come again under the same id, and
		// one that may go to a successor must be known to have been sent.
		if c.durable && (p.QoS == 2 || loan != nil || c.participant != nil && c.participant.Declaration != nil) {
			c.conn.hold(w)
		}
		c.noteAlone()
	}
	c.conn.publish(w, p)
}

// resend sends again what a resumed session has not acknowledged, under the
// same ids [MQTT-4.4.0-1]. It reports whether all of that is out.
func (c *Session) resend(w *Worker) bool {
	for {
		index, flight := c.Window.Cursor()
		switch {
		case flight == nil:
			return true
		case !c.admits(&flight.Entry):
			return false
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
			flight.Loan.Apply(p)
		}
		p.PacketID, p.Dup = flight.PacketID(), true
		switch verdict := c.awaitRight(w, c.rights, p.Topic); {
		case verdict == auth.Pending:
			return false
		case verdict == auth.Deny && flight.Loan == nil && c.withholds(w, flight.QoS, p.Topic):
			if !c.withholdFlight(w, *flight) {
				return false
			}
		case verdict == auth.Deny:
			c.abandonFlight(w, index, session.DropDenied)
		case !c.conn.accepts(p):
			c.abandonFlight(w, index, session.DropTooLarge)
		default:
			if _, counts := c.deliveryLimit(w, flight); counts {
				c.markRepeat(p, &flight.Entry)
			}
			if c.conn.inProcess {
				c.markPosition(w, p, flight)
			}
			c.Window.Advance()
			c.noteAlone()
			c.conn.publish(w, p)
		}
	}
}

// abandonFlight gives up a flight that cannot be sent again.
func (c *Session) abandonFlight(w *Worker, index int, reason session.DropReason) {
	if flight := &c.Window.Flights()[index]; flight.Loan != nil {
		w.returns = append(w.returns, *flight)
	} else {
		c.Drop(w, reason, 1)
	}
	c.Window.Withdraw(index)
	c.Touch(w)
}

// A Forecast is what would come of an entry that routing gave a session now, the ACL aside.
type Forecast struct {
	Dropped bool
	Reason  session.DropReason
	// Heir is the successor that would be offered it, and Obstacle why that would set it aside.
	Heir     *Session
	Obstacle string
	// Full is set if the oldest message would have to make room.
	Full bool
}

// Forecast asks what a delivery asks, in the same order, and changes nothing.
func (c *Session) Forecast(w *Worker, entry *session.Entry) (f Forecast) {
	f.Full = entry.QoS > 0 && !c.hasRoomFor(w, entry.Message)
	defer c.Guard().Unlock()
	if entry.QoS == 0 {
		if f.Reason, f.Dropped = c.dropsTransient(w, entry.Message); f.Dropped {
			return f
		}
	}
	if f.Heir = c.heir; c.heir != nil {
		_, f.Obstacle = c.heir.sees(entry)
	} else if c.conn != nil && !c.conn.accepts(w.publishOf(entry)) {
		f.Dropped, f.Reason = true, session.DropTooLarge
	}
	return f
}
