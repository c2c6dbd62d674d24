package peering

import (
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/store"
)

// maxFlights and maxFlightBytes bound the durable frames that another node has yet to store.
const (
	maxFlights     = 8192
	maxFlightBytes = broker.MaxWindowBytes
)

// An outboundQueue holds what is for one peer. It is stored in the same batch as whatever
// caused it, paged like any backlog, and kept until the peer has stored it. Its guard may
// be taken while a session's is held.
type outboundQueue struct {
	*broker.StoredQueue
	peer *Peer
}

// addOutbound takes in one from the store, or a new one.
func (p *Peering) addOutbound(w *worker, s *session.Session) {
	l := p.peerOf(s.Outbound.Shard)
	l.queue = &outboundQueue{peer: l}
	l.queue.StoredQueue = w.AddQueue(s, l.queue)
	// Positions must never go back, though a power cut or a restore may take the disk back.
	l.queue.Queue.SkipTo(uint64(p.broker.Now()))
	p.outboundQueues++
}

func (q *outboundQueue) Consuming() bool { return q.peer.conn != nil }

// orphaned reports whether its peer has been removed.
func (q *outboundQueue) orphaned(p *Peering) bool { return p.peers[q.Outbound.Shard] != q.peer }

func (q *outboundQueue) Due(core *broker.Worker) {
	if w := workerOf(core); q.orphaned(w.p) && w.redistribute(q.StoredQueue, q.Outbound.Shard, recipientsOf) {
		q.Delete(core)
		w.p.outboundQueues--
		w.PutRow(store.TableMembers, shardKey(q.Outbound.Shard), nil)
		w.PutRow(store.TableCluster, keyRouting+shardKey(q.Outbound.Shard), nil)
	}
}

// Serve moves frames to the peer's connection. A durable one leaves only once it is
// stored, so its position never stands for another.
func (q *outboundQueue) Serve(core *broker.Worker) {
	w, x := workerOf(core), q.peer.conn
	if q.orphaned(w.p) {
		q.DueBy(core, w.Now())
		return
	}
	for held := false; x != nil && x.open && x.hasRoom(); {
		var entry session.Entry
		if _, unsent := q.Window.Cursor(); unsent != nil {
			entry = unsent.Entry
			q.Window.Advance()
		} else {
			next, _ := q.Queue.Peek()
			if q.Fetch(core); next == nil || next.QoS > 0 && (q.Window.Len() >= maxFlights || q.Window.Bytes() >= maxFlightBytes) {
				break
			}
			q.peer.taken++
			entry = *next
			if q.Take(core); entry.QoS > 0 {
				q.Window.Add(&entry, nil)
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
	w.regulate(q.peer)
}

// acknowledge lets go of the durable frames that the peer has stored.
func (q *outboundQueue) acknowledge(w *worker, position uint64) {
	defer q.Guard().Unlock()
	for q.Window.Len() > 0 && q.Window.Flights()[0].Seq < position {
		q.Window.Remove(0)
	}
	q.Touch(w.Worker)
	q.Wake(w.Worker)
}
