package peering

import (
	"errors"
	"log/slog"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// ErrRetired ends the calls of a node that has given all its sessions away.
var ErrRetired = errors.New("the node has retired")

// A retirement is the last barrier of an empty shard. What another node still holds
// for a shard when that is removed, it gives to the sessions' new homes. So each
// must first have stored that it holds nothing which this one has passed on.
type retirement struct {
	asking bool
	// failed is set if a node has said that it still holds something, or has died.
	failed bool
}

// Retired is closed once the broker has given all its sessions to other nodes and
// has stopped serving. Close then takes its shard out of the cluster for good.
func (p *Peering) Retired() <-chan struct{} {
	if p == nil {
		return nil
	}
	return p.retired
}

func (w *worker) tryToRetire() {
	p := w.p
	f := &p.drain.retirement
	if f.asking || !w.dispensable() {
		return
	}
	*f = retirement{asking: true}
	received := p.received()
	w.barrier(wire.Ping{Leaving: true}, func(w *worker) {
		if f.asking = false; f.failed || w.Closed() || !w.dispensable() || p.received() != received {
			return
		}
		w.Log(slog.LevelInfo, "all sessions have moved to other nodes")
		p.cancel(ErrRetired)
		close(p.retired)
	})
}

// dispensable reports whether no node has any use for this shard. One that is down
// may have, for it may have been sending a session here, unless it never knew of it.
func (w *worker) dispensable() bool {
	p := w.p
	if !p.serves(w.Now()) || p.ctx.Err() != nil || p.snapshots.held.Load() > 0 {
		return false
	}
	if p.broker.SessionCount()+len(p.stubs) > 0 || p.outboundQueues > len(p.peers) || p.broker.Totals().WillsAwaited > 0 {
		return false
	}
	for _, l := range p.peers {
		answers := l.conn != nil && l.conn.counted
		if !answers && !l.neverMet() || l.owes() {
			return false
		}
	}
	return p.Promoted() || !p.reliedOn()
}

// reliedOn reports whether the other shards need this node's copies or its vote.
func (p *Peering) reliedOn() bool {
	others, id := *p.view.Log, p.options.Agent.Status().ID
	others.Shards = slices.DeleteFunc(slices.Clone(others.Shards), func(s metadata.Shard) bool { return s.ID == p.view.Self.Shard })
	return others.ReliesOn(id) || others.NeedsVoteOf(id)
}

// received changes with each durable frame that arrives.
func (p *Peering) received() (sum uint64) {
	for _, l := range p.peers {
		sum += l.queue.Outbound.Received
	}
	return sum
}

// neverMet reports whether the other node has been down for all of this shard's life.
func (l *Peer) neverMet() bool {
	return !l.member.Live() && l.queue.Outbound.Forerunner == l.member.Incarnation
}

// owes reports whether the other node has yet to store anything. It needs the exclusive state lock.
func (l *Peer) owes() bool { return l.queue.Queue.Len()+l.queue.Window.Len() > 0 }
