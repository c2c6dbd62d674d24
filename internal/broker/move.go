package broker

import (
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
)

// This file has the core's half of moving a session between nodes: taking its state out,
// and putting it in. Package peering has the steps.

// A placement is what a session needs in a cluster.
type placement struct {
	Announcer

	// Changed only under the exclusive state lock.
	// arriving is set from its import until the claim that fetched it ends.
	arriving bool
	// following is set from when it is to go to its successor's node until it has left.
	following bool
	// behindOlder is set while an older session of its client is on its way to its successor.
	behindOlder bool
	barriers    int // that its subscriptions wait for

	// live has the retained topics that came as live messages before a replay could
	// start. It is under the guard.
	live map[string]struct{}
}

func (p *placement) follows() bool { return p != nil && p.following }

// place makes a session one of the cluster's, if there is one.
func (c *Session) place(w *Worker) {
	if w.cluster == nil {
		return
	}
	id := c.SessionID
	if c.placement = (&placement{Announcer: w.cluster.Place(c)}); c.SessionID != id {
		c.recordChanged = c.recordChanged || c.recorded
		c.Touch(w)
	}
}

// announce has the other nodes told of what has changed, before the exclusive state lock is released.
func (c *Session) announce(w *Worker) {
	if c.placement != nil {
		c.placement.Changed(w)
	}
}

// Describe gives what the other nodes need to know, but for its backlog.
func (c *Session) Describe() (identity session.Identity, presence session.Presence) {
	identity = c.Identify(c.durable)
	if p := c.participant; p != nil {
		identity.ReplacedAt, identity.Closed = p.ReplacedAt, !p.Collects()
		presence.Offers, presence.Covering = p.Offers(), p.Load()
		presence.AwaitsQueue = c.Half.Client && c.conn != nil && (c.conn.awaitsQueue || !p.Held) && !c.Queue.Gated()
	}
	if c.conn != nil {
		presence.Online, presence.Address, presence.Embedded = true, c.conn.peer.Address, c.embedded
	}
	if c.heir != nil {
		presence.Successor = c.heir.ClientID
	}
	return identity, presence
}

// Over reports whether nothing more is routed to the session.
func (c *Session) Over() bool { return c.gone || c.dissolving }

// Recorded reports whether the store has anything of it.
func (c *Session) Recorded() bool { return c.recorded }

// Arriving reports whether it has come for a connection that has yet to get it.
func (c *Session) Arriving() bool { return c.placement != nil && c.placement.arriving }

// Movable reports whether it is durable, and at rest.
func (c *Session) Movable() bool {
	return c.durable && !c.Over() && !c.left() && c.conn == nil && c.heir == nil && !c.placement.following && !c.placement.arriving
}

// A State is all of a session that moves at once. Its queue follows.
type State struct {
	Record        session.Record
	Subscriptions []session.Subscription
	Standing      *succession.Standing
	Packets       session.PacketState
}

// Export gives a durable session with no connection to another shard, and leaves its queue
// to an owner. It calls send with the state, and then standIn, which adds the remote
// session. Those whom the session covers can then follow it.
func (c *Session) Export(w *Worker, to uint32, owner Owner, send func(*State), standIn func()) *StoredQueue {
	b := w.broker
	c.recallLoans(w)
	if w.returnLoans(); c.extended() {
		b.extension.Removed(w, c)
	}
	c.awaitLoans(w)
	state := State{Record: *c.Record, Subscriptions: c.Subscriptions(), Packets: c.Pack()}
	state.Record.SessionID, state.Record.Move = c.SessionID.Next(), nil
	if c.Move == nil {
		c.Move = new(session.Move)
	}
	if c.participant != nil {
		state.Standing, c.Move.ReplacedAt, c.Move.Closed = &c.participant.Standing, c.participant.ReplacedAt, c.participant.Closed
	}
	send(&state)

	c.Move.To, c.Will, c.PassingTags, c.Endpoint, c.replay, c.placement.arriving = to, nil, false, nil, nil, false
	c.relist(w)
	b.unname(&c.Subscriber)
	b.timers.Set(&c.timer, 0)
	standIn()
	c.leaveRegistry(w)
	c.inheritance = nil
	c.TouchRecord(w)
	c.retry(w)
	w.commitNow = true

	b.removeSession(c)
	c.client, c.owner, b.queues[c.Key] = nil, owner, &c.StoredQueue
	return &c.StoredQueue
}

// Import takes in a session from another shard, in place of the remote one, which may be
// nil and is the caller's to remove. The session is Arriving until Settle.
func (w *Worker) Import(state *State, from uint32, replaces *RemoteSession) *Session {
	b := w.broker
	arrived := session.Session{Key: b.nextKey(), Record: state.Record}
	arrived.Unpack(&state.Packets, from, b.NextID)
	c := b.addSession(&arrived)
	c.rights = b.rightsOf(&c.Subscriber)
	c.place(w)
	for _, told := range state.Subscriptions {
		if s := c.understand(w, told); s != nil {
			c.subscriptions.Add(s)
		}
	}
	c.restoreParticipant(w, state.Standing) // first, since only that makes a clean session durable
	c.followListener(w)
	if c.TouchRecord(w); c.extended() {
		b.extension.Added(w, c)
	}
	if c.relist(w); replaces != nil {
		b.unname(&replaces.Subscriber)
	}
	c.takeName(w, c.Replaced())
	c.placement.arriving = true
	return c
}

// OfferEarly lets an arriving session inherit, since those whom it covers are on their way too.
func (c *Session) OfferEarly(w *Worker) {
	if c.participant != nil && c.participant.Offers() {
		w.broker.successions.registry.Arrived(c.participant, nil)
		w.applyActions()
	}
}

// Settle lets succession and the timers have a session that is arriving. Heir is the
// successor for whom it has moved, or nil.
func (c *Session) Settle(w *Worker, heir *Subscriber) {
	if !c.Arriving() {
		return
	}
	b := w.broker
	if c.placement.arriving = false; c.Endpoint != nil {
		b.extension.Available(w)
	}
	if registry := b.successions.registry; c.participant != nil {
		var intended *succession.Participant
		if heir != nil {
			intended = heir.participant
		}
		switch {
		case c.conn == nil && c.participant.Phase == succession.Present: // the connection that fetched it is gone
			c.Lost = true
			registry.Disconnected(c.participant, true, w.now)
		case c.participant.Phase == succession.InGrace:
			registry.Interrupted(c.participant, b.settings.Succession.RestartGrace, w.now)
		default:
			registry.Arrived(c.participant, intended)
		}
		c.TouchRecord(w)
		w.applyActions()
	}
	w.reviewReturn(c.ClientID)
	c.unattended(w)
	c.due(w)
}

// Abandon ends this node's copy of a session that has since moved on, without its will.
func (c *Session) Abandon(w *Worker) {
	if c.conn != nil {
		c.conn.Disconnect(w, ByResumption, ErrTakenOver)
	}
	c.Will, c.Ended = nil, true
	c.dissolve(w)
}

// OpenGate delivers what has waited for the messages from the session's last node.
func (q *StoredQueue) OpenGate(w *Worker) {
	q.Arrived()
	q.Wake(w)
	if c := q.client; c != nil {
		c.TouchRecord(w)
		c.unattended(w)
		c.Schedule(w)
	} else {
		q.TouchRecord(w)
	}
}

// followSuccessor keeps QoS 0 messages for the session meanwhile, as if it had that successor.
func (c *Session) followSuccessor(w *Worker) {
	if !c.placement.following {
		c.placement.following = true
		c.placement.FollowSuccessor(w)
	}
}

// NeededSuccessor returns who should stand in for the session now, if nobody does; or nil.
func (c *Session) NeededSuccessor(w *Worker) *Subscriber {
	if c.participant == nil || !c.participant.NeedsHeir() || c.heir != nil {
		return nil
	}
	return c.NextSuccessor(w)
}

// EndFollowing follows FollowSuccessor, with the last NeededSuccessor.
func (c *Session) EndFollowing(w *Worker, heir *Subscriber) {
	if c.placement.following = false; heir != nil && heir.local != nil {
		w.broker.successions.registry.Arrived(c.participant, heir.participant)
		w.applyActions()
	}
	if !c.gone && !c.left() {
		c.unattended(w)
		c.Schedule(w)
		c.Wake(w)
	}
}

// crossingTime is how long a message may have been expired and still be sent at once,
// as it would have been on its publisher's node.
const crossingTime = time.Second

// Arrive gives the guarded queue the message being dispatched, which another node has
// routed to it. With an inlet, the message was queued at the session's last place.
func (q *StoredQueue) Arrive(w *Worker, entry session.Entry, earlier *session.Inlet) {
	switch m, c := &w.outgoing.borrowed, q.client; {
	case m.Expires != 0 && m.Expires.Add(crossingTime).Passed(w.now) && !entry.Parked():
		q.Drop(w, session.DropExpired, 1)
	case earlier != nil:
		entry.Message = w.Keep()
		q.Queue.PushEarlier(earlier, entry)
		if c != nil && !c.withheld && w.Disputed() { // its last node may have withheld it
			c.withheld = entry.QoS > 0 && c.rights.FileDenies(m.Topic)
		}
		if q.Wake(w); entry.QoS > 0 {
			q.Touch(w)
			w.WillStore(0)
		}
	case c == nil: // the session's new node asks the ACL
		q.Offer(w, &entry)
	default:
		c.deliver(w, &entry, c.rights.Check(auth.Read, m.Topic))
		if entry.Shared() && !c.consumed() && !c.sweeping { // the sender may not know that it has left
			c.startSweep(w)
		}
	}
}
