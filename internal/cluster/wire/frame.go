// Package wire owns the formats of what the nodes of a cluster say to each other. It only
// encodes and decodes. Envelopes and their messages wait on disk, in the outbound queue of
// a node that is away, so these are stored formats too. That is why some JSON keys differ
// from the names of their fields.
package wire

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/crypto/cryptobyte"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// ErrMalformed says that bytes from another node are not what they claim to be.
var ErrMalformed = errors.New("a frame from another node is malformed")

// A Frame is a message in an envelope. The envelope's first byte is its [Kind];
// for most kinds that is all of it, and the message is only a JSON payload.
//
//	length (4) | flags (1) | Position (8), Order (8), if durable | Time (8), if flagged | Expires (8), if any |
//	envelope, unless that of the frame before | Topic | Publisher | Properties | Payload
//
// The envelope and the properties begin with a length of 4 bytes, and text with one of 2.
type Frame struct {
	// Position is a durable frame's place in its outbound queue, from 1. Such a frame is sent
	// until it is acknowledged. It is 0 for a frame that is sent once.
	Position uint64
	// Order is a Lamport clock: a message has a lower one than any message that it may have
	// caused, on any node.
	Order uint64
	// Envelope is empty if it is that of the frame before.
	Envelope []byte
	Message  message.Message
}

const (
	maskQoS = 3

	flagRetain = 1 << (iota + 1)
	flagDurable
	flagExpires
	flagEnvelope
	flagTime
	flagShared

	lengthBytes = 4
	// MaxFrameBytes is room for the largest MQTT packet, or batch of tags, in JSON.
	MaxFrameBytes = 1 << 30
)

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// AppendHead encodes all of a frame but its payload, which must follow.
func AppendHead(data []byte, position uint64, envelope []byte, m *message.Message) []byte {
	start, timed := len(data), position != 0 && m.Time != 0
	data = append(data, 0, 0, 0, 0, m.QoS|flag(m.Retain, flagRetain)|flag(position != 0, flagDurable)|
		flag(m.Expires != 0, flagExpires)|flag(len(envelope) > 0, flagEnvelope)|flag(timed, flagTime)|flag(m.Shared, flagShared))
	if position != 0 {
		data = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, position), m.ID.Seq)
	}
	if timed {
		data = binary.BigEndian.AppendUint64(data, uint64(m.Time))
	}
	if m.Expires != 0 {
		data = binary.BigEndian.AppendUint64(data, uint64(m.Expires))
	}
	if len(envelope) > 0 {
		data = appendBytes(data, envelope)
	}
	data = appendBytes(appendText(appendText(data, m.Topic), m.Publisher), m.Properties)
	binary.BigEndian.PutUint32(data[start:], uint32(len(data)-start-lengthBytes+len(m.Payload)))
	return data
}

// BodyBytes returns the size of a frame's tail, from its Topic on, which is the
// same for every node that is sent the message.
func BodyBytes(m *message.Message) int {
	return 2 + len(m.Topic) + 2 + len(m.Publisher) + lengthBytes + len(m.Properties) + len(m.Payload)
}

// Decode reads the frame at the start of data, and points into it. If size is
// more than len(data), the frame is not all there, and nothing has been read.
func (f *Frame) Decode(data []byte) (size int, err error) {
	if len(data) < lengthBytes {
		return lengthBytes, nil
	}
	length := binary.BigEndian.Uint32(data)
	if length > MaxFrameBytes {
		return 0, ErrMalformed
	}
	if size = lengthBytes + int(length); size > len(data) {
		return size, nil
	}
	var flags byte
	var published, expires uint64
	in, m := cryptobyte.String(data[lengthBytes:size]), &f.Message
	f.Position, f.Order, f.Envelope = 0, 0, nil
	whole := in.ReadUint8(&flags) && flags&maskQoS <= 2 &&
		(flags&flagDurable == 0 || in.ReadUint64(&f.Position) && in.ReadUint64(&f.Order)) &&
		(flags&flagTime == 0 || in.ReadUint64(&published)) &&
		(flags&flagExpires == 0 || in.ReadUint64(&expires)) &&
		(flags&flagEnvelope == 0 || readBytes(&in, &f.Envelope)) &&
		lendText(&in, &m.Topic) && lendText(&in, &m.Publisher) && readBytes(&in, &m.Properties)
	if !whole {
		return 0, ErrMalformed
	}
	m.Time, m.Expires, m.Shared = message.Time(published), message.Time(expires), flags&flagShared != 0
	m.Payload, m.QoS, m.Retain = in, flags&maskQoS, flags&flagRetain != 0
	return size, nil
}

func appendBytes(data, field []byte) []byte {
	return append(binary.BigEndian.AppendUint32(data, uint32(len(field))), field...)
}

func readBytes(in *cryptobyte.String, field *[]byte) bool {
	var length uint32
	return in.ReadUint32(&length) && in.ReadBytes(field, int(length))
}

func appendText(data []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(data, uint16(len(text))), text...)
}

// lendText reads text without copying it.
func lendText(in *cryptobyte.String, text *string) bool {
	var field cryptobyte.String
	ok := in.ReadUint16LengthPrefixed(&field)
	*text = unsafe.String(unsafe.SliceData(field), len(field))
	return ok
}
