package peering

import (
	"cmp"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/routes"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// routeState has this shard's routes and those of the others. It changes only under the exclusive state lock.
type routeState struct {
	own   routes.Own
	table routes.Table[*Peer]
	// version is that of the last announcement. promised is set once something counts on the next,
	// and lasting if that must not be heard before it is stored.
	version           session.Version
	promised, lasting bool
	// subscribed is the first version that stands for the latest subscription.
	subscribed session.Version
	// census is as it is now, and told as it was last announced.
	census, told wire.Census
	toldAt       message.Time
	// sparse is set if persistent sessions may be plain. That takes a shard which the others
	// would wait for, or forget, if it were down.
	sparse bool
	// newcomer is set while a shard that has never served is joining. It tells of its sessions without
	// their subscriptions, until any twins are named and no message can go to both.
	newcomer bool
	// newest is the span that the sessions share which have become plain since the last announcement.
	newest *session.Span
}

// peerRoutes is what a node knows of a peer's plain sessions. It changes only under the exclusive state lock.
type peerRoutes struct {
	heard  wire.Routing
	census wire.Census
	// routes are those of heard.Version, or nil. If guessed is set, they match everything.
	routes  *routes.Source[*Peer]
	guessed bool
	// named has the sessions for which heard.Version still stands, though another shard has told of
	// them by name, with the versions at which that ends. excluded is the same for an envelope.
	named    map[session.ID]session.Version
	excluded []byte
}

func (w *worker) beginRouting() {
	p, r := w.p, &w.p.routing
	self := &p.view.Self
	r.version = session.Version{Incarnation: self.Incarnation}
	r.sparse = self.Volatile || self.Notice.Wanted > 1
	r.newcomer = !p.view.Log.Shard(self.Shard).Served && len(p.locals) > 0
	for _, l := range p.locals {
		l.Changed(w.Worker)
	}
}

// endNewcomer tells of the subscriptions, and has then called once every node routes to them.
func (w *worker) endNewcomer(then func(*worker)) {
	w.p.routing.newcomer = false
	for _, l := range w.p.locals {
		if l.told != nil {
			l.told.anew = true
			l.told.soon(w)
		}
	}
	w.afterRound(then)
}

func (r *routeState) due() bool { return r.promised || r.own.Changed() || r.census != r.told }

// next returns the version of the next announcement.
func (r *routeState) next() session.Version {
	r.promised = true
	return session.Version{Incarnation: r.version.Incarnation, Seq: r.version.Seq + 1}
}

// newSpan is for a session that is plain from the next announcement on.
func (r *routeState) newSpan(shard uint32) *session.Span {
	if from := (session.Version{Incarnation: r.version.Incarnation, Seq: r.version.Seq + 1}); r.newest == nil || r.newest.From != from {
		r.newest = &session.Span{Shard: shard, From: from}
	}
	return r.newest
}

// censusInterval is how often the counts are sent when there is nothing else to tell.
const censusInterval = time.Second

func (w *worker) announceCensus() {
	r := &w.p.routing
	if r.census.DiskFull = w.p.broker.DiskFull(); r.census.DiskFull != r.told.DiskFull || r.toldAt.Add(censusInterval) <= w.Now() {
		w.announceDue()
	}
}

// Announce has the other nodes told of this one's counts, ahead of whatever it sends next.
func (p *Peering) Announce() {
	if p != nil {
		p.exclusively((*worker).announceDue)
	}
}

func (w *worker) onAnnouncement(x *Conn, told *wire.Announcement) {
	l := x.peer
	w.p.routing.table.Apply(x.routes, told.Routes)
	if told.Version != (session.Version{}) {
		if l.census = told.Census; x.listed {
			w.hear(l, wire.Routing{Version: told.Version, Sparse: l.heard.Sparse})
		}
		w.p.refusing = w.p.refusing || l.census.DiskFull
	}
	durable := false
	for i := range told.Sessions {
		durable = durable || told.Sessions[i].Identity.Durable
		l.learn(w, &told.Sessions[i])
	}
	if durable && x.listed {
		w.storeHeard(l)
	}
}

// takeRoutes puts the routes that a connection has listed in the place of the peer's earlier ones.
func (w *worker) takeRoutes(x *Conn, told wire.Routing) {
	l := x.peer
	w.p.routing.table.Retire(l.routes)
	x.routes.Activate()
	x.listed, l.routes, l.guessed = true, x.routes, false
	w.hear(l, told)
	w.storeHeard(l)
}

// lose leaves of a connection's routes what lasts while its shard is down.
func (r *routeState) lose(x *Conn) {
	l := x.peer
	if !x.listed || !l.heard.Sparse {
		r.table.Retire(x.routes)
	}
	if x.listed && !l.heard.Sparse {
		l.routes = nil
	}
	l.census = wire.Census{Sessions: l.census.Persistent, Persistent: l.census.Persistent, DiskFull: l.census.DiskFull}
}

// guessRoutes has everything go to a peer that is awaited, and whose routes this node has not had
// since it started. It acknowledges nothing then, but it may have wills to publish.
func (w *worker) guessRoutes(l *Peer, awaited bool) {
	table := &w.p.routing.table
	switch {
	case l.routes == nil && l.conn == nil && l.heard.Sparse && awaited:
		l.routes, l.guessed = routes.NewSource(l), true
		table.Apply(l.routes, routes.Changes{"#": routes.Delivery | routes.Acknowledgement | routes.Durability})
		l.routes.Activate()
	case l.guessed && !awaited:
		table.Retire(l.routes)
		l.routes, l.guessed = nil, false
	}
}

func (w *worker) hear(l *Peer, told wire.Routing) {
	if l.heard = told; len(l.named) == 0 {
		return
	}
	l.excluded = nil
	for id, until := range l.named {
		if told.Version.Before(until) {
			l.excluded = wire.AppendExcluded(l.excluded, id)
		} else {
			delete(l.named, id)
		}
	}
}

// storeHeard keeps the stored version in step with the stored roster.
func (w *worker) storeHeard(l *Peer) {
	w.PutRow(store.TableCluster, keyRouting+shardKey(l.member.Shard), mustJSON(l.heard))
	l.learnedIn = w.p.broker.Commits().Open()
}

// noteNamed follows news of a named session. The shard where it was plain may not have told yet
// that it no longer is, and must then be asked to leave it out.
func (p *Peering) noteNamed(r *session.Record) {
	if r.Routed == nil {
		return
	}
	l, id := p.peers[r.Routed.Shard], r.SessionID.Base()
	if l == nil || !l.heard.Version.Before(r.Routed.Until) {
		return
	}
	if _, known := l.named[id]; !known {
		l.excluded = wire.AppendExcluded(l.excluded, id)
	}
	if l.named == nil {
		l.named = make(map[session.ID]session.Version)
	}
	l.named[id] = r.Routed.Until
}

func (w *worker) LookUp(name string) bool {
	w.p.routing.table.Match(&w.lookup, name)
	kept := w.lookup.Matches[:0]
	for _, m := range w.lookup.Matches {
		if m.Peer.conn != nil || m.Demands&routes.Durability != 0 {
			kept = append(kept, m)
		}
	}
	w.lookup.Matches = kept
	return len(kept) > 0
}

func (w *worker) Refusal(unstorable refuse.Reason) refuse.Reason {
	for _, m := range w.lookup.Matches {
		if m.Demands&routes.Acknowledgement == 0 {
			continue
		}
		if why := cmp.Or(unstorable, m.Peer.refusal(m.Demands&routes.Durability != 0)); why != refuse.None {
			return why
		}
	}
	return refuse.None
}

func (w *worker) FanOut() {
	for _, m := range w.lookup.Matches {
		e := w.envelopeFor(m.Peer)
		e.durable = e.durable || m.Demands&routes.Acknowledgement != 0 && w.Dispatching().QoS > 0
		if e.reach = wire.Unknown; !m.Peer.guessed {
			e.reach, e.addresses = wire.Routed, e.addresses+1
		}
	}
}

// steering marks a subscription that other nodes have to judge, beside its demands.
const steering = 1 << 7

func (l *local) Subscribed(_ *broker.Worker, s *broker.Subscription) {
	r := &l.p.routing
	r.subscribed = r.next()
	s.Since = r.subscribed.Seq
}

func (l *local) Relisted(w *broker.Worker, s *broker.Subscription, held bool) {
	if !l.count(s, held) {
		return
	}
	// The name must be in the same announcement as the end of a route that it replaces.
	if l.Changed(w); l.steering > 0 && !l.Over() {
		l.name(workerOf(w))
	}
}

// count brings a subscription's part in the shard's routes up to date, and reports whether it has changed.
func (l *local) count(s *broker.Subscription, held bool) (changed bool) {
	var counted byte
	switch {
	case !held:
	case !s.Plain():
		counted = steering
	case l.Plain():
		demands := routes.Delivery
		if s.Acknowledges() {
			demands |= routes.Acknowledgement
		}
		if l.ExpirySeconds > 0 {
			demands |= routes.Durability
		}
		counted = byte(demands)
	}
	if counted == s.Counted {
		return false
	}
	l.steering += int32(counted/steering) - int32(s.Counted/steering)
	r, before, after := &l.p.routing, routes.Demands(s.Counted&^steering), routes.Demands(counted&^steering)
	if s.Counted = counted; before != after {
		r.own.Replace(s.Pattern, before, after)
		// A crash could bring the subscription back, and it would have missed messages.
		r.lasting = r.lasting || before&routes.Durability != 0
	}
	return true
}
