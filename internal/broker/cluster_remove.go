package broker

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// dropLink gives up a shard that has been removed, and its sessions.
func (w *Worker) dropLink(l *peerLink) {
	b, p, shard := w.broker, w.broker.cluster, l.member.Shard
	if (l.member.Retired || l.member.Promoted()) && len(l.ghosts) == 0 {
		w.noteMember(slog.LevelInfo, "a node's sessions have all moved to other nodes", l)
	} else {
		w.noteMember(slog.LevelWarn, "a node has been removed", l, slog.Int("sessions", len(l.ghosts)), slog.Int("unsent", l.queue.owed()))
	}
	for _, c := range slices.Collect(maps.Keys(l.ghosts)) {
		w.dropGhost(c)
	}
	delete(p.links, shard)
	w.gaugeLink(l)
	for _, c := range slices.Collect(maps.Values(b.sessions)) {
		if c.Queue.Gated() && c.Move.From == shard {
			w.openGate(c)
		}
		if p.stranded(c) {
			w.wake(c)
		}
	}
	w.advance()
}

// stranded reports whether a link's queue or a remnant holds messages for a shard that is gone.
func (p *peers) stranded(c *client) bool {
	return c.link != nil && p.links[c.Outbound.Shard] != c.link || c.left() && p.links[c.Move.To] == nil
}

// salvage empties a stranded queue, a page at a time, and then forgets it. Some
// of its messages may be a shared group's, or for sessions that live on elsewhere.
func (w *Worker) salvage(c *client) {
	b := w.broker
	if b.cluster.stage != serving || b.journal.congested() {
		b.timers.set(&c.timer, w.now.Add(orderInterval))
		return
	}
	for c.Window.Len() > 0 {
		entry := c.Window.Flights()[0].Entry
		c.Window.Remove(0)
		w.touch(c)
		w.redirect(c, &entry)
	}
	for {
		entry, stored := c.Queue.Peek()
		if stored {
			w.fetch(c, false)
			return
		}
		if entry == nil {
			break
		}
		taken := w.take(c)
		w.redirect(c, &taken)
	}
	if c.Queue.Gated() { // more is to come from the session's last place
		return
	}
	if w.forget(c); c.link != nil {
		b.cluster.guests--
		w.putRow(store.TableMembers, shardKey(c.Outbound.Shard), nil)
	}
}

func (w *Worker) redirect(from *client, entry *session.Entry) {
	var addresses []wire.Address
	if from.link != nil {
		addresses = addressesOf(entry)
	} else {
		addresses = []wire.Address{{Session: from.SessionID.Next(), Entry: *entry}}
	}
	w.prepare().borrowed = *entry.Message
	w.deliverAddresses(addresses)
}
