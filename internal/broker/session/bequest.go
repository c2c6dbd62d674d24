package session

import (
	"cmp"
	"slices"
)

// A bequest is the order in which a successor is offered a window's messages:
// that of arrival. The order of sending differs where messages were given back.
type bequest struct {
	positions []uint64
	next      int // the messages that are left before it have been set aside
}

func newBequest(flights []Flight) *bequest {
	flights = slices.Clone(flights)
	slices.SortStableFunc(flights, func(a, b Flight) int { return cmp.Compare(a.Seq, b.Seq) })
	b := &bequest{positions: make([]uint64, len(flights))}
	for i := range flights {
		b.positions[i] = flights[i].Position
	}
	return b
}

// Oldest returns the index and the flight of the earliest message that is not
// set aside, or nil. The window must take no new flight until the next Rewind.
func (w *Window) Oldest() (int, *Flight) {
	if w.Len() == 0 {
		return 0, nil
	}
	if w.bequest == nil {
		w.bequest = newBequest(w.Flights())
	}
	for b := w.bequest; b.next < len(b.positions); b.next++ {
		if index, found := w.findMessage(b.positions[b.next]); found {
			return index, &w.Flights()[index]
		}
	}
	return 0, nil
}

// SetAside hides the flight that Oldest has just returned, until Rewind.
func (w *Window) SetAside() { w.bequest.next++ }

// AsideLen counts the flights that are set aside.
func (w *Window) AsideLen() (count int) {
	if w.bequest == nil {
		return 0
	}
	for _, position := range w.bequest.positions[:w.bequest.next] {
		if _, found := w.findMessage(position); found {
			count++
		}
	}
	return count
}

// findMessage passes over a released flight: after PUBREC, a message is the first client's.
func (w *Window) findMessage(position uint64) (index int, found bool) {
	index, found = slices.BinarySearchFunc(w.Flights(), position, func(f Flight, p uint64) int { return cmp.Compare(f.Position, p) })
	return index, found && !w.Flights()[index].Released()
}
