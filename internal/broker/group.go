package broker

import (
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/auth"
	"github.com/heirmq/heirmq/internal/session"
)

// A group is a shared subscription. Each message goes to one of its members, in turn.
type group struct {
	online, offline members
	turn            atomic.Uint64
}

// choose picks the member for a message: one that is online, or else one whose
// successor is, or else one whose queue can hold it until somebody is.
func (g *group) choose(name string, turn uint64) (target, bool) {
	if t, found := g.online.choose(name, turn, nil); found {
		return t, true
	}
	if t, found := g.offline.choose(name, turn, (*client).consumed); found {
		return t, true
	}
	return g.offline.choose(name, turn, nil)
}

// choose starts at the member whose turn it is, and passes over those who may
// not read the topic.
func (m members) choose(name string, turn uint64, suits func(*client) bool) (target, bool) {
	for i := range uint64(len(m)) {
		s := m[(turn+i)%uint64(len(m))]
		if suits != nil && !suits(s.client) {
			continue
		}
		if t := s.target(name); t.verdict != auth.Deny {
			return t, true
		}
	}
	return target{}, false
}

func (g *group) nextTurn() uint64 { return g.turn.Add(1) - 1 }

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

// giveBack passes a group's message from a member that cannot take it to one
// that is online, or to any if the member is gone for good. It reports whether
// there was one.
func (w *Worker) giveBack(from *client, entry *session.Entry) bool {
	if !entry.Shared() {
		return false
	}
	g := w.broker.index.groups[entry.Via.Share]
	if g == nil || len(g.online) == 0 && !from.dissolving {
		return false
	}
	name, turn := entry.Message.Topic, g.nextTurn()
	to, found := g.online.choose(name, turn, nil)
	if !found && from.dissolving {
		to, found = g.choose(name, turn)
	}
	if found {
		w.shares = append(w.shares, share{entry: *entry, to: to})
	}
	return found
}

func (w *Worker) reshare(s share) {
	m, c := s.entry.Message, s.to.client
	mu := c.guard()
	defer mu.Unlock()
	if c.gone {
		w.drop(c, session.DropSessionEnded, 1)
		return
	}
	w.enqueue(c, session.Entry{
		Message: m, Via: s.to.via, QoS: min(m.QoS, s.to.qos),
		Retain: m.Retain && s.to.keepRetain, Redelivered: s.entry.Redelivered,
	})
}
