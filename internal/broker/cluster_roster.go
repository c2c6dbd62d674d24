package broker

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A resident is what a session on this node needs in a cluster.
type resident struct {
	// Changed only under the exclusive state lock.
	identity  wire.Identity // as last announced
	presence  wire.Presence
	filters   []string // changed since
	announced bool
	withdrawn bool
	listed    bool // with the worker, to be announced
	insist    bool // even if nothing has changed
	// unsettled is set from a session's arrival until the claim that fetched it ends.
	unsettled bool
	// following is set from when it is to go to its successor's node until it has left.
	following bool
	// behindElder is set while an older session of its client is on its way to its successor.
	behindElder bool
	fences      int // that its subscriptions wait for
	owed        int
	owedBytes   int64
	// drains is set once nothing more is on its way to a session that has left.
	drains bool

	// Under the guard.
	gauged, fed bool
	resting     bool // in its link's waiting list
	inlet       session.Inlet
	// live has the retained topics that came as live messages before a replay could start.
	live map[string]struct{}
}

// seat makes a session on this node one of the cluster's.
func (w *Worker) seat(c *client) {
	p := w.broker.cluster
	if p == nil {
		return
	}
	if c.SessionID == (session.ID{}) {
		born := w.stamp()
		c.SessionID = session.ID{Born: born.Time, Shard: born.Shard}
		c.recordChanged = c.recordChanged || c.recorded
		w.touch(c)
	}
	raise(&p.clock, int64(c.SessionID.Born))
	if c.resident = new(resident); c.left() {
		p.leaving[c.SessionID] = c
	} else {
		p.seats[c.SessionID.Base()] = c
	}
	w.announceSoon(c)
}

func (w *Worker) unseat(c *client) {
	if p := w.broker.cluster; c.resident != nil {
		if delete(p.leaving, c.SessionID); p.seats[c.SessionID.Base()] == c {
			delete(p.seats, c.SessionID.Base())
		}
		w.announceSoon(c)
	}
}

// announceSoon has the other nodes told of what has changed in a session, before
// the exclusive state lock is released.
func (w *Worker) announceSoon(c *client) {
	if r := c.resident; r != nil && !r.listed {
		r.listed = true
		w.unannounced = append(w.unannounced, c)
	}
}

// tellPeers does one round of what waits for the others to be told, and reports
// whether there was any.
func (w *Worker) tellPeers() bool {
	if len(w.unannounced)+len(w.unshared)+len(w.afterTelling) == 0 {
		return false
	}
	w.broadcastRows()
	w.announceSessions()
	if len(w.afterTelling) > 0 {
		next := w.afterTelling[0]
		w.afterTelling[0], w.afterTelling = nil, w.afterTelling[1:]
		next(w)
	}
	return true
}

// updatesAtOnce bounds the sessions in one frame.
const updatesAtOnce = 256

func (w *Worker) announceSessions() {
	p := w.broker.cluster
	for sessions := range slices.Chunk(w.unannounced, updatesAtOnce) {
		var updates []wire.Update
		lasting := false
		for _, c := range sessions {
			if update, changed := w.updateOf(c); changed {
				lasting = w.record(c, &update) || lasting
				updates = append(updates, update)
			}
		}
		if len(updates) == 0 {
			continue
		}
		payload := mustJSON(updates)
		for x := range p.wires() {
			if x.news++; lasting {
				x.hold(w)
			}
			x.say(w, wire.KindSessions, payload)
		}
	}
	w.unannounced = emptied(w.unannounced)
}

// absent reports whether the others have no more use for the session's seat here.
func (c *client) absent() bool { return c.gone || c.dissolving || c.left() && c.Move.Rerouted }

// updateOf says what has changed since a session was last announced.
func (w *Worker) updateOf(c *client) (u wire.Update, changed bool) {
	r := c.resident
	filters, insist := r.filters, r.insist
	r.listed, r.filters, r.insist = false, nil, false
	switch {
	case r.withdrawn:
		return u, false
	case c.absent():
		r.withdrawn = true
		return wire.Update{ID: c.SessionID, Gone: true, Identity: r.identity, Drop: append(filters, c.filters()...)}, r.announced
	}
	u = wire.Update{ID: c.SessionID, Identity: w.identityOf(c), Presence: c.presence()}
	if !r.announced || u.Identity.Durable != r.identity.Durable {
		return w.wholeUpdate(c), true
	}
	slices.Sort(filters)
	for _, filter := range slices.Compact(filters) {
		if s := c.subscription(filter); s != nil {
			u.Put = append(u.Put, wire.SubscriptionOf(s.Subscription))
		} else {
			u.Drop = append(u.Drop, filter)
		}
	}
	return u, insist || len(filters) > 0 || u.Identity != r.identity || u.Presence != r.presence
}

func (c *client) filters() (filters []string) {
	for s := range c.subscriptions.all {
		filters = append(filters, s.Filter)
	}
	slices.Sort(filters)
	return filters
}

func (c *client) peerSubscriptions() (all []wire.Subscription) {
	for s := range c.subscriptions.all {
		all = append(all, wire.SubscriptionOf(s.Subscription))
	}
	return all
}

func (w *Worker) wholeUpdate(c *client) wire.Update {
	return wire.Update{ID: c.SessionID, Whole: true, Identity: w.identityOf(c), Presence: c.presence(), Put: c.peerSubscriptions()}
}

func (w *Worker) identityOf(c *client) wire.Identity {
	identity := wire.Identity{ClientID: c.ClientID, User: c.User, Durable: c.durable, Persistent: c.ExpirySeconds > 0, Ended: c.Ended}
	if c.party != nil {
		identity.ReplacedAt, identity.Closed = c.party.ReplacedAt, !c.party.Collects()
	} else if c.left() && c.Move.ReplacedAt != 0 {
		identity.ReplacedAt, identity.Closed = c.Move.ReplacedAt, c.Move.ReplacedAt.Add(succession.Overlap).Passed(w.now)
	}
	return identity
}

func (c *client) presence() wire.Presence {
	presence := wire.Presence{Owed: c.resident.owed, OwedBytes: c.resident.owedBytes}
	if c.conn != nil {
		presence.Online, presence.Address, presence.Embedded = true, c.conn.peer.Address, c.embedded
	}
	if c.party != nil {
		presence.Offers, presence.Covering = c.party.Offers(), c.party.Load()
	}
	if c.heir != nil {
		presence.Successor = c.heir.ClientID
	}
	return presence
}

// record notes an update as announced, and reports whether it changes the
// roster. That goes to Redis with the next commit, for nodes that start while
// this one is down.
func (w *Worker) record(c *client, u *wire.Update) (lasting bool) {
	r := c.resident
	if w.broker.journal.store != nil {
		for key, value := range u.Rows(r.identity) {
			w.broker.cluster.roster[key], lasting = value, true
		}
	}
	r.announced, r.identity, r.presence = true, u.Identity, u.Presence
	w.commitSoon = w.commitSoon || lasting
	return lasting
}

// sendRoster tells a node that has just been met of every session here.
func (b *Broker) sendRoster(x *peerConn) error {
	var residents []*client
	b.sharing(func(*Worker) {
		for _, c := range b.sessions {
			if c.resident != nil {
				residents = append(residents, c)
			}
		}
	})
	for sessions := range slices.Chunk(residents, updatesAtOnce) {
		b.exclusively(func(w *Worker) {
			var updates []wire.Update
			for _, c := range sessions {
				if !c.absent() {
					updates = append(updates, w.wholeUpdate(c))
				}
			}
			x.hold(w)
			x.say(w, wire.KindSessions, mustJSON(updates))
		})
		for !x.hasRoom() {
			if err := b.journal.await(x.ctx, x.fed); err != nil {
				return err
			}
		}
	}
	b.exclusively(func(w *Worker) {
		x.say(w, wire.KindRosterEnd, nil)
		x.open = true
		w.wake(x.link.queue)
	})
	return nil
}
