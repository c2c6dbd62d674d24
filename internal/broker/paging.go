package broker

import (
	"fmt"

	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/session"
)

// Fetch asks for the pages that the guarded queue needs next, and wakes it when they come.
func (q *StoredQueue) Fetch(w *Worker) { q.fetch(w, false) }

func (q *StoredQueue) fetch(w *Worker, asideToo bool) {
	w.pages = q.Queue.WantPages(w.pages[:0], asideToo)
	for _, page := range w.pages {
		w.broker.commits.AddRead(&pageRead{broker: w.broker, queue: q, page: page, forClient: q.client != nil})
	}
}

// keepsFront reports whether the front of the queue stays in memory when it is saved. It does
// while somebody takes from it, even if that is only to drop the oldest.
func (q *StoredQueue) keepsFront(w *Worker) bool {
	return q.consumed() || q.sweeping || q.Queue.Bytes() > w.broker.settings.QueueLimit(true)-session.PageBytes
}

// A pageRead fetches a stretch of a backlog.
type pageRead struct {
	broker  *Broker
	queue   *StoredQueue
	page    session.Page
	entries []session.Entry
	// A client's page is skipped while memory is short. One for another node is not, since it frees memory there.
	forClient, skipped bool
}

func (r *pageRead) Read(store commit.Store) (err error) {
	if r.skipped = r.forClient && r.broker.memory.Level() >= memory.Holding; r.skipped {
		return nil
	}
	r.entries, err = store.ReadPage(session.LaneID{Session: r.queue.Key, Lane: r.page.Lane}, r.page.From, r.page.End)
	if err != nil {
		return fmt.Errorf("the queue of client %q: %w", r.queue.ClientID, err)
	}
	return nil
}

func (r *pageRead) Apply(failed bool) (retry bool) {
	q, w := r.queue, r.broker.changes.worker
	w.Lock(Shared)
	defer w.Unlock()
	defer q.Guard().Unlock()
	if failed && q.Queue.Awaits(r.page) {
		return true
	}
	if q.Queue.Load(r.page, r.entries); r.skipped {
		q.awaitMemory(w)
		return false
	}
	var size int64
	for i := range r.entries {
		size += memory.MessageBytes(r.entries[i].Message) + entryBytes
	}
	w.Grow(size)
	// What is sent from the page is stored again in a window, and must not pile up in one batch.
	w.commitNow = w.commitNow || w.level >= memory.Paging
	if !q.keepsFront(w) { // its consumer has left meanwhile
		q.Touch(w)
	}
	q.Wake(w)
	return false
}
