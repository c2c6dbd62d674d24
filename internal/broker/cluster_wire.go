package broker

import (
	"bytes"
	"context"
	"math"
	"net"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// wireFullBytes is where frames stop going into a wire's outbox, and wait in its link's queue.
const wireFullBytes = 1 << 20

// A peerConn is a link's connection to one incarnation of its shard. It has three
// goroutines: one reads, one writes, and one brings the other node up to date.
type peerConn struct {
	link   *peerLink
	member cluster.Member
	pipe   cluster.Stream
	ctx    context.Context
	cancel context.CancelFunc
	// abroad is set if the other node runs in another group.
	abroad bool

	out outbox
	// envelope is that of the last frame, under the outbox's lock.
	envelope []byte
	// If abroad, length counts all that has gone into the outbox, and bodies are the
	// messages of which the pipe has yet to be told. They are under that lock too.
	length       uint64
	bodies       []cluster.Body
	written, fed chan struct{}
	hellos       chan wire.Hello

	// Changed only under the exclusive state lock.
	open     bool // the roster is out, so the queue may follow
	caughtUp bool // all that the other had for this node has come
	counted  bool // the other has all that this node had for it, and fences wait for it
	pings    map[uint64]ping
	// news counts what has been sent that others may act on, also under the
	// queue's guard, and known how much of that is known to have arrived.
	news, known uint64
}

func (w *Worker) openWire(l *peerLink) {
	b, p := w.broker, w.broker.cluster
	if p.ctx.Err() != nil {
		return
	}
	x := &peerConn{
		link: l, member: l.member, pipe: p.node.StreamTo(l.member), pings: make(map[uint64]ping), news: 1,
		abroad:  l.member.Site() != p.node.View().Self.Site(),
		written: make(chan struct{}, 1), fed: make(chan struct{}, 1), hellos: make(chan wire.Hello, 1),
	}
	x.ctx, x.cancel = context.WithCancel(p.ctx)
	context.AfterFunc(x.ctx, func() { _ = x.pipe.Close() })
	l.wire, l.wired = x, l.member.Incarnation
	p.merge.add(x)
	b.timers.advance(&p.timer, w.now)
	w.greet(x)
	b.running.Go(func() { b.readWire(x) })
	b.running.Go(func() { b.writeWire(x) })
	b.running.Go(func() { b.catchUp(x) })
}

// hasRoom reports whether more may go into the outbox, and if not has the queue
// woken when it may.
func (x *peerConn) hasRoom() bool {
	x.out.mu.Lock()
	defer x.out.mu.Unlock()
	x.out.hungry = x.out.hungry || x.out.size >= wireFullBytes
	return x.out.size < wireFullBytes
}

// hold keeps back all further frames until everything done so far is stored.
func (x *peerConn) hold(w *Worker) {
	if j := &w.broker.journal; j.store != nil {
		x.out.mu.Lock()
		x.out.after = j.open
		x.out.mu.Unlock()
		w.commitNow = true
	}
}

// write adds a frame to the outbox.
func (x *peerConn) write(w *Worker, position uint64, envelope []byte, m *message.Message) {
	o := &x.out
	o.mu.Lock()
	if bytes.Equal(envelope, x.envelope) {
		envelope = nil
	} else {
		x.envelope = append(x.envelope[:0], envelope...)
	}
	w.head = wire.AppendHead(w.head[:0], position, envelope, m)
	if o.add(w.head); len(m.Payload) >= sharedPayloadBytes && m != &w.outgoing.borrowed {
		o.addShared(m.Payload)
	} else if len(m.Payload) > 0 {
		o.add(m.Payload)
	}
	if x.abroad {
		x.length += uint64(len(w.head) + len(m.Payload))
		if _, _, isMessage, _ := wire.OpenEnvelope(x.envelope); isMessage {
			size := wire.BodyBytes(m)
			x.bodies = append(x.bodies, cluster.Body{Start: x.length - uint64(size), Size: size})
		}
	}
	w.pressing = w.pressing || o.size >= wireFullBytes/2
	o.mu.Unlock()
	if cap(w.head) > largeChunkBytes {
		w.head = nil
	}
	if !slices.Contains(w.wires, x) {
		w.wires = append(w.wires, x)
	}
}

// say sends a frame ahead of the link's queue.
func (x *peerConn) say(w *Worker, kind wire.Kind, payload []byte) {
	x.write(w, 0, []byte{byte(kind)}, &message.Message{Payload: payload})
}

func (b *Broker) writeWire(x *peerConn) {
	o := &x.out
	var vector [][]byte
	var joined []byte
	var bodies []cluster.Body
	for {
		var size int
		o.mu.Lock()
		vector, size = o.sendable(emptied(vector), b.journal.committed.Load(), MaxVector, math.MaxInt)
		bodies, x.bodies = x.bodies, bodies[:0]
		o.mu.Unlock()
		if len(bodies) > 0 {
			x.pipe.Mark(bodies)
		}
		if size == 0 {
			select {
			case <-x.written:
				continue
			case <-x.ctx.Done():
				return
			}
		}
		parts := net.Buffers(vector)
		if len(vector) > 1 && size <= 2*wireFullBytes { // one write becomes one Redis command
			joined = joined[:0]
			for _, part := range vector {
				joined = append(joined, part...)
			}
			parts = net.Buffers{joined}
		}
		if _, err := parts.WriteTo(x.pipe); err != nil {
			return // the reader will come to the end too
		}

		o.mu.Lock()
		o.advance(size)
		fed := o.hungry && o.size < wireFullBytes
		o.hungry = o.hungry && !fed
		o.mu.Unlock()
		if fed {
			signal(x.fed)
			b.sharing(func(w *Worker) { w.serve(x.link.queue) })
		}
	}
}
