package broker

import (
	"iter"
	"maps"

	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Session is one on this node: its queue, its place in routing, and its connection.
type Session struct {
	StoredQueue
	// Its Record points to the queue's.
	Subscriber

	// Under the guard.
	replay  *replayPage
	sharing *sharing // nil until a group has had no room

	// Changed only under the exclusive state lock.
	conn        *Conn
	trace       *trace.Trace
	marks       *session.Marks // while it has an heir
	inheritance *inheritance
	placement   *placement // nil unless there is a cluster
}

func (b *Broker) nextKey() session.Key {
	b.lastSession++
	return b.lastSession
}

// addSession adds one, for which its client id does not stand yet.
func (b *Broker) addSession(s *session.Session) *Session {
	c := &Session{StoredQueue: StoredQueue{Session: *s}}
	c.client, c.timer.Owner = c, &c.StoredQueue
	c.Record, c.local = &c.Session.Record, c
	c.tags, c.trace = b.tags.Row(c.ClientID), b.TraceOf(c.ClientID)
	b.memory.Change(memory.Sessions, c.lastingBytes(b))
	if b.sessions[c.Key] = c; c.DeadLettersOf != "" {
		b.deadLetters.Set(c.DeadLetterKey(), c)
	}
	return c
}

func (b *Broker) removeSession(c *Session) {
	b.memory.Change(memory.Sessions, -c.lastingBytes(b))
	if delete(b.sessions, c.Key); c.DeadLettersOf != "" {
		b.deadLetters.Delete(c.DeadLetterKey())
	}
	delete(b.successions.covers, c)
}

// Sessions lists those on this node, replaced ones too. It needs the state lock.
func (b *Broker) Sessions() iter.Seq[*Session] { return maps.Values(b.sessions) }

// SessionCount counts them.
func (b *Broker) SessionCount() int { return len(b.sessions) }

// Conn is nil while the client is offline.
func (c *Session) Conn() *Conn { return c.conn }

// Trace is nil unless an operator follows the client.
func (c *Session) Trace() *trace.Trace { return c.trace }

// meetDeadlines acts on those of a session that is offline or takes part in succession.
func (c *Session) meetDeadlines(w *Worker) {
	if c.WillDue().Passed(w.now) {
		c.publishWill(w)
	}
	if c.Expires().Passed(w.now) {
		w.broker.stats.SessionsExpired.Add(1)
		c.End(w)
	}
	if c.extensionDeadline(w).Passed(w.now) {
		w.broker.extension.Due(w, c)
	}
	if c.borrowedUntil().Passed(w.now) {
		c.giveUpDeclaration(w)
	}
	c.resumeSharing(w)
	if c.participant != nil {
		phase := c.participant.Phase
		w.broker.successions.registry.Tick(c.participant, w.now)
		if w.applyActions(); c.participant != nil && c.participant.Phase != phase {
			c.TouchRecord(w)
			c.unattended(w)
		}
	}
	switch {
	case c.gone:
		return
	case c.dissolving && !c.sweeping:
		c.forget(w)
		return
	case c.spent():
		c.dissolve(w)
		return
	case !c.consumed() && c.Queue.FirstExpiry.Passed(w.now):
		c.startSweep(w)
	}
	c.Schedule(w)
}

// Schedule sets the session's timer to its next deadline.
func (c *Session) Schedule(w *Worker) {
	if c.gone || c.left() {
		return
	}
	next := message.Earliest(message.Earliest(c.WillDue(), c.Expires()), c.extensionDeadline(w))
	if s := c.sharing; s != nil {
		next = message.Earliest(next, message.Earliest(s.resumeAt, s.retryAt))
	}
	if next = message.Earliest(next, c.borrowedUntil()); c.participant != nil {
		next = message.Earliest(next, c.participant.Deadline())
		if !c.participant.Collects() {
			next = message.Earliest(next, w.now.Add(spentCheck))
		}
	}
	if c.lent.awaitedUntil != 0 {
		next = message.Earliest(next, w.now.Add(timerSlack))
	}
	if !c.consumed() && !c.sweeping {
		next = message.Earliest(next, c.Queue.FirstExpiry)
	}
	w.broker.timers.Set(&c.timer, next)
}

// unattended tidies a queue that may have lost its consumer.
func (c *Session) unattended(w *Worker) {
	if c.consumed() {
		return
	}
	c.Drop(w, session.DropOffline, c.Queue.DropTransient())
	if c.HoldsShares() || c.reviewing(w) {
		c.startSweep(w)
	}
}

// End ends an offline session as MQTT sees it. Its queue may stay
// behind for a successor.
func (c *Session) End(w *Worker) {
	if c.Ended {
		return
	}
	if c.Will != nil {
		c.publishWill(w)
	}
	if c.extended() {
		w.broker.extension.Ending(w, c)
	}
	c.Ended, c.Replays = true, nil
	c.TouchRecord(w)
	if c.participant != nil && c.participant.Outlives() {
		w.broker.successions.registry.Ended(c.participant, w.now)
		c.unattended(w)
	} else {
		c.dissolve(w)
	}
}

// dissolve takes an ended session out of routing and succession. It is
// forgotten once its groups have their share back.
func (c *Session) dissolve(w *Worker) {
	if c.dissolving {
		return
	}
	b := w.broker
	c.dissolving = true
	c.announce(w)
	c.relist(w)
	c.leaveRegistry(w)
	b.unname(&c.Subscriber)
	if c.HoldsShares() {
		c.startSweep(w)
	} else {
		c.forget(w)
	}
}

func (c *Session) forget(w *Worker) {
	b := w.broker
	if c.Delete(w); c.extended() {
		b.extension.Removed(w, c)
	}
	if c.placement != nil {
		c.placement.Forgotten(w)
	}
	if c.PassingTags {
		w.editRow(tagtable.Edit{ClientID: c.ClientID})
	}
	b.removeSession(c)
}

// Discard ends the session and its connection, and lets no successor inherit it.
func (c *Session) Discard(w *Worker, how Departure, fault *packet.Error) {
	if c.leaveRegistry(w); c.conn != nil {
		c.conn.Disconnect(w, how, fault)
	}
	c.End(w)
	c.dissolve(w)
}
