package session

import (
	"errors"
	"fmt"
	"slices"
)

// This file has an operator's access to the middle of a queue.

// A Place is where an entry lies in its queue. No other entry ever has the same one.
type Place struct{ Lane, Position uint64 }

// A Stretch is some consecutive entries of one lane.
type Stretch struct {
	// Page says where they lie. If Stored is set they must be read from there, and Entries is nil.
	Page    Page
	Stored  bool
	Entries []Entry
	Aside   bool
}

// Place is that of the entry with an index in the stretch.
func (s *Stretch) Place(index int) Place { return Place{s.Page.Lane, s.Page.From + uint64(index)} }

// Look returns up to limit of the entries that Len counts, from offset on, lane
// by lane. It changes nothing.
func (q *Queue) Look(offset, limit int) Stretch {
	for _, l := range q.lanes {
		if offset >= l.len() {
			offset -= l.len()
			continue
		}
		from := l.Head + uint64(offset)
		for _, removed := range l.Removed {
			if removed <= from {
				from++
			}
		}
		return q.stretch(l, from, limit)
	}
	return Stretch{}
}

// LookFrom is Look from a place on. Unlike an offset, that does not shift while the queue is consumed.
func (q *Queue) LookFrom(place Place, limit int) (_ Stretch, found bool) {
	for _, l := range q.lanes {
		from := l.Head
		if l.Lane == place.Lane {
			from = max(from, place.Position)
		}
		for i, removed := slices.BinarySearch(l.Removed, from); removed && i < len(l.Removed) && l.Removed[i] == from; i++ {
			from++
		}
		if l.Lane >= place.Lane && from < l.Tail {
			return q.stretch(l, from, limit), true
		}
	}
	return Stretch{}, false
}

func (q *Queue) stretch(l *lane, from uint64, limit int) Stretch {
	s := Stretch{Page: Page{Lane: l.Lane, From: from, End: l.Tail}, Aside: l == q.aside}
	if next, _ := slices.BinarySearch(l.Removed, from); next < len(l.Removed) {
		s.Page.End = l.Removed[next]
	}
	var entries []Entry
	switch {
	case from < l.frontEnd():
		entries = l.front.items()[from-l.Head:]
	case from >= l.saved:
		entries = l.back[from-l.saved:]
	default:
		s.Stored, s.Page.End = true, min(s.Page.End, l.saved)
	}
	s.Entries = slices.Clone(entries[:min(len(entries), limit, int(s.Page.End-from))])
	return s
}

// maxRemoved bounds the gaps in a lane, which are stored again with each acknowledgement.
const maxRemoved = 10_000

// The failures of Removable.
var (
	ErrNotThere    = errors.New("the message has left the queue")
	ErrTooManyGaps = fmt.Errorf("%d messages have been taken from the middle of the queue, which is the limit; take the oldest first, or all", maxRemoved)
)

func (q *Queue) laneAt(place Place) *lane {
	for _, l := range q.lanes {
		if l.Lane == place.Lane && l.Head <= place.Position && place.Position < l.Tail {
			return l
		}
	}
	return nil
}

// Removable says why the entry at a place cannot be taken out, or returns nil.
func (q *Queue) Removable(place Place) error {
	l := q.laneAt(place)
	if l == nil {
		return ErrNotThere
	}
	switch _, removed := slices.BinarySearch(l.Removed, place.Position); {
	case removed:
		return ErrNotThere
	case len(l.Removed) >= maxRemoved && place.Position != l.Head:
		return ErrTooManyGaps
	}
	return nil
}

// Remove takes out one that is Removable. The caller has looked at it, and so knows its size.
func (q *Queue) Remove(place Place, size int64) {
	l := q.laneAt(place)
	at, _ := slices.BinarySearch(l.Removed, place.Position)
	l.Removed, l.Bytes = slices.Insert(l.Removed, at, place.Position), l.Bytes-size
	l.skipRemoved()
}
