// Package mosquittofile builds a mosquitto.db, for the versions, the processors and the contents that
// the Mosquitto of the tests cannot be made to write.
package mosquittofile

import (
	"encoding/binary"
	"slices"
)

// A Writer says how a build of Mosquitto lays out its file.
type Writer struct {
	Version uint32
	Order   binary.AppendByteOrder
	// Packed is set for 32-bit x86, which aligns a number of 8 bytes to 4.
	Packed bool
}

// Usual is Mosquitto 2.0 on x86-64 or Arm.
var Usual = Writer{Version: 6, Order: binary.LittleEndian}

// Writers has every layout, by a name.
var Writers = map[string]Writer{
	"6":            Usual,
	"6,x86":        {6, binary.LittleEndian, true},
	"6,big-endian": {6, binary.BigEndian, false},
	"5":            {5, binary.LittleEndian, false},
	"5,x86":        {5, binary.LittleEndian, true},
	"5,big-endian": {5, binary.BigEndian, false},
}

// A Record is a chunk of the file.
type Record interface {
	encode(Writer) (kind uint32, body []byte)
}

// File returns a file whose last id is lastID.
func (w Writer) File(lastID uint64, records ...Record) []byte {
	file := binary.BigEndian.AppendUint32([]byte("\x00\xb5\x00mosquitto db\x00\x00\x00\x00"), w.Version)
	for _, record := range slices.Concat([]Record{configuration(lastID)}, records) {
		kind, body := record.encode(w)
		file = append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(file, kind), uint32(len(body))), body...)
	}
	return file
}

func (w Writer) pad(body []byte) []byte {
	for len(body)%4 != 0 || len(body)%8 != 0 && !w.Packed {
		body = append(body, 0)
	}
	return body
}

func shorts(body []byte, numbers ...int) []byte {
	for _, number := range numbers {
		body = binary.BigEndian.AppendUint16(body, uint16(number))
	}
	return body
}

func withProperties(body, properties []byte) []byte {
	if len(properties) == 0 {
		return body
	}
	return append(binary.AppendUvarint(body, uint64(len(properties))), properties...)
}

type configuration uint64

func (c configuration) encode(w Writer) (uint32, []byte) {
	return 1, w.pad(append(w.Order.AppendUint64(nil, uint64(c)), 1, 8))
}

// A Message is a stored one. Expires is a Unix time.
type Message struct {
	ID                        uint64
	Expires                   int64
	Publisher, Topic, Payload string
	Properties                []byte
	QoS, Retain               byte
}

func (m Message) encode(w Writer) (uint32, []byte) {
	const user = "publishing user"
	body := binary.BigEndian.AppendUint32(w.Order.AppendUint64(w.Order.AppendUint64(nil, m.ID), uint64(m.Expires)), uint32(len(m.Payload)))
	body = append(shorts(body, 1, len(m.Publisher), len(user), len(m.Topic), 1883), m.QoS, m.Retain)
	return 2, withProperties(append(body, m.Publisher+user+m.Topic+m.Payload...), m.Properties)
}

// The states of a Delivery.
const (
	PublishQoS2    = 4
	WaitForPuback  = 3
	WaitForPubrec  = 5
	ResendPubrel   = 6
	WaitForPubrel  = 7
	WaitForPubcomp = 9
	Queued         = 11
)

// A Delivery must follow its client. It is incoming if its state is WaitForPubrel.
type Delivery struct {
	Client                   string
	Message                  uint64
	PacketID, SubscriptionID int
	QoS, State, Retain, Dup  byte
}

func (d Delivery) encode(w Writer) (uint32, []byte) {
	direction := byte(1)
	if d.State == WaitForPubrel {
		direction = 0
	}
	body := append(shorts(w.Order.AppendUint64(nil, d.Message), d.PacketID, len(d.Client)), d.QoS, d.State, d.Retain<<4|d.Dup, direction)
	if body = append(body, d.Client...); d.SubscriptionID != 0 {
		body = withProperties(body, binary.AppendUvarint([]byte{0x0B}, uint64(d.SubscriptionID)))
	}
	return 3, body
}

// Retained is the id of a message.
type Retained uint64

func (r Retained) encode(w Writer) (uint32, []byte) { return 4, w.Order.AppendUint64(nil, uint64(r)) }

// A Subscription has its Options as in MQTT 5, without the QoS.
type Subscription struct {
	Client, Filter string
	ID             uint32
	QoS, Options   byte
}

func (s Subscription) encode(Writer) (uint32, []byte) {
	body := append(shorts(binary.BigEndian.AppendUint32(nil, s.ID), len(s.Client), len(s.Filter)), s.QoS, s.Options, 0, 0)
	return 5, append(body, s.Client+s.Filter...)
}

// A Client has no User and no Port in version 5.
type Client struct {
	ID, User string
	Port     int
	Expires  int64
	Interval uint32
}

func (c Client) encode(w Writer) (uint32, []byte) {
	body := shorts(binary.BigEndian.AppendUint32(w.Order.AppendUint64(nil, uint64(c.Expires)), c.Interval), 1, len(c.ID))
	if w.Version == 5 {
		c.User = ""
	} else {
		body = w.pad(shorts(body, c.Port, len(c.User)))
	}
	return 6, append(body, c.ID+c.User...)
}
