package simulation

import (
	"cmp"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/control"
)

// takeCopies makes the snapshots that Redis and the folders may later go back to.
func (w *world) takeCopies() {
	if w.chance(0.3) {
		w.redis.saved = w.redis.clone()
	}
	for _, n := range w.nodes {
		if n.old == nil || w.chance(0.2) {
			n.old = n.disk.clone()
		}
	}
}

// mayLoseDisk keeps most runs within the promise, where the checks have the most to say.
func (n *node) mayLoseDisk() bool {
	return !n.settings.Volatile && (n.reckless || n.ledger.lost+1 < max(n.minCopies, 2))
}

func (n *node) loseDisk() {
	n.note("%s loses its disk", n.name())
	n.kill()
	n.ledger.loseDisk()
}

func (n *node) wipe() {
	if n.mayLoseDisk() {
		n.loseDisk()
		n.disk, n.old = newDisk(), nil
		n.later(n.start)
	}
}

// takeAway stops a node until the cluster has healed without it. A node of another name takes its place.
func (n *node) takeAway() {
	if n.mayLoseDisk() && len(n.nodes) < n.size+4 {
		n.loseDisk()
		n.away = true
		n.later(n.addNode(n.settings.VoteOnly).start)
	}
}

// decommission discards a node that has drained and left the cluster, which is no loss of a disk.
func (p *process) decommission() {
	if p.status.State == nil { // It has met an older cluster meanwhile.
		return
	}
	if self := p.status.State.Node(p.status.ID); (self == nil || self.Gone) && len(p.nodes) < p.size+4 && p.chance(0.5) {
		p.note("%s is discarded", p.name())
		p.away, p.disk, p.old = true, newDisk(), nil
		p.later(p.addNode(false).start)
	}
}

// removeTooSoon has an operator give up a node that has only stopped, and that starts again with its folder.
func (n *node) removeTooSoon() {
	if n.mayLoseDisk() {
		n.loseDisk()
		n.after(n.between(n.lease, 3*n.lease), func() {
			if n.stormy && n.process == nil {
				n.giveUp(n.name())
			}
			n.later(n.start)
		})
	}
}

func (n *node) putFolderBack() {
	if n.mayLoseDisk() && n.old != nil && n.willBeFoundOut() {
		n.loseDisk()
		n.disk, n.old, n.putBack, n.everPutBack, n.disowned = n.old, nil, true, true, 0
		n.folders++
		n.later(n.start)
	}
}

// willBeFoundOut excludes the one case that no protocol can close: a folder is put back, and
// its node makes a majority with nodes that have missed the same changes.
func (n *node) willBeFoundOut() bool {
	old, present := &n.old.saved, &n.disk.saved
	if old.Cluster.ID != present.Cluster.ID { // It might take its shard to nodes that have never heard of it.
		return n.old.home == 0
	}
	if old.Log.StateTerm == 0 {
		return true
	}
	voters, ignorant := old.State.Voters(), 0
	for _, id := range voters {
		if other := n.withID(id); id == old.ID || other != nil && (other.putBack || knowsLess(&other.disk.saved, present)) {
			ignorant++
		}
	}
	if len(voters) == 2 && slices.Contains(voters, old.ID) { // It can make a majority with the tie-breaker.
		for _, s := range []*server{n.redis, cmp.Or(n.fork, n.redis)} {
			if at, found := s.find(old.ID); s.identity == old.State.TieBreaker.Server && (!found || s.presence[at].Writes <= old.Writes) {
				return false
			}
		}
	}
	// An entry that is not yet applied may change the voters by one.
	return 2*ignorant <= len(voters) && len(old.Log.Entries) == 0
}

func knowsLess(a, b *control.Saved) bool {
	if a.Cluster != b.Cluster || a.State == nil || b.State == nil {
		return true
	}
	return a.Log.Term < b.Log.Term || a.State.Index < b.State.Index+uint64(len(b.Log.Entries))
}
