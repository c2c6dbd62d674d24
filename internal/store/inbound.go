package store

import (
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A web publisher's sequence is stored in these forms, with numbers, text and
// bytes as in entries.go. A held message has no id yet, and so no blob.
//
//	sequence: Delivered | UsedAt | Ends | Closed (1)
//	held:     count | (flags (1) | Expires | Topic | Publisher | Properties | Payload)...

// PutSequence is part of [session.InboundWriter].
func (b *Batch) PutSequence(key session.Key, state sequence.DestinationState) {
	b.key = b.keys.part(b.key, key, partSequence)
	b.value = append(appendNumbers(b.value[:0], state.Delivered, uint64(state.UsedAt), uint64(state.Ends)), bitIf(state.Closed, 1))
	b.set(b.key, b.value)
}

// PutNote is part of [session.InboundWriter].
func (b *Batch) PutNote(key session.Key, note string) {
	b.key = b.keys.part(b.key, key, partNote)
	b.set(b.key, []byte(note))
}

// PutHeld is part of [session.InboundWriter].
func (b *Batch) PutHeld(key session.Key, held sequence.Held) {
	b.key, b.value = b.keys.held(b.key, key, held.Number), appendCount(b.value[:0], len(held.Messages))
	for _, m := range held.Messages {
		b.value = appendNumbers(append(b.value, m.QoS&maskQoS|bitIf(m.Retain, flagRetain)), uint64(m.Expires))
		b.value = appendSized(appendSized(b.value, m.Topic), m.Publisher)
		b.value = appendSized(appendSized(b.value, m.Properties), m.Payload)
	}
	b.set(b.key, b.value)
}

// DeleteHeld is part of [session.InboundWriter].
func (b *Batch) DeleteHeld(key session.Key, number uint64, size int64) {
	b.key = b.keys.held(b.key, key, number)
	b.delete(b.key, int(size))
}

// loadInbound adds one stored record of a web sequence to its session. The records come in
// the order of their keys, so the sequence's own is first.
func loadInbound(s *session.Session, of part, fields decoder, value []byte) error {
	d := decoder{data: value}
	switch {
	case of == partSequence:
		s.Inbound = new(session.Inbound)
		s.Inbound.DestinationState = sequence.DestinationState{
			Delivered: d.upTo(sequence.MaxNumber), UsedAt: message.Time(d.uvarint()), Ends: message.Time(d.uvarint()), Closed: d.byte() != 0,
		}
	case s.Inbound == nil:
		return errMalformed
	case of == partNote:
		s.Inbound.Note = string(d.rest())
	default:
		held := sequence.Held{Number: fields.uint64()}
		for range d.count() {
			flags := d.byte()
			m := message.Message{QoS: flags & maskQoS, Retain: flags&flagRetain != 0, Expires: message.Time(d.uvarint())}
			m.Topic, m.Publisher, m.Properties, m.Payload = lendText(d.sized()), string(d.sized()), d.sized(), d.sized()
			held.Messages = append(held.Messages, m.Keep(message.ID{}))
		}
		if fields.finish() != nil || held.Number <= s.Inbound.Delivered+1 {
			return errMalformed
		}
		s.Inbound.RestoreHeld(held)
	}
	return d.finish()
}
