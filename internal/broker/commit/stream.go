// Package commit turns the broker's changes into one ordered stream of batches. It owns
// the goroutine that writes to the store and reads from it.
//
// Changing a session only puts it on a list. That goroutine then cuts a batch from
// whatever those sessions hold by then, and commits it while the next one gathers. So one
// sync serves all who wait, and a message that is acknowledged before the cut is never
// written at all.
package commit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/store"
)

// Store is what the broker needs of durable storage. Once a Stream runs, only its
// goroutine calls the store, but for Shard, Full, Space and DiskBytes.
type Store interface {
	Shard() uint32
	Load(store.Visitor) (store.Counters, error)
	NewBatch() *store.Batch
	Commit(*store.Batch) error
	ReadPage(lane session.LaneID, from, end uint64) ([]session.Entry, error)
	ReadRetained(...*retained.Item) error
	Tidy() (more bool, err error)
	Full() bool
	Space() store.Space
	DiskBytes() uint64
}

// A Cutter is the state that a Stream stores. Only the stream's goroutine calls it.
type Cutter interface {
	// Cut writes all that has changed into a batch. It calls seal at the instant
	// of the cut, while nothing can change.
	Cut(batch *store.Batch, seal func())
	// Release lets go of what has waited for the batch that was cut last.
	Release()
	// Flush writes the output that reads have caused, and reports whether there is more.
	Flush() (again bool)
}

// A Replicator takes each batch to other nodes.
type Replicator interface {
	// ConfirmBatch waits until they have the batch that has just been stored, and reports
	// whether what waits for it may go out. If not, Done is about to be closed.
	ConfirmBatch() bool
	// Done is closed once nothing more will be confirmed. Err then says why, or is nil
	// if that is no failure.
	Done() <-chan struct{}
	Err() error
}

// ErrStopped is the answer of a stream that has ended without a failure.
var ErrStopped = errors.New("the broker is not running")

const (
	// CongestedBytes is how far publishers may run ahead of the disk.
	CongestedBytes = 8 << 20
	// lazyCommit is how long a change waits when nobody waits for it, such as a
	// subscriber's acknowledgement. Losing it only repeats a QoS 1 message.
	lazyCommit = 50 * time.Millisecond
)

// A Stream numbers the batches, and commits them one after another.
type Stream struct {
	store Store // nil if all state is in memory
	log   *slog.Logger

	// open numbers the batch that is gathering. It and done, which is closed when
	// that batch is committed, change only when the Cutter seals it.
	open uint64
	done chan struct{}

	committed    atomic.Uint64
	unsavedBytes atomic.Int64
	// congestedBytes is CongestedBytes, or less where memory is small.
	congestedBytes atomic.Int64
	// waiters counts the goroutines that have begun to wait since the last gather.
	waiters atomic.Int32

	reads reads

	wake         chan struct{}
	urgent, lazy atomic.Bool

	ended  atomic.Bool // no further batch will be committed
	failed chan struct{}
	// stopped is closed if the stream ends without a failure.
	stopped chan struct{}
	err     error // set before failed is closed
}

// NewStream returns one that does not run yet. With a nil store it commits nothing, and still runs reads.
func NewStream(s Store, log *slog.Logger) *Stream {
	stream := &Stream{
		store: s, log: log, open: 1,
		done: make(chan struct{}), wake: make(chan struct{}, 1), failed: make(chan struct{}), stopped: make(chan struct{}),
	}
	stream.LimitBatches(CongestedBytes)
	return stream
}

// LimitBatches lets publishers run ahead by so many bytes, if that is less than CongestedBytes.
func (s *Stream) LimitBatches(bytes int64) { s.congestedBytes.Store(min(bytes, CongestedBytes)) }

// Open is the number of the batch that is gathering. The caller holds the lock under which it is cut.
func (s *Stream) Open() uint64 { return s.open }

// Next returns a channel that is closed when that batch is committed, or nil if there is no store.
func (s *Stream) Next() <-chan struct{} {
	if s.store == nil {
		return nil
	}
	return s.done
}

// Committed is the number of the last batch that is safe, and so a count of them.
func (s *Stream) Committed() uint64 { return s.committed.Load() }

// Grow notes that the open batch has more bytes, and reports whether it should be committed at once.
func (s *Stream) Grow(bytes int64) (large bool) {
	return s.unsavedBytes.Add(bytes) > s.congestedBytes.Load()/4
}

// Congested reports whether publishers should wait for the disk.
func (s *Stream) Congested() bool { return s.unsavedBytes.Load() > s.congestedBytes.Load() }

// Request asks for a commit: at once, or within lazyCommit.
func (s *Stream) Request(urgent bool) {
	flag := &s.lazy
	if urgent {
		flag = &s.urgent
	}
	if s.store != nil && !flag.Load() && !flag.Swap(true) {
		s.signal()
	}
}

// AddWaiter says that a goroutine of its own, such as an HTTP request's, is about to
// wait for the open batch, so that others like it are given time to join.
func (s *Stream) AddWaiter() { s.waiters.Add(1) }

func (s *Stream) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Await waits for a channel that only a running stream can close. A nil one is no wait.
func (s *Stream) Await(ctx context.Context, event <-chan struct{}) error {
	if event == nil {
		return nil
	}
	select {
	case <-event:
		return nil
	case <-s.failed:
		return s.err
	case <-s.stopped:
		select {
		case <-event:
			return nil
		default:
			return ErrStopped
		}
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Ended reports whether Run has returned.
func (s *Stream) Ended() bool { return s.ended.Load() }

// Failed is closed when the stream has ended with a failure.
func (s *Stream) Failed() <-chan struct{} { return s.failed }

// Err returns that failure, or nil.
func (s *Stream) Err() error {
	select {
	case <-s.failed:
		return s.err
	default:
		return nil
	}
}

// Run commits until stop is closed, the store fails or the replicator, which may be nil, is done.
func (s *Stream) Run(state Cutter, replicas Replicator, stop <-chan struct{}) {
	parted, err := s.loop(state, replicas, stop)
	if err != nil {
		err = fmt.Errorf("the store failed: %w", err)
	} else if parted {
		err = replicas.Err()
	}
	s.ended.Store(true)
	if s.err = err; err != nil {
		close(s.failed)
	} else {
		close(s.stopped)
	}
}

func (s *Stream) loop(state Cutter, replicas Replicator, stop <-chan struct{}) (parted bool, _ error) {
	var lazy <-chan time.Time
	var done <-chan struct{}
	if replicas != nil {
		done = replicas.Done()
	}
	second := time.NewTicker(time.Second)
	defer second.Stop()
	for {
		due := false
		select {
		case <-stop:
			return false, s.commit(state, replicas)
		case <-done:
			return true, s.commit(state, replicas)
		case <-s.wake:
		case <-lazy:
			due = true
		case <-second.C:
			s.retryReads()
		}
		if s.urgent.Load() || due {
			lazy = nil
			s.gather()
			if err := s.commit(state, replicas); err != nil {
				return false, err
			}
		}
		if lazy == nil && s.lazy.Load() {
			lazy = time.After(lazyCommit)
		}
		more := s.runReads()
		if s.store != nil {
			untidy, err := s.store.Tidy()
			if err != nil {
				return false, err
			}
			more = more || untidy
		}
		if again := state.Flush(); again || more {
			s.signal()
		}
	}
}

// gather lets the goroutines that are ready to run join the open batch. The scheduler
// puts this one straight after the first that wakes it, which on a busy core would have
// a sync to itself.
func (s *Stream) gather() {
	const maxYields = 4
	for yields := 0; s.waiters.Swap(0) > 0 && yields < maxYields; yields++ {
		runtime.Gosched()
	}
}

// commit cuts the open batch, stores it, and releases those who wait for it.
func (s *Stream) commit(state Cutter, replicas Replicator) error {
	if s.store == nil {
		return nil
	}
	batch, number, done := s.store.NewBatch(), s.open, s.done
	state.Cut(batch, func() {
		s.urgent.Store(false)
		s.lazy.Store(false)
		s.unsavedBytes.Store(0)
		s.open, s.done = number+1, make(chan struct{})
	})
	if err := s.store.Commit(batch); err != nil || replicas != nil && !replicas.ConfirmBatch() {
		return err
	}
	s.committed.Store(number)
	close(done)
	state.Release()
	return nil
}
