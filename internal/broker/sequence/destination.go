package sequence

import (
	"cmp"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// DestinationState is all of a Destination but what it holds. Its JSON form is stored.
type DestinationState struct {
	// Delivered is the number up to which all have been passed on.
	Delivered uint64 `json:"delivered,omitempty"`
	// UsedAt is when its sender was last heard, and Ends the end of its life, if it has one.
	UsedAt message.Time `json:"used_at,omitempty"`
	Ends   message.Time `json:"ends,omitempty"`
	// Closed is set once it takes no new number.
	Closed bool `json:"closed,omitempty"`
}

// Held is a number that waits behind a gap, and the messages that it carries.
type Held struct {
	Number   uint64
	Messages []*message.Message
}

// numberBytes stands for a held number's bookkeeping, so that a limit in bytes
// also bounds numbers that carry nothing.
const numberBytes = 64

// Size is what it counts against a limit in bytes.
func (h Held) Size() int64 {
	size := int64(numberBytes)
	for _, m := range h.Messages {
		size += m.Size()
	}
	return size
}

// A Destination is the receiving end. It passes on each number once, in order.
type Destination struct {
	DestinationState
	held      []Held // ascending, and all above Delivered+1
	heldBytes int64
}

// A Verdict says what is to be done with a number.
type Verdict byte

// The verdicts.
const (
	// InTurn: pass it on, and then what Deliver returns.
	InTurn Verdict = iota
	// Early: Hold it, if it Fits.
	Early
	// Repeat: it has been passed on.
	Repeat
	// RepeatHeld: it is held.
	RepeatHeld
	// Late: it is new, and the sequence is closed.
	Late
)

// Judge says what to do with a number, from 1 to MaxNumber. It changes nothing.
func (d *Destination) Judge(number uint64) Verdict {
	switch _, held := d.find(number); {
	case number <= d.Delivered:
		return Repeat
	case held:
		return RepeatHeld
	case d.Closed:
		return Late
	case number == d.Delivered+1:
		return InTurn
	}
	return Early
}

func (d *Destination) find(number uint64) (index int, found bool) {
	return slices.BinarySearchFunc(d.held, number, func(h Held, number uint64) int { return cmp.Compare(h.Number, number) })
}

// Deliver takes the number that is InTurn, and returns those that waited for it.
func (d *Destination) Deliver() []Held {
	count := 0
	for d.Delivered++; count < len(d.held) && d.held[count].Number == d.Delivered+1; count++ {
		d.Delivered++
	}
	return d.release(count)
}

func (d *Destination) release(count int) []Held {
	if count == 0 {
		return nil
	}
	released := slices.Clone(d.held[:count])
	for _, h := range released {
		d.heldBytes -= h.Size()
	}
	if d.held = slices.Delete(d.held, 0, count); len(d.held) == 0 {
		d.held = nil
	}
	return released
}

// Fits reports whether holding one more would keep within limits.
func (d *Destination) Fits(h Held, maxNumbers int, maxBytes int64) bool {
	return len(d.held) < maxNumbers && d.heldBytes+h.Size() <= maxBytes
}

// Hold keeps a number that is Early.
func (d *Destination) Hold(h Held) {
	index, _ := d.find(h.Number)
	d.held = slices.Insert(d.held, index, h)
	d.heldBytes += h.Size()
}

// Held returns what is held, in order, valid until the next change.
func (d *Destination) Held() []Held { return d.held }

// HeldBytes is the sum of their sizes.
func (d *Destination) HeldBytes() int64 { return d.heldBytes }

// Ranges are the numbers that it has taken.
func (d *Destination) Ranges() (ranges Ranges) {
	if d.Delivered > 0 {
		ranges = append(ranges, Range{1, d.Delivered})
	}
	for _, h := range d.held {
		if last := len(ranges) - 1; last >= 0 && ranges[last].Upper+1 == h.Number {
			ranges[last].Upper++
		} else {
			ranges = append(ranges, Range{h.Number, h.Number})
		}
	}
	return ranges
}

// Deadline is when it expires, given how long it may be idle.
func (d *Destination) Deadline(idle time.Duration) message.Time {
	return message.Earliest(d.Ends, d.UsedAt.Add(idle))
}

// End closes the sequence and stops waiting for its gaps. It returns what was held, which
// has been acknowledged and so must be passed on, and counts the numbers in the gaps.
func (d *Destination) End() (released []Held, missing uint64) {
	if d.Closed = true; len(d.held) > 0 {
		last := d.held[len(d.held)-1].Number
		missing, d.Delivered = last-d.Delivered-uint64(len(d.held)), last
	}
	return d.release(len(d.held)), missing
}
