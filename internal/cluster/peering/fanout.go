package peering

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A fanOut finds the sessions for which a route stands. Its result serves the following
// messages in the same envelope, while the state lock is held.
type fanOut struct {
	route     routing.Route[*broker.Subscriber]
	addresses []wire.Address
}

func (f *fanOut) forget() {
	if f.route.Topic != "" {
		f.route.Forget()
		f.addresses = emptied(f.addresses)
	}
}

// findPlain addresses the message being dispatched as its sender would have, had it known the
// sessions that were plain on a shard. Some of them may have been named since, and moved.
func (w *worker) findPlain(shard uint32, to *wire.Recipients, retained bool) []wire.Address {
	f, m, asked := &w.fanOut, w.Dispatching(), &to.FanOut
	// A subscription that has had its replay without this message must get it now, or keep an old value.
	late := retained && asked.Version.Before(w.p.routing.subscribed)
	if asked.Reach == wire.Unrouted && !late {
		return nil
	}
	if late || f.route.Topic != m.Topic || f.route.Publisher != m.Publisher {
		f.route.LookUpAmong(w.p.broker.Index(), m.Publisher, w.p.broker.Tags().Row(m.Publisher), m.Topic, func(s *broker.Subscription) bool {
			if w.p.predates(asked.Version, s) {
				return late && missedReplay(s, to)
			}
			return asked.Reach != wire.Unrouted && s.Client.Routed.Covers(shard, asked.Version) &&
				!slices.Contains(asked.Excluded, s.Client.SessionID.Base())
		})
	}
	f.addresses = f.addresses[:0]
	for i := range f.route.Targets {
		t := &f.route.Targets[i]
		id := t.Client.SessionID
		if t.Client.Routed.Covers(shard, asked.Version) {
			id = t.Client.RoutedID()
		}
		entry := session.Entry{Via: t.Via, QoS: min(m.QoS, t.QoS), Retain: m.Retain && t.KeepRetain}
		f.addresses = append(f.addresses, wire.Address{Session: id, Entry: entry})
	}
	if len(f.addresses) == 0 && asked.Reach == wire.Routed && len(asked.Excluded) == 0 {
		w.Lose(session.DropSessionEnded, 1)
	}
	w.CountDeliveries(len(f.addresses))
	return f.addresses
}

// predates reports whether a message was routed before a subscription on this node was confirmed.
func (p *Peering) predates(v session.Version, s *broker.Subscription) bool {
	return s.Since != 0 && v.Before(session.Version{Incarnation: p.routing.version.Incarnation, Seq: s.Since})
}

func missedReplay(s *broker.Subscription, to *wire.Recipients) bool {
	c := s.Client.Local()
	return s.RetainHandling != packet.RetainNever && !c.Subscribing() &&
		!slices.ContainsFunc(to.Addresses, func(a wire.Address) bool { return a.Session == c.SessionID })
}
