package peering

import (
	"fmt"

	"github.com/heirmq/heirmq/internal/cluster"
)

// A claim waits for each shard that the directory lists for its client id, through a failover too.
// The client's session may be there, its will must go out before anything that the new connection
// publishes, and so must what it had published before. Other claims go on.

// Promoted reports whether this broker runs another node's shard, from a replica.
func (p *Peering) Promoted() bool { return p != nil && p.options.Promoted() }

// awaited reports whether what a peer has must be waited for while there is no connection to it.
// Of any other, this node knows every session that outlives its node.
func (p *Peering) awaited(l *Peer) bool {
	if l.member.Live() || l.member.HoldsUpClients {
		return true
	}
	shard := p.view.Log.Shard(l.member.Shard)
	return (l.heard.Sparse || l.member.Notice.Wanted > 1) && shard != nil && shard.Served && shard.Phase == cluster.Down
}

// keepsWaiting reports whether a peer cannot answer a claim now, but will have to.
func (p *Peering) keepsWaiting(l *Peer) bool {
	if l.conn == nil {
		return p.awaited(l)
	}
	return !l.conn.counted || l.member.State != cluster.Up || l.member.Incarnation != l.conn.member.Incarnation
}

// blockedFailover says which nodes a failover waits for, if one does.
func (p *Peering) blockedFailover() error {
	for _, l := range p.peers {
		if l.member.State == cluster.Down && p.awaited(l) && !l.member.TakeoverDue {
			return p.explainAbsence(l)
		}
	}
	return nil
}

func (p *Peering) explainAbsence(l *Peer) error {
	if err := cluster.ExplainAwaited(p.view.Log, p.view.Log.Shard(l.member.Shard)); err != nil {
		return err
	}
	return fmt.Errorf("node %q is down, and no other can take it over yet", l.member.Name)
}

// A parkedClaim waits for a shard that cannot answer.
type parkedClaim struct {
	*claim
	attempt int
}

func (c *claim) park(w *worker) {
	c.until, w.p.parked = 0, append(w.p.parked, parkedClaim{c, c.attempt})
}

// resumeParked has the claims look again.
func (w *worker) resumeParked() {
	parked := w.p.parked
	w.p.parked = nil
	for _, c := range parked {
		if c.attempt == c.claim.attempt {
			c.ask(w)
		}
	}
}
