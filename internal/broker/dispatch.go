package broker

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
)

// outgoing is the message that a worker is dispatching. It is copied out of the
// read buffer only if somebody has to keep it, and encoded once for all the
// receivers that take it plain: at QoS 0, with no id, alias or retain flag.
type outgoing struct {
	borrowed  message.Message
	kept      *message.Message
	plain     [2][]byte // for MQTT 3 and for MQTT 5
	sentPlain int       // to so many
	// stored is set once the message has gone anywhere that the store keeps.
	stored bool
	// crowded is set once it has gone to a link that is congested.
	crowded bool
	origin  origin
}

// An origin is where a message comes from, as far as that decides where it goes.
type origin byte

const (
	fromClient origin = iota
	fromRedis         // it does not go back there
	fromNode          // it is about this node, and stays here
)

func (w *Worker) prepare() *outgoing {
	out := &w.outgoing
	out.kept, out.sentPlain, out.stored, out.crowded, out.origin = nil, 0, false, false, fromClient
	out.plain[0], out.plain[1] = out.plain[0][:0], out.plain[1][:0]
	return out
}

func (o *outgoing) plainFor(version packet.Version) *[]byte {
	if version == packet.V5 {
		return &o.plain[1]
	}
	return &o.plain[0]
}

func (w *Worker) keep() *message.Message {
	out := &w.outgoing
	if out.kept == nil {
		out.kept = out.borrowed.Keep(w.broker.nextID())
	}
	return out.kept
}

// dispatch takes w.outgoing wherever w.route leads.
func (w *Worker) dispatch() {
	m := &w.outgoing.borrowed
	if w.route.tagged && m.Publisher != "" {
		w.countTagged()
	}
	if m.Retain {
		w.retain()
	}
	r := &w.route
	for i := range r.pools {
		if s := r.pools[i].next(m); s != nil {
			w.members = append(w.members, s.target(m.Topic))
		}
	}
	w.deliveries += len(r.targets) + len(w.members)
	for i := range r.targets {
		if t := &r.targets[i]; len(w.members) == 0 || !t.supersededIn(w.members) {
			w.deliver(t)
		}
	}
	for i := range w.members {
		if t := &w.members[i]; !t.supersededIn(r.targets) && !t.supersededIn(w.members) {
			w.deliver(t)
		}
	}
	w.members = emptied(w.members)
	if p := w.broker.cluster; p != nil {
		if w.shipParcels(); w.outgoing.origin == fromClient && p.node != nil {
			p.mirror(m)
		}
	}
	w.outgoing.kept = nil
}

func (w *Worker) deliver(t *target) {
	c, m := t.client, &w.outgoing.borrowed
	var entry session.Entry
	entry.Via, entry.QoS, entry.Retain = t.via, min(m.QoS, t.qos), m.Retain && t.keepRetain
	if c.ghost != nil {
		if w.outgoing.origin != fromNode {
			w.address(c, &entry)
		}
		return
	}
	mu := c.guard()
	w.deliverEntry(c, &entry, t.verdict)
	mu.Unlock()
}

// deliverEntry gives the message being dispatched to a guarded session on this node.
func (w *Worker) deliverEntry(c *client, entry *session.Entry, verdict auth.Verdict) {
	m := &w.outgoing.borrowed
	if m.Retain && c.resident != nil {
		c.noteLive(m)
	}
	// One that has expired on its way from another node is for the queue to drop.
	direct := verdict == auth.Allow && c.upToDate() && (m.Expires == 0 || m.Expires >= w.now)
	switch {
	case verdict == auth.Deny:
		w.drop(c, session.DropDenied, 1)
	case entry.QoS == 0 && direct && w.sendBorrowed(c, entry):
	case entry.QoS == 0:
		if reason, dropped := w.dropsTransient(c, m); dropped {
			w.drop(c, reason, 1) // without the cost of keeping it
		} else {
			entry.Message = w.keep()
			w.enqueue(c, *entry)
		}
	default:
		entry.Message = w.keep()
		if direct && c.canSend(w, entry.QoS) {
			entry.Seq = c.Queue.TakeSeq()
			w.send(c, *entry)
		} else {
			w.enqueue(c, *entry)
		}
		if c.durable {
			w.willStore(entry.Message)
		}
	}
}

// willStore notes that the message being dispatched is for the store.
func (w *Worker) willStore(m *message.Message) {
	j := &w.broker.journal
	if j.store == nil {
		return
	}
	size := m.Size()
	if w.outgoing.stored {
		size = store.CopyBytes(m)
	}
	w.outgoing.stored = true
	w.commitSoon = true
	if j.unsavedBytes.Add(size) > congestedBytes/4 {
		w.commitNow = true
	}
}

// upToDate reports whether a new message would be the next that the client gets.
func (c *client) upToDate() bool {
	if c.conn == nil || c.heir != nil || len(c.Replays) > 0 {
		return false
	}
	_, unsent := c.Window.Cursor()
	return unsent == nil && c.Queue.Empty()
}

// sendBorrowed sends the message being dispatched at QoS 0, straight from the
// publisher's read buffer. It fails if the outbox is full.
func (w *Worker) sendBorrowed(c *client, entry *session.Entry) bool {
	conn, out := c.conn, &w.outgoing
	if len(out.borrowed.Payload) >= sharedPayloadBytes || conn.web {
		return false
	}
	encoded := out.plainFor(conn.version)
	if len(*encoded) == 0 {
		*encoded = w.maskControls(w.publishOf(&session.Entry{Message: &out.borrowed})).Append(*encoded, conn.version)
	}
	if entry.Via != nil || entry.Retain || entry.Redelivered || conn.aliases.maxOut > 0 || conn.trace != nil || len(*encoded) > int(conn.maxPacketSize) {
		if !c.canSend(w, 0) {
			return false
		}
		entry.Message = &out.borrowed
		w.send(c, *entry)
		return true
	}

	conn.out.mu.Lock()
	fits := !conn.out.full()
	if fits {
		conn.out.add(*encoded)
		conn.added(w)
		w.counts.sent++
		out.sentPlain++
	}
	conn.out.mu.Unlock()
	return fits
}

// enqueue adds to a session's queue, within its limits. The session is guarded.
func (w *Worker) enqueue(c *client, entry session.Entry) {
	if entry.QoS == 0 {
		if reason, dropped := w.dropsTransient(c, entry.Message); dropped {
			w.drop(c, reason, 1)
		} else {
			c.Queue.Push(entry)
			w.wake(c)
		}
		return
	}
	expiry := c.Queue.FirstExpiry
	c.Queue.Push(entry)
	if w.touch(c); c.resident != nil && w.broker.rejects() {
		w.gauge(c)
	}
	if c.consumed() || c.sweeping || c.overfull(w) {
		w.wake(c)
	}
	if !c.consumed() && c.Queue.FirstExpiry != expiry {
		w.broker.timers.advance(&c.timer, c.Queue.FirstExpiry)
	}
}

// dropsTransient says why a message cannot wait for the client at QoS 0, if it cannot.
func (w *Worker) dropsTransient(c *client, m *message.Message) (_ session.DropReason, dropped bool) {
	if !c.consumed() {
		return session.DropOffline, true
	}
	waiting := c.Queue.TransientBytes()
	return session.DropSlow, waiting > 0 && waiting+m.Size() > int64(w.broker.settings.Limits.MaxUnsentQoS0)
}

// queueLimit is smaller for a queue that the promise does not cover, and that
// therefore never leaves memory.
func (c *client) queueLimit(w *Worker) int64 {
	if c.durable {
		return int64(w.broker.settings.Limits.MaxQueueSize)
	}
	return int64(w.broker.settings.Limits.MaxCleanQueueSize)
}

func (c *client) hasRoomFor(w *Worker, m *message.Message) bool {
	if c.ghost != nil {
		queued := c.sharing.queuedBytes.Load()
		return queued == 0 || queued+m.Size() <= c.queueLimit(w)
	}
	defer c.guard().Unlock()
	return c.Queue.Len() == 0 || c.Queue.Bytes()+m.Size() <= c.queueLimit(w)
}

// overfull reports whether the oldest message must go. The newest never does.
func (c *client) overfull(w *Worker) bool {
	return c.Queue.Bytes() > c.queueLimit(w) && c.Queue.Len() > 1 &&
		w.broker.settings.Limits.Overflow == config.OverflowDropOldest
}
