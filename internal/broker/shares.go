package broker

import (
	"slices"

	"github.com/heirmq/heirmq/internal/session"
)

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
	to := p.next(m)
	if to != nil {
		w.shares = append(w.shares, share{entry: *entry, to: to.target(m.Topic)})
	}
	return to != nil
}

func (m members) taggedLike(c *client) members {
	return slices.DeleteFunc(slices.Clone(m), func(s *subscription) bool { return !s.client.tags.set().Equal(c.tags.set()) })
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
