package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	// modestQoS2 is how many messages of QoS 2 may be under way to a broker that names no limit. It is
	// Mosquitto's default, beyond which that acknowledges messages of MQTT 3 and drops them.
	modestQoS2 = 20
	// maxTransientBytes bounds the messages of QoS 0 that wait behind others.
	maxTransientBytes = 4 << 20
	// maxUnansweredPongs is how many pings the other side may answer while it answers no message.
	maxUnansweredPongs = 8
)

// outbound is the half of a link that takes the session's messages to the other side.
type outbound struct {
	pipeline *connector.Pipeline
	// sent has the deliveries that have no answer yet, and releasing the packet ids that wait for a
	// PUBCOMP. Both count against most, and those of QoS 2, of which there are qos2, against mostQoS2.
	sent           map[uint16]*inprocess.Delivery
	releasing      map[uint16]struct{}
	qos2           int
	most, mostQoS2 int
	maxPacketBytes int

	// transient are the deliveries of QoS 0. Each waits for the others that came before it: those
	// below its end, which is what given was then.
	transient      []transient
	transientBytes int
	given          uint64

	// toHeirMQ is set if the other side knows the properties that pass between HeirMQs, and again
	// while it is refusing everything until it is told that the bridge starts again.
	toHeirMQ, again bool
	// careful is set while the oldest message is suspected of closing connections.
	careful bool
	// pongs counts those since the oldest message, at watched, became the oldest.
	pongs   int
	watched uint64
}

type transient struct {
	*inprocess.Delivery
	end uint64
}

func (l *link) beginOutbound(pipeline *connector.Pipeline) {
	given, told := l.Definition.MaxInFlight, int(l.answer.ReceiveMaximum)
	l.outbound = outbound{
		pipeline: pipeline, sent: make(map[uint16]*inprocess.Delivery), releasing: make(map[uint16]struct{}),
		most: min(cmp.Or(given, definition.DefaultInFlight), cmp.Or(told, math.MaxUint16)), mostQoS2: cmp.Or(given, told, modestQoS2),
		maxPacketBytes: min(cmp.Or(int(l.Definition.MaxPacketSize), packet.MaxSize), cmp.Or(int(l.answer.MaximumPacketSize), packet.MaxSize)),
		toHeirMQ:       slices.ContainsFunc(l.answer.UserProperties, func(p packet.UserProperty) bool { return p.Name == packet.BridgeProperty }),
		careful:        l.suspicion.stuck,
	}
	if l.outbound.careful {
		pipeline.Slow()
	}
}

func sizeOf(d *inprocess.Delivery) int {
	const ownBytes = 256
	return ownBytes + len(d.Topic) + len(d.Payload) + len(d.Encoded)
}

// take queues a delivery of the session's.
func (l *link) take(d *inprocess.Delivery) {
	switch o := &l.outbound; {
	case d.QoS > 0:
		if l.answer.NoQoS2 {
			d.QoS = 1
		}
		o.pipeline.Add(d)
		o.given = d.Position + 1
	case o.transientBytes >= maxTransientBytes:
		l.port.CountDrops(session.DropSlow, 1)
	default:
		o.transient, o.transientBytes = append(o.transient, transient{d, o.given}), o.transientBytes+sizeOf(d)
	}
}

// send writes what may go now, in order.
func (l *link) send() {
	if l.requests.established {
		l.sendState(nil)
	}
	for o := &l.outbound; l.requests.established && !l.socket.Full(); {
		d := o.pipeline.Next()
		switch {
		case len(o.transient) > 0 && l.transientMayGo(d):
			l.sendTransient()
		case d != nil && l.hasRoom(d):
			l.sendKept(d)
		default:
			return
		}
	}
}

// transientMayGo lets QoS 0 pass the messages that are being refused, but not a suspect, which would be blamed for it.
func (l *link) transientMayGo(next *inprocess.Delivery) bool {
	o := &l.outbound
	if oldest := o.pipeline.Oldest(); o.careful && oldest != nil && !l.suspicion.convicted(oldest.Position) {
		return false
	}
	return next == nil || next.Position >= o.transient[0].end
}

func (l *link) hasRoom(d *inprocess.Delivery) bool {
	o := &l.outbound
	underWay := len(o.sent) + len(o.releasing)
	if l.requests.stateID != 0 {
		underWay++
	}
	return underWay < o.most && (d.QoS < 2 || o.qos2+len(o.releasing) < o.mostQoS2)
}

func (l *link) sendTransient() {
	o := &l.outbound
	d := o.transient[0].Delivery
	o.transient[0], o.transient, o.transientBytes = transient{}, o.transient[1:], o.transientBytes-sizeOf(d)
	if expired(d) {
		l.port.CountDrops(session.DropExpired, 1)
	} else if err := l.write(d); err != nil {
		l.port.CountDrops(session.DropTooLarge, 1)
	} else {
		l.port.Traffic().Sent.Add(1)
	}
}

func (l *link) sendKept(d *inprocess.Delivery) {
	o := &l.outbound
	if expired(d) {
		o.pipeline.Drop(d, session.DropExpired)
		return
	}
	if err := l.write(d); err != nil {
		o.pipeline.Reject(d, err)
		return
	}
	o.pipeline.Sent()
	switch d.Dup, o.again = true, false; {
	case l.answer.NoQoS1: // no answer will come
		o.pipeline.Accepted(d)
		return
	case d.QoS == 2:
		o.qos2++
	}
	o.sent[d.PacketID()] = d
}

func expired(d *inprocess.Delivery) bool { return !d.Expires.IsZero() && !time.Now().Before(d.Expires) }

// write fails for a message that the other side cannot take.
func (l *link) write(d *inprocess.Delivery) error {
	o, version := &l.outbound, l.hello.Version
	name, _ := l.out.apply(d.Topic) // what the bridge has inherited may match no topic of its own
	p := packet.Publish{
		Topic: name, Payload: d.Payload, Properties: d.Encoded, QoS: d.QoS, PacketID: d.PacketID(), Dup: d.Dup,
		Retain: d.Retain && !l.answer.NoRetain && !l.Definition.ClearRetain, HasExpiry: !d.Expires.IsZero(),
	}
	if l.answer.NoQoS1 {
		p.QoS = 0
	}
	if p.HasExpiry {
		p.ExpirySeconds = uint32(max(time.Until(d.Expires).Round(time.Second)/time.Second, 1))
	}
	if o.toHeirMQ && d.Via != "" {
		p.Reserved = packet.UserProperty{Name: packet.ViaProperty, Value: d.Via}.Append(nil)
	}
	if o.toHeirMQ && o.again && p.QoS > 0 {
		p.Reserved = packet.UserProperty{Name: packet.AgainProperty}.Append(p.Reserved)
	}
	switch size := p.Size(version); {
	case name == "" || len(name) > math.MaxUint16:
		return fmt.Errorf("its topic would be %d bytes long on the other side", len(name))
	case size > o.maxPacketBytes:
		return fmt.Errorf("its packet of %d bytes is over the other side's limit of %d", size, o.maxPacketBytes)
	}
	if l.socket.Out = p.Append(l.socket.Out, version); l.hearsEchoes() {
		if _, returns := l.in.apply(name); returns {
			l.echoes.expect(d, name, time.Now())
		}
	}
	return nil
}

// release passes on the session's PUBREL, which comes once the PUBREC is stored.
func (l *link) release(packetID uint16) {
	if l.answer.NoQoS2 {
		l.pass(packet.Ack{Type: packet.TypePubcomp, PacketID: packetID})
		return
	}
	l.outbound.releasing[packetID] = struct{}{}
	l.socket.Out = packet.Ack{Type: packet.TypePubrel, PacketID: packetID}.Append(l.socket.Out, l.hello.Version)
}

func (l *link) onAck(frame packet.Frame) error {
	o := &l.outbound
	ack, err := packet.DecodeAck(frame, l.hello.Version)
	// Mosquitto refuses a large message with a code that MQTT has only for other packets.
	if err != nil && !ack.Reason.Failed() {
		return err
	}
	d := o.sent[ack.PacketID]
	_, releasing := o.releasing[ack.PacketID]
	switch {
	case ack.Type == packet.TypePubrel:
		l.pass(packet.Ack{Type: ack.Type, PacketID: ack.PacketID})
	case ack.Type == packet.TypePubcomp && releasing:
		delete(o.releasing, ack.PacketID)
		l.requests.mayBeFull = false
		l.pass(packet.Ack{Type: ack.Type, PacketID: ack.PacketID})
	case ack.Type == packet.TypePuback && ack.PacketID == l.requests.stateID:
		l.requests.stateID = 0
		o.again = o.again || ack.Reason == packet.QuotaExceeded && len(o.sent) == 0 // or else their refusals say so
	case ack.Type == packet.TypePubcomp || d == nil: // a repeated answer
	case (ack.Type == packet.TypePubrec) != (d.QoS == 2) && !ack.Reason.Failed():
		return fmt.Errorf("the other side has answered a message of QoS %d with a %s", d.QoS, ack.Type)
	default:
		l.answered(d, ack.Reason)
	}
	return nil
}

// answered is where a bridge says which answers blame a message.
func (l *link) answered(d *inprocess.Delivery, reason packet.Reason) {
	o := &l.outbound
	if delete(o.sent, d.PacketID()); d.QoS == 2 {
		o.qos2--
		l.requests.mayBeFull = l.requests.mayBeFull && !reason.Failed()
	}
	if !reason.Failed() {
		if d.QoS == 2 {
			o.releasing[d.PacketID()] = struct{}{}
		}
		o.pipeline.Accepted(d)
		o.careful, l.carried = false, true
		l.suspicion.clear()
		return
	}
	switch cause := told(fmt.Sprintf("the other side refused a message to %.200q", d.Topic), reason, ""); {
	case blamesMessage(reason):
		o.pipeline.Refused(d, cause, true)
	case vague(reason):
		o.pipeline.Refused(d, cause, false)
	default:
		o.pipeline.Deferred(d, cause)
		o.again = true
	}
}

func blamesMessage(reason packet.Reason) bool {
	switch reason {
	case packet.NotAuthorized, packet.TopicNameInvalid, packet.PacketTooLarge, packet.PayloadFormatInvalid,
		packet.RetainNotSupported, packet.QoSNotSupported, packet.MalformedPacket:
		return true
	}
	return false
}

// vague reports whether a code may or may not be about a message.
func vague(reason packet.Reason) bool {
	return reason == packet.UnspecifiedError || reason == packet.ImplementationError || reason == packet.ProtocolError
}

// checkAnswered follows a pong. MQTT sends a message again only on a new connection, so one that the
// other side ignores needs that.
func (l *link) checkAnswered() error {
	o := &l.outbound
	oldest := o.pipeline.Oldest()
	if oldest == nil || o.sent[oldest.PacketID()] == nil {
		o.pongs = 0
		return nil
	}
	if o.pongs++; o.watched != oldest.Position {
		o.watched, o.pongs = oldest.Position, 1
	}
	if o.pongs >= maxUnansweredPongs {
		return errors.New("the other side answers pings, but not a message")
	}
	return nil
}

func (l *link) endOutbound(cause error) {
	o := &l.outbound
	o.pipeline.Acknowledge()
	l.port.CountDrops(session.DropOffline, len(o.transient))
	oldest := o.pipeline.Oldest()
	if oldest == nil || o.pipeline.UnderWay() == 0 {
		l.suspicion.doubt()
	} else if l.suspicion.closed(oldest.Position, o.careful && o.pipeline.UnderWay() == 1, cause) {
		o.pipeline.Refused(oldest, fmt.Errorf("whenever a message to %.200q is sent alone, %w", oldest.Topic, cause), true)
	}
}
