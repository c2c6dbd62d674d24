package replica

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

const (
	// stretchBytes is the least that one step of a snapshot sends.
	stretchBytes = 1 << 20
	// The pause after a failed attempt doubles from the first to the last of these.
	firstRetryPause = 250 * time.Millisecond
	lastRetryPause  = 30 * time.Second
)

type phase byte

const (
	idle phase = iota
	// asking waits to hear what the keeper has.
	asking
	copying
	following
)

// A feed is a sender's side of one keeper's copy. It has a goroutine that writes
// and one that reads, and its state is under the sender's mutex.
type feed struct {
	sender *Sender
	keeper cluster.Member
	hangUp context.CancelFunc
	wake   signal

	attempt uint64
	phase   phase
	copy    string
	// opening is the order that comes before the attempt's next commits.
	opening *order
	// sent is the head that the keeper will come to, and stored its position now.
	sent   store.Head
	stored uint64
	// unanswered counts the attempt's orders that have no receipt yet.
	unanswered int
	heardAt    time.Time
	snapshot   snapshot

	retryAt time.Time
	pause   time.Duration
}

// A snapshot is how far a new copy has been sent.
type snapshot struct {
	next []byte
	done bool
	// due counts the receipts until that of the last stretch, and grown the bytes
	// of the commits since that was sent.
	due, grown int
}

// feedTo needs the mutex.
func (s *Sender) feedTo(ctx context.Context, keeper cluster.Member) *feed {
	if f := s.feeds[keeper.Shard]; f != nil {
		return f
	}
	f, pipe := &feed{sender: s, keeper: keeper, wake: make(signal, 1)}, s.node.Feed(keeper)
	ctx, f.hangUp = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = pipe.Close() })
	s.feeds[keeper.Shard] = f
	s.workers.Go(func() { f.write(ctx, pipe) })
	s.workers.Go(func() { f.read(pipe) })
	return f
}

func (f *feed) flows() bool { return f.phase == copying || f.phase == following }

// caughtUp reports whether the copy has all that has been confirmed.
func (f *feed) caughtUp() bool {
	return f.sender.owes(f.copy) || f.phase == following && f.stored >= f.sender.confirmed
}

func (f *feed) start() {
	f.stop()
	f.phase, f.opening, f.heardAt = asking, new(order), time.Now()
	f.wake.raise()
}

func (f *feed) stop() {
	f.attempt++
	f.phase, f.copy, f.opening, f.unanswered, f.snapshot = idle, "", nil, 0, snapshot{}
}

func (f *feed) fail(cause error) {
	f.stop()
	f.pause = min(max(2*f.pause, firstRetryPause), lastRetryPause)
	f.retryAt = time.Now().Add(f.pause)
	s := f.sender
	s.workers.Go(func() {
		s.log.Warn("a backup has failed, and will be made again", "node", f.keeper.Name, "cause", cause)
	})
	s.steering.raise()
}

// write ends with the pipe, which ends only with one of the two incarnations.
func (f *feed) write(ctx context.Context, pipe io.Writer) {
	for encoder := gob.NewEncoder(pipe); ; {
		next, grown, err := f.compose()
		switch {
		case err != nil:
			f.sender.mu.Lock()
			f.fail(err)
			f.sender.mu.Unlock()
		case next != nil:
			if encoder.Encode(next) != nil {
				return
			}
		default:
			select {
			case <-ctx.Done():
				return
			case <-f.wake:
			case <-grown:
			}
		}
	}
}

// compose returns the next order, or else what to wait for besides a wake.
func (f *feed) compose() (next *order, grown <-chan struct{}, err error) {
	s := f.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if next, f.opening = f.opening, nil; next == nil && f.flows() {
		next = new(order)
		if attempt, at := f.attempt, f.snapshot; f.phase == copying && !at.done && at.due == 0 {
			// It must gain on a queue that grows at its end.
			s.mu.Unlock()
			stretch, err := s.source.ReadStretch(at.next, stretchBytes+2*at.grown)
			if s.mu.Lock(); err != nil || f.attempt != attempt {
				return nil, nil, err
			}
			next.Stretch = &stretch
		}
		if grown = f.addChanges(next); next.Changes == nil && next.Stretch == nil {
			return nil, grown, nil
		}
	}
	if next != nil {
		next.Attempt, next.Floor = f.attempt, s.floor
		if f.unanswered++; f.unanswered == 1 {
			f.heardAt = time.Now()
		}
	}
	return next, nil, nil
}

// addChanges gives an order the commits that are unsent, up to its stretch if it has one.
func (f *feed) addChanges(next *order) (grown <-chan struct{}) {
	next.Changes, grown, _ = f.sender.journal.Since(f.sent) // Nothing is trimmed above f.stored.
	if stretch := next.Stretch; stretch != nil {
		next.Changes = slices.DeleteFunc(next.Changes, func(c store.Change) bool { return c.To.Position > stretch.At.Position })
		f.snapshot = snapshot{next: stretch.Next, done: len(stretch.Next) == 0, due: f.unanswered + 1}
	}
	for _, change := range next.Changes {
		f.sent = change.To
		f.snapshot.grown += len(change.Writes)
	}
	return grown
}

func (f *feed) read(pipe io.Reader) {
	for decoder := gob.NewDecoder(pipe); ; {
		var r receipt
		if decoder.Decode(&r) != nil {
			return
		}
		f.sender.mu.Lock()
		if r.Attempt == f.attempt {
			f.take(r)
		}
		f.sender.mu.Unlock()
		f.sender.confirming.raise()
	}
}

func (f *feed) take(r receipt) {
	s := f.sender
	f.unanswered, f.heardAt = f.unanswered-1, time.Now()
	switch {
	case r.Fault != "":
		f.fail(errors.New(r.Fault))
		return
	case f.phase == asking:
		if _, _, found := s.journal.Since(r.Head); found && r.Whole {
			f.phase, f.copy, f.sent = following, r.Copy, r.Head
		} else {
			f.phase, f.copy, f.sent = copying, "", s.journal.Head()
			f.opening = &order{Begin: new(f.sent)}
		}
		f.stored = f.sent.Position
		f.wake.raise()
		s.steering.raise()
		return
	case f.phase == copying:
		if f.snapshot.due = max(f.snapshot.due-1, 0); r.Whole {
			f.phase, f.copy, f.pause = following, r.Copy, 0
		}
		f.wake.raise()
	}
	if f.stored = r.Head.Position; f.phase == following && !s.owes(f.copy) {
		s.steering.raise()
	}
}
