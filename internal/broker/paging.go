package broker

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// readsAtOnce bounds how long reading can keep a commit waiting.
const readsAtOnce = 16

// A read fetches something from the store for a session. Reads share the
// journal's goroutine, so each sees every batch that was cut before it.
type read interface {
	// read runs with no lock held.
	read(Store) error
	// apply runs under the shared state lock. After a failed read, it reports
	// whether the result is still wanted.
	apply(w *Worker, failed bool) (retry bool)
}

func (j *journal) addRead(r read) {
	j.mu.Lock()
	j.reads = append(j.reads, r)
	j.mu.Unlock()
	signal(j.wake)
}

// A reader runs the reads. One that fails is never passed over: its session
// waits, the broker is not ready, and it is tried again.
type reader struct {
	broker *Broker
	stuck  []read
}

func (r *reader) run(w *Worker) (more bool) {
	j := &r.broker.journal
	j.mu.Lock()
	count := min(len(j.reads), readsAtOnce)
	reads := j.reads[:count:count]
	if j.reads = j.reads[count:]; len(j.reads) == 0 {
		j.reads = nil
	}
	more = j.reads != nil
	j.mu.Unlock()

	for _, next := range reads {
		r.attempt(w, next)
	}
	return more
}

func (r *reader) attempt(w *Worker, next read) {
	j := &r.broker.journal
	err := next.read(j.store)
	w.acquire(shared)
	defer w.release()
	if !next.apply(w, err != nil) {
		return
	}
	r.stuck = append(r.stuck, next)
	err = fmt.Errorf("stored messages cannot be read: %w", err)
	if j.damage.Swap(&err) == nil {
		w.note(slog.LevelError, "deliveries are held up", slog.String("cause", err.Error()))
	}
}

func (r *reader) retry(w *Worker) {
	stuck := r.stuck
	r.stuck = nil
	for _, next := range stuck {
		r.attempt(w, next)
	}
	if len(r.stuck) == 0 {
		r.broker.journal.damage.Store(nil)
	}
}

// readStore lets a caller that holds no lock read the store, which may be nil.
// The caller must not look at what do writes unless the result is nil.
func (b *Broker) readStore(ctx context.Context, do func(Store) error) error {
	r := &callerRead{do: do, result: make(chan error, 1)}
	b.journal.addRead(r)
	select {
	case err := <-r.result:
		return err
	case <-b.journal.failed:
		return b.journal.err
	case <-b.stop:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

type callerRead struct {
	do     func(Store) error
	result chan error
}

func (r *callerRead) read(store Store) error {
	r.result <- r.do(store)
	return nil
}

func (*callerRead) apply(*Worker, bool) bool { return false }

// fetch asks for the pages that a guarded session's queue needs next.
func (w *Worker) fetch(c *client, asideToo bool) {
	w.pages = c.Queue.WantPages(w.pages[:0], asideToo)
	for _, page := range w.pages {
		w.broker.journal.addRead(&pageRead{client: c, page: page})
	}
}

// A pageRead fetches a stretch of a backlog.
type pageRead struct {
	client  *client
	page    session.Page
	entries []session.Entry
}

func (r *pageRead) read(store Store) (err error) {
	r.entries, err = store.ReadPage(session.LaneID{Session: r.client.Key, Lane: r.page.Lane}, r.page.From, r.page.End)
	if err != nil {
		return fmt.Errorf("the queue of client %q: %w", r.client.ClientID, err)
	}
	return nil
}

func (r *pageRead) apply(w *Worker, failed bool) (retry bool) {
	c := r.client
	defer c.guard().Unlock()
	if failed && c.Queue.Awaits(r.page) {
		return true
	}
	c.Queue.Load(r.page, r.entries)
	w.wake(c)
	return false
}
