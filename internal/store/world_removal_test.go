package store

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// fail counts a failure against some flights, which may be stored already.
func (w *world) fail(actual *session.Session, expected *modelSession) {
	for i := range expected.flights {
		if flight := &expected.flights[i]; !flight.Released() && w.random.IntN(2) == 0 {
			flight.History = flight.History.Failed("consumer", "a crash", 5)
			actual.Window.SetHistory(i, flight.History)
		}
	}
}

// remove goes through a queue as an operator does, and takes some entries out.
func (w *world) remove(actual *session.Session, expected *modelSession) error {
	q, seen, before := &actual.Queue, 0, len(expected.queue)
	for from := (session.Place{}); ; {
		stretch, found := q.LookFrom(from, 1+w.random.IntN(4))
		if !found {
			break
		}
		if byOffset := q.Look(seen-(before-len(expected.queue)), 1); byOffset.Page != stretch.Page {
			w.t.Fatalf("entry %d is at %+v by its place, and at %+v by its offset", seen, stretch.Page, byOffset.Page)
		}
		if page := stretch.Page; stretch.Stored {
			var err error
			if stretch.Entries, err = w.store.ReadPage(session.LaneID{Session: actual.Key, Lane: page.Lane}, page.From, page.End); err != nil {
				return err
			}
		}
		for i, entry := range stretch.Entries {
			at := slices.IndexFunc(expected.queue, func(e session.Entry) bool { return equalEntries(e, entry) })
			if seen++; at < 0 || q.Removable(stretch.Place(i)) != nil {
				w.t.Fatalf("session %d shows entry %d, which it should not have", actual.Key, entry.Seq)
			}
			if w.random.IntN(3) == 0 {
				q.Remove(stretch.Place(i), entry.Message.Size())
				expected.queue = slices.Delete(expected.queue, at, at+1)
			}
		}
		from = stretch.Place(len(stretch.Entries))
	}
	var bytes int64
	for _, entry := range expected.queue {
		bytes += entry.Message.Size()
	}
	if seen != before || q.Len() != len(expected.queue) || q.Bytes() != bytes {
		w.t.Fatalf("%d of %d entries were shown; %d of %d bytes are left, want %d of %d", seen, before, q.Len(), q.Bytes(), len(expected.queue), bytes)
	}
	return nil
}
