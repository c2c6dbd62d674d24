package peering

import (
	"bytes"
	"context"
	"math"
	"net"
	"slices"
	"sync"

	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/routes"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// connFullBytes is where frames stop going into a connection's outbox, and wait in its outbound queue.
const connFullBytes = 1 << 20

// A Conn is a peer's connection to one incarnation of its shard. It has three
// goroutines: one reads, one writes, and one brings the other node up to date.
type Conn struct {
	p      *Peering
	peer   *Peer
	member cluster.Member
	stream cluster.Stream
	ctx    context.Context
	cancel context.CancelFunc
	// otherSite is set if the other node runs in another group.
	otherSite bool

	// No other lock is taken while mu is held.
	mu  sync.Mutex
	out outbox.Outbox
	// hungry is set if the queue is to be woken when the outbox has room.
	hungry bool
	// envelope is that of the last frame, under mu.
	envelope []byte
	// If otherSite is set, length counts all that has gone into the outbox, and bodies are the
	// messages of which the stream has yet to be told. They are under that lock too.
	length       uint64
	bodies       []cluster.Body
	written, fed chan struct{}
	hellos       chan wire.Hello

	// Changed only under the exclusive state lock.
	open     bool // the roster is out, so the queue may follow
	caughtUp bool // all that the other had for this node has come
	counted  bool // the other has all that this node had for it, and barriers wait for it
	pings    map[uint64]ping
	// news counts what has been sent that others may act on, also under the
	// queue's guard, and known how much of that is known to have arrived.
	news, known uint64
	// sent and arrived are the same for the messages among that.
	sent, arrived uint64
	// routes are those that have come on this connection. They count once listed is set, at the roster's end.
	routes *routes.Source[*Peer]
	listed bool
}

func (w *worker) connect(l *Peer) {
	p := w.p
	if p.ctx.Err() != nil {
		return
	}
	x := &Conn{
		p: p, peer: l, member: l.member, stream: p.node.StreamTo(l.member), pings: make(map[uint64]ping), news: 1, sent: 1,
		routes:    routes.NewSource(l),
		otherSite: l.member.Site() != p.node.View().Self.Site(),
		written:   make(chan struct{}, 1), fed: make(chan struct{}, 1), hellos: make(chan wire.Hello, 1),
	}
	x.ctx, x.cancel = context.WithCancel(p.ctx)
	context.AfterFunc(x.ctx, func() { _ = x.stream.Close() })
	l.conn, l.connected = x, l.member.Incarnation
	p.merge.add(x)
	p.broker.Timers().Advance(p.timer, w.Now())
	w.reportAccess(x)
	w.greet(x)
	p.broker.Go(func() { p.readFrom(x) })
	p.broker.Go(func() { p.writeTo(x) })
	p.broker.Go(func() { p.catchUp(x) })
}

// hasRoom reports whether more may go into the outbox, and if not has the queue
// woken when it may.
func (x *Conn) hasRoom() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.hungry = x.hungry || x.out.Size() >= connFullBytes
	return x.out.Size() < connFullBytes
}

// hold keeps back all further frames until everything done so far is stored.
func (x *Conn) hold(w *worker) {
	if b := w.p.broker; b.Stores() {
		x.mu.Lock()
		x.out.HoldFor(b.Commits().Open())
		x.mu.Unlock()
		w.NextCommit()
	}
}

// write adds a frame to the outbox.
func (x *Conn) write(w *worker, position uint64, envelope []byte, m *message.Message) {
	o := &x.out
	x.mu.Lock()
	if bytes.Equal(envelope, x.envelope) {
		envelope = nil
	} else {
		x.envelope = append(x.envelope[:0], envelope...)
	}
	w.head = wire.AppendHead(w.head[:0], position, envelope, m)
	if o.Add(w.head); len(m.Payload) >= outbox.SharedBytes && m != w.Dispatching() {
		o.AddShared(m.Payload)
	} else if len(m.Payload) > 0 {
		o.Add(m.Payload)
	}
	if x.otherSite {
		x.length += uint64(len(w.head) + len(m.Payload))
		if _, _, isMessage, _ := wire.OpenEnvelope(x.envelope); isMessage {
			size := wire.BodyBytes(m)
			x.bodies = append(x.bodies, cluster.Body{Start: x.length - uint64(size), Size: size})
		}
	}
	if o.Size() >= connFullBytes/2 {
		w.Press()
	}
	x.mu.Unlock()
	if cap(w.head) > outbox.ChunkBytes {
		w.head = nil
	}
	if !slices.Contains(w.written, x) {
		w.written = append(w.written, x)
	}
}

// say sends a frame ahead of the outbound queue.
func (x *Conn) say(w *worker, kind wire.Kind, payload []byte) {
	x.write(w, 0, []byte{byte(kind)}, &message.Message{Payload: payload})
}

func (p *Peering) writeTo(x *Conn) {
	o := &x.out
	var vector [][]byte
	var joined []byte
	var bodies []cluster.Body
	for {
		var size int
		x.mu.Lock()
		vector, size = o.Sendable(emptied(vector), p.broker.Commits().Committed(), outbox.MaxVector, math.MaxInt)
		bodies, x.bodies = x.bodies, bodies[:0]
		x.mu.Unlock()
		if len(bodies) > 0 {
			x.stream.Mark(bodies)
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
		if len(vector) > 1 && size <= 2*connFullBytes { // one write becomes one Redis command
			joined = joined[:0]
			for _, part := range vector {
				joined = append(joined, part...)
			}
			parts = net.Buffers{joined}
		}
		if _, err := parts.WriteTo(x.stream); err != nil {
			return // the reader will come to the end too
		}

		x.mu.Lock()
		o.Advance(size)
		fed := x.hungry && o.Size() < connFullBytes
		x.hungry = x.hungry && !fed
		x.mu.Unlock()
		if fed {
			signal(x.fed)
			p.shared(func(w *worker) {
				defer x.peer.queue.Guard().Unlock()
				x.peer.queue.Wake(w.Worker)
			})
		}
	}
}

// Member is the other node, as it was when the connection began.
func (x *Conn) Member() cluster.Member { return x.member }

// Context ends with the connection.
func (x *Conn) Context() context.Context { return x.ctx }
