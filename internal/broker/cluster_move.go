package broker

import (
	"log/slog"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// A session moves from node A to node B in these steps. Each is stored before the
// next begins, so either node may die at any of them and go on when it returns.
//
//  1. A sends the Handover, and keeps a remnant that passes on the queue, and
//     whatever still comes for the session.
//  2. B adopts the session and announces it. Messages that come straight to B
//     wait behind a gate, while those that A passes on are delivered.
//  3. After a fence, B tells A that the session is Rerouted.
//  4. After a fence of its own, A has had all that was sent to it. Once the
//     remnant is empty it says PassedOn, and B opens the gate.

// left reports whether the client is what stays behind of a session that has moved.
func (c *client) left() bool { return c.Move != nil && c.Move.To != 0 }

// sendAway moves a durable session that has no connection, for its client or for an heir.
func (w *Worker) sendAway(c *client, to *peerLink, heir *client) {
	b, p := w.broker, w.broker.cluster
	w.recallLoans(c)
	w.returnLoans()
	b.delistWeb(c)
	handover := wire.Handover{Clocks: w.clocks(), Record: c.Record, Subscriptions: c.peerSubscriptions(), Packets: c.Pack()}
	handover.Record.SessionID, handover.Record.Move = c.SessionID.Next(), nil
	if heir != nil {
		handover.Successor = heir.SessionID
	}
	if c.Move == nil {
		c.Move = new(session.Move)
	}
	if c.party != nil {
		handover.Standing, c.Move.ReplacedAt = &c.party.Standing, c.party.ReplacedAt
	}
	promise(w, to, wire.KindHandover, handover)

	there := w.wholeUpdate(c)
	there.ID, there.Presence.Successor, there.Presence.Covering = handover.Record.SessionID, "", 0
	c.Move.To, c.Will, c.PassingTags, c.replay, c.resident.unsettled = to.member.Shard, nil, false, nil, false
	c.Endpoint = nil
	w.relist(c)
	b.unname(c)
	b.timers.set(&c.timer, 0)
	delete(b.estates.covers, c)
	delete(p.seats, c.SessionID.Base())
	p.leaving[c.SessionID] = c
	// The ghost first, so that those whom the session stands in for follow it.
	w.learn(to, &there)
	p.detour(c)
	w.leaveRegistry(c)
	c.inheritance = nil
	w.touchRecord(c)
	w.retry(c)
	w.commitNow = true
	b.stats.moves.Add(1)
	w.note(slog.LevelDebug, "a session moves", slog.String("client", c.ClientID), slog.String("to", to.member.Name))
}

// detour has this node's messages for a session that has left go by its remnant.
func (p *peers) detour(remnant *client) {
	if c := p.seats[remnant.SessionID.Base()]; c != nil && c.ghost != nil && c.SessionID == remnant.SessionID.Next() && !remnant.Move.Rerouted {
		c.ghost.remnant = remnant
	}
}

// followHeir moves a session to its successor's node, once that has answered a
// ping: one that has just died would keep it from the next successor. Meanwhile
// the session keeps QoS 0 messages, as if it had the successor.
func (w *Worker) followHeir(c *client) {
	if !c.resident.following {
		c.resident.following = true
		w.later(func(w *Worker) { w.follow(c, nil) })
	}
}

func (w *Worker) follow(c *client, answered *peerConn) {
	var chosen *succession.Participant
	if c.party != nil && c.party.NeedsHeir() && c.heir == nil && c.conn == nil {
		chosen = w.broker.estates.registry.Choose(c.party)
	}
	if chosen != nil && chosen.Remote() {
		heir := w.broker.clientOf(chosen)
		if to := heir.ghost.link.wire; to != answered {
			w.fenceAmong(func(x *peerConn) bool { return x == to }, wire.Ping{}, func(w *Worker) { w.follow(c, to) })
			return
		}
		chosen.Expect()
		w.sendAway(c, heir.ghost.link, heir)
	}
	if c.resident.following = false; chosen != nil && !chosen.Remote() {
		w.broker.estates.registry.Arrived(c.party, chosen)
		w.applyActions()
	}
	if !c.gone {
		w.unattended(c)
		w.schedule(c)
	}
}

// passOn sends what the guarded remnant of a session holds after it, as far as the link has room.
func (w *Worker) passOn(c *client) {
	l, r := w.broker.cluster.links[c.Move.To], c.resident
	for {
		entry, stored := c.Queue.Peek()
		if w.fetch(c, false); stored {
			return
		}
		if entry == nil {
			break
		}
		if !w.roomToPass(l, c) {
			return
		}
		taken := w.take(c)
		w.forward(l, c.SessionID.Next(), &taken, !c.Move.PassedOn || taken.Redelivered)
	}
	if r.drains && !c.Move.PassedOn && !c.Queue.Gated() {
		c.Move.PassedOn, c.recordChanged = true, true
		w.touch(c)
		promise(w, l, wire.KindPassedOn, c.SessionID.Next())
		w.broker.timers.advance(&c.timer, w.now)
	}
}

// roomToPass keeps a long backlog from standing in the way of all other traffic.
func (w *Worker) roomToPass(l *peerLink, c *client) bool {
	l.queue.mu.Lock()
	defer l.queue.mu.Unlock()
	if l.wire != nil && l.roomy() {
		return true
	}
	if !c.resident.resting {
		c.resident.resting, l.waiting = true, append(l.waiting, c)
	}
	return false
}

// rouse wakes the remnants whose links have room again.
func (w *Worker) rouse() {
	for _, c := range w.rested {
		mu := c.guard()
		c.resident.resting = false
		w.wake(c)
		mu.Unlock()
	}
	w.rested = emptied(w.rested)
}

// tendRemnant forgets a remnant that has passed on everything, even what a
// successor here may yet give back.
func (w *Worker) tendRemnant(c *client) {
	switch {
	case !c.Move.PassedOn:
	case c.Queue.Empty() && c.lent.Load() == 0:
		w.forget(c)
	default:
		w.broker.timers.set(&c.timer, w.now.Add(spentCheck))
	}
}

// adopt takes in a session from another node.
func (w *Worker) adopt(from *peerLink, h *wire.Handover) {
	b, p := w.broker, w.broker.cluster
	w.setClocks(h.Clocks)
	shadow := p.seats[h.Record.SessionID.Base()]
	b.lastSession++
	saved := store.Saved{Session: session.Session{Key: b.lastSession, Record: h.Record}}
	saved.Session.Unpack(&h.Packets, from.member.Shard, b.nextID)
	c := b.enlist(&saved.Session)
	c.rights = b.rightsOf(c)
	w.seat(c)
	for _, told := range h.Subscriptions {
		if s := w.understand(c, told); s != nil {
			c.subscriptions.add(s)
		}
	}
	w.touchRecord(c)
	w.restoreParty(c, h.Standing)
	w.relist(c)
	if shadow != nil && shadow.ghost != nil {
		b.unname(shadow)
	}
	w.name(c, h.Standing != nil && h.Standing.ReplacedAt != 0)

	c.resident.unsettled = true
	heir := p.seats[h.Successor.Base()]
	if heir != nil && heir.resident != nil {
		heir.resident.insist = true // the sender has counted this ward against its capacity
		w.announceSoon(heir)
	}
	named, _ := b.clients.Get(c.ClientID)
	if p.stage == serving && (named != c || p.claims[c.ClientID] == nil) {
		w.settleIn(c, heir)
	} else if c.party != nil && c.party.Offers() { // its wards are on their way
		b.estates.registry.Arrived(c.party, nil)
		w.applyActions()
	}
	if shadow != nil && shadow.ghost != nil { // last, so that its wards can go straight to the session
		w.dropGhost(shadow)
	}
	if p.stage == serving {
		w.reroute(c)
	}
}

// settleIn lets the registry and the timers have a session that has arrived.
func (w *Worker) settleIn(c *client, heir *client) {
	if c.resident == nil || !c.resident.unsettled {
		return
	}
	if c.resident.unsettled = false; c.Endpoint != nil {
		w.broker.endpoints.notify()
	}
	if registry := w.broker.estates.registry; c.party != nil {
		var intended *succession.Participant
		if heir != nil {
			intended = heir.party
		}
		switch {
		case c.conn == nil && c.party.Phase == succession.Present: // the connection that fetched it is gone
			c.Lost = true
			registry.Disconnected(c.party, true, w.now)
		case c.party.Phase == succession.InGrace:
			registry.Interrupted(c.party, w.broker.settings.Succession.RestartGrace, w.now)
		default:
			registry.Arrived(c.party, intended)
		}
		w.touchRecord(c)
		w.applyActions()
	}
	c.due(w)
}

// resumeMove goes on with a move that a restart has interrupted, or that began
// while the node was joining.
func (w *Worker) resumeMove(c *client) {
	if w.settleIn(c, nil); c.Move == nil || c.gone {
		return
	}
	if c.left() {
		w.drain(c)
		w.tendRemnant(c)
		w.wake(c)
	}
}

// reroute tells a session's old node when every node sends to the new one.
func (w *Worker) reroute(c *client) {
	if !c.Queue.Gated() {
		return
	}
	p, from, seat := w.broker.cluster, c.Move.From, c.SessionID.Previous()
	w.fence(wire.Ping{}, func(w *Worker) {
		if l := p.links[from]; l != nil {
			promise(w, l, wire.KindRerouted, seat)
		}
	})
}

func (w *Worker) onRerouted(seat session.ID) {
	p := w.broker.cluster
	if c := p.leaving[seat]; c != nil && !c.Move.Rerouted {
		c.Move.Rerouted = true
		// Its new node has not spoken of it, so it ended there while this one was down.
		if g := p.seats[seat.Base()]; g != nil && g.ghost != nil && g.ghost.remnant == c {
			w.dropGhost(g)
		}
		if w.touchRecord(c); p.stage == serving {
			w.drain(c)
		}
	}
}

func (w *Worker) drain(c *client) {
	if c.Move.Rerouted && !c.Move.PassedOn {
		w.fence(wire.Ping{}, func(w *Worker) {
			c.resident.drains = true
			w.wake(c)
		})
	}
}

func (w *Worker) onPassedOn(seat session.ID) {
	if c := w.broker.cluster.seated(seat); c != nil && c.SessionID == seat && c.Queue.Gated() {
		w.openGate(c)
	}
}

// seated finds who takes what is sent to a seat: its remnant, or else the session or its ghost.
func (p *peers) seated(seat session.ID) *client {
	if len(p.leaving) > 0 {
		if c := p.leaving[seat]; c != nil {
			return c
		}
	}
	return p.seats[seat.Base()]
}

func (w *Worker) openGate(c *client) {
	c.Arrived()
	w.touchRecord(c)
	w.wake(c)
	w.unattended(c)
	w.schedule(c)
}
