package broker

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/store"
)

// touch notes that a session's messages or packet ids have changed. The session
// is guarded, or the state lock is exclusive.
func (w *Worker) touch(c *client) {
	j := &w.broker.journal
	saved := c.durable || c.recordChanged || c.gone && c.recorded
	if c.touched || !saved || j.store == nil || c.ghost != nil {
		return
	}
	c.touched, w.commitSoon = true, true
	j.mu.Lock()
	j.touched = append(j.touched, c)
	j.mu.Unlock()
}

// touchRecord notes a change to a session's record or standing, and makes the
// session durable if the promise now covers it. Of any other session only the
// record is stored, if a crash would leave a will to publish or tags to remove.
func (w *Worker) touchRecord(c *client) {
	if c.ghost != nil {
		return
	}
	w.announceSoon(c)
	if !c.durable && (c.ExpirySeconds > 0 || c.party != nil) {
		c.durable = true
		for s := range c.subscriptions.all {
			w.touchFilter(c, s.Filter)
		}
	}
	if c.durable || c.recorded || c.Will != nil || c.PassingTags {
		c.recordChanged = true
		w.touch(c)
	}
}

func (w *Worker) touchFilter(c *client, filter string) {
	if r := c.resident; r != nil {
		r.filters = append(r.filters, filter)
		w.announceSoon(c)
	}
	if c.durable && c.ghost == nil && w.broker.journal.store != nil {
		c.changed = append(c.changed, filter)
		w.touch(c)
	}
}

// putRow changes a table on this node alone; a nil value deletes.
func (w *Worker) putRow(table store.Table, key string, value []byte) {
	w.putRows([]row{{table: table, key: key, value: value}})
}

func (w *Worker) putRows(rows []row) {
	if j := &w.broker.journal; j.store != nil && len(rows) > 0 {
		j.rows = append(j.rows, rows)
		w.commitSoon = true
	}
}

// saveRows needs no lock, since rows never change. There may be a million.
func saveRows(batch *store.Batch, lists [][]row) {
	for _, rows := range lists {
		for _, r := range rows {
			if r.value == nil {
				batch.DeleteRow(r.table, r.key)
			} else {
				batch.PutRow(r.table, r.key, r.value)
			}
		}
	}
}

// cut writes all that has changed since the last cut, but for rows, into a batch.
func (w *Worker) cut(batch *store.Batch, progress *session.Progress) {
	b, j := w.broker, &w.broker.journal
	for _, c := range j.touched {
		w.save(batch, c, progress)
	}
	j.touched = emptied(j.touched)
	b.retained.Save(batch)
	batch.SetCounters(store.Counters{
		LastSeq: b.lastSeq.Load(), LastSession: uint64(b.lastSession), LastTerm: b.estates.registry.LastTerm(),
	})
}

func (w *Worker) save(batch *store.Batch, c *client, progress *session.Progress) {
	c.touched = false
	if c.gone {
		if c.recorded {
			batch.DeleteSession(c.Key)
			c.recorded = false
		}
		return
	}
	if c.Inbound != nil {
		// It has no queue, so its progress changes only with its record.
		if c.Inbound.Save(batch, c.Key); !c.recordChanged {
			return
		}
	}
	if c.recordChanged {
		var standing *succession.Standing
		if c.party != nil {
			standing = &c.party.Standing
		}
		batch.PutRecord(c.Key, &c.Record, standing)
		c.recorded, c.recordChanged = true, false
	}
	slices.Sort(c.changed)
	for _, filter := range slices.Compact(c.changed) {
		if s := c.subscription(filter); s != nil {
			batch.PutSubscription(c.Key, s.Subscription)
		} else {
			batch.DeleteSubscription(c.Key, filter)
		}
	}
	c.changed = nil
	if !c.durable {
		return
	}
	// The front of a queue stays in memory while somebody takes from it, even if
	// that is only to drop the oldest.
	var keepBytes int64
	if c.consumed() || c.sweeping || c.Queue.Bytes() > c.queueLimit(w)-session.PageBytes {
		keepBytes = 2 * session.PageBytes
	}
	c.Save(batch, progress, keepBytes)
}
