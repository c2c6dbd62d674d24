package broker

import (
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/alias"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// accepts reports whether the packet is within the client's limit.
func (c *Conn) accepts(p *packet.Publish) bool {
	const mostFixedBytes, mostIDBytes = 32, 5 // so that the usual packet need not be measured
	most := len(p.Topic) + len(p.Properties) + len(p.Reserved) + len(p.Payload) + mostIDBytes*len(p.SubscriptionIDs) + mostFixedBytes
	return most <= int(c.maxPacketSize) || p.Size(c.version) <= int(c.maxPacketSize)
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
	if !c.numbered { // those clients get a name escaped, in JSON, XML or a header
		w.maskControls(p)
	}
	if c.relays {
		c.markVia(w, p)
	}
	size := p.Size(c.version)
	if c.trace != nil {
		c.trace.Publish("sent", p, size)
	}
	if c.aliases.MaxOut > 0 && size+alias.Bytes <= int(c.maxPacketSize) && w.level < memory.Paging {
		if c.aliases.Shorten(p); p.Alias != 0 && p.Topic != "" {
			c.keepAlias(w, len(p.Topic), 0)
		}
		size = p.Size(c.version)
	}
	if c.inProcess {
		w.Grow(portBytes(int64(size), p.Properties))
	}
	o := &c.out
	o.Lock()
	if len(p.Payload) < outbox.SharedBytes {
		o.Fill(p.Append(o.Reserve(size), c.version))
	} else {
		o.Fill(p.AppendHead(o.Reserve(size-len(p.Payload)), c.version))
		o.AddShared(p.Payload)
	}
	c.added(w)
	o.Unlock()
	w.counts.Send(1, len(p.Payload))
}

// keepAlias notes the memory of a topic alias, given the lengths of its topic and of the one that it replaces.
func (c *Conn) keepAlias(w *Worker, length, replaced int) {
	const entryBytes = 48
	bytes := int64(length - replaced)
	if replaced == 0 {
		bytes += entryBytes
	}
	c.aliasBytes.Add(bytes)
	w.Grow(bytes)
}

// maskControls keeps from MQTT clients the control characters that are not refused: those
// in the other properties, and those of a message that was accepted while they were allowed.
func (w *Worker) maskControls(p *packet.Publish) *packet.Publish {
	if !w.broker.settings.AllowControlCharacters {
		p.MaskControls()
	}
	return p
}

// publishOf lays out the PUBLISH for an entry, valid until the next call.
func (w *Worker) publishOf(entry *session.Entry) *packet.Publish {
	entry.LayOut(&w.layout, w.now)
	return &w.layout
}
