package broker

import (
	"cmp"
	"iter"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A client is a session, and its ties to the rest of the broker.
type client struct {
	// Under the guard, but for Key and Record.
	session.Session
	mu            sync.Mutex
	replay        *replayPage
	owedFrom      message.Time // since when it has owed an acknowledgement and given none
	sweeping      bool
	woken         bool
	ready         bool // in its heir's ready list
	asking        bool // waiting for an ACL hook to answer
	recordChanged bool
	touched       bool // with the journal, to be saved

	// Changed only under the exclusive state lock.
	embedded      bool
	durable       bool // its messages are stored
	recorded      bool // its record is in the store
	dissolving    bool // over, and only handing its share back to its groups
	gone          bool
	conn          *Conn
	rights        *auth.Rights
	tags          *tagRow
	trace         *trace
	subscriptions subscriptionSet
	changed       []string // filters to be saved
	party         *succession.Participant
	heir          *client
	marks         *marks // while it has an heir
	inheritance   *inheritance
	// In a cluster, one of these is set.
	resident *resident
	ghost    *ghost
	link     *peerLink

	// lent counts its messages in successors' windows.
	lent    atomic.Int32
	sharing sharing
	timer   timer
}

// guard locks the session, and returns the mutex to unlock.
func (c *client) guard() *sync.Mutex {
	mu := &c.mu
	if c.heir != nil {
		mu = &c.heir.mu
	}
	mu.Lock()
	return mu
}

// consumed reports whether anybody is taking from the queue.
func (c *client) consumed() bool {
	return c.conn != nil || c.heir != nil || c.Move != nil || c.resident != nil && c.resident.following || c.link != nil && c.link.wire != nil ||
		c.ghost != nil && (c.ghost.presence.Online || c.ghost.presence.Successor != "")
}

// online reports whether its client is connected, to any node.
func (c *client) online() bool { return c.conn != nil || c.ghost != nil && c.ghost.presence.Online }

// covered reports whether a successor stands in for it, on any node.
func (c *client) covered() bool {
	return c.heir != nil || c.ghost != nil && c.ghost.presence.Successor != ""
}

// born orders sessions across nodes. One that was made outside a cluster is
// newer than any that was made in one.
func (c *client) born() message.Time { return cmp.Or(c.SessionID.Born, math.MaxInt64) }

// olderThan compares two sessions of one client.
func (c *client) olderThan(other *client) bool {
	return c.born() < other.born() || c.born() == other.born() && c.Key < other.Key
}

// ownSessions counts the sessions on this node.
func (b *Broker) ownSessions() int {
	if b.cluster != nil {
		return len(b.sessions) - b.cluster.guests - len(b.cluster.leaving)
	}
	return len(b.sessions)
}

// enlist adds a session, for which its client id does not stand yet.
func (b *Broker) enlist(s *session.Session) *client {
	c := &client{Session: *s}
	c.timer.owner = c
	c.tags, c.trace = b.tags.row(c.ClientID), b.traceOf(c.ClientID)
	b.sessions[c.Key] = c
	b.enlistWeb(c)
	return c
}

// unname lets a session's client id stand for no session, if it stands for this one.
func (b *Broker) unname(c *client) {
	if named, _ := b.clients.Get(c.ClientID); named == c {
		b.clients.Delete(c.ClientID)
	}
}

// sessionsOf lists a client's session, and then those that it has left to successors.
func (b *Broker) sessionsOf(id string) iter.Seq[*client] {
	return func(yield func(*client) bool) {
		current, _ := b.clients.Get(id)
		if current != nil && !yield(current) || b.estates.parties.Len() == 0 {
			return
		}
		b.estates.parties.Ascend(id+"\x00", func(_ string, c *client) bool {
			return c.ClientID == id && (c == current || yield(c))
		})
	}
}

// ownFlights lists the session's own messages that are sent and not acknowledged.
func (c *client) ownFlights() iter.Seq[*session.Flight] {
	return func(yield func(*session.Flight) bool) {
		flights := c.Window.Flights()
		for i := range flights {
			if flight := &flights[i]; !flight.Released() && flight.Loan == nil && !yield(flight) {
				return
			}
		}
	}
}

// owed counts the session's own QoS 1 and 2 messages that are not acknowledged.
func (c *client) owed() int {
	count := c.Queue.Len()
	for range c.ownFlights() {
		count++
	}
	return count
}

// setAside counts those that its successor has had to leave.
func (c *client) setAside() int {
	if c.heir == nil {
		return 0
	}
	return c.Queue.AsideLen() + c.Window.AsideLen()
}

func (b *Broker) rightsOf(c *client) *auth.Rights {
	if c.embedded || c.link != nil || strings.HasPrefix(c.ClientID, HookPrefix) {
		return nil
	}
	return b.settings.Policy.Rights(c.ClientID, c.User)
}

// drop counts messages that a client will not get, and logs the first of each
// kind that it should not expect.
func (w *Worker) drop(c *client, reason session.DropReason, count int) {
	if count == 0 {
		return
	}
	first := c.Drops.Add(reason, uint64(count))
	w.counts.dropped[reason] += uint64(count)
	w.counts.anyDropped = true
	if reason == session.DropOffline || reason == session.DropSlow || reason == session.DropQueueFull {
		for i := range c.Replays { // what was retained meanwhile may not have come live after all
			if c.Replays[i].Before != 0 {
				c.Replays[i].Before = math.MaxUint64
			}
		}
		if c.resident != nil {
			c.resident.live = nil
		}
	}
	if c.trace != nil {
		c.trace.emit(api.TraceEvent{Kind: "dropped", Count: count, Detail: reason.String()})
	}
	if first {
		level := slog.LevelDebug
		if reason == session.DropQueueFull || reason == session.DropSlow || reason == session.DropTooLarge {
			level = slog.LevelWarn
		}
		w.note(level, "dropping messages", slog.String("client", c.ClientID), slog.String("reason", reason.String()))
	}
}

// due acts on the deadlines of a session that is offline or a party.
func (c *client) due(w *Worker) {
	if c.gone {
		return
	}
	if (c.link != nil || c.left()) && w.broker.cluster.stranded(c) {
		w.salvage(c)
		return
	}
	if c.left() {
		w.tendRemnant(c)
		return
	}
	if c.WillDue().Passed(w.now) {
		w.publishWill(c)
	}
	if c.Expires().Passed(w.now) {
		w.endSession(c)
	}
	w.expireWeb(c)
	w.resumeSharing(c)
	if c.party != nil {
		phase := c.party.Phase
		w.broker.estates.registry.Tick(c.party, w.now)
		if w.applyActions(); c.party != nil && c.party.Phase != phase {
			w.touchRecord(c)
			w.unattended(c)
		}
	}
	switch {
	case c.gone:
		return
	case c.dissolving && !c.sweeping:
		w.forget(c)
		return
	case c.spent():
		w.dissolve(c)
		return
	case !c.consumed() && c.Queue.FirstExpiry.Passed(w.now):
		w.startSweep(c)
	}
	w.schedule(c)
}

// schedule sets the session's timer to its next deadline.
func (w *Worker) schedule(c *client) {
	if c.gone || c.ghost != nil || c.left() {
		return
	}
	next := message.Earliest(message.Earliest(c.WillDue(), c.Expires()), w.broker.webDeadline(c))
	next = message.Earliest(next, message.Earliest(c.sharing.resumeAt, c.sharing.retryAt))
	if c.party != nil {
		next = message.Earliest(next, c.party.Deadline())
		if !c.party.Collects() {
			next = message.Earliest(next, w.now.Add(spentCheck))
		}
	}
	if !c.consumed() && !c.sweeping {
		next = message.Earliest(next, c.Queue.FirstExpiry)
	}
	w.broker.timers.set(&c.timer, next)
}
