package broker

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
)

// A BufferedLink has memory of its own.
type BufferedLink interface {
	// Buffers may be called from any goroutine.
	Buffers() Buffers
}

// Buffers are a link's bytes: those that it always has, those of the input that
// [Conn.Receive] has not used, and the others.
type Buffers struct{ Fixed, Unread, Other int64 }

func (c *Conn) buffers() Buffers {
	if link, is := c.link.(BufferedLink); is {
		return link.Buffers()
	}
	return Buffers{}
}

// countsAtOnce bounds the sessions and messages that a census looks at under one hold of the state lock.
const countsAtOnce = 8192

// A counter is the broker's part in a census. It belongs to the budget's goroutine.
type counter struct {
	broker *Broker
	worker *Worker
	census *memory.Census
	level  memory.Level
	visits int
	// copies is the memory that deliveries take for one receiver each.
	copies int64
	// absent is that of the windows which could be paged out, and absentBefore that of the last census.
	absent, absentBefore int64
	// seen becomes backlog once the census is whole. Others may read backlog, under the state lock.
	seen, backlog stats.Backlog

	// These wait for memory.
	conns  []*Conn
	queues []*StoredQueue
}

// CountMemory implements [memory.Member].
func (t *counter) CountMemory(census *memory.Census, level memory.Level) {
	b := t.broker
	t.census, t.level, t.copies, t.seen = census, level, 0, stats.Backlog{}
	t.absent, t.absentBefore = 0, t.absent
	defer func() { b.copyTurn.Store(t.copies < b.memory.Limit().TurnBytes()) }()
	b.Update(func(w *Worker) {
		if t.worker = w; b.closed {
			return
		}
		census.Lasting[memory.Retained] += b.retainedBytes(b.retained.Bytes())
		census.Lasting[memory.Sessions] += b.routeBytes.Load() + int64(b.tags.Len())*tagRowBytes
		// A map may change between the steps of a range over it.
		for _, c := range b.sessions {
			t.countSession(c)
			t.rest()
		}
		for _, q := range b.queues {
			t.countMessages(q, false)
			t.rest()
		}
		for _, r := range b.remotes {
			census.Lasting[memory.Sessions] += r.lastingBytes(b)
			t.rest()
		}
		for c := range b.arriving {
			t.countConn(c, 0)
			t.rest()
		}
		t.backlog = t.seen
	})
}

// rest lets traffic go on, if the state lock has been held for long enough.
func (t *counter) rest() {
	if t.visits++; t.visits >= countsAtOnce {
		t.visits = 0
		t.worker.Unlock()
		t.worker.Lock(Exclusive)
	}
}

func (t *counter) countSession(c *Session) {
	t.visits += 4
	t.census.Lasting[memory.Sessions] += c.lastingBytes(t.broker) + c.ProgressBytes()
	if c.Inbound != nil {
		t.census.Lasting[memory.Owed] += c.Inbound.HeldBytes() + int64(len(c.Inbound.Note))
	}
	if c.conn != nil {
		c.conn.noteActivity(t.worker)
	}
	overdue := t.absentBefore > t.worker.limit.AbsentBytes() && c.windowPageable(t.worker)
	if (t.level >= memory.Paging || overdue) && !t.broker.closed {
		c.pageOut(t.worker)
	}
	held := t.countMessages(&c.StoredQueue, c.durable && t.broker.extension.Reserves(c.ClientID))
	if c.replay != nil {
		held += t.add(int64(len(c.replay.messages)) * replayItemBytes)
		for _, m := range c.replay.messages {
			if m != nil {
				held += t.census.Hold(m)
			}
		}
	}
	if c.conn != nil {
		t.countConn(c.conn, held)
	} else if c.windowPageable(t.worker) {
		t.census.Leaving, t.absent = t.census.Leaving+held, t.absent+held
	}
}

func (t *counter) add(traffic int64) int64 {
	t.census.Traffic += traffic
	return traffic
}

// countMessages returns the bytes that the end of the queue's connection would free, or leave to be paged out.
func (t *counter) countMessages(q *StoredQueue, numbered bool) (held int64) {
	if q.awaitsMemory {
		t.queues = append(t.queues, q)
	}
	t.seen.Messages += int64(q.Queue.Len())
	t.seen.Bytes += q.Queue.Bytes() + q.Window.Bytes()
	onlyHere := q.durable && t.broker.store == nil
	count := func(m *message.Message, owed bool) {
		if t.visits++; owed {
			t.census.Owe(m)
		} else {
			held += t.census.Hold(m)
		}
	}
	for entry := range q.Queue.InMemory {
		count(entry.Message, onlyHere && entry.QoS > 0)
	}
	flights, pinned, listBytes := q.Window.Flights(), false, q.Window.BufferBytes()
	for i := range flights {
		if f := &flights[i]; !f.Released() {
			owed := onlyHere || q.client != nil && q.durable && f.Loan == nil && keepsItsPlace(f.QoS, numbered)
			count(f.Message, owed)
			t.seen.Messages++
			if pinned = pinned || owed; q.durable && !onlyHere && f.Message.Shared {
				listBytes += store.SharedFlightBytes
			}
		}
	}
	return held + t.addList(q.Queue.BufferBytes(), onlyHere && q.Queue.Len() > 0) + t.addList(listBytes, pinned)
}

func (t *counter) addList(bytes int64, owed bool) (held int64) {
	if !owed {
		return t.add(bytes)
	}
	t.census.Lasting[memory.Owed] += bytes
	return 0
}

// portBytes is what an in-process consumer makes of a message: some copies, and a list of its properties.
func portBytes(size int64, properties []byte) int64 { return 3*size + 16*int64(len(properties)) }

// inPort is what such a consumer may have taken: one message, and a little of those behind it.
func inPort(window *session.Window) int64 {
	const aheadBytes = 1 << 20
	var largest int64
	for _, flight := range window.Flights() {
		if m := flight.Message; m != nil {
			largest = max(largest, portBytes(m.Size(), m.Properties))
		}
	}
	return largest + min(window.Bytes(), aheadBytes)
}

// deliveryBytes is what a bridge takes for each message besides its content.
const deliveryBytes = 256

// usualAliasBytes is more than a client needs that uses topic aliases to save bytes.
const usualAliasBytes = 16 << 10

func (t *counter) countConn(c *Conn, held int64) {
	now, buffers := t.worker.now, c.buffers()
	t.census.Lasting[memory.Sessions] += c.lastingBytes()
	if c.awaitsMemory {
		t.conns = append(t.conns, c)
	}
	if c.partial.lease != nil {
		buffers.Unread = 0
	}
	aliases := c.aliasBytes.Load()
	held += t.add(buffers.Unread + buffers.Other + aliases)
	c.out.Lock()
	own := c.out.Memory(func(payload []byte) { held += t.census.HoldPayload(payload) })
	t.seen.Unsent += int64(c.out.Size())
	c.out.Unlock()
	switch {
	case !c.inProcess || c.phase != online:
	case c.numbered:
		own += inPort(&c.client.Window)
	default: // a bridge keeps a copy of all that is under way
		own += c.client.Window.Bytes() + int64(c.client.Window.Len())*deliveryBytes
	}
	held, t.copies = held+t.add(own), t.copies+own

	var stalled time.Duration
	if c.phase == online {
		stalled = c.stalled(now)
	}
	if c.partial.since != 0 && buffers.Unread > held/2 {
		stalled = time.Duration(now - c.partial.since)
	}
	if aliases > max(usualAliasBytes, held/2) { // they end only with the connection
		stalled = time.Hour
	}
	t.census.Offer(memory.Client{Bytes: held, Stalled: stalled, Conn: closer{t.broker, c}})
}

// noteActivity finds out whether the client is the one that keeps its output waiting.
func (c *Conn) noteActivity(w *Worker) {
	moved, blocked, held := c.out.Activity(w.broker.commits.Committed())
	window := &c.client.Window
	owes := blocked || window.Sent() > 0 && !held
	// The kernel takes much for a client that reads nothing, so a small message needs its acknowledgement.
	if window.Sent() > 0 && !c.numbered {
		oldest := window.Flights()[0].Message
		moved = moved && oldest != nil && oldest.Size() >= outbox.SharedBytes
	}
	if paused := c.heardAt.Load() == 0; moved || !owes || paused && !blocked || c.activeAt == 0 {
		c.activeAt = w.now
	}
}

// stalled is for how long the client has neither read nor acknowledged what waits for it.
func (c *Conn) stalled(now message.Time) time.Duration {
	return time.Duration(now - max(c.activeAt, c.owedFrom))
}

// pageOutAfter spares a consumer that is taking messages from having them read again.
const pageOutAfter = memory.Patience / 4

// pageOut lets go of what the store has and nobody is about to take, under the exclusive state lock.
func (c *Session) pageOut(w *Worker) {
	c.Shrink()
	if !c.durable || w.broker.store == nil {
		return
	}
	consumer := c.conn
	if c.heir != nil {
		consumer = c.heir.conn
	}
	paged := c.windowPageable(w) && c.requeueWindow(w)
	// A sweep is no reason to stay: it may itself be waiting for memory.
	if consumer != nil && consumer.stalled(w.now) >= pageOutAfter || !c.consumed() {
		paged = c.Queue.PageOut() || paged
	}
	if paged {
		w.broker.memory.Count(memory.PagedOut, 1)
	}
}

// keepsItsPlace reports whether a flight must stay in its window while its client is away. Under
// another packet id or position, the client would take it for a new message.
func keepsItsPlace(qos byte, numbered bool) bool { return qos == 2 || numbered }

func (c *Session) windowPageable(w *Worker) bool {
	return c.Window.Bytes() > 0 && c.durable && w.broker.store != nil && !c.consumed() && !c.dissolving &&
		!w.broker.extension.Reserves(c.ClientID)
}

// requeueWindow puts what an absent client has left unacknowledged back in its queue, since only
// a queue can be paged. That writes the messages again, and so keeps to the disk's pace.
func (c *Session) requeueWindow(w *Worker) (requeued bool) {
	commits := w.broker.commits
	if commits.Congested() {
		return false
	}
	var entries []session.Entry
	c.Window.WithdrawFunc(func(flight *session.Flight) bool {
		if flight.Loan != nil || keepsItsPlace(flight.QoS, false) {
			return false
		}
		flight.Redelivered = true
		entries = append(entries, flight.Entry)
		commits.Grow(store.CopyBytes(flight.Message))
		return true
	})
	if entries == nil {
		return false
	}
	c.Queue.Return(entries)
	c.Shrink()
	c.Touch(w)
	c.unattended(w)
	c.Schedule(w)
	w.commitNow = true
	w.broker.memory.WantCensus() // which goes on with the next
	return true
}

// ResumeWork implements [memory.Member].
func (t *counter) ResumeWork(level memory.Level) {
	conns, queues := t.conns, t.queues
	if t.conns, t.queues = nil, nil; len(conns)+len(queues) == 0 {
		return
	}
	t.broker.Update(func(*Worker) {
		for _, c := range conns {
			if pausesOn := c.resumeAt.Load() != 0 && level >= memory.Slowing; level < memory.Stopped && !pausesOn {
				c.awaitsMemory = false
				c.link.Resume()
			}
		}
	})
	const queuesAtOnce = 64
	for some := range slices.Chunk(queues, queuesAtOnce) {
		t.broker.View(func(w *Worker) {
			for _, q := range some {
				mu := q.Guard()
				if w.level < memory.Full {
					q.awaitsMemory = false
					q.Wake(w)
				}
				mu.Unlock()
			}
		})
	}
}

type closer struct {
	broker *Broker
	conn   *Conn
}

// CloseForMemory implements [memory.Closer].
func (x closer) CloseForMemory(bytes int64) {
	x.broker.Update(func(w *Worker) {
		if x.conn.phase != closed {
			x.broker.memory.Count(memory.Closed, 1)
			x.conn.Disconnect(w, ByFailure, packet.Errorf(packet.QuotaExceeded,
				"the broker is near max-memory, and this client is among those that hold most: about %d KiB", bytes>>10))
		}
	})
}
