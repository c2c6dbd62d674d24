package broker

import (
	"log/slog"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// This file has what a bridge's in-process connection needs besides the others'. Its deliveries
// keep their QoS and are acknowledged one by one. And it does send packets: the other broker's
// PUBLISH, PUBREL and PUBCOMP. So its session holds the state of QoS 2 in both directions, exactly
// as a client's does.

// AcknowledgeAt ends the flight at a position, if there is one. With release, which is for one that
// has been sent on at QoS 2, its packet id stays, and the connection is sent a PUBREL once that is
// stored. It reports whether the flight still had its message. The session is guarded.
func (c *Session) AcknowledgeAt(w *Worker, position uint64, release bool) (held bool) {
	index, held := c.Window.FindMessage(position)
	if index == c.Window.Len() || c.Window.Flights()[index].Position != position {
		return false
	}
	flight := &c.Window.Flights()[index]
	if w.acknowledged(flight); release {
		c.Window.Release(index)
		c.conn.hold(w)
		c.conn.acknowledge(w, packet.TypePubrel, flight.PacketID(), packet.Success)
	} else {
		c.Window.Remove(index)
	}
	c.madeRoom(w)
	return held
}

// Decline answers, in its turn, a PUBLISH that the bridge does not pass on, and counts it. It needs the state lock.
func (c *Conn) Decline(w *Worker, p *packet.Publish, why refuse.Reason) {
	w.incoming.Topic, w.incoming.QoS, w.incoming.PacketID = p.Topic, p.QoS, p.PacketID
	_ = c.refusePublish(w, why) // it fails only in MQTT 3
}

// SetWindow changes how many deliveries may be under way. Like the two below, it needs the exclusive state lock.
func (c *Conn) SetWindow(w *Worker, window int) {
	c.maxInFlight = uint16(min(window, maxInProcessWindow))
	c.client.Wake(w)
}

// ReplayRetained sends the retained messages of some filters again: all, or to catch up only those
// that go at QoS 0, and so were dropped if they came while the bridge was away.
func (c *Conn) ReplayRetained(w *Worker, filters []string, catchUp bool) {
	client, e := c.client, c.client.Endpoint
	catchUps, before := make(map[uint64]message.Time), len(client.Replays)
	for _, r := range client.Replays {
		// One that has not begun will send all that is asked for now, and so takes the new one's place.
		if since, limited := e.CatchUps[r.At]; limited && (catchUp || r.From != "" || !slices.Contains(filters, r.Filter)) {
			catchUps[r.At] = since
		}
	}
	for _, filter := range filters {
		s := client.Listed(filter)
		waits := slices.ContainsFunc(client.Replays, func(r session.Replay) bool { return r.Filter == filter && r.From == "" })
		if !waits && s != nil && s.Request == nil && !s.Shared() && !client.Stance(w).Standby {
			w.startReplay(s)
		}
	}
	for _, r := range client.Replays[before:] {
		if catchUp {
			catchUps[r.At] = e.SentUntil
		}
	}
	e.CatchUps = catchUps
	client.StoredQueue.TouchRecord(w)
	if client.Touch(w); len(client.Replays) > before {
		c.confirm(w, ownSuback, false, nil)
	}
}

// CatchUp follows a new connection of a bridge's, with a replay of all filters.
func (c *Conn) CatchUp(w *Worker, all bool) {
	c.ReplayRetained(w, c.client.Filters(), !all)
	c.client.Endpoint.SentUntil = w.now
}

// NoteSent takes the news that the other broker has all that the bridge had been given by some time.
// The session is guarded.
func (c *Session) NoteSent(w *Worker, until message.Time) {
	if c.Endpoint != nil && c.Queue.Empty() && len(c.Replays) == 0 {
		c.Endpoint.SentUntil = max(c.Endpoint.SentUntil, until)
		c.StoredQueue.TouchRecord(w)
	}
}

// rename gives restored sessions the ids of the bridges that are to take them over. It comes before
// this run has told anybody of them.
func (w *Worker) rename(restored []restoredClient, renames map[string]string) {
	find := func(id string) int {
		return slices.IndexFunc(restored, func(r restoredClient) bool { return r.client.ClientID == id })
	}
	for old, id := range renames {
		i, about := find(old), []slog.Attr{slog.String("bridge", id), slog.String("client", old)}
		switch exists := find(id) >= 0; {
		case i < 0 && !exists && w.broker.cluster == nil: // in a cluster another node may have either
			w.Log(slog.LevelWarn, "a new bridge finds no session of the name in its take-over-session, and starts with no backlog", about...)
		case i < 0:
		case exists:
			w.Log(slog.LevelWarn, "only a new bridge takes over a session; give this one another id, and restart", about...)
		case restored[i].standing != nil || !restored[i].client.ordinary():
			w.Log(slog.LevelWarn, "a bridge cannot take over a session that has a successor, is moving, or is no client's", about...)
		default:
			restored[i].client.becomeBridge(w, id)
			w.Log(slog.LevelInfo, "a bridge takes over a session", append(about, slog.Int("queued", restored[i].client.Owed()))...)
		}
	}
}

func (c *Session) ordinary() bool {
	return !c.Ended && !c.extended() && c.DeadLettersOf == "" && c.Move == nil && c.Merge == nil && c.Half == session.Half{}
}

func (c *Session) becomeBridge(w *Worker, id string) {
	b := w.broker
	before := c.lastingBytes(b)
	c.Session.Record = session.Record{ClientID: id, ExpirySeconds: session.NeverExpires, OfflineSince: w.now, SessionID: c.SessionID, Routed: c.Routed}
	c.rights = b.rightsOf(&c.Subscriber)
	w.keepSessions(c.lastingBytes(b) - before)
	c.TouchRecord(w)
}
