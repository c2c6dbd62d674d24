package peering

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/wire"
)

// A publisher that changes node must not overtake itself. So its last node answers the claim only
// once its messages have arrived everywhere. For a peer that is excused or away, it names a
// frame behind them instead, and the new node asks that peer to take that frame first.

// flush has then called with what has not arrived. The answer to the asker follows its own messages.
func (w *worker) flush(asker *Peer, then func(w *worker, unflushed map[uint32]uint64)) {
	p := w.p
	end := func(w *worker) {
		unflushed := make(map[uint32]uint64)
		for shard, l := range p.peers {
			if l != asker && (l.unflushed() && p.listing.directory.Excused(shard) || p.lags(l)) {
				tellDurably(w, l, wire.KindAfter, wire.After{})
				unflushed[shard] = l.queue.Queue.NextSeq()
			}
		}
		then(w, unflushed)
	}
	for _, l := range p.peers {
		if l != asker && l.unflushed() {
			w.afterAnswers(end)
			return
		}
	}
	w.later(end)
}

func (l *Peer) unflushed() bool { return l.Reachable() && l.conn.sent != l.conn.arrived }

// lags reports whether messages wait for a peer that no barrier reaches, and that is soon to take them.
func (p *Peering) lags(l *Peer) bool {
	return !l.Reachable() && l.owes() && (l.conn != nil || p.awaited(l))
}

// queueBehind has all that this node sends from now on follow what another has not flushed.
func (w *worker) queueBehind(x *Conn, unflushed map[uint32]uint64) {
	for _, shard := range slices.Sorted(maps.Keys(unflushed)) {
		if l := w.p.peers[shard]; l != nil {
			tellDurably(w, l, wire.KindAfter, wire.After{Shard: x.member.Shard, Incarnation: x.member.Incarnation, Position: unflushed[shard]})
		}
	}
}

// errAbandoned ends the reading of a connection that is no longer wanted.
var errAbandoned = errors.New("the connection has ended")

// onAfter returns, with the state lock, once the frames behind this one may be read.
func (r *reader) onAfter() error {
	var after wire.After
	if err := json.Unmarshal(r.frame.Message.Payload, &after); err != nil {
		return err
	}
	// Its position is acknowledged only once it has been passed.
	r.acknowledge = r.conn.peer.queue.Outbound.Received
	for r.Lock(broker.Shared); r.p.expects(after); r.Lock(broker.Shared) {
		r.rest()
		select {
		case <-time.After(orderInterval):
		case <-r.conn.ctx.Done():
			return errAbandoned
		}
	}
	r.acknowledge = r.frame.Position
	return nil
}

// expects reports whether a frame of another shard's may yet come.
func (p *Peering) expects(after wire.After) bool {
	l := p.peers[after.Shard]
	switch {
	case l == nil:
		return false
	case l.conn == nil && !p.awaited(l):
		return false
	case l.conn != nil && l.conn.member.Incarnation > after.Incarnation && l.conn.caughtUp: // it was never stored
		return false
	}
	defer l.queue.Guard().Unlock()
	return l.queue.Outbound.Received < after.Position
}
