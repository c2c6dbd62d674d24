package peering

import (
	"slices"
	"unsafe"

	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	// A peer with more than commit.CongestedBytes queued stops its publishers, until it
	// is down to shortQueueBytes.
	shortQueueBytes = 1 << 20
	// maxTransientBytes bounds the QoS 0 of those who cannot be stopped.
	maxTransientBytes = 8 * commit.CongestedBytes
	// maxEnvelopeBytes is where a list of addresses goes on in another frame.
	maxEnvelopeBytes = 64 << 10
)

// An envelope is what a worker is filling for one peer, for the
// message that it is dispatching.
type envelope struct {
	peer      *Peer
	data      []byte
	addresses int
	durable   bool
	// reach is set if the peer is to fan it out.
	reach wire.Reach
}

func (w *worker) envelopeFor(l *Peer) *envelope {
	for i := range w.envelopes {
		if w.envelopes[i].peer == l {
			return &w.envelopes[i]
		}
	}
	w.envelopes = slices.Grow(w.envelopes, 1)[:len(w.envelopes)+1]
	p := &w.envelopes[len(w.envelopes)-1]
	p.reset(l)
	return p
}

func (p *envelope) reset(l *Peer) {
	*p = envelope{peer: l, data: append(p.data[:0], byte(wire.KindMessage))}
}

func (w *worker) Ship(mirror bool) {
	for i := range w.envelopes {
		w.envelopes[i].seal()
		w.envelopes[i].ship(w)
		w.envelopes[i].peer = nil
	}
	w.envelopes = w.envelopes[:0]
	if p, m := w.p, w.Dispatching(); mirror && p.node != nil && p.Mirrors(m.Topic) {
		p.node.Mirror(m.Topic, m.Payload)
	}
}

// seal follows the last address.
func (p *envelope) seal() {
	if l := p.peer; p.reach != 0 {
		p.data = append(wire.AppendFanOut(p.data, p.reach, l.heard.Version), l.excluded...)
	}
}

func (p *envelope) ship(w *worker) {
	l := p.peer
	defer l.queue.Guard().Unlock()
	switch {
	case p.durable:
		w.Keep()
		w.WillStore(len(p.data))
	case wire.Kind(p.data[0]) == wire.KindRetained:
	case p.addresses == 0 && p.reach == 0:
		return
	case l.conn == nil || !l.conn.counted:
		w.Lose(session.DropOffline, p.addresses)
		return
	case l.queue.Queue.TransientBytes() > maxTransientBytes:
		w.Lose(session.DropSlow, p.addresses)
		return
	}
	w.postGuarded(l, p.data, w.Dispatching(), p.durable)
	if l.congested {
		w.Crowd()
	}
	w.forwarded++
}

// countAddresses says for how many sessions, at least, an entry of an outbound queue is.
func countAddresses(entry *session.Entry) int { return new(recipientsOf(entry)).Count() }

func recipientsOf(entry *session.Entry) (to wire.Recipients) {
	if _, rest, isMessage, _ := wire.OpenEnvelope(envelopeOf(entry)); isMessage {
		_ = to.Decode(rest) // This node wrote it.
	}
	return to
}

// envelopeOf lends the envelope of an entry of an outbound queue.
func envelopeOf(entry *session.Entry) []byte {
	return unsafe.Slice(unsafe.StringData(entry.Via.Envelope), len(entry.Via.Envelope))
}

// forward sends a message that has been kept to one session on another node.
func (w *worker) forward(l *Peer, id session.ID, entry *session.Entry, earlier bool) {
	if entry.QoS == 0 && l.conn == nil {
		w.Lose(session.DropOffline, 1)
		return
	}
	w.envelope = wire.AppendAddress(append(w.envelope[:0], byte(wire.KindMessage)), id, entry, earlier)
	w.post(l, w.envelope, entry.Message, entry.QoS > 0)
	w.forwarded++
}

// tell sends a node something behind all that is queued for it, if it is up.
func tell[Body any](w *worker, l *Peer, kind wire.Kind, body Body) {
	if l.conn != nil {
		w.post(l, []byte{byte(kind)}, &message.Message{Payload: mustJSON(body)}, false)
	}
}

// tellDurably is tell for what must arrive once, whoever dies meanwhile.
func tellDurably[Body any](w *worker, l *Peer, kind wire.Kind, body Body) {
	w.post(l, []byte{byte(kind)}, &message.Message{ID: w.p.broker.NextID(), Payload: mustJSON(body)}, true)
}

func (w *worker) post(l *Peer, envelope []byte, m *message.Message, durable bool) {
	defer l.queue.Guard().Unlock()
	w.postGuarded(l, envelope, m, durable)
}

func (w *worker) postGuarded(l *Peer, envelope []byte, m *message.Message, durable bool) {
	q, x := l.queue, l.conn
	if x != nil && (durable || m.Topic != "") {
		x.news++
		x.sent++
	}
	if _, unsent := q.Window.Cursor(); !durable && x.open && unsent == nil && q.Queue.Empty() && x.hasRoom() {
		x.write(w, 0, envelope, m)
		return
	}
	if m == w.Dispatching() {
		m = w.Keep()
	}
	if l.lastVia == nil || l.lastVia.Envelope != string(envelope) {
		l.lastVia = &session.Via{Envelope: string(envelope)}
	}
	entry := session.Entry{Message: m, Via: l.lastVia}
	if durable {
		entry.QoS = 1
		q.Touch(w.Worker)
	}
	q.Queue.Push(&entry)
	q.Wake(w.Worker)
}
