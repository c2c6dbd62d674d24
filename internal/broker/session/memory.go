package session

import (
	"slices"
	"unsafe"
)

// InMemory is an iterator over the entries that are not only in the store, in no order.
func (q *Queue) InMemory(yield func(*Entry) bool) {
	each := func(entries []Entry) bool {
		for i := range entries {
			if !yield(&entries[i]) {
				return false
			}
		}
		return true
	}
	for _, l := range q.lanes {
		if !each(l.front.items()) || !each(l.back) {
			return
		}
	}
	if each(q.transient.items()) && q.gate != nil {
		each(q.gate.parked)
	}
}

// BufferBytes is the memory of the queue's lists, apart from their messages.
func (q *Queue) BufferBytes() int64 {
	entries := cap(q.transient.buffer)
	for _, l := range q.lanes {
		entries += cap(l.front.buffer) + cap(l.back)
	}
	if q.gate != nil {
		entries += cap(q.gate.parked)
	}
	return int64(entries) * int64(unsafe.Sizeof(Entry{}))
}

// PageOut lets go of the entries that have been saved, and reports whether there were any.
func (q *Queue) PageOut() (paged bool) {
	for _, l := range q.lanes {
		if l.Head >= l.saved || l.front.len() == 0 {
			continue
		}
		if l.whole() {
			l.back = slices.Clone(l.front.items()[l.saved-l.Head:])
		}
		l.Since = l.since()
		l.front, l.frontBytes, paged = fifo[Entry]{}, 0, true
	}
	return paged
}

// BufferBytes is the memory of the window's list, apart from its messages.
func (w *Window) BufferBytes() int64 {
	return int64(cap(w.flights.buffer)) * int64(unsafe.Sizeof(Flight{}))
}

// ReceivedBytes is the memory of one packet id that awaits its PUBREL.
const ReceivedBytes = 8

// ProgressBytes is the memory of the session's lanes, replays and packet ids.
func (s *Session) ProgressBytes() int64 {
	return int64(len(s.Queue.lanes)*int(unsafe.Sizeof(lane{})) + cap(s.Replays)*int(unsafe.Sizeof(Replay{})) + len(s.received)*ReceivedBytes)
}
