package broker

import (
	"log/slog"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/session"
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

// ReplayRetained sends the retained messages of the session's filters again: all, or only those that
// go at QoS 0 and so may have been missed. It needs the exclusive state lock.
func (c *Conn) ReplayRetained(w *Worker, onlyQoS0 bool) {
	client := c.client
	before := len(client.Replays)
	for _, s := range client.subscriptions.Sorted() {
		// One that has begun may have lost some with the last connection.
		pending := slices.IndexFunc(client.Replays, func(r session.Replay) bool { return r.Filter == s.Filter && r.From == "" })
		if pending >= 0 {
			client.Replays[pending].OnlyQoS0 = client.Replays[pending].OnlyQoS0 && onlyQoS0
		} else if s.Request == nil && !s.Shared() && !client.Stance(w).Standby {
			w.startReplay(s)
		}
	}
	if len(client.Replays) > before {
		for i := range client.Replays[before:] {
			client.Replays[before+i].OnlyQoS0 = onlyQoS0
		}
		client.Touch(w)
		c.confirm(w, ownSuback, false, nil)
	}
}

// rename gives restored sessions the ids of the bridges that are to take them over. It comes before
// anything has been told of them.
func (w *Worker) rename(restored []restoredClient, renames map[string]string) {
	b := w.broker
	for i := 0; i < len(restored) && len(renames) > 0; i++ {
		c := restored[i].client
		id, named := renames[c.ClientID]
		if !named {
			continue
		}
		taken := slices.ContainsFunc(restored, func(r restoredClient) bool { return r.client.ClientID == id })
		if taken || c.Ended || c.extended() || c.DeadLettersOf != "" || restored[i].standing != nil || b.cluster != nil && c.SessionID != (session.ID{}) {
			w.Log(slog.LevelWarn, "a bridge cannot take over a session, since it has one already or that one is in use", slog.String("bridge", id), slog.String("client", c.ClientID))
			continue
		}
		w.Log(slog.LevelInfo, "a bridge takes over a session", slog.String("bridge", id), slog.String("client", c.ClientID), slog.Int("queued", c.Owed()))
		before := c.lastingBytes(b)
		c.Session.Record = session.Record{ClientID: id, ExpirySeconds: session.NeverExpires, OfflineSince: w.now}
		c.rights = b.rightsOf(&c.Subscriber)
		w.keepSessions(c.lastingBytes(b) - before)
		c.TouchRecord(w)
	}
}
