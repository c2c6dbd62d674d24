package broker

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/broker/session"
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
	sentPlain int       // how many receivers have got one of those
	// stored is set once the message has gone anywhere that the store keeps.
	stored bool
	// crowded is set once it has gone to a node that is behind in taking messages.
	crowded bool
	origin  origin
	// addressed counts the sessions of a message that was routed elsewhere, and is otherwise negative.
	addressed int
}

// An origin is where a message comes from, as far as that decides where it goes.
type origin byte

const (
	fromClient origin = iota
	fromMirror        // a Redis channel, to which it does not go back
	fromNode          // it is about this node, and stays here
)

func (w *Worker) prepare() *outgoing {
	out := &w.outgoing
	out.kept, out.sentPlain, out.stored, out.crowded, out.origin = nil, 0, false, false, fromClient
	out.plain[0], out.plain[1], out.addressed = out.plain[0][:0], out.plain[1][:0], -1
	return out
}

func (o *outgoing) plainFor(version packet.Version) *[]byte {
	if version == packet.V5 {
		return &o.plain[1]
	}
	return &o.plain[0]
}

// Begin makes a message that is routed elsewhere the one being dispatched, for some
// sessions. Its memory is borrowed until the next Begin, or until the lock is released.
func (w *Worker) Begin(m *message.Message, sessions int) {
	out := w.prepare()
	out.borrowed, out.addressed = *m, 0
	w.CountDeliveries(sessions)
}

// CountDeliveries adds to the sessions of the last Begin.
func (w *Worker) CountDeliveries(sessions int) {
	out := &w.outgoing
	w.deliveries, out.addressed = w.deliveries+sessions, out.addressed+sessions
	if out.addressed > 1 && out.kept != nil && !out.kept.Shared { // it has been retained, before they were known
		out.kept = nil
	}
}

// Dispatching returns the message being dispatched. It is borrowed.
func (w *Worker) Dispatching() *message.Message { return &w.outgoing.borrowed }

// Crowd notes that the message has gone to a node that is behind, so its publisher should wait.
func (w *Worker) Crowd() { w.outgoing.crowded = true }

// Spent reports whether the worker should Flush before it dispatches more.
func (w *Worker) Spent() bool { return w.pressing || w.deliveries > deliveriesAtOnce }

// Keep returns a copy of the message being dispatched that may be kept. All get the same one.
func (w *Worker) Keep() *message.Message {
	out := &w.outgoing
	if out.kept == nil {
		out.kept = out.borrowed.Keep(w.broker.NextID())
		w.Grow(memory.MessageBytes(out.kept))
		if out.kept.Shared = w.storedBySeveral(); out.addressed < 0 || out.kept.QoS == 0 {
			out.kept.Time = w.now
		}
	}
	return out.kept
}

// KeepShared has Keep give a copy with an id that other copies of the same message have too.
func (w *Worker) KeepShared(id message.ID) {
	kept := w.outgoing.borrowed.Keep(id)
	kept.Shared, w.outgoing.kept = true, kept
	w.Grow(memory.MessageBytes(kept))
}

// storedBySeveral guesses whether more than one queue will store the message being dispatched.
func (w *Worker) storedBySeveral() bool {
	out, r := &w.outgoing, &w.route
	switch {
	case out.borrowed.QoS == 0 || w.broker.store == nil:
		return false
	case out.addressed >= 0:
		return out.addressed > 1
	}
	queues := len(r.Pools)
	for i := 0; queues < 2 && len(r.Targets)+len(r.Pools) > 1 && i < len(r.Targets); i++ {
		if t := &r.Targets[i]; t.QoS > 0 && t.Client.local != nil && t.Client.local.durable {
			queues++
		}
	}
	return queues > 1
}

// dispatch takes w.outgoing wherever w.route leads.
func (w *Worker) dispatch() {
	m := &w.outgoing.borrowed
	if w.route.Tagged && m.Publisher != "" {
		w.countTagged()
	}
	if m.Retain {
		w.retain()
	}
	r := &w.route
	for i := range r.Pools {
		if s := r.Pools[i].Next(m); s != nil {
			w.members = append(w.members, s.Target(m.Topic))
		}
	}
	w.deliveries += len(r.Targets) + len(w.members)
	for i := range r.Targets {
		if t := &r.Targets[i]; len(w.members) == 0 || !t.SupersededIn(w.members) {
			w.deliver(t)
		}
	}
	for i := range w.members {
		if t := &w.members[i]; !t.SupersededIn(r.Targets) && !t.SupersededIn(w.members) {
			w.deliver(t)
		}
	}
	w.members = emptied(w.members)
	if w.cluster != nil {
		if w.outgoing.origin != fromNode {
			w.cluster.FanOut()
		}
		w.cluster.Ship(w.outgoing.origin == fromClient)
	}
	w.outgoing.kept = nil
}

func (w *Worker) deliver(t *target) {
	c, m := t.Client.local, &w.outgoing.borrowed
	if c == nil {
		if w.outgoing.origin != fromNode {
			w.remoteEntry = session.Entry{Via: t.Via, QoS: min(m.QoS, t.QoS), Retain: m.Retain && t.KeepRetain}
			t.Client.remote.Home.Address(w, &w.remoteEntry)
		}
		return
	}
	var entry session.Entry
	entry.Via, entry.QoS, entry.Retain = t.Via, min(m.QoS, t.QoS), m.Retain && t.KeepRetain
	mu := c.Guard()
	c.deliver(w, &entry, t.Verdict)
	mu.Unlock()
}

// deliver gives the message being dispatched to the guarded session.
func (c *Session) deliver(w *Worker, entry *session.Entry, verdict auth.Verdict) {
	m := &w.outgoing.borrowed
	if m.Retain && c.placement != nil {
		c.noteLive(m)
	}
	// One that has expired on its way from another node is for the queue to drop, and one
	// that must be alone for the queue to send.
	direct := verdict == auth.Allow && c.upToDate() && (m.Expires == 0 || m.Expires >= w.now) && !entry.Alone()
	switch {
	case verdict == auth.Deny && !c.withholds(w, entry.QoS, m.Topic):
		c.Drop(w, session.DropDenied, 1)
	case direct && entry.QoS == 0 && c.sendBorrowed(w, entry):
	case direct && entry.QoS > 0 && c.canSend(w, entry.QoS) && c.hasMemoryToSend(w, entry.QoS, m):
		entry.Message, entry.Seq = w.Keep(), c.Queue.TakeSeq()
		if c.send(w, entry); c.durable {
			w.WillStore(0)
		}
	default:
		c.Offer(w, entry)
	}
}

// WillStore notes that the message being dispatched is for the store, with some more bytes.
func (w *Worker) WillStore(extraBytes int) {
	b, m := w.broker, w.outgoing.kept
	if b.store == nil {
		return
	}
	if m == nil {
		m = &w.outgoing.borrowed
	}
	size := m.Size()
	if w.outgoing.stored {
		size = store.CopyBytes(m)
	}
	w.outgoing.stored, w.commitSoon = true, true
	if b.commits.Grow(size + int64(extraBytes)) {
		w.commitNow = true
	}
}

// upToDate reports whether a new message would be the next that the client gets.
func (c *Session) upToDate() bool {
	if c.conn == nil || c.heir != nil || len(c.Replays) > 0 || c.placement.follows() {
		return false
	}
	_, unsent := c.Window.Cursor()
	return unsent == nil && c.Queue.Empty() && c.Window.Mixing() && c.lent.awaitedUntil == 0
}

// sendBorrowed sends the message being dispatched at QoS 0, straight from the
// publisher's read buffer. It fails if the outbox is full.
func (c *Session) sendBorrowed(w *Worker, entry *session.Entry) bool {
	conn, out := c.conn, &w.outgoing
	if max(len(out.borrowed.Payload), len(out.borrowed.Properties)) >= outbox.SharedBytes || conn.numbered {
		return false
	}
	encoded := out.plainFor(conn.version)
	if len(*encoded) == 0 {
		*encoded = w.maskControls(w.publishOf(&session.Entry{Message: &out.borrowed})).Append(*encoded, conn.version)
	}
	if entry.Via != nil || entry.Retain || entry.Redelivered || conn.aliases.MaxOut > 0 || conn.trace != nil || len(*encoded) > int(conn.maxPacketSize) ||
		w.level >= memory.Holding || conn.relays {
		if !c.canSend(w, 0) {
			return false
		}
		entry.Message = &out.borrowed
		c.send(w, entry)
		return true
	}

	conn.out.Lock()
	fits := !conn.out.Full()
	if fits {
		conn.out.Add(*encoded)
		conn.added(w)
		w.counts.Send(1, len(out.borrowed.Payload))
		out.sentPlain++
	}
	conn.out.Unlock()
	return fits
}

func (s *Subscriber) hasRoomFor(w *Worker, m *message.Message) bool {
	limit, c := w.broker.settings.QueueLimit(s.stored()), s.local
	if c == nil {
		queued := s.queuedBytes.Load()
		return queued == 0 || queued+m.Size() <= limit
	}
	defer c.Guard().Unlock()
	return c.Queue.Len() == 0 || c.Queue.Bytes()+m.Size() <= limit
}
