package broker

import (
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// This file tells the memory budget what traffic adds, and has traffic wait while memory is short.

// A gauge is a worker's view of the budget. It is read anew with each hold of the state lock, and
// whenever the worker has added a step, so a delivery touches nothing that is shared.
type gauge struct {
	level    memory.Level
	owedFull bool
	limit    memory.Limit
	// untold is what the budget has yet to hear of, and turnBytes what it has heard of since the last Flush.
	untold, stepBytes, turnBytes int64
	// promised is what the messages that have passed CheckRoom under this hold of the lock may add.
	promised int64
}

const (
	// entryBytes is a place in a queue or a window, with the room that a growing list leaves.
	entryBytes = 112
	// replayItemBytes is a retained message that has yet to be read.
	replayItemBytes = 96
)

// Memory is the budget that the broker shares with the rest of its process.
func (b *Broker) Memory() *memory.Budget { return b.memory }

func (b *Broker) limitBatches() {
	b.commits.LimitBatches(b.memory.Limit().BatchBytes(b.cluster != nil))
}

func (w *Worker) readGauge() {
	budget := w.broker.memory
	w.level, w.owedFull, w.limit = budget.Level(), budget.OwedFull(w.broker.store != nil), budget.Limit()
	w.stepBytes = w.limit.StepBytes()
}

// Grow notes that traffic holds more memory than before. It needs no lock.
func (w *Worker) Grow(bytes int64) {
	if w.untold += bytes; w.untold > w.stepBytes {
		w.tellGrowth()
	}
}

// tellRest ends a turn. While memory is plentiful, a part of a step can wait for the next.
func (w *Worker) tellRest() {
	if w.untold != 0 && (w.level > memory.Easy || max(w.untold, -w.untold) > w.stepBytes/4) {
		w.tellGrowth()
	}
}

func (w *Worker) tellGrowth() {
	w.broker.memory.Grow(w.untold)
	w.turnBytes, w.untold = w.turnBytes+w.untold, 0
	w.readGauge()
	w.pressing = w.pressing || w.turnBytes > w.limit.TurnBytes() || w.level >= memory.Stopped
}

// debt is about what the message that has just been dispatched adds if nobody takes it.
func (w *Worker) debt() int64 {
	return w.outgoing.borrowed.Size() + int64(len(w.route.Targets)+len(w.route.Pools))*entryBytes/2
}

// slowDown pauses a publisher for what it has added, or for as long as nothing may be added.
func (c *Conn) slowDown(w *Worker) error {
	wait := w.limit.Pause(w.level, c.debt)
	if wait == 0 && w.level < memory.Stopped {
		return nil
	}
	if wait > 0 {
		c.debt = 0
		c.ResumeIn(w, wait)
	}
	w.broker.memory.Count(memory.Slowed, 1)
	c.awaitMemory(w)
	return c.pause()
}

// awaitMemory has the link resumed after a census that finds room.
func (c *Conn) awaitMemory(w *Worker) {
	c.awaitsMemory = true
	w.broker.memory.WantCensus()
}

// awaitMemory has the guarded queue woken after the next census.
func (q *StoredQueue) awaitMemory(w *Worker) {
	if !q.awaitsMemory {
		q.awaitsMemory = true
		w.broker.memory.WantCensus()
	}
}

// lacksMemory reports whether a delivery must stay in the guarded session's queue, where it
// shares its bytes with the other receivers. The level is Holding or more.
func (c *Session) lacksMemory(w *Worker) bool {
	if w.level < memory.Full && !c.conn.out.Blocked() {
		return false
	}
	c.awaitMemory(w)
	return true
}

// hasMemoryToSend makes the checks that depend on the message. After a no, an acknowledgement
// or a census wakes the guarded session.
func (c *Session) hasMemoryToSend(w *Worker, qos byte, m *message.Message) bool {
	return (!w.owedFull || c.mayOwe(w, qos, m)) && (w.level < memory.Holding || c.mayCopy(w, m))
}

// mayOwe reports whether a message may go from the store into the window, where it might stay
// while its client is away.
func (c *Session) mayOwe(w *Worker, qos byte, m *message.Message) bool {
	if !c.durable || w.broker.store == nil || !keepsItsPlace(qos, c.conn.inProcess) ||
		c.Window.Bytes()+m.Size() <= w.broker.memory.OwedAllowance() {
		return true
	}
	c.awaitsMemory = true
	return false
}

// mayCopy keeps back a delivery that needs a large copy of its own, so that small ones go on.
// They take turns, or queues that hold nothing else could never drain.
func (c *Session) mayCopy(w *Worker, m *message.Message) bool {
	const largeBytes = 64 << 10
	copied := int64(len(m.Topic) + len(m.Properties))
	if c.conn.inProcess {
		copied = portBytes(m.Size(), m.Properties)
	}
	if copied <= largeBytes || w.broker.copyTurn.Swap(false) {
		return true
	}
	c.awaitMemory(w)
	return false
}

// mayQueue reports whether a durable session may be promised a message that no store will take from memory.
func (c *Session) mayQueue(w *Worker, m *message.Message) bool {
	defer c.Guard().Unlock()
	return c.consumed() && c.Queue.Bytes()+c.Window.Bytes()+m.Size() <= w.broker.memory.OwedAllowance()
}

// overflows reports whether an entry is dropped because even waiting has not stopped the growth.
// That is only for the broker's own messages, which nobody can pause, such as thousands of wills.
func (q *StoredQueue) overflows(w *Worker, entry *session.Entry) bool {
	return w.level == memory.Over && w.lock == Exclusive && q.client != nil && (entry.QoS == 0 || !q.durable) && !q.Queue.Empty()
}

// ReadBytes lowers the size of a link's next read while memory is short, since what a paused
// connection has sent stays in memory. It is for the goroutine that calls Receive.
func (c *Conn) ReadBytes(w *Worker, usual int) int {
	switch {
	case w.level < memory.Holding || c.partial.leased:
		return usual
	case w.level < memory.Full:
		return min(usual, 4<<10)
	}
	return min(usual, 512)
}

// GrowInput notes that the link's buffer for unused input has grown. It is for that goroutine too.
func (c *Conn) GrowInput(w *Worker, bytes int64) {
	if !c.partial.leased {
		w.Grow(bytes)
	}
}

// Strained reports whether Postpone is worth asking.
func (w *Worker) Strained() bool { return w.level >= memory.Stopped }

// Postpone reports whether a read that would make its link's own buffer grow must wait for Resume.
func (c *Conn) Postpone(w *Worker) bool {
	w.Lock(Shared)
	defer w.Unlock()
	if w.level < memory.Stopped || c.phase == closed {
		return false
	}
	c.heardAt.Store(0)
	c.awaitMemory(w)
	return true
}
