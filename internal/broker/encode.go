package broker

import (
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// publishOf lays out the PUBLISH for an entry, valid until the next call. It is
// set field by field, since copying a struct of this size costs as much as
// encoding it.
func (w *Worker) publishOf(entry *session.Entry) *packet.Publish {
	m, p := entry.Message, &w.layout
	p.Topic, p.Payload, p.Properties, p.SubscriptionIDs, p.Reserved = m.Topic, m.Payload, m.Properties, entry.Via.IDs(), nil
	p.QoS, p.Retain, p.Dup, p.PacketID, p.Alias = entry.QoS, entry.Retain, false, 0, 0
	if p.HasExpiry = m.Expires != 0; p.HasExpiry {
		p.ExpirySeconds = m.SecondsLeft(w.now)
	}
	if entry.Redelivered {
		p.Reserved = redeliveredMark
	}
	return p
}

// accepts reports whether the packet is within the client's limit.
func (c *Conn) accepts(p *packet.Publish) bool {
	return p.Size(c.version) <= int(c.maxPacketSize)
}

// checkAnswerSize refuses a request whose answer the client could not be sent [MQTT-3.1.2-24].
func (c *Conn) checkAnswerSize(kind packet.Type, answer []byte) *packet.Error {
	if len(answer) > int(c.maxPacketSize) {
		return packet.Errorf(packet.PacketTooLarge, "the %s would be %d bytes, over the client's Maximum Packet Size", kind, len(answer))
	}
	return nil
}

// publish adds a PUBLISH to the outbox. A large payload must never change again.
func (c *Conn) publish(w *Worker, p *packet.Publish) {
	if !c.web { // those clients get a name escaped, in JSON, XML or a header
		w.maskControls(p)
	}
	size := p.Size(c.version)
	if c.trace != nil {
		c.tracePublish("sent", p, size)
	}
	if c.aliases.maxOut > 0 && size+aliasBytes <= int(c.maxPacketSize) {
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
