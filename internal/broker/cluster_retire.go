package broker

import (
	"errors"
	"log/slog"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

var errRetired = errors.New("the node has retired")

// A farewell is the last fence of an empty shard. What another node still holds
// for a shard when that is removed, it gives to the sessions' new homes. So each
// must first have stored that it holds nothing which this one has passed on.
type farewell struct {
	asking bool
	// spoilt is set if a node has said that it still holds something, or has died.
	spoilt bool
}

// Retired is closed once the broker has given all its sessions to other nodes and
// has stopped serving. Close then takes its shard out of the cluster for good.
func (b *Broker) Retired() <-chan struct{} {
	if b.cluster == nil {
		return nil
	}
	return b.cluster.retired
}

func (w *Worker) bidFarewell() {
	b, p := w.broker, w.broker.cluster
	f := &p.evacuation.farewell
	if f.asking || !w.dispensable() {
		return
	}
	*f = farewell{asking: true}
	received := p.received()
	w.fence(wire.Ping{Leaving: true}, func(w *Worker) {
		if f.asking = false; f.spoilt || b.closed || !w.dispensable() || p.received() != received {
			return
		}
		w.note(slog.LevelInfo, "all sessions have moved to other nodes")
		p.cancel(errRetired)
		close(p.retired)
	})
}

// dispensable reports whether no node has any use for this shard. One that is down
// may have, for it may have been sending a session here, unless it never knew of it.
func (w *Worker) dispensable() bool {
	b, p := w.broker, w.broker.cluster
	if !p.serves(w.now) || p.ctx.Err() != nil {
		return false
	}
	if b.ownSessions()+len(p.leaving)+b.willsAwaited > 0 || p.guests > len(p.links)+p.ghosts() {
		return false
	}
	for _, l := range p.links {
		answers := l.wire != nil && l.wire.counted
		if !answers && !l.stranger() || l.owes() || slices.ContainsFunc(l.member.Backups, p.holds) {
			return false
		}
	}
	return true
}

func (p *peers) holds(backup cluster.Backup) bool {
	_, found := p.view.Self.Hold(backup.Copy)
	return found
}

func (p *peers) ghosts() (count int) {
	for _, l := range p.links {
		count += len(l.ghosts)
	}
	return count
}

// received changes with each durable frame that arrives.
func (p *peers) received() (sum uint64) {
	for _, l := range p.links {
		sum += l.queue.Outbound.Received
	}
	return sum
}

// stranger reports whether the other node has been down for all of this shard's life.
func (l *peerLink) stranger() bool {
	return !l.member.Live() && l.queue.Outbound.Forerunner == l.member.Incarnation
}

// owes reports whether the other node has yet to store anything. It needs the exclusive state lock.
func (l *peerLink) owes() bool { return l.queue.Queue.Len()+l.queue.Window.Len() > 0 }
