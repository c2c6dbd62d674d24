package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// MaxPacketBytes is the largest packet that Split accepts.
const MaxPacketBytes = 260 << 10

const (
	propertySessionExpiry  = 0x11
	propertyReceiveMaximum = 0x21
	firstFailureCode       = 0x80
)

var (
	errMalformed = errors.New("malformed packet")
	errTooLarge  = fmt.Errorf("packet larger than %d bytes", MaxPacketBytes)
)

// Split finds the first packet in data and returns its body and its whole size.
// The size is zero while the packet is incomplete.
func Split(data []byte) (body []byte, size int, err error) {
	if len(data) < 2 {
		return nil, 0, nil
	}
	length, width := binary.Uvarint(data[1:min(len(data), 5)])
	if width == 0 {
		if len(data) >= 5 {
			return nil, 0, errMalformed
		}
		return nil, 0, nil
	}
	size = 1 + width + int(length)
	if size > MaxPacketBytes {
		return nil, 0, errTooLarge
	}
	if size > len(data) {
		return nil, 0, nil
	}
	return data[1+width : size], size, nil
}

// Parse fills p from a PUBLISH packet's first byte and body, without copying.
func (p *Publish) Parse(version Version, header byte, body []byte) error {
	p.QoS, p.Retain = header>>1&0x03, header&0x01 != 0
	var ok bool
	if p.Topic, body, ok = cutString(body); !ok {
		return errMalformed
	}
	if p.QoS > 0 {
		if len(body) < 2 {
			return errMalformed
		}
		p.PacketID, body = binary.BigEndian.Uint16(body), body[2:]
	}
	if version == V5 {
		if _, body, ok = cutProperties(body); !ok {
			return errMalformed
		}
	}
	p.Payload = body
	return nil
}

// Connack is a broker's acceptance of a CONNECT.
type Connack struct {
	SessionPresent bool
	ReceiveMaximum uint16
}

// RefusedError is the code of a CONNACK that refuses.
type RefusedError byte

func (code RefusedError) Error() string {
	return fmt.Sprintf("CONNECT refused with code 0x%02X", byte(code))
}

// Unavailable reports whether the broker said that it cannot serve anyone yet.
func (code RefusedError) Unavailable() bool {
	return code == 0x03 || code == 0x88 || code == 0x89
}

// ParseConnack reads a CONNACK's body. A refusal is a RefusedError.
func ParseConnack(version Version, body []byte) (Connack, error) {
	if len(body) < 2 {
		return Connack{}, errMalformed
	}
	if body[1] != 0 {
		return Connack{}, RefusedError(body[1])
	}
	connack := Connack{SessionPresent: body[0]&0x01 != 0, ReceiveMaximum: math.MaxUint16}
	if version != V5 {
		return connack, nil
	}
	properties, _, ok := cutProperties(body[2:])
	for ok && len(properties) > 0 {
		id, value := properties[0], properties[1:]
		if properties, ok = skipConnackProperty(id, value); ok && id == propertyReceiveMaximum {
			connack.ReceiveMaximum = binary.BigEndian.Uint16(value)
		}
	}
	if !ok || connack.ReceiveMaximum == 0 {
		return Connack{}, errMalformed
	}
	return connack, nil
}

// ParsePuback returns the packet id in the body of a PUBACK, or of a step of
// QoS 2, which has the same form. A refusal is an error.
func ParsePuback(body []byte) (uint16, error) {
	if len(body) < 2 {
		return 0, errMalformed
	}
	if len(body) > 2 && body[2] >= firstFailureCode {
		return 0, fmt.Errorf("PUBLISH refused with code 0x%02X", body[2])
	}
	return binary.BigEndian.Uint16(body), nil
}

// CheckSuback returns an error unless a SUBACK's body grants every filter at qos.
func CheckSuback(version Version, body []byte, qos byte) error {
	if len(body) < 3 {
		return errMalformed
	}
	codes := body[2:]
	if version == V5 {
		var ok bool
		if _, codes, ok = cutProperties(codes); !ok || len(codes) == 0 {
			return errMalformed
		}
	}
	for index, code := range codes {
		if code != qos {
			return fmt.Errorf("SUBSCRIBE at QoS %d answered with code 0x%02X for filter %d", qos, code, index+1)
		}
	}
	return nil
}

// CheckUnsuback returns an error if an UNSUBACK's body says that a subscription
// was not removed, which only MQTT 5 can.
func CheckUnsuback(version Version, body []byte) error {
	if version == V5 && CheckSuback(version, body, 0) != nil {
		return fmt.Errorf("UNSUBSCRIBE answered with % X", body)
	}
	return nil
}

// skipConnackProperty follows MQTT 5, section 3.2.2.3.
func skipConnackProperty(id byte, data []byte) (rest []byte, ok bool) {
	var width int
	switch id {
	case 0x24, 0x25, 0x28, 0x29, 0x2A:
		width = 1
	case 0x13, propertyReceiveMaximum, 0x22:
		width = 2
	case propertySessionExpiry, 0x27:
		width = 4
	case 0x26: // A user property is two strings.
		if _, data, ok = cutString(data); !ok {
			return nil, false
		}
		fallthrough
	case 0x12, 0x15, 0x16, 0x1A, 0x1C, 0x1F:
		_, rest, ok = cutString(data)
		return rest, ok
	default:
		return nil, false
	}
	_, rest, ok = cut(data, width)
	return rest, ok
}

func cutString(data []byte) (text, rest []byte, ok bool) {
	if len(data) < 2 {
		return nil, nil, false
	}
	return cut(data[2:], int(binary.BigEndian.Uint16(data)))
}

func cutProperties(data []byte) (properties, rest []byte, ok bool) {
	length, width := binary.Uvarint(data[:min(len(data), 4)])
	if width == 0 {
		return nil, nil, false
	}
	return cut(data[width:], int(length))
}

func cut(data []byte, length int) (head, rest []byte, ok bool) {
	if length > len(data) {
		return nil, nil, false
	}
	return data[:length], data[length:], true
}
