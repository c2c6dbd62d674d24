package broker

import (
	"iter"
	"log/slog"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// This file looks after the old sessions that a client leaves to its successor when it starts
// clean. They go on collecting until it is truly back. All of it needs the exclusive state lock.

// replace leaves an ended session to its successor, now that its client has
// started another. It returns who has stood in so far.
func (c *Session) replace(w *Worker) []succession.Cover {
	registry := w.broker.successions.registry
	covers := registry.TakeCovers(c.participant)
	registry.Replaced(c.participant, w.now)
	c.TouchRecord(w)
	w.limitOverlap(c.ClientID)
	c.unattended(w)
	c.Schedule(w)
	return covers
}

func (w *Worker) limitOverlap(id string) {
	b := w.broker
	filters := func(p *succession.Participant) iter.Seq[string] { return b.subscriberOf(p).topicFilters }
	if b.successions.registry.LimitOverlap(id, filters) {
		w.Log(slog.LevelWarn, "the filters of one of a client's old sessions are no longer covered, since it has left too many with different ones",
			slog.String("client", id))
	}
	w.applyActions()
}

// topicFilters lists the filters that are not under $heir/.
func (s *Subscriber) topicFilters(yield func(string) bool) {
	for held := range s.subscriptions.All {
		if held.Request == nil && !yield(held.Filter) {
			return
		}
	}
}

// subscribed reports whether it has any of those.
func (s *Subscriber) subscribed() bool {
	return s.subscriptions.Len() > len(s.subscriptions.Requests())
}

// reviewReturn follows any change to whether a client is connected or has subscribed, on any node.
func (w *Worker) reviewReturn(id string) {
	b := w.broker
	if len(b.successions.registry.Overlapping(id)) == 0 {
		return
	}
	state := succession.Absent
	if s := b.Find(id); s != nil && s.Online() {
		if state = succession.Unsubscribed; s.subscribed() {
			state = succession.Subscribed
		}
	}
	w.noteReturn(id, state)
}

func (w *Worker) noteReturn(id string, state succession.Return) {
	b := w.broker
	for _, p := range b.successions.registry.Overlapping(id) {
		if c := b.clientOf(p); c != nil {
			if b.successions.registry.Returned(p, state, w.now) {
				c.StoredQueue.TouchRecord(w)
				c.Schedule(w)
			}
			c.tellParked(w)
		}
	}
}

// borrowDeclaration follows a SUBSCRIBE. A client that has come back and has filters takes their
// messages from its old sessions. Until it names its successors again it keeps those that it had,
// or a failure in between would leave the messages to nobody. It reports whether it has borrowed.
func (c *Session) borrowDeclaration(w *Worker) bool {
	b := w.broker
	old := b.successions.registry.Overlapping(c.ClientID)
	if len(old) == 0 || c.conn.withdrew || !c.subscribed() || b.termsOf(&c.Subscriber).Declaration != nil {
		return false
	}
	last := b.subscriberOf(old[len(old)-1])
	declaration := last.request(succession.KindDeclaration)
	if declaration == nil || last.User != c.User {
		return false
	}
	if _, refusal := c.subscribe(w, declaration.Subscription, c.Stance(w)); refusal != nil {
		return false
	}
	c.BorrowedUntil = w.now.Add(succession.Overlap)
	return true
}

// borrowedUntil is when a connected client gives such a declaration up; zero for never.
func (c *Session) borrowedUntil() message.Time {
	if c.conn == nil || c.Half.Split() {
		return 0
	}
	return c.BorrowedUntil
}

func (c *Session) giveUpDeclaration(w *Worker) {
	if s := c.request(succession.KindDeclaration); s != nil {
		w.unsubscribe(s, true)
	}
	c.BorrowedUntil = 0
	c.TouchRecord(w)
	c.updateTerms(w)
}

// sayGoodbye tells a client's old sessions that it has left of its own accord. Another node could
// not tell that from a failure.
func (w *Worker) sayGoodbye(id string) {
	b := w.broker
	for _, p := range b.successions.registry.Overlapping(id) {
		if r := b.subscriberOf(p).remote; r != nil {
			r.Home.Tell(w, session.News{ClientID: id, Goodbye: true})
		}
	}
	w.noteReturn(id, succession.Left)
}

// orderGenerations keeps each session of a client id from its successor while an
// older one is on its way there from another node.
func (w *Worker) orderGenerations(id string) {
	b := w.broker
	runs := func(p *succession.Participant) bool { return b.subscriberOf(p).remote.Home.Expected() }
	for p, behind := range b.successions.registry.Behind(id, runs) {
		if c := b.clientOf(p); behind != c.placement.behindOlder {
			c.placement.behindOlder = behind
			c.Wake(w)
		}
	}
}

// spent reports whether a replaced session has nothing left to hand over.
func (c *Session) spent() bool {
	return c.participant != nil && !c.participant.Collects() && c.Queue.Empty() && c.Window.Bytes() == 0 && !c.Lent()
}
