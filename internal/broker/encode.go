package broker

import (
	"github.com/heirmq/heirmq/internal/packet"
	"github.com/heirmq/heirmq/internal/session"
)

// publishOf lays out the PUBLISH for an entry.
func (w *Worker) publishOf(entry *session.Entry) packet.Publish {
	m := entry.Message
	p := packet.Publish{
		Topic: m.Topic, Payload: m.Payload, Properties: m.Properties,
		QoS: entry.QoS, Retain: entry.Retain, SubscriptionIDs: entry.Via.IDs(),
	}
	if m.Expires != 0 {
		p.ExpirySeconds, p.HasExpiry = m.SecondsLeft(w.now), true
	}
	if entry.Redelivered {
		p.Reserved = redeliveredMark
	}
	return p
}

// accepts reports whether the packet is within the client's limit, and the protocol's.
func (c *Conn) accepts(p *packet.Publish) bool {
	return p.Size(c.version) <= int(min(c.maxPacketSize, packet.MaxSize))
}

// publish adds a PUBLISH to the outbox. A large payload must never change again.
func (c *Conn) publish(w *Worker, p *packet.Publish) {
	size := p.Size(c.version)
	if c.trace != nil {
		c.tracePublish("sent", p, size)
	}
	if c.aliases.maxOut > 0 && size+aliasBytes <= int(min(c.maxPacketSize, packet.MaxSize)) {
		c.aliases.shorten(p)
		size = p.Size(c.version)
	}
	o := &c.out
	o.mu.Lock()
	if len(p.Payload) < sharedPayloadBytes {
		room := o.room(size)
		room.data = p.Append(room.data, c.version)
		o.size += size
	} else {
		room := o.room(size - len(p.Payload))
		room.data = p.AppendHead(room.data, c.version)
		o.size += size - len(p.Payload)
		o.addShared(p.Payload)
	}
	c.added(w)
	o.mu.Unlock()
	w.counts.sent++
}
