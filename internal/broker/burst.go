package broker

import (
	"math"

	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// passBurst follows a PUBLISH that has no flags with those at the start of data that
// differ from it only in their payload, and returns how many bytes they take.
//
// If that PUBLISH has gone plain to all its receivers, so can these: the state
// lock has kept their route and rights the same, and no earlier message of their
// publisher waits in a queue. So each receiver gets them in one piece, which may
// overfill its outbox by one chunk.
func (c *Conn) passBurst(w *Worker, first packet.Frame, data []byte) (used int) {
	head := len(first.Body) - len(w.incoming.Payload)
	frame, alike := first.SplitAlike(data, head)
	if !alike || !c.mayBurst(w) {
		return 0
	}
	r, out := &w.route, &w.outgoing
	limit := min(int(w.broker.settings.Limits.MaxPacketSize), outbox.SharedBytes)
	accepted := uint32(math.MaxUint32)
	for i := range r.Targets {
		accepted = min(accepted, r.Targets[i].Client.local.conn.maxPacketSize)
	}
	// MQTT 5's form is the larger, and its length may need more bytes than it has now.
	const lengthBytes = 3
	p := w.maskControls(w.publishOf(&session.Entry{Message: &out.borrowed}))
	framing := p.Size(packet.V5) - len(p.Payload) + lengthBytes
	wanted3, wanted5 := len(out.plain[0]) > 0, len(out.plain[1]) > 0
	burst3, burst5 := out.plain[0][:0], out.plain[1][:0]

	count, payloadBytes, most := 0, 0, (deliveriesAtOnce-w.deliveries)/len(r.Targets)
	for room := outbox.ChunkBytes; alike && count < most && frame.Size() <= limit; count++ {
		p.Payload = frame.Body[head:]
		size := framing + len(p.Payload)
		if room -= size; room < 0 || uint32(size) > accepted {
			break
		}
		if wanted3 {
			burst3 = p.Append(burst3, packet.V311)
		}
		if wanted5 {
			burst5 = p.Append(burst5, packet.V5)
		}
		used, payloadBytes = used+frame.Size(), payloadBytes+len(p.Payload)
		frame, alike = first.SplitAlike(data[used:], head)
	}
	if out.plain = [2][]byte{burst3, burst5}; count > 0 {
		w.sendBurst(count, payloadBytes)
	}
	return used
}

// mayBurst reports whether the message just dispatched needed nothing but to be copied.
func (c *Conn) mayBurst(w *Worker) bool {
	r, p := &w.route, w.broker.cluster
	return c.ticket == nil && c.trace == nil && w.level < memory.Slowing && int64(len(r.Targets))*outbox.ChunkBytes <= w.limit.TurnBytes()/2 &&
		len(r.Targets) > 0 && w.outgoing.sentPlain == len(r.Targets) && len(r.Pools) == 0 && !r.Elsewhere &&
		(!r.Tagged || r.Reached) && (p == nil || !p.Mirrors(r.Topic))
}

func (w *Worker) sendBurst(count, payloadBytes int) {
	r := &w.route
	for i := range r.Targets {
		conn := r.Targets[i].Client.local.conn
		conn.out.Lock()
		conn.out.Add(*w.outgoing.plainFor(conn.version))
		conn.added(w)
		conn.out.Unlock()
	}
	if r.Tagged && r.Tags != nil {
		r.Tags.Messages.Add(uint64(count))
	}
	w.deliveries += count * len(r.Targets)
	w.counts.Receive(count, payloadBytes)
	w.counts.Send(count*len(r.Targets), payloadBytes*len(r.Targets))
}
