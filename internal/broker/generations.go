package broker

import (
	"iter"
	"log/slog"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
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
		w.Log(slog.LevelWarn, "the filters of a client's oldest session are no longer covered, since it has left too many with different ones",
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

// reviewReturn follows any change to whether a client is connected or has subscribed, on any node.
func (w *Worker) reviewReturn(id string) {
	b := w.broker
	if len(b.successions.registry.Overlapping(id)) == 0 {
		return
	}
	state := succession.Absent
	if s := b.Find(id); s != nil && s.Online() {
		if state = succession.Unsubscribed; s.subscriptions.Len() > len(s.subscriptions.Requests()) {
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

// sayGoodbye tells a client's old sessions that it has left of its own accord. Another node could
// not tell that from a failure.
func (w *Worker) sayGoodbye(id string) {
	b := w.broker
	for _, p := range b.successions.registry.Overlapping(id) {
		if r := b.subscriberOf(p).remote; r != nil {
			r.Home.Tell(w, id, News{Goodbye: true})
		}
	}
	w.noteReturn(id, succession.Left)
}

// News is what one session of a client has to say to the others, which may be on another node.
type News struct {
	// Goodbye is for the old sessions: the client has sent a clean DISCONNECT.
	Goodbye bool
	// Parked is for the newest: it has the topics of new dead letters.
	Parked []string
}

// Tell sends news to the node of a client's newest session.
func (w *Worker) Tell(id string, news News) {
	if s := w.broker.Find(id); s != nil && s.remote != nil {
		s.remote.Home.Tell(w, id, news)
	} else {
		w.Hear(id, news)
	}
}

// Hear gives news to a client's sessions on this node.
func (w *Worker) Hear(id string, news News) {
	if news.Goodbye {
		w.noteReturn(id, succession.Left)
	}
	if s := w.broker.Find(id); s != nil && s.local != nil && news.Parked != nil {
		for _, topic := range news.Parked {
			s.local.AddNotice(session.Notice{Topic: topic, ForClient: true})
		}
		s.local.TouchRecord(w)
		s.local.tellParked(w)
	}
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
