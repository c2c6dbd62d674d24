package peering

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// drop gives up a shard that has been removed, and its sessions.
func (l *Peer) drop(w *worker) {
	p, shard := w.p, l.member.Shard
	if (l.member.Retired || l.member.Promoted()) && l.SessionCount() == 0 {
		w.noteMember(slog.LevelInfo, "a node's sessions have all moved to other nodes", l)
	} else {
		w.noteMember(slog.LevelWarn, "a node has been removed", l, slog.Int("sessions", l.SessionCount()), slog.Int("unsent", l.queue.Owed()))
	}
	for _, r := range slices.Collect(maps.Keys(l.remotes)) {
		r.drop(w)
	}
	delete(p.peers, shard)
	w.forgetPeer(l)
	w.regulate(l)
	for _, q := range p.gated() {
		if q.Move.From == shard {
			q.OpenGate(w.Worker)
		}
	}
	l.queue.Wake(w.Worker)
	for _, s := range p.stubs {
		if p.peers[s.Move.To] == nil {
			s.Wake(w.Worker)
		}
	}
	w.advance()
}

// redistribute empties a queue for a shard that is gone, a page at a time, and reports when it
// is done. Some of its messages may be a shared group's, or for sessions that live on elsewhere.
func (w *worker) redistribute(q *broker.StoredQueue, shard uint32, recipients func(*session.Entry) wire.Recipients) (done bool) {
	if w.p.stage != serving || w.p.broker.Commits().Congested() {
		q.DueBy(w.Worker, w.Now().Add(orderInterval))
		return false
	}
	for q.Window.Len() > 0 {
		entry := q.Window.Flights()[0].Entry
		q.Window.Remove(0)
		q.Touch(w.Worker)
		w.redirect(entry.Message, shard, recipients(&entry))
	}
	for {
		entry, stored := q.Queue.Peek()
		if stored {
			q.Fetch(w.Worker)
			return false
		}
		if entry == nil {
			return !q.Queue.Gated() // or else more is to come from the session's last place
		}
		taken := *entry
		q.Take(w.Worker)
		w.redirect(taken.Message, shard, recipients(&taken))
	}
}

func (w *worker) redirect(m *message.Message, shard uint32, to wire.Recipients) {
	w.Begin(m, len(to.Addresses))
	w.fanOut.forget()
	w.deliver(shard, &to, false)
}
