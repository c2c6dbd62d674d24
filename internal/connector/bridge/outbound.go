package bridge

import (
	"cmp"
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
	// maxTransientBytes bounds the messages of QoS 0 that wait behind others.
	maxTransientBytes = 4 << 20
	// firstWindow is the least that the session lets the bridge hold. That may be more than the other side
	// has room for, so that the pipeline can get past a run of messages that are refused.
	firstWindow = 1024
)

// outbound is the half of a link that takes the session's messages to the other side.
type outbound struct {
	pipeline *connector.Pipeline
	// sent has the deliveries that have no answer yet, and releasing the packet ids that wait for a
	// PUBCOMP, with their topics until the PUBREL is written. Both count against most, and
	// those of QoS 2, of which sent has qos2, against mostQoS2.
	sent           map[uint16]*inprocess.Delivery
	releasing      map[uint16]string
	qos2           int
	most, mostQoS2 int
	maxPacketBytes int
	// unreleased counts, by topic, the messages of QoS 2 that have been sent and their PUBREL not.
	unreleased map[string]int
	// window is the port's, and accepted counts the messages since that was last fitted.
	window, accepted int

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
	// refusal is the last answer, if that has blamed a message.
	refusal error
}

type transient struct {
	*inprocess.Delivery
	end uint64
}

func (l *link) beginOutbound(pipeline *connector.Pipeline) {
	given, told := l.Definition.MaxInFlight, int(l.answer.ReceiveMaximum)
	l.outbound = outbound{
		pipeline: pipeline, sent: make(map[uint16]*inprocess.Delivery), releasing: make(map[uint16]string), unreleased: make(map[string]int), window: firstWindow,
		most: min(cmp.Or(given, definition.MostInFlight), cmp.Or(told, math.MaxUint16)), mostQoS2: cmp.Or(given, told, packet.ModestQoS2),
		maxPacketBytes: min(cmp.Or(int(l.Definition.MaxPacketSize), packet.MaxSize), cmp.Or(int(l.answer.MaximumPacketSize), packet.MaxSize)),
		toHeirMQ:       slices.ContainsFunc(l.answer.UserProperties, func(p packet.UserProperty) bool { return p.Name == packet.BridgeProperty }),
		careful:        l.suspicion.stuck,
	}
	if l.outbound.careful {
		pipeline.Slow()
	}
}

// fitWindow lets as many messages be under way as cross in a second, which fills any link of a shorter
// round trip. More would only be repeated after a cut, and listed in every commit.
func (l *link) fitWindow() {
	o, window := &l.outbound, firstWindow
	for window < o.most && window < max(o.accepted*int(time.Second/tickTime), o.window/2) {
		window *= 2
	}
	if o.accepted = 0; window != o.window {
		o.window = window
		l.port.SetWindow(window)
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
	for o := &l.outbound; l.requests.established && !l.socket.Full(); {
		d := o.pipeline.Next()
		switch {
		case len(o.transient) > 0 && l.transientMayGo(d):
			if o.overtakes(o.transient[0].Delivery) {
				return
			}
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
	// A Mosquitto that is full of QoS 2 drops QoS 1 as well.
	return underWay < o.most && o.qos2+len(o.releasing) < o.mostQoS2 && !o.overtakes(d)
}

// overtakes reports whether a message would pass an earlier one of its topic, at a broker which
// holds those of QoS 2 until their PUBREL, as Mosquitto does.
func (o *outbound) overtakes(d *inprocess.Delivery) bool {
	return d.QoS < 2 && o.unreleased[d.Topic] > 0
}

func (o *outbound) noteReleased(name string) {
	if o.unreleased[name]--; o.unreleased[name] <= 0 {
		delete(o.unreleased, name)
	}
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
		o.accepted++
		return
	case d.QoS == 2:
		if o.qos2++; !o.toHeirMQ {
			o.unreleased[d.Topic]++
		}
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
	l.pings.noteWritten(&p, d.Retain)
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
	o := &l.outbound
	o.noteReleased(o.releasing[packetID])
	o.releasing[packetID] = ""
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
	name, releasing := o.releasing[ack.PacketID]
	switch {
	case ack.Type == packet.TypePubrel:
		delete(l.received, ack.PacketID)
		l.pass(packet.Ack{Type: ack.Type, PacketID: ack.PacketID})
	case ack.Type == packet.TypePubcomp && releasing && name == "":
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
			o.releasing[d.PacketID()] = d.Topic
		}
		o.pipeline.Accepted(d)
		o.accepted, o.refusal, o.careful, l.carried = o.accepted+1, nil, false, true
		l.suspicion.clear()
		return
	}
	if d.QoS == 2 {
		o.noteReleased(d.Topic)
	}
	switch cause := told(fmt.Sprintf("the other side refused a message to %.200q", d.Topic), reason, ""); {
	case blamesMessage(reason):
		o.pipeline.Refused(d, cause, true)
		o.refusal = cause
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

func (l *link) endOutbound(cause error) {
	o := &l.outbound
	o.pipeline.Acknowledge()
	l.port.CountDrops(session.DropOffline, len(o.transient))
	oldest := o.pipeline.Oldest()
	if oldest == nil || o.pipeline.UnderWay() == 0 || o.refusal != nil {
		l.suspicion.doubt()
		return
	}
	alone := o.pipeline.UnderWay() == 1 && (o.careful || l.suspicion.convicted(oldest.Position))
	if l.suspicion.closed(oldest.Position, alone, cause) {
		o.pipeline.Refused(oldest, fmt.Errorf("whenever a message to %.200q is sent alone, %w", oldest.Topic, cause), true)
		l.hasty = true
	}
	l.hasty = l.hasty || l.suspicion.closes > 0
}
