package trace

import (
	"fmt"
	"math"
	"strings"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Sent emits an encoded packet that the broker has sent.
func (t *Trace) Sent(encoded []byte, version packet.Version) {
	frame, _ := packet.Split(encoded, math.MaxInt)
	t.Frame("sent", frame, version)
}

// Publish emits a PUBLISH of some size.
func (t *Trace) Publish(kind string, p *packet.Publish, size int) {
	event := Event{Kind: kind, Packet: "PUBLISH", PacketID: p.PacketID, Topic: strings.Clone(p.Topic), QoS: p.QoS, Size: size}
	var notes []string
	if p.Dup {
		notes = append(notes, "dup")
	}
	if p.Retain {
		notes = append(notes, "retain")
	}
	if p.Alias != 0 {
		notes = append(notes, fmt.Sprintf("alias=%d", p.Alias))
	}
	for property := range packet.UserProperties(p.Reserved) {
		notes = append(notes, property.Name+"="+property.Value)
	}
	event.Detail = strings.Join(notes, " ")
	t.Emit(event)
}

// Frame shows as much of a packet as decodes; a fault in it is traced when
// the connection is closed for it.
func (t *Trace) Frame(kind string, frame packet.Frame, version packet.Version) {
	event := Event{Kind: kind, Packet: frame.Type.String(), Size: frame.Size()}
	switch frame.Type {
	case packet.TypePublish:
		var p packet.Publish
		_ = p.Decode(frame, version)
		t.Publish(kind, &p, frame.Size())
		return
	case packet.TypePuback, packet.TypePubrec, packet.TypePubrel, packet.TypePubcomp:
		ack, _ := packet.DecodeAck(frame, version)
		if event.PacketID = ack.PacketID; ack.Reason != packet.Success {
			event.Detail = "reason=" + ack.Reason.String()
		}
	case packet.TypeSubscribe:
		request, _ := packet.DecodeSubscribe(frame, version)
		if event.PacketID, event.Count = request.PacketID, len(request.Requests); event.Count > 0 {
			event.Topic, event.QoS = request.Requests[0].Filter, request.Requests[0].QoS
		}
	case packet.TypeUnsubscribe:
		request, _ := packet.DecodeUnsubscribe(frame, version)
		if event.PacketID, event.Count = request.PacketID, len(request.Filters); event.Count > 0 {
			event.Topic = request.Filters[0]
		}
	}
	t.Emit(event)
}
