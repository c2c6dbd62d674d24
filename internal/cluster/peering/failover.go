package peering

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// failoverPatience bounds how long new connections wait for the word that a node is down.
const failoverPatience = 5 * time.Second

// A failover lasts from a node's end until a promoted replica of it serves. No client id is
// claimed meanwhile: its session may be there, and its will must go out before
// anything that the new connection publishes.
type failover struct {
	lasts bool
	// ended counts those that are over.
	ended  uint64
	parked []parkedClaim
}

type parkedClaim struct {
	own  *claim
	told *wire.Claim
}

// Promoted reports whether this broker runs another node's shard, from a replica.
func (p *Peering) Promoted() bool { return p != nil && p.options.Promoted() }

func (p *Peering) awaitsPromotion(l *Peer, now message.Time) bool {
	m := &l.member
	if !m.Live() {
		return m.TakeoverDue
	}
	// Without a connection it is down, and the view has yet to say so.
	return m.Promoted() && m.State == cluster.Joining || l.conn == nil && !l.changedAt.Add(failoverPatience).Passed(now)
}

// blockedFailover says which nodes a failover waits for, if it does. No client can connect meanwhile.
func (p *Peering) blockedFailover() error {
	view := p.node.View()
	for _, m := range view.Members {
		if !m.TakeoverDue {
			continue
		}
		if err := cluster.ExplainAwaited(view.Log, view.Log.Shard(m.Shard)); err != nil {
			return err
		}
	}
	return nil
}

// reviewFailover begins and ends a failover.
func (w *worker) reviewFailover() {
	p := w.p
	i, lasts := &p.failover, false
	for _, l := range p.peers {
		lasts = lasts || p.awaitsPromotion(l, w.Now())
	}
	if i.parked = slices.DeleteFunc(i.parked, func(c parkedClaim) bool { return !c.own.conn.Arriving() }); lasts == i.lasts {
		return
	}
	if i.lasts = lasts; lasts {
		return
	}
	i.ended++
	for _, parked := range i.parked {
		w.claimBarrier(parked.own, parked.told)
	}
	i.parked = nil
}

// repeatsClaim has a claim's barrier made again if it may have missed a promoted replica.
// The count is that of the failovers that were over when the barrier began.
func (w *worker) repeatsClaim(own *claim, told *wire.Claim, ended uint64) bool {
	switch i := &w.p.failover; {
	case i.lasts:
		i.parked = append(i.parked, parkedClaim{own, told})
	case i.ended != ended:
		w.claimBarrier(own, told)
	default:
		return false
	}
	own.until = 0
	return true
}
