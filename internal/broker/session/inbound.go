package session

import (
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// An Inbound is a web publisher's sequence.
type Inbound struct {
	sequence.Destination
	// Note is opaque data of the protocol that opened the sequence. It never changes.
	Note string

	noteStored bool
	stored     []storedHeld // ascending
}

type storedHeld struct {
	number uint64
	size   int64
}

// An InboundWriter takes a sequence's changes for storing.
type InboundWriter interface {
	PutSequence(Key, sequence.DestinationState)
	PutNote(Key, string)
	PutHeld(Key, sequence.Held)
	DeleteHeld(key Key, number uint64, size int64)
}

// Save writes what has changed since the last Save. A message that was held and then
// passed on between two saves is never written.
func (in *Inbound) Save(w InboundWriter, key Key) {
	w.PutSequence(key, in.DestinationState)
	if !in.noteStored && in.Note != "" {
		w.PutNote(key, in.Note)
	}
	in.noteStored = true

	before := in.stored
	for ; len(before) > 0 && before[0].number <= in.Delivered; before = before[1:] {
		w.DeleteHeld(key, before[0].number, before[0].size)
	}
	if len(before) == len(in.Held()) {
		if in.stored = before; len(before) == 0 {
			in.stored = nil
		}
		return
	}
	in.stored = make([]storedHeld, 0, len(in.Held()))
	for _, h := range in.Held() {
		if len(before) > 0 && before[0].number == h.Number {
			in.stored, before = append(in.stored, before[0]), before[1:]
		} else {
			w.PutHeld(key, h)
			in.stored = append(in.stored, storedHeld{h.Number, h.Size()})
		}
	}
}

// RestoreHeld brings back what Save wrote, in ascending order.
func (in *Inbound) RestoreHeld(h sequence.Held) {
	in.Hold(h)
	in.stored = append(in.stored, storedHeld{h.Number, h.Size()})
}

type packedInbound struct {
	sequence.DestinationState
	Note string       `json:"note,omitempty"`
	Held []packedHeld `json:"held,omitempty"`
}

type packedHeld struct {
	Number   uint64           `json:"number"`
	Messages []*packedMessage `json:"messages,omitempty"`
}

func (in *Inbound) pack() *packedInbound {
	p := &packedInbound{DestinationState: in.DestinationState, Note: in.Note}
	for _, h := range in.Held() {
		packed := packedHeld{Number: h.Number}
		for _, m := range h.Messages {
			packed.Messages = append(packed.Messages, pack(m))
		}
		p.Held = append(p.Held, packed)
	}
	return p
}

func (p *packedInbound) unpack() *Inbound {
	in := &Inbound{Destination: sequence.Destination{DestinationState: p.DestinationState}, Note: p.Note}
	for _, packed := range p.Held {
		h := sequence.Held{Number: packed.Number}
		for _, m := range packed.Messages {
			h.Messages = append(h.Messages, m.unpack(message.ID{})) // it gets one when it is published
		}
		in.Hold(h)
	}
	return in
}
