package outbox

import (
	"sync"
	"sync/atomic"
)

const (
	// fullBytes is where deliveries stop, and wait in the session's queue.
	fullBytes = 256 << 10
	// pressingBytes is where an outbox should be written without waiting for
	// the end of the event loop's turn.
	pressingBytes = fullBytes / 2
	// MaxVector is the most slices in one Link.Send.
	MaxVector = 64
	// maxSendBytes is the most in one Link.Send, so that a loop serves its other
	// sockets in between while a link copies or encrypts a large message.
	maxSendBytes = 2 * fullBytes
)

// A Link takes what a Writer writes. No method blocks.
type Link interface {
	Send(vector [][]byte) (sent int)
	Close(rest [][]byte)
}

// A Writer is a connection's outbox, and how far the writing of it has come. Any goroutine
// may add to it and any may write it out, one at a time. The methods of Outbox, and Full,
// Added and Close, need its lock.
type Writer struct {
	sync.Mutex
	Outbox
	// brimming is set whenever it is full and not locked, so that finding room takes no lock.
	brimming atomic.Bool

	listed  bool // with somebody who will flush it
	writing bool
	again   bool // a flush came while writing
	hungry  bool // somebody waits for it to have room
	closing bool // nothing more is added, and the link is closed once it is out
	givenUp bool // and what is held is not waited for
	closed  bool
	blocked bool // the link has taken less than it was last given
	moved   bool // it has taken something since Activity
}

// Full reports whether deliveries should stop.
func (o *Writer) Full() bool { return o.Size() >= fullBytes }

// Added follows an addition. It reports whether it falls to the caller to Flush, and
// whether that should be soon.
func (o *Writer) Added() (flush, pressing bool) {
	flush, o.listed = !o.listed, true
	if pressing = o.Size() >= pressingBytes; pressing {
		o.brimming.Store(true)
	}
	return flush, pressing
}

// Close has the link closed once what has been added is written.
func (o *Writer) Close() { o.closing = true }

// GiveUp reports whether some output waits for a commit, or for a barrier, and if so, a Close no longer does.
func (o *Writer) GiveUp(committed uint64, barriers bool) bool {
	o.Lock()
	defer o.Unlock()
	o.givenUp = o.givenUp || o.tail != nil && o.tail.after > committed || barriers && o.barriers > 0
	return o.givenUp
}

// HeldFor returns the batch for which output that is added now would wait.
func (o *Writer) HeldFor() uint64 {
	o.Lock()
	defer o.Unlock()
	return o.after
}

// Pending reports whether a Flush has anything to do. It needs the lock.
func (o *Writer) Pending() bool { return o.Size() > 0 || o.closing }

// Starve notes that somebody waits for room, unless there is room. It also reports
// whether that wait has just begun.
func (o *Writer) Starve() (full, begun bool) {
	if !o.brimming.Load() {
		return false, false
	}
	o.Lock()
	defer o.Unlock()
	full = o.Full()
	o.brimming.Store(full)
	begun = full && !o.hungry
	o.hungry = o.hungry || full
	return full, begun
}

// Starved reports whether somebody waits for room.
func (o *Writer) Starved() bool {
	o.Lock()
	defer o.Unlock()
	return o.hungry
}

// Blocked reports whether output waits for the link.
func (o *Writer) Blocked() bool {
	o.Lock()
	defer o.Unlock()
	return o.blocked
}

// Activity reports whether the link has taken anything since the last call, and whether
// output waits for the link, or for a commit or a barrier.
func (o *Writer) Activity(committed uint64) (moved, blocked, held bool) {
	o.Lock()
	defer o.Unlock()
	moved, o.moved = o.moved, false
	return moved, o.blocked, o.Held(committed)
}

// Commits says how far the batches are for which output is held.
type Commits interface {
	Committed() uint64
	// Ended reports whether no more will be.
	Ended() bool
}

// A Flushed is what came of a Flush.
type Flushed struct {
	// Freed is the memory that the outbox has let go of.
	Sent, Freed int
	// Again is set if it falls to the caller to Flush once more, and Fed if the room has
	// been found that somebody waits for.
	Again, Fed bool
	// Blocked is set if the link has just stopped taking all that it is given.
	Blocked bool
}

// Flush makes one write, from whichever goroutine has output for the connection, so that
// a delivery never waits for another thread to wake. Scratch is the caller's memory.
func (o *Writer) Flush(link Link, commits Commits, scratch *[][]byte) (f Flushed) {
	o.Lock()
	o.listed = false
	if o.writing || o.closed {
		o.again = true
		o.Unlock()
		return f
	}
	committed := commits.Committed()
	vector, size := o.Sendable(*scratch, committed, MaxVector, maxSendBytes)
	more := false
	if size > 0 {
		o.writing, o.again = true, false
		o.Unlock()
		f.Sent = link.Send(vector)
		o.Lock()
		o.writing = false
		f.Freed, f.Blocked = o.Advance(f.Sent), f.Sent < size && !o.blocked
		o.blocked, o.moved = f.Sent < size, o.moved || f.Sent > 0
		more = o.again || f.Sent == size && (len(vector) == MaxVector || size == maxSendBytes)
	}
	clear(vector)
	*scratch = vector[:0]
	var rest [][]byte
	switch {
	case more:
		f.Again, _ = o.Added()
	case o.closing && (!o.Held(committed) || commits.Ended() || o.givenUp):
		rest, o.closed = o.Drain(committed), true
	}
	closed := o.closed
	if f.Fed = o.hungry && !o.Full(); f.Fed {
		o.hungry = false
	}
	o.Unlock()
	if closed {
		link.Close(rest)
	}
	return f
}
