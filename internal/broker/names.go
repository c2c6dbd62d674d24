package broker

import "slices"

// Twins has, newest first, the sessions of each client id that has several: they began
// where neither could know of the other. The id stands for the newest until the cluster
// has made them one. The map is the broker's, and needs the state lock.
func (b *Broker) Twins() map[string][]*Subscriber { return b.twins }

// overlaps reports whether any client id has two sessions in routing.
func (b *Broker) overlaps() bool { return b.successions.registry.AnyOverlaps() || len(b.twins) > 0 }

// takeName lets a client id stand for a session, unless it has a newer one.
func (s *Subscriber) takeName(w *Worker, replaced bool) {
	b, id := w.broker, s.ClientID
	if b.unname(s); replaced || s.Merge != nil {
		return
	}
	if named := b.Find(id); named != nil {
		twins := b.twins[id]
		if twins == nil {
			twins = []*Subscriber{named}
		}
		at := slices.IndexFunc(twins, func(other *Subscriber) bool { return other.OlderThan(s) })
		if at < 0 {
			at = len(twins)
		}
		b.twins[id] = slices.Insert(twins, at, s)
		s = b.twins[id][0]
	}
	b.clients.Set(id, s)
}

// unname takes a session's client id from it. The id then stands for a twin, or for none.
func (b *Broker) unname(s *Subscriber) {
	id := s.ClientID
	if twins := slices.DeleteFunc(b.twins[id], func(other *Subscriber) bool { return other == s }); twins != nil {
		b.clients.Set(id, twins[0])
		if b.twins[id] = twins; len(twins) == 1 {
			delete(b.twins, id)
		}
	} else if b.Find(id) == s {
		b.clients.Delete(id)
	}
}

// Absorb gives the session the subscriptions of an offline twin, which keeps only its
// messages. Of two with the same filter, the one with the higher QoS stays.
func (c *Session) Absorb(w *Worker, twin *Session) {
	for _, told := range twin.Subscriptions() {
		s, old := c.understand(w, told), c.Listed(told.Filter)
		if s != nil && (old == nil || old.QoS < told.QoS) && (s.Request == nil || c.request(s.Request.Kind) == nil) {
			if c.list(w, s, c.Stance(w)); old != nil {
				w.unsubscribe(old, false)
			}
			c.subscriptions.Add(s)
			c.touchFilter(w, told.Filter)
		}
		w.unsubscribe(twin.Listed(told.Filter), true)
	}
	if twin.leaveRegistry(w); twin.extended() {
		w.broker.extension.Ending(w, twin)
	}
	w.broker.unname(&twin.Subscriber)
	c.enterRegistry(w)
	c.updateTerms(w)
	c.filtersChanged(w)
}
