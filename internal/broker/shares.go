package broker

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker/routing"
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

// sharing paces a member that gives its groups' messages to the others. It is under the guard.
type sharing struct {
	pause    time.Duration
	resumeAt message.Time
	retryAt  message.Time // of what was set aside for want of room
}

// noteBacklog tells those who give to a guarded member how much it has queued.
func (c *Session) noteBacklog() { c.queuedBytes.Store(c.Queue.Bytes()) }

// hasRoomForShare reports whether a member can be given another's message now.
// It takes no guard.
func (s *Subscriber) hasRoomForShare(w *Worker, m *message.Message) bool {
	backlog := s.comingBytes.Load() + s.queuedBytes.Load()
	return backlog == 0 || backlog+m.Size() <= min(shareBacklogBytes, w.broker.settings.QueueLimit(s.stored())/2)
}

// awaitRoom has the session served again after a pause.
func (c *Session) awaitRoom(w *Worker) {
	if c.sharing == nil {
		c.sharing = new(sharing)
	}
	if s := c.sharing; s.resumeAt == 0 {
		s.pause = min(max(2*s.pause, minSharePause), maxSharePause)
		s.resumeAt = w.now.Add(s.pause)
		w.broker.timers.Advance(&c.timer, s.resumeAt)
	}
}

// passesStuckGroup reports whether a covered session's group has had no room for so long
// that its share should be set aside, and not keep the rest from the successor.
// If so, it plans another try.
func (c *Session) passesStuckGroup(w *Worker) bool {
	s := c.sharing
	if s == nil {
		return false
	}
	if s.pause == maxSharePause && s.retryAt == 0 {
		s.retryAt = w.now.Add(c.restAfterPass())
		w.broker.timers.Advance(&c.timer, s.retryAt)
	}
	return s.pause == maxSharePause
}

// resumeSharing acts on the deadlines that the wait for room has set.
func (c *Session) resumeSharing(w *Worker) {
	s := c.sharing
	if s == nil {
		return
	}
	if s.resumeAt.Passed(w.now) {
		s.resumeAt = 0
		c.Wake(w)
	}
	if s.retryAt.Passed(w.now) {
		if s.retryAt = 0; c.heir != nil {
			c.retry(w)
		}
	}
}

// gather calls in what offline members have collected while nobody was online.
func gather(w *Worker, offline []*Subscription) {
	for _, s := range offline {
		switch c := s.Client.local; {
		case c == nil:
		case c.heir != nil:
			c.retry(w)
		default:
			c.unattended(w)
		}
	}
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

// giveBack passes a group's message from a member that cannot take it to another.
func (c *Session) giveBack(w *Worker, entry *session.Entry) giving {
	return c.giveAway(w, entry, c.dissolving)
}

// giveAway is giveBack. If the member will never take the message, any other will do.
func (c *Session) giveAway(w *Worker, entry *session.Entry, never bool) giving {
	if !entry.Shared() {
		return noTaker
	}
	g, m := w.broker.index.Group(entry.Via.Share), entry.Message
	if g == nil {
		return noTaker
	}
	to, full := g.Reassign(routing.Reassignment[*Subscriber]{
		Entry: entry, Publisher: w.broker.tags.Row(m.Publisher), From: &c.Subscriber, Gone: never, Disputed: w.Disputed(),
		HasRoom: func(s *Subscriber) bool { return s.hasRoomForShare(w, m) },
	})
	switch {
	case full:
		return noRoom
	case to == nil:
		return noTaker
	}
	if c.sharing != nil {
		c.sharing.pause = 0
	}
	to.Client.comingBytes.Add(m.Size())
	w.shares = append(w.shares, share{entry: *entry, to: to.Target(m.Topic)})
	return given
}

// ChooseAgain gives the message being dispatched to another member of its group, if it
// has one, since the session that it was for has ended on its way.
func (w *Worker) ChooseAgain(entry *session.Entry) (given bool) {
	to := w.chooseMember(entry)
	if to != nil {
		w.giveTo(to, entry)
	}
	return to != nil
}

// chooseMember returns nil if the message being dispatched is no group's, or no member suits it.
func (w *Worker) chooseMember(entry *session.Entry) *Subscription {
	if !entry.Shared() {
		return nil
	}
	b, m := w.broker, &w.outgoing.borrowed
	g := b.index.Group(entry.Via.Share)
	if g == nil {
		return nil
	}
	p, _ := g.PoolFor(b.tags.Row(m.Publisher).Set(), nil)
	p.Disputed = w.Disputed()
	return p.Next(m)
}

func (w *Worker) giveTo(to *Subscription, entry *session.Entry) {
	m := w.Keep()
	to.Client.comingBytes.Add(m.Size())
	w.WillStore(0)
	w.shares = append(w.shares, share{entry: session.Entry{Message: m, Redelivered: entry.Redelivered, History: entry.History}, to: to.Target(m.Topic)})
}

func (w *Worker) reshare(s share) {
	m, to := s.entry.Message, s.to.Client
	defer to.comingBytes.Add(-m.Size())
	entry := session.Entry{
		Message: m, Via: s.to.Via, QoS: min(m.QoS, s.to.QoS),
		Retain: m.Retain && s.to.KeepRetain, Redelivered: s.entry.Redelivered, History: s.entry.History,
	}
	switch r, c := to.remote, to.local; {
	case r != nil && r.removed:
		w.Lose(session.DropSessionEnded, 1)
	case r != nil:
		w.remoteEntry = entry
		r.Expect(&entry, m)
		r.Home.Forward(w, &w.remoteEntry)
		w.remoteEntry.Message = nil
	default:
		defer c.Guard().Unlock()
		if c.gone {
			c.Drop(w, session.DropSessionEnded, 1)
			return
		}
		c.enqueue(w, &entry)
		c.noteBacklog()
	}
}
