package session

import (
	"slices"
	"strconv"

	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

var redeliveredMark = packet.UserProperty{Name: "heir-redelivered", Value: "true"}.Append(nil)

// Marks are the encoded user properties of one hand-over's messages: those that go out for
// the first time, and the others.
type Marks struct{ First, Again []byte }

// NewMarks returns those of a hand-over of a client's messages.
func NewMarks(clientID string, term uint64) *Marks {
	first := packet.UserProperty{Name: "heir-for", Value: clientID}.Append(nil)
	first = packet.UserProperty{Name: "heir-term", Value: strconv.FormatUint(term, 10)}.Append(first)
	return &Marks{First: first, Again: slices.Concat(first, redeliveredMark)}
}

// LayOut makes p the entry's PUBLISH. It is set field by field, since copying a struct of
// this size costs as much as encoding it.
func (e *Entry) LayOut(p *packet.Publish, now message.Time) {
	m := e.Message
	p.Topic, p.Payload, p.Properties, p.SubscriptionIDs, p.Reserved = m.Topic, m.Payload, m.Properties, e.Via.IDs(), nil
	p.QoS, p.Retain, p.Dup, p.PacketID, p.Alias = e.QoS, e.Retain, false, 0, 0
	if p.Via = nil; len(m.Properties) > 0 {
		p.Via, p.Properties = packet.CutVia(m.Properties)
	}
	if p.HasExpiry = m.Expires != 0; p.HasExpiry {
		p.ExpirySeconds = m.SecondsLeft(now)
	}
	if e.Redelivered {
		p.Reserved = redeliveredMark
	}
}

// AppendDeliveries adds to encoded user properties the one that numbers a repeat.
func (e *Entry) AppendDeliveries(properties []byte) []byte {
	number := 2
	if e.History != nil {
		number = e.History.Failures + 1
	}
	return packet.UserProperty{Name: "heir-deliveries", Value: strconv.Itoa(number)}.Append(properties)
}

// Apply makes a PUBLISH the successor's.
func (l *Loan) Apply(p *packet.Publish) {
	p.QoS, p.SubscriptionIDs, p.Reserved = l.QoS, l.Via.IDs(), l.Marks
}
