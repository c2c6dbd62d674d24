package session

import "github.com/heirmq/heirmq/internal/mqtt/message"

// LaneID names a lane in the store.
type LaneID struct {
	Session Key
	Lane    uint64
}

// A Cursor says which positions of a lane still count: Head up to, not
// including, Tail. Moving Head is how messages leave the store.
type Cursor struct {
	Lane       uint64
	Head, Tail uint64
	Bytes      int64
	// Removed lists, in order, the positions after Head that an operator has taken out.
	Removed []uint64
	// Since is the Time of the message at Head, or of the one before it.
	Since message.Time
}

// A lane is one of the append-only logs that make up a [Queue], with its entries in Seq
// order. Its two ends are in memory, and its middle may be only in the store:
//
//	Head             saved          Tail
//	 | front | stored |     back     |
//
// While nothing is only in the store, front holds it all and back is empty.
type lane struct {
	Cursor
	front      fifo[Entry]
	frontBytes int64
	back       []Entry
	saved      uint64 // the end of what was last given to the store
	trimmed    uint64 // the Head that the store was last told of
	loading    bool
}

func (l *lane) len() int { return int(l.Tail-l.Head) - len(l.Removed) }

func (l *lane) frontEnd() uint64 { return l.Head + uint64(l.front.len()) }

// whole reports whether all of the lane is in memory.
func (l *lane) whole() bool { return l.frontEnd() == l.Tail }

func (l *lane) push(entry *Entry) {
	if l.Head == l.Tail {
		l.Since = entry.Message.Time
	}
	if l.whole() {
		l.front.extend().copyFrom(entry)
		l.frontBytes += entry.Message.Size()
	} else {
		l.back = append(l.back, Entry{})
		l.back[len(l.back)-1].copyFrom(entry)
	}
	l.Tail++
	l.Bytes += entry.Message.Size()
}

func (l *lane) extendFront(entries []Entry) {
	l.front.pushAll(entries)
	for i := range entries {
		l.frontBytes += entries[i].Message.Size()
	}
}

func (l *lane) first() *Entry { return &l.front.items()[0] }

// pop removes the first entry, which must be in memory.
func (l *lane) pop() {
	m := l.popFront()
	l.Head++
	l.Bytes -= m.Size()
	if l.Since = m.Time; l.Removed != nil {
		l.skipRemoved()
	}
}

func (l *lane) popFront() *message.Message {
	m := l.first().Message
	l.front.remove(0)
	l.frontBytes -= m.Size()
	return m
}

// skipRemoved moves Head on to an entry that counts.
func (l *lane) skipRemoved() {
	for len(l.Removed) > 0 && l.Removed[0] == l.Head {
		if l.front.len() > 0 {
			l.popFront()
		}
		l.Head, l.Removed = l.Head+1, l.Removed[1:]
		l.joinEnds()
	}
	if len(l.Removed) == 0 {
		l.Removed = nil
	}
}

// joinEnds makes the lane whole, once nothing between its ends is only in the store.
func (l *lane) joinEnds() {
	if l.frontEnd() == l.saved {
		l.extendFront(l.back)
		l.back = nil
	}
}

// since is about when the message that has waited longest was published.
func (l *lane) since() message.Time {
	if l.front.len() > 0 {
		return l.first().Message.Time
	}
	return l.Since
}

func (l *lane) clear() {
	l.Head, l.Bytes, l.Removed = l.Tail, 0, nil
	l.front, l.frontBytes, l.back = fifo[Entry]{}, 0, nil
}

// load takes a page. One that no longer follows the front, because the front
// was evicted meanwhile, is ignored and will be asked for again.
func (l *lane) load(from uint64, entries []Entry) {
	l.loading = false
	if l.whole() || from != l.frontEnd() {
		return
	}
	l.extendFront(entries)
	l.joinEnds()
}

func (l *lane) save(w Writer, key Key, keepBytes int64) {
	id := LaneID{Session: key, Lane: l.Lane}
	if l.trimmed < min(l.Head, l.saved) {
		w.TrimLane(id, l.trimmed, l.Head)
	}
	l.trimmed = l.Head

	unsaved := l.back
	if l.whole() {
		unsaved = l.front.items()[max(l.saved, l.Head)-l.Head:]
	}
	if len(unsaved) > 0 {
		w.AppendLane(id, l.Tail, unsaved)
		l.saved, l.back = l.Tail, nil
	}
	l.Since = l.since()
	l.evict(keepBytes)
}

// evict drops from memory the saved entries beyond the first keepBytes. It keeps the entry
// that crosses that limit, or a message larger than the limit would be evicted each time
// that it was paged in, before its consumer could take it.
func (l *lane) evict(keepBytes int64) {
	if l.frontBytes <= keepBytes {
		return
	}
	items, count := l.front.items(), 0
	for l.frontBytes = 0; l.frontBytes < keepBytes; count++ {
		l.frontBytes += items[count].Message.Size()
	}
	l.front.truncate(count)
	l.front.shrink()
}
