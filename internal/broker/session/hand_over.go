package session

import (
	"cmp"
	"slices"
)

// A handOverOrder is the order in which a failed client's unacknowledged messages are
// offered to its successor: the order in which they arrived. The window itself is in the
// order of sending, which differs if an earlier successor gave messages back.
type handOverOrder struct {
	positions []uint64
	next      int // each position before this index has been handed over or set aside
}

func newHandOverOrder(flights []Flight) *handOverOrder {
	flights = slices.Clone(flights)
	slices.SortStableFunc(flights, func(a, b Flight) int { return cmp.Compare(a.Seq, b.Seq) })
	order := &handOverOrder{positions: make([]uint64, len(flights))}
	for i := range flights {
		order.positions[i] = flights[i].Position
	}
	return order
}

// Oldest returns the index and the flight of the earliest message that is not
// set aside, or nil. The window must take no new flight until the next Rewind.
func (w *Window) Oldest() (int, *Flight) {
	if w.Len() == 0 {
		return 0, nil
	}
	if w.handOver == nil {
		w.handOver = newHandOverOrder(w.Flights())
	}
	for order := w.handOver; order.next < len(order.positions); order.next++ {
		if index, found := w.FindMessage(order.positions[order.next]); found {
			return index, &w.Flights()[index]
		}
	}
	return 0, nil
}

// SetAside hides the flight that Oldest has just returned, until Rewind.
func (w *Window) SetAside() { w.handOver.next++ }

// AsideLen counts the flights that are set aside.
func (w *Window) AsideLen() (count int) {
	if w.handOver == nil {
		return 0
	}
	for _, position := range w.handOver.positions[:w.handOver.next] {
		if _, found := w.FindMessage(position); found {
			count++
		}
	}
	return count
}

// FindMessage finds the flight at a position, unless it has been released: once a client
// has sent PUBREC it owns the message, which must not go to a successor too.
func (w *Window) FindMessage(position uint64) (index int, found bool) {
	index, found = slices.BinarySearchFunc(w.Flights(), position, func(f Flight, p uint64) int { return cmp.Compare(f.Position, p) })
	return index, found && !w.Flights()[index].Released()
}
