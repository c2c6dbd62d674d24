// Package message defines an application message as the broker holds it, apart
// from any packet, protocol version or receiver.
package message

import (
	"bytes"
	"math"
	"time"
	"unsafe"
)

// Time is an instant in Unix nanoseconds: a third the size of a time.Time,
// which counts on every queued message. Zero means "never".
type Time int64

// Add returns the instant d later.
func (t Time) Add(d time.Duration) Time {
	if d > 0 && t > math.MaxInt64-Time(d) {
		return math.MaxInt64
	}
	return t + Time(d)
}

// AddSeconds adds an interval as MQTT gives them.
func (t Time) AddSeconds(seconds uint32) Time { return t.Add(time.Duration(seconds) * time.Second) }

// Passed reports whether t is a deadline that now has reached.
func (t Time) Passed(now Time) bool { return t != 0 && t <= now }

// Earliest returns the earlier of two deadlines, either of which may be "never".
func Earliest(a, b Time) Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// An ID names a message for good: the shard that accepted it, and its place in
// that shard's order.
type ID struct {
	Shard uint32
	Seq   uint64
}

// A Message never changes once it has an ID, so all its receivers share one.
// Until then it is borrowed: its fields point into a connection's read buffer.
type Message struct {
	ID      ID
	Topic   string
	Payload []byte
	// Properties are the MQTT 5 properties that travel with it, still encoded.
	Properties []byte
	// Publisher is a client id; empty for the broker's own messages.
	Publisher string
	// Time is when the publisher's node accepted it; zero for one from data format 1 or 2.
	Time    Time
	Expires Time
	QoS     byte
	Retain  bool
	// Shared is set if several of this node's queues are likely to store it.
	Shared bool
}

// Keep copies a borrowed message into memory of its own. That is one block, so
// holding on to the copy's Topic holds its Payload too.
func (m *Message) Keep(id ID) *Message {
	kept, data := m.copyBytes()
	kept.ID, kept.Publisher, kept.Expires, kept.QoS, kept.Retain = id, m.Publisher, m.Expires, m.QoS, m.Retain
	kept.Time, kept.Shared = m.Time, m.Shared
	properties, payload := len(m.Topic), len(m.Topic)+len(m.Properties)
	kept.Topic = unsafe.String(unsafe.SliceData(data), properties)
	kept.Properties, kept.Payload = data[properties:payload:payload], data[payload:]
	return kept
}

// A block has the bytes of a small message behind it, which saves an allocation.
type block[Room any] struct {
	Message
	room Room
}

// copyBytes returns an empty message, and a copy of the topic, properties and
// payload. Each block's size is one of the runtime's.
func (m *Message) copyBytes() (empty *Message, data []byte) {
	switch size := len(m.Topic) + len(m.Properties) + len(m.Payload); {
	case size <= 56:
		b := new(block[[56]byte])
		empty, data = &b.Message, b.room[:0:size]
	case size <= 88:
		b := new(block[[88]byte])
		empty, data = &b.Message, b.room[:0:size]
	case size <= 104:
		b := new(block[[104]byte])
		empty, data = &b.Message, b.room[:0:size]
	case size <= 200:
		b := new(block[[200]byte])
		empty, data = &b.Message, b.room[:0:size]
	default: // unlike make, Join does not clear the memory first
		return new(Message), bytes.Join([][]byte{[]byte(m.Topic), m.Properties, m.Payload}, nil)
	}
	return empty, append(append(append(data, m.Topic...), m.Properties...), m.Payload...)
}

// overheadBytes stands for a message's bookkeeping, so that limits in bytes
// also bound a flood of empty messages.
const overheadBytes = 64

// Size is what the message counts against a limit in bytes.
func (m *Message) Size() int64 {
	return int64(len(m.Topic) + len(m.Properties) + len(m.Payload) + overheadBytes)
}

// SecondsLeft is the Message Expiry Interval to pass on, rounded up so that a
// live message never claims to have expired [MQTT-3.3.2-6].
func (m *Message) SecondsLeft(now Time) uint32 {
	if m.Expires <= now {
		return 0
	}
	// The longest interval would wrap around if the clock were set back.
	return uint32(min((m.Expires-now-1)/Time(time.Second)+1, math.MaxUint32))
}
