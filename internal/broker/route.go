package broker

import (
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
)

// These are routing's types, for the broker's sessions.
type (
	// Subscription is one filter of one session.
	Subscription = routing.Subscription[*Subscriber]
	target       = routing.Target[*Subscriber]
)

// relist puts each subscription where the session's state says it belongs.
func (s *Subscriber) relist(w *Worker) {
	st := s.Stance(w)
	for held := range s.subscriptions.All {
		s.list(w, held, st)
	}
}

func (s *Subscriber) list(w *Worker, held *Subscription, st routing.Stance) {
	switch x := &w.broker.index; {
	case held.Request != nil:
	case s.dissolving || s.left() || s.Half.Client || s.participant != nil && !s.participant.Collects():
		x.Remove(held)
	case held.Shared():
		if s.local != nil {
			s.local.noteBacklog()
		}
		gather(w, x.ListShared(held, s.Online() && !s.covered(), w.broker.settings.StrategyOf(held.Filter)))
	default:
		x.List(held, st)
	}
	if c := s.local; c != nil && c.placement != nil {
		c.placement.Relisted(w, held, true)
	}
}

// LookUp makes the worker's route that of a topic, for a publisher that need not be connected.
func (w *Worker) LookUp(publisher, name string) *routing.Route[*Subscriber] {
	w.broker.lookUp(w, publisher, w.broker.tags.Row(publisher), name)
	return &w.route
}

func (b *Broker) lookUp(w *Worker, publisher string, tags *tagtable.Row, name string) {
	w.route.LookUp(&b.index, publisher, tags, name, b.overlaps())
	w.route.Elsewhere = w.cluster != nil && w.cluster.LookUp(name)
}

// Stance is what the session's terms ask of all its plain filters.
func (s *Subscriber) Stance(w *Worker) routing.Stance {
	terms := w.broker.termsOf(s)
	return routing.Stance{Standby: terms.Offer != nil && terms.Offer.Standby, Keys: terms.TagKeys}
}
