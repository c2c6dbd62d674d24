package packet

import (
	"bytes"
	"encoding/binary"
)

// These user properties pass only between two HeirMQs, over a bridge.
const (
	// BridgeProperty in a CONNECT asks for the other two, and in a CONNACK agrees.
	BridgeProperty = ReservedPrefix + "bridge"
	// ViaProperty lists, between commas, the brokers that have sent a message over a bridge.
	ViaProperty = ReservedPrefix + "via"
	// AgainProperty marks the first message that is sent again after a refusal for want of room.
	AgainProperty = ReservedPrefix + "again"
)

var viaHead = appendBinary([]byte{byte(propUser)}, ViaProperty)

// CutVia takes the value of ViaProperty from a message's properties, of which it can be only the first.
func CutVia(encoded []byte) (via, rest []byte) {
	rest, found := bytes.CutPrefix(encoded, viaHead)
	if !found {
		return nil, encoded
	}
	end := 2 + int(binary.BigEndian.Uint16(rest))
	return rest[2:end], rest[end:]
}

// AppendVia appends ViaProperty, with one more broker at the end of its list.
func AppendVia(dst, via []byte, broker string) []byte {
	dst = append(dst, viaHead...)
	if len(via) == 0 {
		return appendBinary(dst, broker)
	}
	dst = appendUint16(dst, uint16(len(via)+1+len(broker)))
	return append(append(append(dst, via...), ','), broker...)
}
