// Package topology owns the rules for placing replicas: which nodes of a cluster back up
// which. It does no I/O and remembers nothing: the present placement is part of its input.
package topology

import (
	"cmp"
	"slices"
)

// A Node is a live member of the cluster.
type Node struct {
	Shard uint32
	Group string
	// Wanted is how many backups it should have.
	Wanted int
	// Bytes is the size of a copy of it, and Capacity the room that it offers to
	// others. With none it takes no copy, however small.
	Bytes, Capacity int64
	// Host is set for a promoted replica, to the shard in whose process it runs. Such a node
	// ends soon, so it hosts no copies, and its own are not moved while they fit.
	Host uint32
	// Backups is the present choice, best first. It may name nodes that are gone.
	Backups []uint32
}

// Choose gives every node its backups, best first: one in its own group, one in
// another, and then those with the most free capacity for each copy they hold.
// A node gets fewer than it wants only if nobody else has room.
//
// A copy stays where it is unless it does not fit, its owner lacks a backup inside or
// outside its own group, or moving it spreads the load. The result does not depend on the
// order of the nodes, and giving it back as the present choice changes nothing.
func Choose(nodes []Node) map[uint32][]uint32 {
	p := newPlan(nodes)
	p.keep()
	// The loop ends, because each step improves one of these measures and worsens none that
	// comes before it: the number of copies, the nodes with a backup in their own group, the
	// nodes with one in another group, and the load on the busiest holders.
	for p.fill() || p.cover() || p.spread() {
		continue
	}
	choice := make(map[uint32][]uint32, len(p))
	for _, owner := range p {
		shards := make([]uint32, len(owner.backups))
		for i, holder := range owner.ranked(owner.backups) {
			shards[i] = holder.Shard
		}
		choice[owner.Shard] = shards
	}
	return choice
}

// A plan is the placement that is being worked out, sorted by shard.
type plan []*member

func newPlan(nodes []Node) plan {
	p := make(plan, len(nodes))
	for i, node := range nodes {
		node.Bytes = max(node.Bytes, 0)
		p[i] = &member{Node: node}
	}
	slices.SortFunc(p, func(a, b *member) int { return cmp.Compare(a.Shard, b.Shard) })
	sizes := map[string]int{}
	for _, m := range p {
		sizes[m.Group]++
	}
	for _, m := range p {
		m.groupSize = sizes[m.Group]
	}
	return p
}

// keep retains the present copies that still fit. The smallest are placed first, so that a
// holder that has overflowed loses as few as it can.
func (p plan) keep() {
	owners := slices.Clone(p)
	slices.SortStableFunc(owners, func(a, b *member) int {
		return cmp.Or(trueFirst(a.promoted(), b.promoted()), cmp.Compare(a.Bytes, b.Bytes))
	})
	for _, owner := range owners {
		var present []*member
		for _, shard := range owner.Backups {
			at, found := slices.BinarySearchFunc(p, shard, func(m *member, shard uint32) int { return cmp.Compare(m.Shard, shard) })
			if found && p[at].free() >= owner.Bytes && p[at].mayHold(owner) && !slices.Contains(present, p[at]) {
				present = append(present, p[at])
			}
		}
		for _, holder := range owner.ranked(present) {
			if len(owner.backups) < owner.Wanted {
				owner.add(holder)
			}
		}
	}
}

// fill adds backups to the nodes that want more, in rounds, so that scarce room
// goes to first copies before second ones.
func (p plan) fill() (changed bool) {
	for round, unserved := 0, true; unserved; round++ {
		unserved = false
		for _, owner := range p {
			if has := len(owner.backups); has == round && has < owner.Wanted {
				holder := p.holderForGap(owner)
				if holder == nil {
					holder = p.roomiest(owner, func(*member) bool { return true })
				}
				if holder != nil {
					owner.add(holder)
					changed = true
				}
			}
			unserved = unserved || len(owner.backups) > round
		}
	}
	return changed
}

// cover moves one copy for each node whose backups are all inside its group, or all
// outside it, so that it has both kinds.
func (p plan) cover() (changed bool) {
	for _, owner := range p {
		if owner.promoted() || len(owner.backups) == 0 || len(owner.backups) < owner.Wanted {
			continue
		}
		if holder := p.holderForGap(owner); holder != nil {
			owner.move(slices.MinFunc(owner.backups, busiestFirst), holder)
			changed = true
		}
	}
	return changed
}

// spread makes one move, from the busiest holder that can be relieved.
//
// A move must improve the balance both by total capacity and by free capacity. Total
// capacities do not change, so queues that grow and shrink cannot send a copy back and
// forth.
func (p plan) spread() (changed bool) {
	holders := slices.DeleteFunc(slices.Clone(p), func(m *member) bool { return len(m.copies) == 0 })
	slices.SortStableFunc(holders, busiestFirst)
	var lightest float64
	for _, m := range p {
		lightest = max(lightest, m.share(1))
	}
	for _, from := range holders {
		share, freeShare := from.share(0), float64(from.free())/float64(len(from.copies))
		if share >= lightest {
			break
		}
		lighter := slices.DeleteFunc(slices.Clone(p), func(m *member) bool { return m.share(1) <= share })
		for _, owner := range from.cheapestToMove() {
			needed := owner.backupsAt(owner.sameGroup(from)) == 1
			to := lighter.roomiest(owner, func(m *member) bool { return !needed || owner.sameGroup(m) == owner.sameGroup(from) })
			if to != nil && to.freeShareWith(owner) >= freeShare {
				owner.move(from, to)
				return true
			}
		}
	}
	return false
}

// holderForGap finds a holder in the owner's group if the owner has no backup there, or
// else one in another group if it has none there.
func (p plan) holderForGap(owner *member) *member {
	if owner.backupsAt(true) == 0 && owner.groupSize > 1 {
		if holder := p.roomiest(owner, owner.sameGroup); holder != nil {
			return holder
		}
	}
	if owner.backupsAt(false) == 0 && owner.Wanted > 1 && owner.groupSize < len(p) {
		return p.roomiest(owner, func(m *member) bool { return !owner.sameGroup(m) })
	}
	return nil
}

// roomiest returns the suitable node with the most free space for each copy, or nil if
// none can take a new copy of the owner.
func (p plan) roomiest(owner *member, suits func(*member) bool) (best *member) {
	for _, m := range p {
		if (best == nil || m.freeShareWith(owner) > best.freeShareWith(owner)) && m.admits(owner) && suits(m) {
			best = m
		}
	}
	return best
}

func busiestFirst(a, b *member) int { return cmp.Compare(a.share(0), b.share(0)) }

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
