package commit

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// readsAtOnce bounds how long reading can keep a commit waiting.
const readsAtOnce = 16

// A Read fetches something from the store. Reads share the stream's goroutine, so each
// sees every batch that was cut before it.
type Read interface {
	// Read runs with no lock held.
	Read(Store) error
	// Apply follows it. After a failure, it reports whether the result is still wanted.
	Apply(failed bool) (retry bool)
}

// reads are those that wait. One that fails is never passed over: its session waits,
// the broker is not ready, and it is tried again.
type reads struct {
	mu      sync.Mutex
	waiting []Read

	stuck  []Read // the stream's goroutine's
	damage atomic.Pointer[error]
}

// AddRead never blocks.
func (s *Stream) AddRead(r Read) {
	s.reads.mu.Lock()
	s.reads.waiting = append(s.reads.waiting, r)
	s.reads.mu.Unlock()
	s.signal()
}

// Damage returns the failure of a read that is still wanted, or nil.
func (s *Stream) Damage() error {
	if damage := s.reads.damage.Load(); damage != nil {
		return *damage
	}
	return nil
}

func (s *Stream) runReads() (more bool) {
	r := &s.reads
	r.mu.Lock()
	count := min(len(r.waiting), readsAtOnce)
	taken := r.waiting[:count:count]
	if r.waiting = r.waiting[count:]; len(r.waiting) == 0 {
		r.waiting = nil
	}
	more = r.waiting != nil
	r.mu.Unlock()

	for _, next := range taken {
		s.attempt(next)
	}
	clear(taken) // or the reads that wait behind these would keep all that they have read in memory
	return more
}

func (s *Stream) attempt(next Read) {
	err := next.Read(s.store)
	if !next.Apply(err != nil) {
		return
	}
	s.reads.stuck = append(s.reads.stuck, next)
	err = fmt.Errorf("stored messages cannot be read: %w", err)
	if s.reads.damage.Swap(&err) == nil {
		s.log.Error("deliveries are held up", slog.String("cause", err.Error()))
	}
}

func (s *Stream) retryReads() {
	stuck := s.reads.stuck
	s.reads.stuck = nil
	for _, next := range stuck {
		s.attempt(next)
	}
	if len(s.reads.stuck) == 0 {
		s.reads.damage.Store(nil)
	}
}

// ReadStore lets a caller that holds no lock read the store, which may be nil.
// The caller must not look at what do writes unless the result is nil.
func (s *Stream) ReadStore(ctx context.Context, do func(Store) error) error {
	r := &callerRead{do: do, done: make(chan struct{})}
	s.AddRead(r)
	if err := s.Await(ctx, r.done); err != nil {
		return err
	}
	return r.err
}

type callerRead struct {
	do   func(Store) error
	done chan struct{}
	err  error
}

func (r *callerRead) Read(store Store) error {
	r.err = r.do(store)
	close(r.done)
	return nil
}

func (*callerRead) Apply(bool) bool { return false }

// ReadRetained fetches the messages of a scan, and leaves out those that have been cleared
// since. It is for a Read.
func ReadRetained(store Store, items []retained.Item) (messages []*message.Message, err error) {
	var wanted []*retained.Item
	for i := range items {
		if items[i].Message == nil {
			wanted = append(wanted, &items[i])
		}
	}
	if len(wanted) > 0 { // never without a store
		if err := store.ReadRetained(wanted...); err != nil {
			return nil, err
		}
	}
	for _, item := range items {
		if item.Message != nil {
			messages = append(messages, item.Message)
		}
	}
	return messages, nil
}
