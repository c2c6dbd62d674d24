package mosquittodb

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// A MessageNumber counts the file's messages from 0, in the order in which Mosquitto took them.
type MessageNumber int

// A Message is stored once, however many clients it is for.
type Message struct {
	Topic, Publisher string
	Payload          []byte
	// Properties are encoded as in MQTT 5, without their length. They have not been checked.
	Properties []byte
	// Expires is zero if it does not.
	Expires time.Time
	QoS     byte
	Retain  bool
	// Shared is set if several deliveries refer to it.
	Shared bool
}

// stored is what is kept in memory of a message.
type stored struct {
	id     uint64
	offset int64
	length uint32
	// deliveries counts no further than 2.
	deliveries uint8
	retained   bool
}

// Messages counts them.
func (f *File) Messages() int { return len(f.messages) }

// countUnused passes over Mosquitto's statistics, which it saves once a client has been sent them.
func (f *File) countUnused(ctx context.Context) error {
	for number, at := range f.messages {
		if at.deliveries > 0 || at.retained {
			continue
		}
		m, err := f.Message(MessageNumber(number))
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		if !strings.HasPrefix(m.Topic, "$SYS/") {
			f.Unused++
		}
	}
	return nil
}

// find takes an id from the start of a record.
func (f *File) find(record []byte) (MessageNumber, error) {
	index, found := slices.BinarySearchFunc(f.messages, f.order.Uint64(record), func(m stored, id uint64) int { return cmp.Compare(m.id, id) })
	if !found {
		return 0, errors.New("a record refers to a message that is not there")
	}
	return MessageNumber(index), nil
}

// A layout says where the parts of a message begin in its chunk.
type layout struct {
	user, topic, payload, properties int
	expires                          time.Time
}

// layOut checks the fixed part of a chunk of this length.
func (f *File) layOut(fixed []byte, length int) (l layout, err error) {
	if length < messageBytes {
		return l, errLengths
	}
	l.user = messageBytes + lengthAt(fixed, 22)
	l.topic = l.user + lengthAt(fixed, 24)
	l.payload = l.topic + lengthAt(fixed, 26)
	payloadBytes := binary.BigEndian.Uint32(fixed[16:])
	if int64(l.payload)+int64(payloadBytes) > int64(length) {
		return l, errLengths
	}
	if fixed[30] > 2 || fixed[31] > 1 {
		return l, errors.New("a message has an impossible QoS or retain flag")
	}
	l.properties = l.payload + int(payloadBytes)
	l.expires, err = f.timeAt(fixed, 8)
	return l, err
}

// Message reads one into memory of its own. It may find damage that Read has passed over.
func (f *File) Message(number MessageNumber) (Message, error) {
	at := f.messages[number]
	body := make([]byte, at.length)
	if err := readAt(f.source, body, at.offset+chunkHeaderBytes); err != nil {
		return Message{}, err
	}
	l, err := f.layOut(body, len(body))
	if err != nil {
		return Message{}, damaged(at.offset, "%v", err)
	}
	m := Message{
		Topic: string(body[l.topic:l.payload]), Publisher: string(body[messageBytes:l.user]), Payload: body[l.payload:l.properties],
		Expires: l.expires, QoS: body[30], Retain: body[31] != 0, Shared: at.deliveries > 1,
	}
	var whole bool
	if m.Properties, whole = propertiesIn(body[l.properties:]); !whole {
		return Message{}, damaged(at.offset, "%v", errLengths)
	}
	if !isText(m.Topic) || !isText(m.Publisher) {
		return Message{}, damaged(at.offset, "a message's topic or publisher is not text")
	}
	return m, nil
}

// isText reports whether MQTT allows a string.
func isText(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }
