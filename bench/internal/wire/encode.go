// Package wire is the little of MQTT 3.1.1 and 5 that a load generator needs.
// It shares no code with the broker's codec, so that a fault in one cannot hide
// behind the same fault in the other.
package wire

import "encoding/binary"

// Version is the protocol level in CONNECT.
type Version byte

// The supported protocol levels.
const (
	V311 Version = 4
	V5   Version = 5
)

// Kind is a packet's type: the high four bits of its first byte.
type Kind byte

// The packet types that the load sends or expects.
const (
	KindConnect     Kind = 1
	KindConnack     Kind = 2
	KindPublish     Kind = 3
	KindPuback      Kind = 4
	KindPubrec      Kind = 5
	KindPubrel      Kind = 6
	KindPubcomp     Kind = 7
	KindSubscribe   Kind = 8
	KindSuback      Kind = 9
	KindUnsubscribe Kind = 10
	KindUnsuback    Kind = 11
	KindPingreq     Kind = 12
	KindPingresp    Kind = 13
	KindDisconnect  Kind = 14
)

// keepAliveSeconds outlasts any run, so no client has to ping, yet it is not
// zero, so a broker still pays for tracking it.
const keepAliveSeconds = 3600

// Connect is what a client says about itself.
type Connect struct {
	ClientID           string
	Username, Password string
	Persistent         bool
}

// Publish is a PUBLISH packet. After parsing, its slices point into the input.
type Publish struct {
	Topic, Payload []byte
	PacketID       uint16
	QoS            byte
	Retain         bool
}

// AppendConnect appends a CONNECT.
func AppendConnect(out []byte, version Version, connect Connect) []byte {
	var flags byte
	var properties []byte
	if connect.Persistent {
		properties = []byte{propertySessionExpiry, 0xff, 0xff, 0xff, 0xff}
	} else {
		flags |= 0x02
	}
	payload := appendString(nil, connect.ClientID)
	if connect.Username != "" {
		flags |= 0x80
		payload = appendString(payload, connect.Username)
	}
	if connect.Password != "" {
		flags |= 0x40
		payload = appendString(payload, connect.Password)
	}
	body := append(appendString(nil, "MQTT"), byte(version), flags)
	body = binary.BigEndian.AppendUint16(body, keepAliveSeconds)
	body = appendProperties(body, version, properties)
	return appendPacket(out, byte(KindConnect)<<4, append(body, payload...))
}

// AppendSubscribe appends a SUBSCRIBE that asks for every filter at one QoS.
func AppendSubscribe(out []byte, version Version, packetID uint16, qos byte, filters []string) []byte {
	body := appendProperties(binary.BigEndian.AppendUint16(nil, packetID), version, nil)
	for _, filter := range filters {
		body = append(appendString(body, filter), qos)
	}
	return appendPacket(out, byte(KindSubscribe)<<4|0x02, body)
}

// AppendUnsubscribe appends an UNSUBSCRIBE of one filter.
func AppendUnsubscribe(out []byte, version Version, packetID uint16, filter string) []byte {
	body := appendProperties(binary.BigEndian.AppendUint16(nil, packetID), version, nil)
	return appendPacket(out, byte(KindUnsubscribe)<<4|0x02, appendString(body, filter))
}

// AppendPublish appends a PUBLISH.
func AppendPublish(out []byte, version Version, publish Publish) []byte {
	header := byte(KindPublish)<<4 | publish.QoS<<1
	if publish.Retain {
		header |= 0x01
	}
	body := appendString(nil, string(publish.Topic))
	if publish.QoS > 0 {
		body = binary.BigEndian.AppendUint16(body, publish.PacketID)
	}
	body = appendProperties(body, version, nil)
	return appendPacket(out, header, append(body, publish.Payload...))
}

// PacketIDOffset says where the packet id lies in a QoS 1 or 2 packet from
// AppendPublish, so that the packet can be reused with another id.
func PacketIDOffset(version Version, packetBytes, payloadBytes int) int {
	return packetBytes - payloadBytes - len(appendProperties(nil, version, nil)) - 2
}

// AppendPuback appends a successful PUBACK, which is the same in both versions.
func AppendPuback(out []byte, packetID uint16) []byte {
	return append(out, byte(KindPuback)<<4, 2, byte(packetID>>8), byte(packetID))
}

// AppendStep appends a successful PUBREC, PUBREL or PUBCOMP.
func AppendStep(out []byte, kind Kind, packetID uint16) []byte {
	header := byte(kind) << 4
	if kind == KindPubrel {
		header |= 0x02
	}
	return append(out, header, 2, byte(packetID>>8), byte(packetID))
}

// AppendEmpty appends a packet that has no body, such as PINGREQ or DISCONNECT.
func AppendEmpty(out []byte, kind Kind) []byte {
	return append(out, byte(kind)<<4, 0)
}

// MQTT's variable byte integer is the same encoding as Go's unsigned varint.
func appendPacket(out []byte, header byte, body []byte) []byte {
	return append(binary.AppendUvarint(append(out, header), uint64(len(body))), body...)
}

func appendProperties(out []byte, version Version, properties []byte) []byte {
	if version != V5 {
		return out
	}
	return append(binary.AppendUvarint(out, uint64(len(properties))), properties...)
}

func appendString(out []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(out, uint16(len(text))), text...)
}
