package inprocess

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// This file has the methods of a bridge's port, which also takes packets, and answers them.

// Relayed is what a bridge's delivery has in place of its decoded Properties.
type Relayed struct {
	// QoS is the one at which it is to go. At 0 it has no position.
	QoS     byte
	Encoded []byte
	// Via is the value of [packet.ViaProperty].
	Via string
	// Expires is zero if it does not.
	Expires time.Time
}

// PacketID is the one that the session keeps for the delivery.
func (d *Delivery) PacketID() uint16 { return session.PacketIDAt(d.Position) }

// Poll is Next for a bridge, and does not wait. It gives a delivery, or an answer for the
// other broker, or neither if it has nothing until Ready fires.
func (p *Port) Poll() (*Delivery, packet.Ack, error) {
	for {
		switch frame, err := p.nextFrame(); {
		case err != nil || frame.Size() == 0:
			return nil, packet.Ack{}, err
		case frame.Type == packet.TypePublish:
			d, err := p.decodeRelayed(frame)
			return d, packet.Ack{}, err
		case frame.Type >= packet.TypePuback && frame.Type <= packet.TypePubcomp:
			answer, err := packet.DecodeAck(frame, packet.V5)
			return nil, answer, err
		}
	}
}

func (p *Port) decodeRelayed(frame packet.Frame) (d *Delivery, err error) {
	m := &p.publish
	if err := m.Decode(frame, packet.V5); err != nil {
		return nil, err
	}
	d = &Delivery{Topic: strings.Clone(m.Topic), Payload: bytes.Clone(m.Payload), Retain: m.Retain, Dup: m.Dup}
	if d.QoS, d.Encoded = m.QoS, bytes.Clone(m.Properties); m.HasExpiry {
		d.Expires = time.Now().Add(time.Duration(m.ExpirySeconds) * time.Second)
	}
	for property := range packet.UserProperties(m.Reserved) {
		switch property.Name {
		case broker.PositionProperty:
			d.Position, err = strconv.ParseUint(property.Value, 10, 64)
		case packet.ViaProperty:
			d.Via = property.Value
		}
	}
	return d, err
}

// Receive handles whole packets of MQTT 5 as a client's. After a pause it is to be given the rest
// again, once Unpaused has fired.
func (p *Port) Receive(packets []byte) (used int, paused bool) {
	p.sessions.core.Work(func(w *broker.Worker) { used, paused = p.conn.Receive(w, packets) })
	return used, paused
}

// Unpaused fires when a pause may have ended.
func (p *Port) Unpaused() <-chan struct{} { return p.resumed }

// Decline answers and counts a PUBLISH in place of Receive.
func (p *Port) Decline(publish *packet.Publish, why refuse.Reason) {
	p.sessions.core.View(func(w *broker.Worker) {
		if p.conn.Session() != nil {
			p.conn.Decline(w, publish, why)
		}
	})
}

// Limits are those past which Receive closes a port.
func (s *Sessions) Limits() (l limits.Limits) {
	s.core.View(func(w *broker.Worker) { l = w.Settings().Limits })
	return l
}

// Finish acknowledges deliveries, each by itself. Poll then gives a PUBREL for those of QoS 2.
func (p *Port) Finish(deliveries ...*Delivery) {
	p.guarded(func(w *broker.Worker, c *broker.Session) {
		for _, d := range deliveries {
			c.AcknowledgeAt(w, d.Position, d.QoS == 2)
		}
	})
}

// Drop gives a delivery up, and counts it.
func (p *Port) Drop(d *Delivery, reason session.DropReason) {
	p.guarded(func(w *broker.Worker, c *broker.Session) {
		if c.AcknowledgeAt(w, d.Position, d.QoS == 2) {
			c.Drop(w, reason, 1)
		}
	})
}

// CountDrops counts deliveries of QoS 0 that have not been sent.
func (p *Port) CountDrops(reason session.DropReason, count int) {
	p.sessions.core.View(func(w *broker.Worker) {
		if c := p.sessions.core.Find(p.id); c != nil && c.Local() != nil {
			defer c.Local().Guard().Unlock()
			c.Local().Drop(w, reason, count)
		}
	})
}

// SparePacketIDs returns ids for the bridge's own requests. No delivery has one of them, and
// none will before half of all ids have been used.
func (p *Port) SparePacketIDs(count int) []uint16 {
	ids := make([]uint16, count)
	p.guarded(func(_ *broker.Worker, c *broker.Session) {
		position := c.Window.NextPosition() + 1<<15
		for i := 0; i < count; position++ {
			if ids[i] = session.PacketIDAt(position); c.Window.Find(ids[i]) < 0 {
				i++
			}
		}
	})
	return ids
}

// QoS2InFlight counts the deliveries of QoS 2 that have had no PUBCOMP, whether or not they have been sent on.
func (p *Port) QoS2InFlight() (count int) {
	p.guarded(func(_ *broker.Worker, c *broker.Session) {
		flights := c.Window.Flights()
		for i := range flights {
			if flights[i].Released() || flights[i].SentQoS() == 2 {
				count++
			}
		}
	})
	return count
}

// ForgetReceived follows the news that the other broker has lost the bridge's session, and with
// it the packet ids that it had used.
func (p *Port) ForgetReceived() {
	p.guarded(func(w *broker.Worker, c *broker.Session) {
		c.ForgetReceived()
		c.Touch(w)
	})
}

// CatchUp has the retained messages delivered that the bridge may have missed, or all of them.
func (p *Port) CatchUp(all bool) { p.update(func(w *broker.Worker) { p.conn.CatchUp(w, all) }) }

// SetWindow changes how many deliveries the port may hold.
func (p *Port) SetWindow(window int) {
	p.update(func(w *broker.Worker) { p.conn.SetWindow(w, window) })
}

func (p *Port) update(do func(*broker.Worker)) {
	p.sessions.core.Update(func(w *broker.Worker) {
		if c := p.conn.Session(); c != nil && c.Endpoint != nil {
			do(w)
		}
	})
}

// NoteSent says that the other broker has all that Poll had given by some time.
func (p *Port) NoteSent(until message.Time) {
	p.guarded(func(w *broker.Worker, c *broker.Session) { c.NoteSent(w, until) })
}

// Announce publishes a message about an endpoint, unless another node now speaks for it.
func (s *Sessions) Announce(id string, m *message.Message) {
	s.core.View(func(w *broker.Worker) {
		if c := s.core.Find(id); !w.Closed() && (c == nil || c.Local() != nil) {
			w.Publish(m)
		}
	})
}
