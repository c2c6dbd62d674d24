package session

import (
	"fmt"
	"slices"
)

// packetIDs is how many packet ids there are: all but 0.
const packetIDs = 65535

// A Flight is an entry that has been sent and not yet fully acknowledged.
type Flight struct {
	// Entry's Message is nil once only the packet id is left: the client is
	// owed a PUBREL, and owes a PUBCOMP.
	Entry
	// Position is the flight's place in the order of sending.
	Position uint64
	// Loan is set if the entry came from another session's queue.
	Loan *Loan
}

// A Loan marks a flight that a successor has inherited. It says which session the entry
// came from, and how it was sent to the successor.
type Loan struct {
	Origin Key

	// The rest is not stored: a restart gives every loan back to its origin.
	Via *Via
	// Marks are the encoded user properties that name the client and the term.
	Marks []byte
	QoS   byte
	// Failed is set if a delivery of the message had failed before.
	Failed bool
}

// PacketID follows from the position, so it needs no table and no storing.
func (f *Flight) PacketID() uint16 { return PacketIDAt(f.Position) }

// PacketIDAt is the packet id of the flight at a position.
func PacketIDAt(position uint64) uint16 { return uint16(position%packetIDs) + 1 }

// Released reports whether only the packet id is left.
func (f *Flight) Released() bool { return f.Message == nil }

// SentQoS is the QoS of the PUBLISH.
func (f *Flight) SentQoS() byte {
	if f.Loan != nil {
		return f.Loan.QoS
	}
	return f.QoS
}

// A Slot is what Progress keeps of a flight.
type Slot struct {
	Position uint64
	Released bool
}

// A Window holds flights in the order of sending. Clients acknowledge in that
// order, so the flight that is looked for is nearly always the first.
//
// A cursor divides it: the flights before the cursor have been dealt with for
// the present connection, and the rest are still to be sent again.
type Window struct {
	flights      fifo[Flight]
	bytes        int64
	nextPosition uint64
	handOver     *handOverOrder // set while a successor takes messages from the window
	cursor       int32
	isolation    isolation

	outdated      bool     // a stored flight has changed, so all are to be stored anew
	recounted     bool     // only its history has, which can wait
	postponed     bool     // and is to wait
	savedPosition uint64   // flights from here on have not been stored
	runs          []uint64 // the last position of each stored run
}

// Len counts the flights.
func (w *Window) Len() int { return w.flights.len() }

// Messages counts those that are not released.
func (w *Window) Messages() (count int) {
	for i := range w.Flights() {
		if !w.Flights()[i].Released() {
			count++
		}
	}
	return count
}

// Bytes is the size of the messages in flight.
func (w *Window) Bytes() int64 { return w.bytes }

// Flights returns the flights, valid until the window next changes.
func (w *Window) Flights() []Flight { return w.flights.items() }

// NextPosition is above that of every flight so far.
func (w *Window) NextPosition() uint64 { return w.nextPosition }

// StartAt sets the position of a new window's first flight.
func (w *Window) StartAt(position uint64) { w.nextPosition = position }

// Add gives an entry a free packet id. The cursor must be at the end, and the
// window must hold fewer than 65535 flights.
func (w *Window) Add(entry *Entry, loan *Loan) *Flight {
	for w.taken(w.nextPosition) {
		w.nextPosition++
	}
	flight := w.flights.extend()
	flight.copyFrom(entry)
	flight.Position, flight.Loan = w.nextPosition, loan
	w.nextPosition++
	w.bytes += entry.Message.Size()
	if w.cursor++; flight.Alone() {
		w.isolation = isolating
	}
	return flight
}

// AddAs is Add for an entry that has been sent under a packet id already. No flight may have that id.
func (w *Window) AddAs(entry *Entry, packetID uint16) {
	w.nextPosition += (uint64(packetID-1) + packetIDs - w.nextPosition%packetIDs) % packetIDs
	w.Add(entry, nil)
}

// taken reports whether a position's id is still held by a flight from an earlier round
// of the ids. Any such flights are at the front.
func (w *Window) taken(position uint64) bool {
	flights := w.Flights()
	for i := 0; i < len(flights) && flights[i].Position+packetIDs <= position; i++ {
		if flights[i].Position%packetIDs == position%packetIDs {
			return true
		}
	}
	return false
}

// Find returns the index in Flights of a packet id, or -1.
func (w *Window) Find(packetID uint16) int {
	flights := w.Flights()
	for i := range flights {
		if flights[i].PacketID() == packetID {
			return i
		}
	}
	return -1
}

// Release lets go of a flight's message, and keeps its packet id.
func (w *Window) Release(index int) {
	if flight := &w.Flights()[index]; !flight.Released() {
		if w.bytes -= flight.Message.Size(); w.isolation == isolating && index < w.Sent() {
			w.isolation = mixing
		}
		*flight = Flight{Position: flight.Position}
	}
}

// Remove ends a flight.
func (w *Window) Remove(index int) {
	w.Release(index)
	w.flights.remove(index)
	if index < w.Sent() {
		w.cursor--
	}
}

// Withdraw takes a message away from a client that has not acknowledged it. At
// QoS 2 the client may have noted the packet id, so it is kept for a PUBREL.
func (w *Window) Withdraw(index int) {
	if w.Flights()[index].SentQoS() == 2 {
		w.Release(index)
	} else {
		w.Remove(index)
	}
}

// WithdrawFunc withdraws each message for which take returns true, in order.
func (w *Window) WithdrawFunc(take func(*Flight) bool) {
	for i := 0; i < w.Len(); i++ {
		if flight := &w.Flights()[i]; !flight.Released() && take(flight) {
			before := w.Len()
			w.Withdraw(i)
			i -= before - w.Len()
		}
	}
}

// Rewind starts over, for a new consumer.
func (w *Window) Rewind() { w.cursor, w.handOver, w.isolation = 0, nil, mixing }

// Cursor returns the cursor's index and its flight, which is nil at the end.
func (w *Window) Cursor() (int, *Flight) {
	if w.Sent() == w.Len() {
		return w.Sent(), nil
	}
	return w.Sent(), &w.Flights()[w.cursor]
}

// Advance moves the cursor past its flight.
func (w *Window) Advance() {
	if w.Flights()[w.cursor].Alone() {
		w.isolation = isolating
	}
	w.cursor++
}

func (w *Window) save(writer Writer, key Key, slots []Slot) []Slot {
	if w.outdated || w.recounted && !w.postponed {
		for _, last := range w.runs {
			writer.DeleteFlights(key, last)
		}
		w.runs, w.savedPosition, w.outdated, w.recounted = w.runs[:0], 0, false, false
	}
	w.postponed = false
	flights := w.Flights()
	var fresh []Flight
	for i := range flights {
		slots = append(slots, Slot{Position: flights[i].Position, Released: flights[i].Released()})
		if !flights[i].Released() && flights[i].Position >= w.savedPosition && fresh == nil {
			fresh = flights[i:]
		}
	}

	// A run is the flights that one save stored together. It can be deleted once all of them
	// have been acknowledged or released.
	rest := flights
	w.runs = slices.DeleteFunc(w.runs, func(last uint64) bool {
		needed := false
		for ; len(rest) > 0 && rest[0].Position <= last; rest = rest[1:] {
			needed = needed || !rest[0].Released()
		}
		if !needed {
			writer.DeleteFlights(key, last)
		}
		return !needed
	})

	if slices.ContainsFunc(fresh, func(f Flight) bool { return f.Released() }) {
		fresh = slices.DeleteFunc(slices.Clone(fresh), func(f Flight) bool { return f.Released() })
	}
	if len(fresh) > 0 {
		writer.PutFlights(key, fresh)
		w.runs = append(w.runs, fresh[len(fresh)-1].Position)
	}
	w.savedPosition = w.nextPosition
	return slots
}

func (w *Window) restore(progress *Progress, runs [][]Flight) error {
	w.nextPosition, w.savedPosition = progress.NextPosition, progress.NextPosition
	for _, run := range runs {
		w.runs = append(w.runs, run[len(run)-1].Position)
	}
	stored := slices.Concat(runs...)
	for _, slot := range progress.Flights {
		if slot.Released {
			w.flights.push(Flight{Position: slot.Position})
			continue
		}
		index := slices.IndexFunc(stored, func(f Flight) bool { return f.Position == slot.Position })
		if index < 0 {
			return fmt.Errorf("the message in flight at position %d is missing", slot.Position)
		}
		if loan := stored[index].Loan; loan != nil {
			loan.QoS = stored[index].QoS // it may have been lower, but a needless PUBREL does no harm
		}
		w.flights.push(stored[index])
		w.bytes += stored[index].Message.Size()
		stored = stored[index+1:]
	}
	return nil
}
