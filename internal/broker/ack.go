package broker

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func (c *Conn) onAck(w *Worker, frame packet.Frame) error {
	ack, err := packet.DecodeAck(frame, c.version)
	if err != nil {
		return err
	}
	refused := ack.Reason.Failed() && (ack.Type == packet.TypePuback || ack.Type == packet.TypePubrec)
	if refused {
		if w.Lock(Exclusive); c.phase == closed { // parking may make a session
			return nil
		}
	}
	client := c.client
	defer client.Guard().Unlock()
	if ack.Type == packet.TypePubrel {
		c.onPubrel(w, ack.PacketID)
		return nil
	}

	// An unknown id is no fault: its message may have gone to a successor, or
	// been purged, while the acknowledgement was on its way.
	index := client.Window.Find(ack.PacketID)
	if index < 0 {
		if ack.Type == packet.TypePubrec && !ack.Reason.Failed() {
			c.acknowledge(w, packet.TypePubrel, ack.PacketID, packet.PacketIDNotFound)
		}
		return nil
	}
	flight := &client.Window.Flights()[index]
	released := flight.Released()
	switch {
	case ack.Type == packet.TypePubcomp && released:
		client.Window.Remove(index)
	case ack.Type == packet.TypePubcomp, (ack.Type == packet.TypePuback) != (!released && flight.SentQoS() == 1):
		return packet.Errorf(packet.ProtocolError, "%s does not answer what was sent with packet id %d", ack.Type, ack.PacketID)
	case refused: // [MQTT-4.4.0-2]
		if !released {
			client.onRefusal(w, index, ack.Reason)
		}
		client.Window.Remove(index)
	case ack.Type == packet.TypePuback:
		w.acknowledged(flight)
		client.Window.Remove(index)
	default:
		// Once the client has PUBREL it forgets the id, so the PUBLISH must
		// never come again, not even after a crash.
		w.acknowledged(flight)
		client.Window.Release(index)
		if client.durable {
			c.hold(w)
		}
		c.acknowledge(w, packet.TypePubrel, ack.PacketID, packet.Success)
	}
	client.madeRoom(w)
	return nil
}

// takePubacks follows a PUBACK with the plain ones at the start of data, for as long as
// each answers the client's oldest message, and returns how many bytes they take.
func (c *Conn) takePubacks(w *Worker, data []byte) (used int) {
	id, size := packet.PlainPuback(data)
	if size == 0 || c.trace != nil {
		return 0
	}
	client := c.client
	defer client.Guard().Unlock()
	for ; size > 0 && client.Window.Len() > 0; id, size = packet.PlainPuback(data[used:]) {
		oldest := &client.Window.Flights()[0]
		if oldest.PacketID() != id || oldest.QoS != 1 || oldest.Loan != nil {
			break
		}
		w.acknowledged(oldest)
		client.Window.Remove(0)
		w.counts.ControlReceived++
		used += size
	}
	if used > 0 {
		client.madeRoom(w)
	}
	return used
}

// acknowledged notes that a flight's consumer has its message.
func (w *Worker) acknowledged(flight *session.Flight) {
	if flight.Loan != nil {
		w.repay(flight.Loan)
	}
	// A retained message may have been published long before it was asked for.
	if m := flight.Message; m != nil && m.Time != 0 && !flight.Retain {
		w.counts.AckTimes.Observe(time.Duration(w.now - m.Time))
	}
}

// madeRoom follows an acknowledgement. The session is guarded.
func (c *Session) madeRoom(w *Worker) {
	if c.conn != nil {
		c.conn.owedFrom = w.now
	}
	c.Touch(w)
	if c.inheritance != nil || !c.upToDate() {
		c.Wake(w)
	}
}

func (c *Conn) onPubrel(w *Worker, packetID uint16) {
	reason := packet.Success
	if !c.client.Release(packetID) {
		reason = packet.PacketIDNotFound
	}
	// After PUBCOMP the client may reuse the id. If a crash brought it back, the
	// new message would be taken for a repeat, and lost.
	if c.client.Touch(w); c.client.durable {
		c.hold(w)
	}
	c.acknowledge(w, packet.TypePubcomp, packetID, reason)
}
