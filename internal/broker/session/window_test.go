package session

import (
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Queues, and the saving of both queues and windows, are checked against a
// model in package store, through the real disk format.

func entryAt(qos byte) Entry { return Entry{Message: &message.Message{Topic: "a"}, QoS: qos} }

func TestPacketIDsPassOverThoseStillInUse(t *testing.T) {
	var w Window
	var stuck []uint16
	for i := range 3 * packetIDs {
		id := w.Add(new(entryAt(1)), nil).PacketID()
		if id == 0 || slices.Contains(stuck, id) {
			t.Fatalf("flight %d has id %d, while %v are in use", i, id, stuck)
		}
		if i%20_000 < 2 {
			stuck = append(stuck, id)
		} else {
			w.Remove(w.Find(id))
		}
	}
	if w.Len() != len(stuck) {
		t.Errorf("%d flights are left, want %d", w.Len(), len(stuck))
	}
}

func TestWithdrawKeepsOnlyQoS2PacketIDs(t *testing.T) {
	var w Window
	w.Add(new(entryAt(1)), nil)
	exact := w.Add(new(entryAt(2)), nil).PacketID()
	w.Add(new(entryAt(2)), &Loan{QoS: 1})
	w.WithdrawFunc(func(*Flight) bool { return true })
	if w.Len() != 1 || w.Bytes() != 0 || w.Find(exact) != 0 || !w.Flights()[0].Released() {
		t.Errorf("flights %+v of %d bytes are left", w.Flights(), w.Bytes())
	}
}

func TestCursorStaysOnItsFlight(t *testing.T) {
	var w Window
	for range 4 {
		w.Add(new(entryAt(1)), nil)
	}
	w.Rewind()
	w.Advance()
	w.Advance()
	w.Remove(3)
	w.Remove(0)
	if index, flight := w.Cursor(); index != 1 || flight.PacketID() != 3 {
		t.Errorf("the cursor is at %d, on %+v", index, flight)
	}
}

func TestOldestGoesByArrivalAndPassesWhatIsSetAside(t *testing.T) {
	var w Window
	for _, seq := range []uint64{5, 1, 4, 2, 3} {
		entry := entryAt(2)
		entry.Seq = seq
		w.Add(&entry, nil)
	}
	w.Release(2)
	w.Rewind()
	var offered []uint64
	for index, flight := w.Oldest(); flight != nil; index, flight = w.Oldest() {
		if offered = append(offered, flight.Seq); flight.Seq == 2 {
			w.SetAside()
		} else {
			w.Withdraw(index)
		}
	}
	if !slices.Equal(offered, []uint64{1, 2, 3, 5}) || w.AsideLen() != 1 {
		t.Errorf("%v were offered, and %d set aside", offered, w.AsideLen())
	}
	w.Rewind()
	if _, flight := w.Oldest(); flight == nil || flight.Seq != 2 || w.AsideLen() != 0 {
		t.Errorf("the next successor is offered %+v", flight)
	}
}
