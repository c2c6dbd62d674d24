package peering

import (
	"slices"
	"sync/atomic"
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
	// stalled is set while one cannot begin for want of nodes to hold its copies, of which this
	// shard has too few as well. Clients without a session may connect then, if only to be
	// refused, and admitted is set once one has. Publishes then wait until the failover is over.
	stalled  bool
	admitted bool
	holding  atomic.Bool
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
		return m.HoldsUpClients
	}
	// Without a connection it is down, and the view has yet to say so.
	return m.Promoted() && m.State == cluster.Joining || l.conn == nil && !l.changedAt.Add(failoverPatience).Passed(now)
}

// blockedFailover says which nodes a failover waits for, if it does. No client can connect meanwhile.
func (p *Peering) blockedFailover() error {
	view := p.node.View()
	for _, m := range view.Members {
		if !m.HoldsUpClients {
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
	i, lasts, stalled := &p.failover, false, false
	for _, l := range p.peers {
		lasts = lasts || p.awaitsPromotion(l, w.Now())
		stalled = stalled || !l.member.Live() && slices.ContainsFunc(l.member.Backups, func(b cluster.Backup) bool { return b.Running })
	}
	i.parked = slices.DeleteFunc(i.parked, func(c parkedClaim) bool { return !c.own.conn.Arriving() })
	stalled = stalled && !lasts && p.view.Self.Short
	if lasts == i.lasts && stalled == i.stalled {
		return
	}
	i.lasts, i.stalled, i.admitted = lasts, stalled, i.admitted && (lasts || stalled)
	if i.holding.Store(lasts && i.admitted); lasts {
		return
	}
	i.ended++
	for _, parked := range i.parked {
		w.claimBarrier(parked.own, parked.told)
	}
	i.parked = nil
	p.resumeStalled()
}

// repeatsClaim has a claim's barrier made again if it may have missed a promoted replica.
// The count is that of the failovers that were over when the barrier began.
func (w *worker) repeatsClaim(own *claim, told *wire.Claim, ended uint64) bool {
	switch i := &w.p.failover; {
	case i.lasts || i.stalled && w.p.hasDurable(own.clientID):
		i.parked = append(i.parked, parkedClaim{own, told})
	case i.ended != ended:
		w.claimBarrier(own, told)
	default:
		i.admitted = i.admitted || i.stalled
		return false
	}
	own.until = 0
	return true
}

func (p *Peering) hasDurable(clientID string) bool {
	switch s := p.broker.Find(clientID); {
	case s == nil:
		return false
	case s.Remote() != nil:
		return s.Remote().Identity.Durable
	default:
		return s.Local().Recorded()
	}
}
