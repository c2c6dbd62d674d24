package broker

import (
	"slices"
	"unsafe"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	// maxLinkFlights bounds the durable frames that another node has yet to store.
	maxLinkFlights = 8192
	// A link with more than congestedBytes queued stops its publishers, until it
	// is down to roomyLinkBytes.
	roomyLinkBytes = 1 << 20
	// maxTransientBytes bounds the QoS 0 of those who cannot be stopped.
	maxTransientBytes = 8 * congestedBytes
	// maxEnvelopeBytes is where a list of addresses goes on in another frame.
	maxEnvelopeBytes = 64 << 10
)

// A parcel is the envelope that a worker is filling for one link, for the
// message that it is dispatching.
type parcel struct {
	link      *peerLink
	envelope  []byte
	addresses int
	durable   bool
}

func (w *Worker) parcelFor(l *peerLink) *parcel {
	for i := range w.parcels {
		if w.parcels[i].link == l {
			return &w.parcels[i]
		}
	}
	w.parcels = slices.Grow(w.parcels, 1)[:len(w.parcels)+1]
	p := &w.parcels[len(w.parcels)-1]
	p.reset(l)
	return p
}

func (p *parcel) reset(l *peerLink) {
	*p = parcel{link: l, envelope: append(p.envelope[:0], byte(wire.KindMessage))}
}

// address has the message being dispatched go to a session on another node.
func (w *Worker) address(c *client, entry *session.Entry) {
	if remnant := c.ghost.remnant; remnant != nil {
		defer remnant.guard().Unlock()
		w.deliverEntry(remnant, entry, auth.Allow) // its new node asks the ACL
		return
	}
	p := w.parcelFor(c.ghost.link)
	p.envelope = wire.AppendAddress(p.envelope, c.SessionID, entry, false)
	p.addresses++
	if entry.QoS > 0 {
		p.durable = true
		c.ghost.expect(c, entry, &w.outgoing.borrowed)
	}
	if len(p.envelope) >= maxEnvelopeBytes {
		w.ship(p)
		p.reset(p.link)
	}
}

// shipParcels sends one copy of the message being dispatched to each node that is to have it.
func (w *Worker) shipParcels() {
	for i := range w.parcels {
		w.ship(&w.parcels[i])
		w.parcels[i].link = nil
	}
	w.parcels = w.parcels[:0]
}

func (w *Worker) ship(p *parcel) {
	l, out := p.link, &w.outgoing
	l.queue.mu.Lock()
	defer l.queue.mu.Unlock()
	switch {
	case p.durable:
		w.willStore(w.keep())
		w.broker.journal.unsavedBytes.Add(int64(len(p.envelope)))
	case wire.Kind(p.envelope[0]) == wire.KindRetained:
	case p.addresses == 0:
		return
	case l.wire == nil || !l.wire.counted:
		w.lose(session.DropOffline, p.addresses)
		return
	case l.queue.Queue.TransientBytes() > maxTransientBytes:
		w.lose(session.DropSlow, p.addresses)
		return
	}
	w.postGuarded(l, p.envelope, &out.borrowed, p.durable)
	out.crowded = out.crowded || l.congested
	w.counts.forwarded++
}

// lose counts messages that are dropped on their way to a session's node.
func (w *Worker) lose(reason session.DropReason, count int) {
	w.counts.dropped[reason] += uint64(count)
	w.counts.anyDropped = true
}

// countAddresses says for how many sessions an entry of a link's queue is.
func countAddresses(entry *session.Entry) int { return len(addressesOf(entry)) }

func addressesOf(entry *session.Entry) (addresses []wire.Address) {
	if _, rest, isMessage, _ := wire.OpenEnvelope(envelopeOf(entry)); isMessage {
		addresses, _ = wire.DecodeAddresses(nil, rest) // This node wrote it.
	}
	return addresses
}

// envelopeOf lends the envelope of an entry of a link's queue.
func envelopeOf(entry *session.Entry) []byte {
	return unsafe.Slice(unsafe.StringData(entry.Via.Envelope), len(entry.Via.Envelope))
}

// forward sends a message that has been kept to one session on another node.
func (w *Worker) forward(l *peerLink, seat session.ID, entry *session.Entry, earlier bool) {
	if entry.QoS == 0 && l.wire == nil {
		w.lose(session.DropOffline, 1)
		return
	}
	w.envelope = wire.AppendAddress(append(w.envelope[:0], byte(wire.KindMessage)), seat, entry, earlier)
	w.post(l, w.envelope, entry.Message, entry.QoS > 0)
	w.counts.forwarded++
}

// tell sends a node something behind all that is queued for it, if it is up.
func tell[Body any](w *Worker, l *peerLink, kind wire.Kind, body Body) {
	if l.wire != nil {
		w.post(l, []byte{byte(kind)}, &message.Message{Payload: mustJSON(body)}, false)
	}
}

// promise is tell for what must arrive once, whoever dies meanwhile.
func promise[Body any](w *Worker, l *peerLink, kind wire.Kind, body Body) {
	w.post(l, []byte{byte(kind)}, &message.Message{ID: w.broker.nextID(), Payload: mustJSON(body)}, true)
}

func (w *Worker) post(l *peerLink, envelope []byte, m *message.Message, durable bool) {
	l.queue.mu.Lock()
	defer l.queue.mu.Unlock()
	w.postGuarded(l, envelope, m, durable)
}

func (w *Worker) postGuarded(l *peerLink, envelope []byte, m *message.Message, durable bool) {
	q, x := l.queue, l.wire
	if x != nil && (durable || m.Topic != "") {
		x.news++
	}
	if _, unsent := q.Window.Cursor(); !durable && x.open && unsent == nil && q.Queue.Empty() && x.hasRoom() {
		x.write(w, 0, envelope, m)
		return
	}
	if m == &w.outgoing.borrowed {
		m = w.keep()
	}
	if l.lastVia == nil || l.lastVia.Envelope != string(envelope) {
		l.lastVia = &session.Via{Envelope: string(envelope)}
	}
	entry := session.Entry{Message: m, Via: l.lastVia}
	if durable {
		entry.QoS = 1
		w.touch(q)
	}
	q.Queue.Push(entry)
	w.wake(q)
}

// pumpLink moves frames from a link's guarded queue to its wire. A durable one
// leaves only once it is stored, so its position never stands for another.
func (w *Worker) pumpLink(l *peerLink) {
	q, x := l.queue, l.wire
	for held := false; x != nil && x.open && x.hasRoom(); {
		var entry session.Entry
		if _, unsent := q.Window.Cursor(); unsent != nil {
			entry = unsent.Entry
			q.Window.Advance()
		} else {
			next, _ := q.Queue.Peek()
			if w.fetch(q, false); next == nil || next.QoS > 0 && (q.Window.Len() >= maxLinkFlights || q.Window.Bytes() >= maxWindowBytes) {
				break
			}
			if entry = w.take(q); entry.QoS > 0 {
				q.Window.Add(entry, nil)
			}
		}
		var position uint64
		if entry.QoS > 0 {
			if position = entry.Seq + 1; !held {
				x.hold(w)
				held = true
			}
		}
		x.write(w, position, envelopeOf(&entry), entry.Message)
	}
	w.gaugeLink(l)
}

// stored lets go of the durable frames that the other node has acknowledged.
func (w *Worker) stored(l *peerLink, position uint64) {
	q := l.queue
	defer q.guard().Unlock()
	for q.Window.Len() > 0 && q.Window.Flights()[0].Seq < position {
		q.Window.Remove(0)
	}
	w.touch(q)
	w.wake(q)
}
