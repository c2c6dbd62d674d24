package session

import (
	"cmp"
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// PageBytes is how much of a backlog is read from the store at a time.
const PageBytes = 256 << 10

// A Queue holds the messages that have not been sent, in Seq order.
//
// Usually it is one lane, which is an append-only log. A log cannot take an entry back in
// the middle, so the entries that a successor cannot take are appended to a second lane
// (they are "set aside"), and those that a successor gives back form a third. Every lane
// is in Seq order, so merging them restores the order of arrival. QoS 0 entries join the
// merge from a list that is never stored.
type Queue struct {
	lanes       []*lane
	main, aside *lane // both are in lanes, or nil
	next        *lane // where Peek found its entry; nil for the QoS 0 list

	transient      fifo[Entry]
	transientBytes int64

	gate              *gate // while the session arrives from another node
	nextSeq, nextLane uint64
	Summary
}

// Summary tells, without reading a backlog, whether it may hold shared or expired entries,
// and so is worth a scan. It may say yes wrongly, but never no.
type Summary struct {
	// Shared is set if entries may have come by a shared subscription.
	Shared bool
	// FirstExpiry and LastExpiry span the entries that expire.
	FirstExpiry, LastExpiry message.Time
}

func (s *Summary) note(entry *Entry) {
	if entry.Parked() { // it stays, even if it expires
		return
	}
	s.Shared = s.Shared || entry.Shared()
	s.FirstExpiry = message.Earliest(s.FirstExpiry, entry.Message.Expires)
	s.LastExpiry = max(s.LastExpiry, entry.Message.Expires)
}

// NextSeq is the Seq that the next entry will get.
func (q *Queue) NextSeq() uint64 { return q.nextSeq }

// SkipTo makes further entries' Seq no less than seq.
func (q *Queue) SkipTo(seq uint64) { q.nextSeq = max(q.nextSeq, seq) }

// TakeSeq numbers what goes straight to the window: an entry, or a replay.
func (q *Queue) TakeSeq() uint64 {
	q.nextSeq++
	return q.nextSeq - 1
}

func (q *Queue) addLane() *lane {
	q.dropLanes(func(l *lane) bool { return l != q.main })
	added := &lane{Cursor: Cursor{Lane: q.nextLane}}
	q.nextLane++
	q.lanes = append(q.lanes, added)
	return added
}

// Push gives an entry its Seq, and adds a copy at the end.
func (q *Queue) Push(entry *Entry) {
	entry.Seq = q.TakeSeq()
	if entry.QoS == 0 {
		if q.transientBytes += entry.Message.Size(); q.gate != nil {
			q.gate.parked = append(q.gate.parked, *entry)
		} else {
			q.transient.extend().copyFrom(entry)
		}
		return
	}
	if q.main == nil {
		q.main = q.addLane()
	}
	q.main.push(entry)
	q.note(entry)
}

// Return puts entries that were taken back in their old places. They may be older than the
// entries that are set aside, so those become visible again too.
func (q *Queue) Return(entries []Entry) {
	q.Retry()
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Seq, b.Seq) })
	returned := q.addLane()
	for _, entry := range entries {
		returned.push(&entry)
		q.note(&entry)
	}
}

// Empty reports whether nothing at all is queued, not even aside or on another node.
func (q *Queue) Empty() bool { return q.transient.len() == 0 && q.Len() == 0 && q.gate == nil }

// Len counts the QoS 1 and 2 entries, those set aside too.
func (q *Queue) Len() (count int) {
	for _, l := range q.lanes {
		count += l.len()
	}
	return count
}

// Bytes is the size of the entries that Len counts.
func (q *Queue) Bytes() (size int64) {
	for _, l := range q.lanes {
		size += l.Bytes
	}
	return size
}

// AsideLen counts the entries that are set aside.
func (q *Queue) AsideLen() int {
	if q.aside == nil {
		return 0
	}
	return q.aside.len()
}

// TransientBytes is the size of the QoS 0 entries.
func (q *Queue) TransientBytes() int64 { return q.transientBytes }

// oldest finds the lane, other than skip, with the least Seq at its head. That
// cannot be known while any head is only in the store.
func (q *Queue) oldest(skip *lane) (found *lane, known bool) {
	for _, l := range q.lanes {
		switch {
		case l == skip || l.len() == 0:
		case l.front.len() == 0:
			return nil, false
		case found == nil || l.first().Seq < found.first().Seq:
			found = l
		}
	}
	return found, true
}

// Peek returns the first entry that is not set aside. If it returns nil, stored says
// whether that is only because a page must be loaded first. The entry is valid until the
// queue next changes.
func (q *Queue) Peek() (entry *Entry, stored bool) {
	var known bool
	if q.next, known = q.oldest(q.aside); !known {
		return nil, true
	}
	if q.next != nil {
		entry = q.next.first()
	}
	if transient := q.transient.items(); len(transient) > 0 && (entry == nil || transient[0].Seq < entry.Seq) {
		q.next, entry = nil, &transient[0]
	}
	if q.gate != nil && entry != nil && entry.Seq >= q.gate.seq {
		return nil, false
	}
	return entry, false
}

// Pop removes and returns the entry that Peek has just returned.
func (q *Queue) Pop() (entry Entry) {
	if q.next != nil {
		entry = *q.next.first()
	} else {
		entry = q.transient.items()[0]
	}
	q.Discard()
	return entry
}

// Discard is Pop without the copy. It reports whether the entry was in a lane, and so is stored.
func (q *Queue) Discard() (stored bool) {
	if q.next != nil {
		q.next.pop()
		return true
	}
	q.transientBytes -= q.transient.items()[0].Message.Size()
	q.transient.remove(0)
	return false
}

// SetAside hides the QoS 1 or 2 entry that Peek has just returned, until Retry.
func (q *Queue) SetAside() {
	entry := q.Pop()
	q.PushAside(&entry)
}

// PushAside adds a QoS 1 or 2 entry to those that are set aside, of which none may have a greater Seq.
func (q *Queue) PushAside(entry *Entry) {
	if q.aside == nil {
		q.aside = q.addLane()
	}
	q.aside.push(entry)
	q.note(entry)
}

// Retry brings back what was set aside.
func (q *Queue) Retry() { q.aside = nil }

// DropOldest removes the oldest QoS 1 or 2 entry, even one set aside. It fails
// if a page must be loaded first.
func (q *Queue) DropOldest() bool {
	found, _ := q.oldest(nil)
	if found != nil {
		found.pop()
	}
	return found != nil
}

// DropTransient removes the QoS 0 entries, and counts them.
func (q *Queue) DropTransient() int { return q.DropTransientFunc(func(*Entry) int { return 1 }) }

// DropTransientFunc removes the QoS 0 entries, and sums their weights.
func (q *Queue) DropTransientFunc(weight func(*Entry) int) (count int) {
	entries := q.transient.items()
	if q.gate != nil {
		entries, q.gate.parked = append(entries, q.gate.parked...), nil
	}
	for i := range entries {
		count += weight(&entries[i])
	}
	q.transient, q.transientBytes = fifo[Entry]{}, 0
	return count
}

// Clear removes every entry, and counts them.
func (q *Queue) Clear() int {
	count := q.Len() + q.DropTransient()
	for _, l := range q.lanes {
		l.clear()
	}
	q.Summary = Summary{}
	return count
}

// A Page is a stretch of a lane to read from the store: about PageBytes of
// entries, starting at From and ending no later than End.
type Page struct {
	Lane      uint64
	From, End uint64
}

// WantPages appends the pages that should be loaded now, each of them once.
// It asks before the front runs dry, so that a consumer does not have to wait.
func (q *Queue) WantPages(pages []Page, asideToo bool) []Page {
	for _, l := range q.lanes {
		if !l.whole() && !l.loading && l.frontBytes < PageBytes/2 && (asideToo || l != q.aside) {
			l.loading = true
			pages = append(pages, Page{Lane: l.Lane, From: l.frontEnd(), End: l.saved})
		}
	}
	return pages
}

// Awaits reports whether the queue still needs a page that WantPages asked for.
func (q *Queue) Awaits(page Page) bool {
	return slices.ContainsFunc(q.lanes, func(l *lane) bool {
		return l.Lane == page.Lane && !l.whole() && l.frontEnd() == page.From
	})
}

// Load takes the entries of a page that WantPages asked for.
func (q *Queue) Load(page Page, entries []Entry) {
	for _, l := range q.lanes {
		if l.Lane == page.Lane {
			l.load(page.From, entries)
		}
	}
}

func (q *Queue) save(w Writer, key Key, cursors []Cursor, keepBytes int64) []Cursor {
	for _, l := range q.lanes {
		if l.save(w, key, keepBytes); l.len() > 0 {
			cursors = append(cursors, l.Cursor)
		}
	}
	q.dropLanes(func(l *lane) bool { return l != q.main })
	return cursors
}

// dropLanes forgets those of the chosen lanes that are empty here and in the store.
func (q *Queue) dropLanes(chosen func(*lane) bool) {
	q.next = nil
	q.lanes = slices.DeleteFunc(q.lanes, func(l *lane) bool {
		if l.len() > 0 || l.trimmed < l.saved || !chosen(l) {
			return false
		}
		switch l {
		case q.main:
			q.main = nil
		case q.aside:
			q.aside = nil
		}
		return true
	})
	if q.Len() == 0 {
		q.Summary = Summary{}
	}
}

func (q *Queue) shrink() {
	q.transient.shrink()
	q.dropLanes(func(*lane) bool { return true })
}

func (q *Queue) restore(progress *Progress) {
	q.nextSeq, q.nextLane, q.Summary = progress.NextSeq, progress.NextLane, progress.Summary
	for _, cursor := range progress.Lanes {
		q.lanes = append(q.lanes, &lane{Cursor: cursor, saved: cursor.Tail, trimmed: cursor.Head})
	}
}
