package peering

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/access/agreement"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/directory"
	"github.com/heirmq/heirmq/internal/cluster/routes"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

const readBufferBytes = 256 << 10

// A reader takes the frames of one connection.
type reader struct {
	*worker
	conn  *Conn
	frame wire.Frame

	// What the last envelope said.
	kind  wire.Kind
	stamp wire.Stamp
	to    wire.Recipients

	publisher string
	copies    copies
	// acknowledge is the position of the last durable frame that is not acknowledged yet, or 0.
	acknowledge uint64

	// routes has a hash of each filter that the peer has a route for, and routeBytes is their memory here.
	routes     map[uint64]struct{}
	routeBytes int64
}

var routeSeed = maphash.MakeSeed()

// countRoutes holds the peer's routes against this node's max-memory.
func (r *reader) countRoutes(changes routes.Changes) {
	var bytes int64
	for filter, demands := range changes {
		hash := maphash.String(routeSeed, filter)
		switch _, known := r.routes[hash]; {
		case !known && demands != 0:
			r.routes[hash] = struct{}{}
			bytes += routing.TreeBytes(filter)
		case known && demands == 0:
			delete(r.routes, hash)
			bytes -= routing.TreeBytes(filter)
		}
	}
	r.routeBytes += bytes
	r.p.broker.CountRouteBytes(bytes)
}

func (p *Peering) readFrom(x *Conn) {
	r := reader{worker: workerOf(p.broker.NewWorker()), conn: x, routes: make(map[uint64]struct{})}
	buffer := make([]byte, 0, readBufferBytes)
	for {
		count, err := x.stream.Read(buffer[len(buffer):cap(buffer)])
		if err != nil {
			if !errors.Is(err, io.EOF) { // only that says that the other is down
				p.expel(x.member, err)
			}
			break
		}
		buffer = buffer[:len(buffer)+count]
		used, needed, err := r.receive(buffer)
		r.rest()
		if err != nil {
			p.expel(x.member, err)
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
	p.broker.CountRouteBytes(-r.routeBytes)
	if p.ctx.Err() == nil {
		p.exclusively(func(w *worker) { w.disconnect(x) })
	}
}

// receive handles the whole frames at the start of data, and says how long the next is.
func (r *reader) receive(data []byte) (used, needed int, err error) {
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
			// Only this goroutine changes it, and only one connection reads for a peer at a time.
			if r.acknowledge = f.Position; f.Position <= r.conn.peer.queue.Outbound.Received {
				continue
			}
		}
		if err := r.handle(); errors.Is(err, errAbandoned) {
			return used, 0, nil
		} else if err != nil {
			return used, 0, fmt.Errorf("frame of kind %d: %w", r.kind, err)
		}
		if r.Spent() {
			r.rest()
		}
	}
}

func (r *reader) open(envelope []byte) (err error) {
	var rest []byte
	var isMessage bool
	r.kind = wire.Kind(envelope[0])
	r.fanOut.forget()
	if r.stamp, rest, isMessage, err = wire.OpenEnvelope(envelope); isMessage {
		err = r.to.Decode(rest)
	}
	return err
}

// takeTurn keeps a durable frame waiting while this node is joining and another
// may still send an earlier one. It reports whether the connection is still wanted.
func (r *reader) takeTurn() bool {
	m := &r.p.merge
	r.p.broker.SkipSeq(r.frame.Order)
	if m.admits(r.conn, r.frame.Order) {
		return true
	}
	r.rest()
	return m.await(r.conn)
}

// rest acknowledges, lets go of the state lock, writes, and waits for a disk that has fallen
// behind, or for memory. The peer then slows its own publishers.
func (r *reader) rest() {
	commits := r.p.broker.Commits()
	var stored <-chan struct{}
	if r.acknowledge != 0 {
		r.Lock(broker.Shared)
		r.conn.hold(r.worker)
		r.conn.say(r.worker, wire.KindStored, strconv.AppendUint(nil, r.acknowledge, 10))
		r.acknowledge = 0
	}
	if commits.Congested() {
		r.Lock(broker.Shared)
		stored = r.NextCommit()
	}
	r.Unlock()
	for r.Flush() {
		continue
	}
	_ = commits.Await(r.conn.ctx, stored) // If either has ended, so has the stream.
	_ = r.p.broker.Memory().Await(r.conn.ctx, 0)
}

// handle acts on a frame. A durable one's position is noted under the same hold
// of the state lock, and so is stored with its effects.
func (r *reader) handle() (err error) {
	w, x, f := r.worker, r.conn, &r.frame
	switch r.kind {
	case wire.KindMessage, wire.KindRetained:
		r.Lock(broker.Shared)
		r.deliverFrame()
	case wire.KindStored:
		err = on(r, broker.Shared, func(position uint64) { x.peer.queue.acknowledge(w, position) })
	case wire.KindHello:
		err = on(r, broker.Exclusive, func(hello wire.Hello) { w.onHello(x, hello) })
	case wire.KindSessions:
		var told wire.Announcement
		if told, err = wire.DecodeAnnouncement(f.Message.Payload); err == nil {
			r.countRoutes(told.Routes)
			r.Lock(broker.Exclusive)
			w.onAnnouncement(x, &told)
		}
	case wire.KindRosterEnd:
		err = on(r, broker.Exclusive, func(told wire.Routing) { x.onRosterEnd(w, told) })
	case wire.KindQuestion:
		err = on(r, broker.Exclusive, func(q directory.Question) { w.onQuestion(x, q) })
	case wire.KindAnswer:
		err = on(r, broker.Exclusive, func(a directory.Answer) { w.onAnswer(x, a) })
	case wire.KindAfter:
		err = r.onAfter()
	case wire.KindAskRoster:
		err = on(r, broker.Exclusive, func(roster wire.ShardRoster) { w.onAskRoster(x, roster) })
	case wire.KindRoster:
		err = on(r, broker.Exclusive, w.onRoster)
	case wire.KindRows:
		r.Unlock()
		if err = w.onRows(f.Message.Payload); err == nil {
			x.peer.learnedIn = w.p.broker.Commits().Open()
		}
	case wire.KindCaughtUp:
		err = on(r, broker.Exclusive, func(hello wire.Hello) { w.onCaughtUp(x, hello) })
	case wire.KindCountMe:
		r.Lock(broker.Exclusive)
		x.counted = true
		w.reviewStubs(x)
		w.advance()
	case wire.KindPing:
		err = on(r, broker.Exclusive, func(ping wire.Ping) { w.onPing(x, ping) })
	case wire.KindPong:
		err = on(r, broker.Exclusive, func(pong wire.Pong) { w.onPong(x, pong) })
	case wire.KindOrder:
		err = on(r, broker.Shared, func(o wire.Order) {
			w.p.broker.SkipSeq(o.Order)
			w.p.merge.admits(x, o.Order)
		})
	case wire.KindEvict:
		err = on(r, broker.Exclusive, func(evict wire.Evict) { w.onEvict(x.peer, evict) })
	case wire.KindCovers:
		err = on(r, broker.Exclusive, w.onCovers)
	case wire.KindNews:
		err = on(r, broker.Exclusive, w.Hear)
	case wire.KindAccess:
		err = on(r, broker.Exclusive, func(report agreement.Report) { w.onAccess(x, report) })
	case wire.KindHandover:
		err = on(r, broker.Exclusive, func(h *wire.Handover) { x.peer.adopt(w, h) })
	case wire.KindRerouted:
		err = on(r, broker.Exclusive, w.onRerouted)
	case wire.KindPassedOn:
		err = on(r, broker.Exclusive, w.onPassedOn)
	case wire.KindMarker:
		err = r.onSnapshotFrame(w.p.onMarker)
	case wire.KindSnapshotEnd:
		err = r.onSnapshotFrame(w.p.onSnapshotEnd)
	case wire.KindCall, wire.KindReply:
		r.Unlock()
		err = w.p.onCall(x, r.kind, f.Message.Payload)
	default:
		err = wire.ErrMalformed
	}
	if q := x.peer.queue; err == nil && f.Position != 0 {
		defer q.Guard().Unlock()
		q.Outbound.Received = f.Position
		q.TouchRecord(w.Worker)
	}
	return err
}

// on decodes a frame's payload, and handles it under the state lock.
func on[Body any](r *reader, mode broker.LockMode, handle func(Body)) error {
	var body Body
	if err := json.Unmarshal(r.frame.Message.Payload, &body); err != nil {
		return err
	}
	r.Lock(mode)
	handle(body)
	return nil
}

// deliverFrame gives a message to the sessions that its publisher's node has chosen, or left to this one.
func (r *reader) deliverFrame() {
	r.Begin(&r.frame.Message, len(r.to.Addresses))
	m := r.Dispatching()
	m.Publisher = r.publisherNamed(m.Publisher)
	r.arrived++
	r.keepOnce()
	r.deliver(r.p.broker.Shard(), &r.to, r.kind == wire.KindRetained && r.retainStamped(r.stamp))
}

// deliver acts on the recipients of a message that was sent to a shard. Retained says that it has just been retained here.
func (w *worker) deliver(shard uint32, to *wire.Recipients, retained bool) {
	if to.FanOut.Reach != 0 {
		w.deliverAddresses(w.findPlain(shard, to, retained))
	}
	w.deliverAddresses(to.Addresses)
	w.Ship(false)
}

func (w *worker) deliverAddresses(addresses []wire.Address) {
	p := w.p
	for i := range addresses {
		a := &addresses[i]
		if s := p.stubs[a.Session]; s != nil {
			s.arrive(w, a)
		} else if l := p.locals[a.Session.Base()]; l != nil {
			l.arrive(w, a)
		} else if r := p.remotes[a.Session.Base()]; r != nil && r.SessionID.Moves > a.Session.Moves {
			r.Address(w.Worker, &a.Entry) // it left while the sender was down
		} else if !w.ChooseAgain(&a.Entry) {
			w.Lose(session.DropSessionEnded, 1)
		}
	}
}

// publisherNamed returns text of its own for a borrowed client id, without
// allocating for a run of messages from one publisher.
func (r *reader) publisherNamed(id string) string {
	if id != r.publisher {
		r.publisher = strings.Clone(id)
	}
	return r.publisher
}
