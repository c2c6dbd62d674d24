// Package packet reads and writes the control packets of MQTT 3.1, 3.1.1 and 5.0.
//
// Decoding happens in the caller's buffer: the byte slices of a decoded packet
// alias its frame, and are valid only while the frame is. Strings are copies.
// Encoding appends to a slice.
package packet

import (
	"math"
	"strconv"
)

// Version is the protocol level that a client gives in CONNECT.
type Version byte

// The protocol levels.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	case V5:
		return "5.0"
	}
	return "level " + strconv.Itoa(int(v))
}

// Type is the kind of a control packet.
type Type byte

// The packet types, in the order of their numbers.
const (
	TypeConnect Type = iota + 1
	TypeConnack
	TypePublish
	TypePuback
	TypePubrec
	TypePubrel
	TypePubcomp
	TypeSubscribe
	TypeSuback
	TypeUnsubscribe
	TypeUnsuback
	TypePingreq
	TypePingresp
	TypeDisconnect
	TypeAuth
)

var typeNames = [16]string{
	"reserved packet type 0", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
	"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
}

func (t Type) String() string { return typeNames[t&0x0F] }

// flags gives the fixed flags of any type but PUBLISH [MQTT-2.1.3-1].
func (t Type) flags() byte {
	if t == TypePubrel || t == TypeSubscribe || t == TypeUnsubscribe {
		return 0x02
	}
	return 0
}

// MaxSize is the largest number that a variable byte integer holds, and so
// the most that may be advertised as a Maximum Packet Size.
const MaxSize = 268_435_455

// ModestQoS2 is how many messages of QoS 2 may be under way to a broker that names no limit. It is
// Mosquitto's default, beyond which that acknowledges messages of MQTT 3 and drops them.
const ModestQoS2 = 20

// A Frame is one whole packet, cut from the stream but not yet decoded.
type Frame struct {
	Type  Type
	Flags byte
	size  int32 // so that a Frame is four words, which the compiler keeps in registers
	Body  []byte
}

// Size counts the fixed header too. It is zero while bytes are missing.
func (f Frame) Size() int { return int(f.size) }

// Split cuts the first packet from data. It refuses one larger than limit as
// soon as the length is known, without waiting for the body.
func Split(data []byte, limit int) (Frame, error) {
	length := 0
	for i := 1; i < len(data); i++ {
		length |= int(data[i]&0x7F) << (7 * (i - 1))
		if data[i]&0x80 != 0 {
			if i == 4 {
				return Frame{}, malformed("the remaining length runs past four bytes")
			}
			continue
		}
		size := i + 1 + length
		if size > limit {
			return Frame{}, Errorf(PacketTooLarge, "%s of %d bytes is over the packet size limit of %d",
				Type(data[0]>>4), size, limit)
		}
		if size > len(data) {
			break
		}
		return Frame{Type: Type(data[0] >> 4), Flags: data[0] & 0x0F, Body: data[i+1 : size], size: int32(size)}, nil
	}
	return Frame{}, nil
}

// SplitAlike cuts the first packet from data if it is whole, has the type, the flags
// and the first head bytes of the body of f, and has its length in the shortest form.
func (f Frame) SplitAlike(data []byte, head int) (next Frame, alike bool) {
	next, _ = Split(data, math.MaxInt)
	return next, next.Type == f.Type && next.Flags == f.Flags && len(next.Body) >= head &&
		string(next.Body[:head]) == string(f.Body[:head]) && next.Size() == 1+varintSize(len(next.Body))+len(next.Body)
}

// CheckEmpty validates a packet that has no body, such as PINGREQ.
func (f Frame) CheckEmpty(version Version) error {
	r := f.open(version)
	return r.finish()
}

// AppendEmpty appends a packet that has no body, such as PINGRESP.
func AppendEmpty(dst []byte, t Type) []byte { return append(dst, byte(t)<<4, 0) }
