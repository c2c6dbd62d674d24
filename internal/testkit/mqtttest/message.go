package mqtttest

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/eclipse/paho.golang/packets"
)

// A Message is a PUBLISH that a client has received. Its Properties are never nil.
type Message struct {
	packets.Publish
	// SubscriptionIDs are sorted. Paho itself keeps only the last.
	SubscriptionIDs []int
	// Size is the whole packet's, in bytes.
	Size int
}

// Text returns the payload.
func (m *Message) Text() string { return string(m.Payload) }

// User returns the first user property of that name; empty if there is none.
func (m *Message) User(name string) string {
	for _, property := range m.Properties.User {
		if property.Key == name {
			return property.Value
		}
	}
	return ""
}

func (m *Message) String() string {
	return fmt.Sprintf("PUBLISH %.80q %.80q (QoS %d, id %d, retain %t, dup %t)", m.Topic, m.Payload, m.QoS, m.PacketID, m.Retain, m.Duplicate)
}

// subscriptionIDs walks the properties of a PUBLISH that Paho has accepted.
func subscriptionIDs(p *packets.Publish, body []byte) (ids []int) {
	rest := body[2+len(p.Topic)+2*min(int(p.QoS), 1) : len(body)-len(p.Payload)]
	number := func() int {
		value, size := binary.Uvarint(rest)
		rest = rest[size:]
		return int(value)
	}
	skipText := func() { rest = rest[2+int(binary.BigEndian.Uint16(rest)):] }
	for number(); len(rest) > 0; {
		switch byte(number()) {
		case packets.PropSubscriptionIdentifier:
			ids = append(ids, number())
		case packets.PropPayloadFormat:
			rest = rest[1:]
		case packets.PropTopicAlias:
			rest = rest[2:]
		case packets.PropMessageExpiry:
			rest = rest[4:]
		case packets.PropUser:
			skipText()
			skipText()
		default:
			skipText()
		}
	}
	slices.Sort(ids)
	return ids
}
