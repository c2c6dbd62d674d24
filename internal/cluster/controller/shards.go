package controller

import (
	"cmp"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// maxRemoved bounds the removed shards that are remembered.
const maxRemoved = 512

// followOwner does what a live shard asks for, but for coming up.
func (p *pass) followOwner(s *metadata.Shard) {
	owner := p.reportOf(s.Node)
	if !s.Live() || owner == nil {
		return
	}
	report, _ := owner.Of(s)
	switch {
	case report.Phase == metadata.Removed:
		p.end(s)
		namesake := p.Named(s.Name)
		s.Retired = namesake != nil && (namesake.Home == s.ID || !namesake.Running)
	case report.Phase == metadata.Down:
		p.setPhase(s, metadata.Down)
	case report.Version > s.Version:
		p.setInSync(s, report)
	}
}

// end removes a shard. Its copies stay until releaseCopies lets them go.
func (p *pass) end(s *metadata.Shard) {
	p.setPhase(s, metadata.Removed)
	s.Current, s.Compare, s.Awaits = false, false, nil
	for i := range s.Copies {
		if c := &s.Copies[i]; c.Complete() {
			c.Status = metadata.Stale
		}
	}
}

// start gives a shard that is down to the node with its furthest copy. That one can bring the
// others up to date without a snapshot.
func (p *pass) start(s *metadata.Shard) {
	if s.Phase != metadata.Down || len(p.Awaited(s)) > 0 {
		return
	}
	if len(s.Candidates()) == 0 {
		if s.Volatile || p.allHaveSeen(s.Changed) {
			p.end(s)
			s.Lost, s.Unseen = true, s.Node == 0 && !s.Volatile
		}
		return
	}
	best, progress, found := p.furthest(s)
	if !found {
		return
	}
	n := p.Node(best.Node)
	switch {
	case atHome(s, n, best):
		s.Name, s.Group, s.Address, s.Backups, s.MinCopies = n.Name, n.Group, n.Address, n.Backups, n.MinCopies
	case p.HasRoomOn(s, n.ID):
		s.Epoch, s.Host = s.Epoch+1, metadata.Host{Shard: n.Home, Name: n.Name, Group: n.Group}
	default:
		return
	}
	for i := range s.Copies {
		switch c := &s.Copies[i]; {
		case c.CopyID == best.CopyID:
			c.Status, c.Run = metadata.InSync, n.Run
		case c.Complete() && s.Compare:
			c.Status = metadata.Stale
		case c.Complete():
			c.Status = metadata.Eligible
		}
	}
	p.setPhase(s, metadata.Joining)
	s.Incarnation = max(s.Incarnation+1, progress.Incarnation+1, uint64(p.Micros))
	s.Node, s.Source, s.Version, s.Compare = n.ID, best.Name, 0, false
}

// atHome reports whether a copy is the store that its node has open as its own.
func atHome(s *metadata.Shard, n *metadata.Node, c metadata.Copy) bool {
	return !s.Promoted() && n.Home == s.ID && c.Name == metadata.OwnCopy
}

// furthest compares the candidates, once each of their nodes that is running has fenced the
// last incarnation and said how far it is.
func (p *pass) furthest(s *metadata.Shard) (best metadata.Copy, progress metadata.Progress, found bool) {
	if s.Compare && !p.allHaveSeen(s.Changed) {
		return best, progress, false
	}
	missing, broken := false, false
	for _, c := range s.Candidates() {
		n, report := p.Node(c.Node), p.reportOf(c.Node)
		if !n.Running {
			continue
		}
		if !p.hasSeen(n.ID, s.Changed) {
			return best, progress, false
		}
		held, _ := report.Held(s.ID, c.Name)
		if !p.holds(s, c) {
			missing, broken = true, broken || held.Broken
			continue
		}
		if s.Promoted() && n.Home == s.ID && c.Name == metadata.OwnCopy { // Its node is about to make it a replica.
			return best, progress, false
		}
		if order := held.Progress.Compare(progress); !found || order > 0 || order == 0 && atHome(s, n, c) {
			best, progress, found = c, held.Progress, true
		}
	}
	// A copy that will not open vouches for nothing, so the others must do without it. One
	// from a folder that has gone back cannot, and waits for it to open.
	if missing && found && !s.Compare {
		rest := *s
		rest.Copies = slices.DeleteFunc(s.Candidates(), func(c metadata.Copy) bool { return p.Runs(c.Node) && !p.holds(s, c) })
		found = len(p.Awaited(&rest)) == 0 && (!broken || slices.ContainsFunc(rest.Copies, metadata.Copy.Sound))
	}
	return best, progress, found
}

func (p *pass) holds(s *metadata.Shard, c metadata.Copy) bool {
	report := p.reportOf(c.Node)
	if report == nil {
		return false
	}
	held, found := report.Held(s.ID, c.Name)
	return found && !held.Broken
}

// hasSeen reports whether a node has acted on an entry, and is ready to run a shard.
func (p *pass) hasSeen(id metadata.NodeID, index uint64) bool {
	report := p.reportOf(id)
	return report != nil && !report.Stopping && report.Seen >= max(index, 1)
}

func (p *pass) allHaveSeen(index uint64) bool {
	return !slices.ContainsFunc(p.Nodes, func(n metadata.Node) bool { return n.Running && !n.VoteOnly && !p.hasSeen(n.ID, index) })
}

// bringUp lets a shard serve when it asks to. A node's own shard must also have the backups
// that are planned for it, and the node its vote and the copies that are planned on it. So
// when a node is ready, another may be stopped.
func (p *pass) bringUp(s *metadata.Shard) {
	owner := p.reportOf(s.Node)
	if s.Phase != metadata.Joining || owner == nil {
		return
	}
	if report, _ := owner.Of(s); report.Phase != metadata.Up {
		return
	}
	if !s.Promoted() {
		if p.ShortOfNodes() || !p.hasItsVote(p.Node(s.Node)) || len(s.Unbacked()) > 0 || p.lacksCopies(s.Node) {
			return
		}
		p.Node(s.Node).Served, p.Expect = true, 0
	}
	p.setPhase(s, metadata.Up)
	s.Served, s.Current = true, true
}

// lacksCopies reports whether a copy that is planned on a node is not in sync.
func (p *pass) lacksCopies(id metadata.NodeID) bool {
	if p.unbacked == nil {
		p.unbacked = map[metadata.NodeID]bool{}
		p.eachShard(func(s *metadata.Shard) {
			for _, host := range s.Unbacked() {
				p.unbacked[host] = true
			}
		})
	}
	return p.unbacked[id]
}

// tidy takes Current from the shards that are missing changes, and forgets the oldest of the removed.
func (p *pass) tidy() {
	serving := p.anyShard(func(s *metadata.Shard) bool { return s.Phase == metadata.Up })
	var removed []metadata.Shard
	p.eachShard(func(s *metadata.Shard) {
		if serving && s.Phase != metadata.Up {
			s.Current = false
		}
		if s.Phase == metadata.Removed && len(s.Copies) == 0 {
			removed = append(removed, *s)
		}
	})
	if len(removed) > maxRemoved {
		oldest := slices.MinFunc(removed, func(a, b metadata.Shard) int { return cmp.Compare(a.Changed, b.Changed) })
		p.Shards = slices.DeleteFunc(p.Shards, func(s metadata.Shard) bool { return s.ID == oldest.ID })
	}
}
