package broker

import (
	"log/slog"
	"sync"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A StoredQueue is messages that wait for one consumer, kept in the store under one key and
// paged in as they are needed. Each [Session] has one. The cluster has others, which have
// an Owner in place of a client.
type StoredQueue struct {
	// Under the guard, but for Key and Record.
	session.Session
	mu            sync.Mutex
	sweeping      bool
	woken         bool
	recordChanged bool
	touched       bool // listed to be saved
	ready         bool // in its heir's ready list
	asking        bool // waiting for an ACL hook to answer
	awaitsMemory  bool
	withheld      bool // may have messages that wait for the nodes' ACLs to agree

	// Changed only under the exclusive state lock.
	durable  bool // its messages are stored
	recorded bool // its record is in the store
	gone     bool
	filters  *[]filterChange // to be saved, or nil
	// heir is the successor that takes from it, and whose mutex then guards it.
	heir *Session
	// Exactly one of these is set.
	client *Session
	owner  Owner

	lent  loans
	timer Timer
}

// An Owner is the consumer of a queue that is no client's.
type Owner interface {
	// Serve moves messages on. It follows Wake, and has the queue guarded.
	Serve(*Worker)
	// Due follows SetTimer, under the exclusive state lock.
	Due(*Worker)
	// Consuming reports whether the front of the queue is worth keeping in memory.
	Consuming() bool
}

// AddQueue takes in a durable queue: one from the store, or with no key a new one.
func (w *Worker) AddQueue(s *session.Session, owner Owner) *StoredQueue {
	b, q := w.broker, &StoredQueue{Session: *s, owner: owner, durable: true, recorded: s.Key != 0}
	if q.timer.Owner = q; !q.recorded {
		q.Key = b.nextKey()
		q.TouchRecord(w)
	}
	b.queues[q.Key] = q
	return q
}

// queue finds any by its key, or returns nil.
func (b *Broker) queue(key session.Key) *StoredQueue {
	if c := b.sessions[key]; c != nil {
		return &c.StoredQueue
	}
	return b.queues[key]
}

// Guard locks the queue, and returns the mutex to unlock.
func (q *StoredQueue) Guard() *sync.Mutex {
	mu := &q.mu
	if q.heir != nil {
		mu = &q.heir.mu
	}
	mu.Lock()
	return mu
}

// Gone reports whether it has been forgotten.
func (q *StoredQueue) Gone() bool { return q.gone }

// Lent reports whether a successor may yet give messages back to it.
func (q *StoredQueue) Lent() bool { return q.lent.all.Load() != 0 }

// consumed reports whether anybody is taking from the queue.
func (q *StoredQueue) consumed() bool {
	if c := q.client; c != nil {
		return c.conn != nil || q.heir != nil || q.Move != nil || c.placement.follows() || c.Arriving() || c.Half.Split()
	}
	return q.owner.Consuming()
}

// Wake has the queue served before the state lock is released. It is guarded, or the
// state lock is exclusive, as for all the methods below.
func (q *StoredQueue) Wake(w *Worker) {
	if !q.woken {
		q.woken = true
		w.woken = append(w.woken, q)
	}
}

// serve guards the queue, and moves as many of its messages on as can go now.
func (q *StoredQueue) serve(w *Worker) {
	defer q.Guard().Unlock()
	switch q.woken = false; {
	case q.gone:
	case q.client != nil:
		q.client.deliverQueued(w)
	default:
		q.owner.Serve(w)
	}
}

func (q *StoredQueue) due(w *Worker) {
	if q.lent.awaitedUntil != 0 && !q.AwaitsLoans(w) {
		q.Wake(w)
	}
	switch {
	case q.gone:
	case q.client != nil:
		q.client.meetDeadlines(w)
	default:
		q.owner.Due(w)
	}
}

// DueBy has the owner's Due called no later than when.
func (q *StoredQueue) DueBy(w *Worker, when message.Time) { w.broker.timers.Advance(&q.timer, when) }

// Take removes the entry that Peek has just returned, which is invalid afterwards.
func (q *StoredQueue) Take(w *Worker) {
	if stored := q.Queue.Discard(); stored {
		q.Touch(w)
	}
}

// Trim drops the oldest messages of a queue that is over its limit. The newest never goes.
func (q *StoredQueue) Trim(w *Worker) {
	for q.overfull(w) {
		if !q.Queue.DropOldest() {
			q.fetch(w, true)
			return
		}
		q.Drop(w, session.DropQueueFull, 1)
		q.Touch(w)
	}
}

func (q *StoredQueue) overfull(w *Worker) bool {
	return q.Queue.Bytes() > w.broker.settings.QueueLimit(q.durable) && q.Queue.Len() > 1 && !w.broker.settings.Rejects() && q.DeadLettersOf == ""
}

// Offer queues the message being dispatched.
func (q *StoredQueue) Offer(w *Worker, entry *session.Entry) {
	if entry.QoS == 0 {
		if reason, dropped := q.dropsTransient(w, &w.outgoing.borrowed); dropped {
			q.Drop(w, reason, 1) // without the cost of keeping it
			return
		}
	}
	entry.Message = w.Keep()
	if q.enqueue(w, entry); entry.QoS > 0 && q.durable {
		w.WillStore(0)
	}
}

// enqueue adds to the queue, within its limits.
func (q *StoredQueue) enqueue(w *Worker, entry *session.Entry) {
	if w.Grow(entryBytes); q.overflows(w, entry) {
		q.Drop(w, session.DropQueueFull, 1)
		return
	}
	if entry.QoS == 0 {
		if reason, dropped := q.dropsTransient(w, entry.Message); dropped {
			q.Drop(w, reason, 1)
		} else {
			q.Queue.Push(entry)
			q.Wake(w)
		}
		return
	}
	expiry := q.Queue.FirstExpiry
	q.Queue.Push(entry)
	if q.Touch(w); q.client != nil && q.client.placement != nil && w.broker.settings.Rejects() {
		q.client.placement.BacklogChanged()
	}
	consumed := q.consumed()
	if consumed || q.sweeping || q.overfull(w) {
		q.Wake(w)
	}
	if !consumed && q.Queue.FirstExpiry != expiry {
		q.DueBy(w, q.Queue.FirstExpiry)
	}
}

// dropsTransient says why a message cannot wait at QoS 0, if it cannot.
func (q *StoredQueue) dropsTransient(w *Worker, m *message.Message) (_ session.DropReason, dropped bool) {
	if !q.consumed() {
		return session.DropOffline, true
	}
	waiting := q.Queue.TransientBytes()
	return session.DropSlow, waiting > 0 && waiting+m.Size() > int64(w.broker.settings.Limits.MaxUnsentQoS0)
}

// Drop counts messages that a client will not get, and logs the first of each
// kind that it should not expect.
func (q *StoredQueue) Drop(w *Worker, reason session.DropReason, count int) {
	if count == 0 {
		return
	}
	first := q.Drops.Add(reason, uint64(count))
	w.Lose(reason, count)
	if c := q.client; c != nil {
		if reason == session.DropOffline || reason == session.DropSlow || reason == session.DropQueueFull {
			c.widenReplays()
		}
		if c.trace != nil {
			c.trace.Emit(trace.Event{Kind: "dropped", Count: count, Detail: reason.String()})
		}
	}
	if first {
		level := slog.LevelDebug
		if reason == session.DropQueueFull || reason == session.DropSlow || reason == session.DropTooLarge {
			level = slog.LevelWarn
		}
		w.Log(level, "dropping messages", slog.String("client", q.ClientID), slog.String("reason", reason.String()))
	}
}

// SetAside counts those that its successor has had to leave, or that are withheld from its client.
func (q *StoredQueue) SetAside() int {
	switch {
	case q.heir != nil:
		return q.Queue.AsideLen() + q.Window.AsideLen()
	case q.withheld && !q.sweeping:
		return q.Queue.AsideLen()
	}
	return 0
}

// empty removes its own messages, queued or sent, and counts them.
func (q *StoredQueue) empty() int {
	count := q.Queue.Clear()
	if q.client != nil {
		q.client.noteBacklog()
	}
	q.Window.WithdrawFunc(func(flight *session.Flight) bool {
		if flight.Loan == nil {
			count++
		}
		return flight.Loan == nil
	})
	return count
}

// Delete removes the queue from memory and the store, under the exclusive state lock.
// What is left in it is counted as dropped.
func (q *StoredQueue) Delete(w *Worker) {
	q.Drop(w, session.DropSessionEnded, q.empty())
	q.gone = true
	q.Touch(w)
	w.broker.timers.Set(&q.timer, 0)
	delete(w.broker.queues, q.Key)
}
