package broker

import (
	"maps"
	"slices"
	"sync"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/store"
)

// changes is what the next batch will be cut from, and who waits for it. It is the
// commit stream's Cutter.
type changes struct {
	broker *Broker

	// rows and behindBarrier change under the exclusive state lock.
	rows [][]Row
	// behindBarrier has the connections whose output waits for the other nodes.
	behindBarrier map[*Conn]struct{}

	// mu is a leaf. The cut holds the state lock alone, and so needs no mutex.
	mu      sync.Mutex
	touched []*StoredQueue
	holders []*Conn // whose output waits for the open batch
	paused  []*Conn // whose input does

	// These belong to the commit stream's goroutine.
	worker                *Worker
	progress              session.Progress
	cutHolders, cutPaused []*Conn
}

func (c *changes) addHolder(conn *Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders = append(c.holders, conn)
}

func (c *changes) addPaused(conn *Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = append(c.paused, conn)
}

func (b *Broker) runCommits() {
	c := &b.changes
	b.Work(func(w *Worker) {
		c.worker = w
		b.commits.Run(c, b.cluster, b.stop)
	})
	// A connection that waits to close behind held output need wait no longer.
	b.Update(func(w *Worker) {
		if b.cluster != nil {
			b.cluster.Stop(b.commits.Err())
		}
		for _, conn := range slices.Concat(c.cutHolders, c.holders, slices.Collect(maps.Keys(c.behindBarrier))) {
			conn.Writable(w)
		}
	})
}

// Cut holds the state lock alone, which makes each batch a consistent state of the whole.
func (c *changes) Cut(batch *store.Batch, seal func()) {
	b, w := c.broker, c.worker
	w.Lock(Exclusive)
	seal()
	postponed := postponeRewrites(c.touched)
	for _, q := range c.touched {
		q.save(w, batch, &c.progress)
	}
	c.touched = emptied(c.touched)
	for _, q := range postponed {
		q.Touch(w)
	}
	b.retained.Save(batch)
	batch.SetCounters(store.Counters{
		LastSeq: b.lastSeq.Load(), LastSession: uint64(b.lastSession), LastTerm: b.successions.registry.LastTerm(),
	})
	c.cutHolders, c.cutPaused = append(c.cutHolders, c.holders...), append(c.cutPaused, c.paused...)
	c.holders, c.paused = emptied(c.holders), nil
	rows := c.rows
	c.rows = nil
	var writeCluster func(*store.Batch)
	if w.cluster != nil {
		writeCluster = w.cluster.Cut()
	}
	w.Unlock()

	// Rows never change, so they need no lock. There may be a million.
	for _, list := range rows {
		for _, r := range list {
			if r.Value == nil {
				batch.DeleteRow(r.Table, r.Key)
			} else {
				batch.PutRow(r.Table, r.Key, r.Value)
			}
		}
	}
	if writeCluster != nil {
		writeCluster(batch)
	}
}

// postponeRewrites spreads the counts of failed deliveries over several batches, when so many
// consumers fail at once that one batch would take more memory than their windows do.
func postponeRewrites(touched []*StoredQueue) (postponed []*StoredQueue) {
	const flightsAtOnce = 1 << 16
	flights := 0
	for _, q := range touched {
		switch {
		case !q.Window.Recounted() || !q.durable || q.gone:
		case flights < flightsAtOnce:
			flights += q.Window.Len()
		default:
			q.Window.PostponeRewrite()
			postponed = append(postponed, q)
		}
	}
	return postponed
}

func (c *changes) Release() {
	w := c.worker
	for _, conn := range c.cutHolders {
		conn.Writable(w)
	}
	for _, conn := range c.cutPaused {
		conn.link.Resume()
	}
	if c.cutHolders, c.cutPaused = emptied(c.cutHolders), nil; w.cluster != nil {
		w.cluster.Committed()
	}
	if w.Flush() {
		w.Flush()
	}
}

func (c *changes) Flush() bool { return c.worker.Flush() }

// NextCommit asks for a commit at once. It returns a channel for the stream's Await, which
// is closed once everything done so far is stored.
func (w *Worker) NextCommit() <-chan struct{} {
	w.commitNow = true
	return w.broker.commits.Next()
}

// CommitSoon asks for one that nobody waits for.
func (w *Worker) CommitSoon() { w.commitSoon = true }

// Touch notes that the queue's messages or packet ids have changed.
func (q *StoredQueue) Touch(w *Worker) {
	b := w.broker
	saved := q.durable || q.recordChanged || q.gone && q.recorded
	if q.touched || !saved || b.store == nil {
		return
	}
	q.touched, w.commitSoon = true, true
	b.changes.mu.Lock()
	b.changes.touched = append(b.changes.touched, q)
	b.changes.mu.Unlock()
}

// TouchRecord notes a change to its record that only the store needs to know of.
func (q *StoredQueue) TouchRecord(w *Worker) {
	q.recordChanged = true
	q.Touch(w)
}

// TouchRecord notes a change to a session's record or standing, under the exclusive state
// lock, and makes the session durable if the promise now covers it. Of any other session
// only the record is stored, if a crash would leave a will to publish or tags to remove.
func (c *Session) TouchRecord(w *Worker) {
	c.announce(w)
	if !c.durable && (c.ExpirySeconds > 0 || c.participant != nil) {
		c.makeDurable(w)
	}
	if c.durable || c.recorded || c.Will != nil || c.PassingTags {
		c.StoredQueue.TouchRecord(w)
	}
}

func (c *Session) makeDurable(w *Worker) {
	c.durable = true
	for s := range c.subscriptions.All {
		c.touchFilter(w, s.Filter)
	}
}

// A filterChange is a subscription to store, or to delete.
type filterChange struct {
	session.Subscription
	held bool
}

func (c *Session) touchFilter(w *Worker, filter string) {
	if c.placement != nil {
		c.placement.FilterChanged(w, filter)
	}
	if c.durable && w.broker.store != nil {
		var change filterChange
		change.Subscription, change.held = c.Subscription(filter)
		change.Filter = filter
		if c.filters == nil {
			c.filters = new([]filterChange)
		}
		*c.filters = append(*c.filters, change)
		w.broker.commits.Grow(int64(len(filter)) + entryBytes)
		c.Touch(w)
	}
}

func (q *StoredQueue) saveFilters(batch *store.Batch) {
	if q.filters == nil {
		return
	}
	for _, change := range *q.filters {
		if change.held {
			batch.PutSubscription(q.Key, change.Subscription)
		} else {
			batch.DeleteSubscription(q.Key, change.Filter)
		}
	}
	q.filters = nil
}

func (q *StoredQueue) save(w *Worker, batch *store.Batch, progress *session.Progress) {
	q.touched = false
	if q.gone {
		if q.recorded {
			batch.DeleteSession(q.Key)
			q.recorded = false
		}
		return
	}
	if q.Inbound != nil {
		// A sequence queues nothing, so its progress changes only with its record.
		if q.Inbound.Save(batch, q.Key); !q.recordChanged {
			return
		}
	}
	if q.recordChanged {
		var standing *succession.Standing
		if c := q.client; c != nil && c.participant != nil {
			standing = &c.participant.Standing
		}
		batch.PutRecord(q.Key, &q.Record, standing)
		q.recorded, q.recordChanged = true, false
	}
	q.saveFilters(batch)
	if !q.durable {
		return
	}
	var keepBytes int64
	if q.keepsFront(w) {
		keepBytes = 2 * session.PageBytes
	}
	q.Save(batch, progress, keepBytes)
}
