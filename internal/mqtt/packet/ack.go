package packet

import "encoding/binary"

// Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP packet.
type Ack struct {
	Type     Type
	PacketID uint16
	Reason   Reason
}

// DecodeAck reads a frame of one of the four types.
func DecodeAck(f Frame, version Version) (Ack, error) {
	if f.size == 4 && f.Flags == f.Type.flags() && len(f.Body) == 2 && f.Body[0]|f.Body[1] != 0 { // nearly all are so
		return Ack{Type: f.Type, PacketID: binary.BigEndian.Uint16(f.Body)}, nil
	}
	r := f.open(version)
	ack := Ack{Type: f.Type, PacketID: r.packetID()}
	if version == V5 && len(r.rest) > 0 {
		ack.Reason = r.reason()
		if len(r.rest) > 0 {
			r.skipProperties(ackProperties)
		}
	}
	return ack, r.finish()
}

// PlainPuback reads a PUBACK that has only a packet id from the start of data.
// The size is 0 if something else is there.
func PlainPuback(data []byte) (packetID uint16, size int) {
	if len(data) < 4 || data[0] != byte(TypePuback)<<4 || data[1] != 2 || data[2]|data[3] == 0 {
		return 0, 0
	}
	return binary.BigEndian.Uint16(data[2:]), 4
}

// MaxAckSize is the most that Ack.Append appends.
const MaxAckSize = 5

// Append appends the packet. Only MQTT 5 carries the reason.
func (a Ack) Append(dst []byte, version Version) []byte {
	first := byte(a.Type)<<4 | a.Type.flags()
	if version == V5 && a.Reason != Success {
		return append(dst, first, 3, byte(a.PacketID>>8), byte(a.PacketID), byte(a.Reason.nearestFor(a.Type)))
	}
	return append(dst, first, 2, byte(a.PacketID>>8), byte(a.PacketID))
}
