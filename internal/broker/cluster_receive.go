package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	readBufferBytes = 256 << 10
	// crossingTime is how long a message may have been expired and still be sent
	// at once, as it would have been on its publisher's node.
	crossingTime = time.Second
)

// A reception is the state of a wire's reader.
type reception struct {
	*Worker
	wire  *peerConn
	frame wire.Frame

	// What the last envelope said.
	kind      wire.Kind
	stamp     wire.Stamp
	addresses []wire.Address

	publisher string
	// acknowledge is the position of the last durable frame since it was last zero.
	acknowledge uint64
}

func (b *Broker) readWire(x *peerConn) {
	r := reception{Worker: b.NewWorker(), wire: x}
	buffer := make([]byte, 0, readBufferBytes)
	for {
		count, err := x.pipe.Read(buffer[len(buffer):cap(buffer)])
		if err != nil {
			if !errors.Is(err, io.EOF) { // only that says that the other is down
				b.cluster.expel(x.member, err)
			}
			break
		}
		buffer = buffer[:len(buffer)+count]
		used, needed, err := r.receive(buffer)
		r.rest()
		if err != nil {
			b.cluster.expel(x.member, err)
			break
		}
		rest := buffer[used:]
		if size := max(needed, readBufferBytes); size > cap(buffer) || size < cap(buffer)/2 {
			buffer = make([]byte, 0, size)
		} else if used == 0 {
			continue
		}
		buffer = append(buffer[:0], rest...)
	}
	x.cancel()
	if b.cluster.ctx.Err() == nil {
		b.exclusively(func(w *Worker) { w.cutWire(x) })
	}
}

// receive handles the whole frames at the start of data, and says how long the next is.
func (r *reception) receive(data []byte) (used, needed int, err error) {
	for f := &r.frame; ; used += needed {
		if needed, err = f.Decode(data[used:]); err != nil || needed > len(data)-used {
			return used, needed, err
		}
		if len(f.Envelope) > 0 {
			if err := r.open(f.Envelope); err != nil {
				return used, 0, err
			}
		}
		if f.Position != 0 {
			if !r.takeTurn() {
				return used, 0, nil
			}
			// Only this goroutine changes it, and only one wire reads for a link at a time.
			if r.acknowledge = f.Position; f.Position <= r.wire.link.queue.Outbound.Received {
				continue
			}
		}
		if err := r.handle(); err != nil {
			return used, 0, fmt.Errorf("frame of kind %d: %w", r.kind, err)
		}
		if r.pressing || r.deliveries > deliveriesAtOnce {
			r.rest()
		}
	}
}

func (r *reception) open(envelope []byte) (err error) {
	var rest []byte
	var isMessage bool
	r.kind, r.addresses = wire.Kind(envelope[0]), emptied(r.addresses)
	if r.stamp, rest, isMessage, err = wire.OpenEnvelope(envelope); isMessage {
		r.addresses, err = wire.DecodeAddresses(r.addresses, rest)
	}
	return err
}

// takeTurn keeps a durable frame waiting while this node is joining and another
// may still send an earlier one. It reports whether the wire is still wanted.
func (r *reception) takeTurn() bool {
	m := &r.broker.cluster.merge
	raise(&r.broker.lastSeq, r.frame.Order)
	if m.admits(r.wire, r.frame.Order) {
		return true
	}
	r.rest()
	return m.await(r.wire)
}

// rest acknowledges, lets go of the state lock, writes, and waits for a disk that has fallen behind.
func (r *reception) rest() {
	j := &r.broker.journal
	var stored <-chan struct{}
	if r.acknowledge != 0 {
		r.acquire(shared)
		r.wire.hold(r.Worker)
		r.wire.say(r.Worker, wire.KindStored, strconv.AppendUint(nil, r.acknowledge, 10))
		r.acknowledge = 0
	}
	if j.congested() {
		r.acquire(shared)
		stored = r.nextCommit()
	}
	r.release()
	for r.Flush() {
		continue
	}
	_ = j.await(r.wire.ctx, stored) // If either has ended, so has the pipe.
}

// handle acts on a frame. A durable one's position is noted under the same hold
// of the state lock, and so is stored with its effects.
func (r *reception) handle() (err error) {
	w, x, f := r.Worker, r.wire, &r.frame
	switch r.kind {
	case wire.KindMessage, wire.KindRetained:
		r.acquire(shared)
		r.deliverFrame()
	case wire.KindStored:
		err = on(r, shared, func(position uint64) { w.stored(x.link, position) })
	case wire.KindHello:
		err = on(r, exclusive, func(hello wire.Hello) { w.onHello(x, hello) })
	case wire.KindSessions:
		err = on(r, exclusive, func(updates []wire.Update) {
			for i := range updates {
				w.learn(x.link, &updates[i])
			}
		})
	case wire.KindRosterEnd:
		r.acquire(exclusive)
		w.onRosterEnd(x)
	case wire.KindRows:
		r.release()
		err = w.onRows(f.Message.Payload)
	case wire.KindCaughtUp:
		err = on(r, exclusive, func(hello wire.Hello) { w.onCaughtUp(x, hello) })
	case wire.KindCountMe:
		r.acquire(exclusive)
		x.counted = true
		w.advance()
	case wire.KindPing:
		err = on(r, exclusive, func(ping wire.Ping) { w.onPing(x, ping) })
	case wire.KindPong:
		err = on(r, exclusive, func(pong wire.Pong) { w.onPong(x, pong) })
	case wire.KindOrder:
		err = on(r, shared, func(o wire.Order) {
			raise(&w.broker.lastSeq, o.Order)
			w.broker.cluster.merge.admits(x, o.Order)
		})
	case wire.KindEvict:
		err = on(r, exclusive, func(evict wire.Evict) { w.onEvict(x.link, evict) })
	case wire.KindCovers:
		err = on(r, exclusive, w.onCovers)
	case wire.KindHandover:
		err = on(r, exclusive, func(h *wire.Handover) { w.adopt(x.link, h) })
	case wire.KindRerouted:
		err = on(r, exclusive, w.onRerouted)
	case wire.KindPassedOn:
		err = on(r, exclusive, w.onPassedOn)
	case wire.KindCall, wire.KindReply:
		r.release()
		err = w.broker.onCall(x, r.kind, f.Message.Payload)
	default:
		err = wire.ErrMalformed
	}
	if q := x.link.queue; err == nil && f.Position != 0 {
		q.mu.Lock()
		q.Outbound.Received, q.recordChanged = f.Position, true
		w.touch(q)
		q.mu.Unlock()
	}
	return err
}

// on decodes a frame's payload, and handles it under the state lock.
func on[Body any](r *reception, mode lockMode, handle func(Body)) error {
	var body Body
	if err := json.Unmarshal(r.frame.Message.Payload, &body); err != nil {
		return err
	}
	r.acquire(mode)
	handle(body)
	return nil
}

// deliverFrame gives a message to the sessions that its publisher's node has chosen.
func (r *reception) deliverFrame() {
	w := r.Worker
	out := w.prepare()
	out.borrowed = r.frame.Message
	m := &out.borrowed
	m.Publisher = r.publisherNamed(m.Publisher)
	if r.kind == wire.KindRetained {
		w.retainStamped(r.stamp)
	}
	w.counts.arrived++
	w.deliverAddresses(r.addresses)
}

func (w *Worker) deliverAddresses(addresses []wire.Address) {
	out := &w.outgoing
	m := &out.borrowed
	w.deliveries += len(addresses)
	for i := range addresses {
		a := &addresses[i]
		switch c := w.broker.cluster.seated(a.Session); {
		case c == nil || c.ghost != nil && c.SessionID.Moves <= a.Session.Moves:
			if !w.chooseAgain(&a.Entry) {
				w.lose(session.DropSessionEnded, 1)
			}
		case c.ghost != nil: // it left while the sender was down
			w.address(c, &a.Entry)
		default:
			w.deliverAddressed(c, a, m)
		}
	}
	w.shipParcels()
	out.kept = nil
}

// chooseAgain gives the message being dispatched to another member of its group,
// if it has one, since the session that it was for has ended on its way.
func (w *Worker) chooseAgain(entry *session.Entry) (given bool) {
	if !entry.Shared() {
		return false
	}
	b, m := w.broker, &w.outgoing.borrowed
	g := b.index.groups[entry.Via.Share]
	if g == nil {
		return false
	}
	p, _ := g.poolFor(b.tags.row(m.Publisher).set(), nil)
	to := p.next(m)
	if to == nil {
		return false
	}
	to.client.sharing.comingBytes.Add(m.Size())
	w.willStore(w.keep())
	w.shares = append(w.shares, share{entry: session.Entry{Message: w.keep(), Redelivered: entry.Redelivered}, to: to.target(m.Topic)})
	return true
}

func (w *Worker) deliverAddressed(c *client, a *wire.Address, m *message.Message) {
	defer c.guard().Unlock()
	entry := a.Entry
	if entry.QoS > 0 && (entry.Shared() || c.conn == nil && w.broker.rejects()) {
		c.resident.fed = true
		w.gauge(c)
	}
	switch {
	case m.Expires != 0 && m.Expires.Add(crossingTime).Passed(w.now):
		w.drop(c, session.DropExpired, 1)
	case a.Earlier && (c.SessionID == a.Session && c.Queue.Gated() || entry.Redelivered && entry.QoS > 0):
		entry.Message = w.keep()
		c.Queue.PushEarlier(&c.resident.inlet, entry)
		if w.wake(c); entry.QoS > 0 {
			w.touch(c)
			w.willStore(entry.Message)
		}
	default:
		w.deliverEntry(c, &entry, c.rights.Check(auth.Read, m.Topic))
		if entry.Shared() && !c.consumed() && !c.sweeping { // the sender may not know that it has left
			w.startSweep(c)
		}
	}
}

// publisherNamed returns text of its own for a borrowed client id, without
// allocating for a run of messages from one publisher.
func (r *reception) publisherNamed(id string) string {
	if id != r.publisher {
		r.publisher = strings.Clone(id)
	}
	return r.publisher
}
