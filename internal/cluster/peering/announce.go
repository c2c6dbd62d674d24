package peering

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A subject is what the other nodes are told of: a named session, or the stub that it has left.
type subject interface {
	id() session.ID
	// absent reports whether the others have no more use for it.
	absent() bool
	describe() (session.Identity, session.Presence)
	Subscriptions() []session.Subscription
	Subscription(filter string) (_ session.Subscription, found bool)
}

// An announcement is what the other nodes have been told of a subject, and are yet to be.
// It changes only under the exclusive state lock.
type announcement struct {
	subject   subject
	identity  session.Identity // as last announced
	presence  session.Presence
	filters   []string // changed since
	announced bool
	withdrawn bool
	plain     bool // the subject has become plain
	listed    bool // with the worker, to be announced
	insist    bool // even if nothing has changed
	anew      bool // whole
	owed      int
	owedBytes int64
}

// soon has the other nodes told of what has changed, before the exclusive state lock is released.
func (a *announcement) soon(w *worker) {
	if !a.listed {
		a.listed = true
		w.unannounced = append(w.unannounced, a)
	}
}

// updatesAtOnce bounds the sessions in one part of a roster, and routesAtOnce the routes.
const (
	updatesAtOnce = 256
	routesAtOnce  = 4096
)

// announce tells the other nodes, under the next version, of all that has changed. News of named
// sessions goes out before the state lock is released. Routes alone wait for a round.
func (w *worker) announce() {
	r := &w.p.routing
	var updates []wire.Update
	lasting := r.lasting
	for _, a := range w.unannounced {
		if update, changed := a.update(); changed {
			lasting = a.record(&update) || lasting
			updates = append(updates, update)
		}
	}
	if w.unannounced = emptied(w.unannounced); len(updates) == 0 && !r.due() {
		return
	}
	r.version.Seq++
	r.promised, r.lasting, r.told, r.toldAt = false, false, r.census, w.Now()
	if lasting {
		w.CommitSoon()
	}
	told := wire.Announcement{Version: r.version, Sessions: updates, Routes: r.own.Take(), Census: r.census}
	var payload []byte
	for x := range w.p.conns() {
		if x.news++; lasting {
			x.hold(w)
		}
		if payload == nil {
			payload = told.Encode()
		}
		x.say(w, wire.KindSessions, payload)
	}
}

// announceDue sends what has been waiting for a round.
func (w *worker) announceDue() {
	if w.p.routing.due() {
		w.announce()
	}
}

// update says what has changed since the last announcement.
func (a *announcement) update() (u wire.Update, changed bool) {
	filters, insist := a.filters, a.insist
	a.listed, a.filters, a.insist = false, nil, false
	switch {
	case a.withdrawn:
		return u, false
	case a.plain || a.subject.absent():
		a.withdrawn = true
		for _, s := range a.subject.Subscriptions() {
			filters = append(filters, s.Filter)
		}
		return wire.Update{ID: a.subject.id(), Gone: true, Plain: a.plain, Identity: a.identity, Drop: filters}, a.announced
	}
	if u = a.brief(); !a.announced || a.anew || u.Identity.Durable != a.identity.Durable {
		a.anew = false
		return a.whole(), true
	}
	slices.Sort(filters)
	for _, filter := range slices.Compact(filters) {
		if s, found := a.subject.Subscription(filter); found {
			u.Put = append(u.Put, wire.SubscriptionOf(s))
		} else {
			u.Drop = append(u.Drop, filter)
		}
	}
	return u, insist || len(filters) > 0 || u.Identity != a.identity || u.Presence != a.presence
}

// brief is an update without subscriptions.
func (a *announcement) brief() wire.Update {
	u := wire.Update{ID: a.subject.id()}
	u.Identity, u.Presence = a.subject.describe()
	u.Presence.Owed, u.Presence.OwedBytes = a.owed, a.owedBytes
	return u
}

func (a *announcement) whole() wire.Update {
	u := a.brief()
	u.Whole, u.Put = true, toWire(a.subject.Subscriptions())
	return u
}

func toWire(subscriptions []session.Subscription) (all []wire.Subscription) {
	for _, s := range subscriptions {
		all = append(all, wire.SubscriptionOf(s))
	}
	return all
}

func fromWire(subscriptions []wire.Subscription) (all []session.Subscription) {
	for _, s := range subscriptions {
		all = append(all, s.Asked())
	}
	return all
}

// record notes an update as announced, and reports whether it changes what the others store.
// They must then not hear of it before this node has stored it too.
func (a *announcement) record(u *wire.Update) (lasting bool) {
	for range u.Rows(a.identity) {
		lasting = true
		break
	}
	a.announced, a.identity, a.presence = true, u.Identity, u.Presence
	return lasting
}

// sendRoster tells a node that has just been met of every route and named session here.
func (p *Peering) sendRoster(x *Conn) error {
	var named []*announcement
	var filters []string
	p.shared(func(*worker) {
		for _, l := range p.locals {
			if l.told != nil {
				named = append(named, l.told)
			}
		}
		for _, s := range p.stubs {
			named = append(named, s.told)
		}
		filters = p.routing.own.Filters()
	})
	send := func(describe func(*worker) wire.Announcement) error {
		p.exclusively(func(w *worker) {
			w.announceDue()
			x.hold(w)
			x.say(w, wire.KindSessions, new(describe(w)).Encode())
		})
		for !x.hasRoom() {
			if err := p.broker.Commits().Await(x.ctx, x.fed); err != nil {
				return err
			}
		}
		return nil
	}
	for part := range slices.Chunk(named, updatesAtOnce) {
		if err := send(func(*worker) wire.Announcement { return describeWhole(part) }); err != nil {
			return err
		}
	}
	for part := range slices.Chunk(filters, routesAtOnce) {
		if err := send(func(*worker) wire.Announcement { return wire.Announcement{Routes: p.routing.own.Present(part)} }); err != nil {
			return err
		}
	}
	p.exclusively(func(w *worker) {
		r := &p.routing
		w.announceDue()
		x.say(w, wire.KindSessions, (&wire.Announcement{Version: r.version, Census: r.told}).Encode())
		x.say(w, wire.KindRosterEnd, mustJSON(wire.Routing{Version: r.version, Sparse: r.sparse}))
		x.open = true
		x.peer.queue.Wake(w.Worker)
	})
	return nil
}

func describeWhole(named []*announcement) (told wire.Announcement) {
	for _, a := range named {
		if !a.plain && !a.subject.absent() {
			told.Sessions = append(told.Sessions, a.whole())
		}
	}
	return told
}
