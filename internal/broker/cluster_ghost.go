package broker

import (
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// A ghost makes a client stand for a session on another node. It has that
// session's subscriptions and terms, and no messages. So a publisher's node
// judges each message alone, tags and shared groups too, with the same code as
// a broker that has no cluster.
type ghost struct {
	// Changed only under the exclusive state lock.
	link     *peerLink
	identity wire.Identity
	presence wire.Presence
	ticket   *admission.Ticket
	// toldBy is the wire that last told of it whole.
	toldBy *peerConn
	// remnant takes the messages of a session that has left this node, until its
	// new node announces it. So this node changes its route when the others do.
	remnant *client

	// owed is the last report, and what has been sent since.
	owed atomic.Int64
}

// expect counts a message on its way, until the session's node reports again.
func (g *ghost) expect(c *client, entry *session.Entry, m *message.Message) {
	if entry.Shared() || !g.presence.Online {
		g.owed.Add(1)
		c.sharing.queuedBytes.Add(m.Size())
	}
}

// learn applies what a shard has said of one of its sessions.
func (w *Worker) learn(l *peerLink, u *wire.Update) {
	b, p := w.broker, w.broker.cluster
	c := p.seats[u.ID.Base()]
	if c != nil && c.ghost == nil && u.Whole && c.SessionID.Moves < u.ID.Moves {
		w.discardStale(c)
		c = nil
	}
	switch {
	case c != nil && (c.ghost == nil || c.SessionID.Moves > u.ID.Moves): // it has moved on since
		return
	case !u.Whole && (c == nil || c.SessionID != u.ID):
		return
	case u.Gone:
		w.dropGhost(c)
		return
	case c == nil:
		b.lastSession++
		c = b.enlist(&session.Session{Key: b.lastSession, Record: session.Record{ClientID: u.Identity.ClientID, SessionID: u.ID}})
		c.ghost = &ghost{link: l}
		p.seats[u.ID.Base()] = c
		p.guests++
		raise(&p.clock, int64(u.ID.Born))
	case c.SessionID != u.ID:
		w.unstoreGhost(c)
		delete(c.ghost.link.ghosts, c)
		c.SessionID, c.ghost.link = u.ID, l
	}
	g := c.ghost
	g.remnant = nil
	if l.ghosts[c] = struct{}{}; u.Whole {
		g.toldBy = l.wire
		c.narrow(u)
	}
	for key, value := range u.Rows(g.identity) {
		w.putRow(store.TableRemoteSessions, shardKey(l.member.Shard)+key, value)
	}
	w.embody(c, u)
}

// discardStale ends this node's copy of a session that has since moved on. Only
// a disk that has gone back, by a restore or a power cut, can hold one.
func (w *Worker) discardStale(c *client) {
	w.note(slog.LevelWarn, "discarding an old copy of a session that is now on another node", slog.String("client", c.ClientID))
	if c.conn != nil {
		w.disconnect(c.conn, byResumption, errTakenOver)
	}
	delete(w.broker.cluster.seats, c.SessionID.Base())
	c.Will, c.Ended = nil, true
	w.dissolve(c)
}

// narrow makes a whole update of a ghost into one that lists what differs.
func (c *client) narrow(u *wire.Update) {
	listed := make(map[string]bool, len(u.Put))
	for _, s := range u.Put {
		listed[s.Filter] = true
	}
	u.Drop = slices.DeleteFunc(c.filters(), func(filter string) bool { return listed[filter] })
	if u.Identity.Durable == c.ghost.identity.Durable { // or else none is stored yet
		u.Put = slices.DeleteFunc(u.Put, func(s wire.Subscription) bool {
			old := c.subscription(s.Filter)
			return old != nil && old.Subscription == s.Asked()
		})
	}
}

// embody puts an update in force.
func (w *Worker) embody(c *client, u *wire.Update) {
	b, g := w.broker, c.ghost
	before, renamed := g.presence, g.identity != u.Identity
	arrives := u.Presence.Online && (!before.Online || before.Address != u.Presence.Address || renamed && c.User != u.Identity.User)
	if before.Online && (arrives || !u.Presence.Online) {
		b.users.remove(c)
		b.admission.Release(g.ticket)
	}
	g.identity, g.presence = u.Identity, u.Presence
	g.owed.Store(int64(u.Presence.Owed))
	c.sharing.queuedBytes.Store(u.Presence.OwedBytes)
	c.User, c.Ended, c.durable, c.embedded = u.Identity.User, u.Identity.Ended, u.Identity.Durable, u.Presence.Embedded
	if c.ExpirySeconds = 0; u.Identity.Persistent {
		c.ExpirySeconds = session.NeverExpires
	}
	if renamed || arrives {
		c.rights = b.rightsOf(c)
	}
	if arrives {
		if b.users.add(c); !c.embedded {
			g.ticket = b.admission.Witness(c.who(), time.Now())
		}
	}

	st, requests := b.stanceOf(c), false
	for _, filter := range u.Drop {
		if s := c.subscription(filter); s != nil {
			w.unsubscribe(s, false)
			requests = requests || s.request != nil
		}
	}
	for _, told := range u.Put {
		s := w.understand(c, told)
		if s == nil {
			continue
		}
		old := c.subscription(s.Filter)
		if w.list(s, st); old != nil {
			w.unsubscribe(old, false)
		}
		c.subscriptions.add(s)
		requests = requests || s.request != nil
	}
	if renamed {
		w.name(c, u.Identity.ReplacedAt != 0)
	}
	w.reflect(c)
	if renamed || requests || before.Online != g.presence.Online || before.Successor != g.presence.Successor {
		w.relist(c)
	}
}

// understand returns nil for a filter that only a newer node knows.
func (w *Worker) understand(c *client, told wire.Subscription) *subscription {
	s, err := newSubscription(c, told.Asked(), math.MaxInt)
	if err != nil {
		w.note(slog.LevelError, "another node has a subscription that this one cannot read",
			slog.String("client", c.ClientID), slog.String("filter", told.Filter), slog.String("cause", err.Error()))
		return nil
	}
	return s
}

// name lets a client id stand for a session that has come from another node,
// unless it stands for a newer one. Two nodes that could not hear each other may
// both have one, and then the older ends as by a clean start.
func (w *Worker) name(c *client, replaced bool) {
	b := w.broker
	switch named, _ := b.clients.Get(c.ClientID); {
	case replaced:
		b.unname(c)
	case named == nil || named.olderThan(c):
		switch p := b.cluster; {
		case named == nil || named.ghost != nil:
		case p.stage == serving:
			w.giveWay(named)
		default: // its will must wait until every subscriber is known
			p.superseded = append(p.superseded, named)
		}
		b.clients.Set(c.ClientID, c)
	}
}

// giveWay ends a session whose client has a newer one on another node.
func (w *Worker) giveWay(c *client) {
	if c.durable {
		w.note(slog.LevelWarn, "ending a session, since another node has a newer one with its client id",
			slog.String("client", c.ClientID), slog.Int("queued", c.owed()))
	}
	w.supersede(c)
}

// reflect brings a ghost's party in line with its terms and its presence.
func (w *Worker) reflect(c *client) {
	e, g := &w.broker.estates, c.ghost
	terms := w.broker.termsOf(c)
	if terms.Declaration == nil && terms.Offer == nil && g.identity.ReplacedAt == 0 {
		w.leaveRegistry(c)
		return
	}
	if c.party == nil {
		e.add(c, succession.Standing{Phase: succession.Away})
	}
	if c.party.Overlaps() {
		e.overlapping--
	}
	e.registry.SetRemote(c.party, succession.RemoteState{
		User: c.User, Declaration: terms.Declaration, Offer: terms.Offer, Offers: g.presence.Offers,
		Load: g.presence.Covering, Heir: g.presence.Successor, ReplacedAt: g.identity.ReplacedAt, Closed: g.identity.Closed,
	})
	if c.party.Overlaps() {
		e.overlapping++
	}
	if w.applyActions(); g.identity.ReplacedAt != 0 {
		w.reviewElders(c.ClientID)
		w.limitOverlap(c.ClientID)
	}
}

// outlive leaves of a ghost what lasts while its node is down.
func (w *Worker) outlive(c *client) {
	if g := c.ghost; g.identity.Durable {
		w.embody(c, &wire.Update{Identity: g.identity, Presence: wire.Presence{OwedBytes: g.presence.OwedBytes}})
	} else {
		w.dropGhost(c)
	}
}

func (w *Worker) unstoreGhost(c *client) {
	gone := wire.Update{ID: c.SessionID, Gone: true, Identity: c.ghost.identity, Drop: c.filters()}
	for key := range gone.Rows(c.ghost.identity) {
		w.putRow(store.TableRemoteSessions, shardKey(c.ghost.link.member.Shard)+key, nil)
	}
	c.ghost.identity.Durable = false
}

func (w *Worker) dropGhost(c *client) {
	b, p, g := w.broker, w.broker.cluster, c.ghost
	if w.unstoreGhost(c); g.presence.Online {
		b.users.remove(c)
		b.admission.Release(g.ticket)
	}
	c.dissolving, c.gone, g.presence = true, true, wire.Presence{}
	w.relist(c)
	b.unname(c)
	delete(g.link.ghosts, c)
	if p.seats[c.SessionID.Base()] == c {
		delete(p.seats, c.SessionID.Base())
	}
	if w.leaveRegistry(c); g.identity.ReplacedAt != 0 {
		w.reviewElders(c.ClientID)
		w.limitOverlap(c.ClientID)
	}
	delete(b.sessions, c.Key)
	p.guests--
}

// keepGhosts drops the ghosts that a shard has not listed, but for those that
// this node has sent it and it may not have taken in yet.
func (w *Worker) keepGhosts(l *peerLink, listed func(*client) bool) {
	for _, c := range slices.Collect(maps.Keys(l.ghosts)) {
		if sent := w.broker.cluster.leaving[c.SessionID.Previous()]; !listed(c) && (sent == nil || sent.Move.Rerouted) {
			w.dropGhost(c)
		}
	}
}

func (w *Worker) onRosterEnd(x *peerConn) {
	w.keepGhosts(x.link, func(c *client) bool { return c.ghost.toldBy == x })
	x.link.acquainted = true
	w.advance()
}
