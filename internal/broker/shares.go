package broker

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	// shareBacklogBytes is how much may wait for a member that is given more of
	// another's share. The rest is safer where it is, on the disk.
	shareBacklogBytes = 2 * session.PageBytes
	// The pause for a group without room doubles from the one to the other.
	minSharePause = 5 * time.Millisecond
	maxSharePause = 500 * time.Millisecond
)

// sharing paces the passing of groups' messages from one member to another.
type sharing struct {
	// Of a member that takes. Others read these without its guard.
	queuedBytes, comingBytes atomic.Int64

	// Of a member that gives, under its guard.
	pause    time.Duration
	resumeAt message.Time
	retryAt  message.Time // of what was set aside for want of room
}

// noteBacklog tells those who give to a guarded member how much it has queued.
func (c *client) noteBacklog() {
	if c.ghost == nil {
		c.sharing.queuedBytes.Store(c.Queue.Bytes())
	}
}

// hasRoomForShare reports whether a member can be given another's message now.
// It takes no guard.
func (c *client) hasRoomForShare(w *Worker, m *message.Message) bool {
	backlog := c.sharing.comingBytes.Load() + c.sharing.queuedBytes.Load()
	return backlog == 0 || backlog+m.Size() <= min(shareBacklogBytes, c.queueLimit(w)/2)
}

// awaitRoom has the session served again after a pause.
func (w *Worker) awaitRoom(c *client) {
	if s := &c.sharing; s.resumeAt == 0 {
		s.pause = min(max(2*s.pause, minSharePause), maxSharePause)
		s.resumeAt = w.now.Add(s.pause)
		w.broker.timers.advance(&c.timer, s.resumeAt)
	}
}

// passesStuckGroup reports whether a ward's group has had no room for so long
// that its share should be set aside, and not keep the rest from the successor.
// If so, it plans another try.
func (w *Worker) passesStuckGroup(ward *client) bool {
	s := &ward.sharing
	if s.pause == maxSharePause && s.retryAt == 0 {
		s.retryAt = w.now.Add(ward.restAfterPass())
		w.broker.timers.advance(&ward.timer, s.retryAt)
	}
	return s.pause == maxSharePause
}

// resumeSharing acts on the deadlines that the wait for room has set.
func (w *Worker) resumeSharing(c *client) {
	s := &c.sharing
	if s.resumeAt.Passed(w.now) {
		s.resumeAt = 0
		w.wake(c)
	}
	if s.retryAt.Passed(w.now) {
		if s.retryAt = 0; c.heir != nil {
			w.retry(c)
		}
	}
}

// gather calls in what offline members have collected while nobody was online.
func (w *Worker) gather(g *group) {
	for _, s := range g.offline {
		if s.client.heir != nil {
			w.retry(s.client)
		} else {
			w.unattended(s.client)
		}
	}
}

// holdsShares reports whether any of the session's messages may be a group's.
func (c *client) holdsShares() bool {
	if c.Queue.Shared && c.Queue.Len() > 0 {
		return true
	}
	for _, flight := range c.Window.Flights() {
		if flight.Shared() {
			return true
		}
	}
	return false
}

// A share is a group's message on its way from one member to another.
type share struct {
	entry session.Entry
	to    target
}

// A giving is what came of offering a message to its group.
type giving byte

const (
	given   giving = iota
	noTaker        // it is no group's, or no member suits it
	noRoom         // a member suits it, and may have room later
)

// giveBack passes a group's message from a member that cannot take it to one
// that is online, or to any if the member is gone for good. Unless it is, the
// message stays rather than go where it might be dropped.
func (w *Worker) giveBack(from *client, entry *session.Entry) giving {
	if !entry.Shared() {
		return noTaker
	}
	g := w.broker.index.groups[entry.Via.Share]
	if g == nil || len(g.online) == 0 && !from.dissolving {
		return noTaker
	}
	m := entry.Message
	publisher := w.broker.tags.row(m.Publisher)
	p, _ := g.poolFor(publisher.set(), nil)
	if g.tagged && publisher == nil {
		// Its tags have gone since it was judged, but they suited this member.
		p.online, p.offline = g.online.taggedLike(from), g.offline.taggedLike(from)
	}
	if !from.dissolving {
		p.offline = nil
	}
	if p.strategy == LeastInFlight {
		p.strategy = RoundRobin // counting would take a second guard
	}
	careful := !from.dissolving && entry.QoS > 0
	if careful {
		p.suits = (*subscription).acknowledges
	}
	if p.peek(m) == nil {
		return noTaker
	}
	if careful && p.strategy == RoundRobin { // a sticky message waits for its own member
		p.suits = func(s *subscription) bool { return s.acknowledges() && s.client.hasRoomForShare(w, m) }
	}
	to := p.next(m)
	if careful && (to == nil || !to.client.hasRoomForShare(w, m)) {
		return noRoom
	}
	if to == nil { // an ACL hook has changed its answer
		return noTaker
	}
	from.sharing.pause = 0
	to.client.sharing.comingBytes.Add(m.Size())
	w.shares = append(w.shares, share{entry: *entry, to: to.target(m.Topic)})
	return given
}

func (m members) taggedLike(c *client) members {
	return slices.DeleteFunc(slices.Clone(m), func(s *subscription) bool { return !s.client.tags.set().Equal(c.tags.set()) })
}

func (w *Worker) reshare(s share) {
	m, c := s.entry.Message, s.to.client
	mu := c.guard()
	defer mu.Unlock()
	defer c.sharing.comingBytes.Add(-m.Size())
	if c.gone {
		w.drop(c, session.DropSessionEnded, 1)
		return
	}
	entry := session.Entry{
		Message: m, Via: s.to.via, QoS: min(m.QoS, s.to.qos),
		Retain: m.Retain && s.to.keepRetain, Redelivered: s.entry.Redelivered,
	}
	if c.ghost != nil {
		c.ghost.expect(c, &entry, m)
		w.forward(c.ghost.link, c.SessionID, &entry, false)
		return
	}
	w.enqueue(c, entry)
	c.noteBacklog()
}
