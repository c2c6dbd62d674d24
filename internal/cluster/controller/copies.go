package controller

import (
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/topology"
)

// registerCopies lists the copies that a node has made, and forgets those that it has deleted.
func (p *pass) registerCopies(n *metadata.Node, report *metadata.Report) {
	for _, held := range report.Copies {
		id := metadata.CopyID{Node: n.ID, Name: held.Name}
		if s := p.Shard(held.Shard); s != nil && s.Copy(id) == nil {
			s.Copies = append(s.Copies, metadata.Copy{CopyID: id, Status: metadata.Stale})
		}
	}
	missing := func(s *metadata.Shard, c metadata.Copy) bool {
		if c.Node != n.ID || report.Seen == 0 {
			return false
		}
		_, held := report.Held(s.ID, c.Name)
		return !held
	}
	// Only a folder that has gone back lacks a complete copy. A live shard replaces that by itself.
	lost := func(s *metadata.Shard, c metadata.Copy) bool { return s.Phase == metadata.Down && missing(s, c) }
	anyLost := false
	for _, id := range p.placed[n.ID] {
		s := p.Shard(id)
		s.Copies = slices.DeleteFunc(s.Copies, func(c metadata.Copy) bool { return missing(s, c) && !c.Complete() })
		anyLost = anyLost || slices.ContainsFunc(s.Copies, func(c metadata.Copy) bool { return lost(s, c) })
	}
	if anyLost {
		p.dropCopies(lost)
	}
}

// setInSync takes a shard's new list of in-sync replicas, once each is a copy that the log
// knows and that its node is not about to delete. Those that leave the list stay eligible
// until the shard acknowledges without them.
func (p *pass) setInSync(s *metadata.Shard, report metadata.ShardReport) {
	for _, listed := range report.InSync {
		if c := s.Copy(listed.CopyID); c == nil || c.Status == metadata.Surplus {
			return
		}
	}
	var copies []metadata.Copy
	for _, listed := range report.InSync {
		copies = append(copies, metadata.Copy{CopyID: listed.CopyID, Status: metadata.InSync, Run: listed.Run})
	}
	for _, c := range s.Copies {
		if slices.ContainsFunc(report.InSync, func(listed metadata.Copy) bool { return listed.CopyID == c.CopyID }) {
			continue
		}
		if c.Status == metadata.InSync && c.Node != s.Node {
			c.Status = metadata.Eligible
		}
		copies = append(copies, c)
	}
	s.Copies, s.Version = copies, report.Version
}

// require sets how many copies a live shard needs. If it has them it may acknowledge, and the
// copies that are not in sync fall behind.
func (p *pass) require(s *metadata.Shard) {
	if !s.Live() {
		return
	}
	if s.Required = p.RequiredOn(s, s.Node); s.Short() {
		return
	}
	for i := range s.Copies {
		if c := &s.Copies[i]; c.Status == metadata.Eligible {
			c.Status = metadata.Stale
		}
	}
}

// plan chooses the nodes that are to hold each live shard's backups.
func (p *pass) plan() {
	var nodes []topology.Node
	hosts := map[uint32]metadata.NodeID{}
	p.eachShard(func(s *metadata.Shard) {
		if s.Live() {
			nodes = append(nodes, p.describe(s))
			hosts[s.ID] = s.Node
		}
	})
	choice := topology.Choose(nodes)
	p.eachShard(func(s *metadata.Shard) {
		s.Plan = nil
		for _, home := range choice[s.ID] {
			if hosts[home] != s.Node {
				s.Plan = append(s.Plan, hosts[home])
			}
		}
	})
	// A promoted shard may have moved sessions into its host's own shard. While that one has no
	// backup, the promoted shard's old copies may be their only other place, and are left as they are.
	p.eachShard(func(s *metadata.Shard) {
		if home := p.HomeOf(s.Node); s.Live() && s.Promoted() && home != nil && len(home.Plan) > 0 && len(home.InSyncBackups()) == 0 {
			s.Plan = slices.DeleteFunc(s.Plan, func(id metadata.NodeID) bool {
				return !slices.ContainsFunc(s.Copies, func(c metadata.Copy) bool { return c.Node == id && c.Complete() })
			})
		}
	})
}

// describe puts a shard in the topology's terms, in which a node goes by its own shard.
func (p *pass) describe(s *metadata.Shard) topology.Node {
	n := p.Node(s.Node)
	node := topology.Node{Shard: s.ID, Group: n.Group, Wanted: s.Backups}
	if owner := p.reportOf(n.ID); owner != nil {
		report, _ := owner.Of(s)
		node.Bytes = report.Bytes
	}
	if s.Promoted() {
		// It ends soon, so it makes no more copies than it needs beyond those that it has.
		node.Host, node.Wanted = n.Home, max(s.Backups-1, s.MinCopies-1, 1)
	} else if !n.Draining && !n.Full {
		node.Capacity = n.Capacity
	}
	present := slices.Clone(s.Plan)
	for _, c := range s.Copies {
		if c.Complete() {
			present = append(present, c.Node)
		}
	}
	for _, id := range present {
		if home := p.HomeOf(id); home != nil && id != n.ID {
			node.Backups = append(node.Backups, home.ID)
		}
	}
	return node
}

// releaseCopies lets stale copies be deleted, once what they hold is in as many other places
// as it should be. For a shard that has been removed, that may be any shard.
func (p *pass) releaseCopies(s *metadata.Shard) {
	if !slices.ContainsFunc(s.Copies, func(c metadata.Copy) bool { return c.Status == metadata.Stale }) {
		return
	}
	safe := p.covered(s)
	if s.Phase == metadata.Removed {
		safe = !p.anyShard(func(other *metadata.Shard) bool { return other.Phase != metadata.Removed && !p.covered(other) })
	}
	for i := range s.Copies {
		c := &s.Copies[i]
		replaced := s.Live() && slices.ContainsFunc(s.InSyncBackups(), func(id metadata.CopyID) bool { return id.Node == c.Node })
		// A node whose own shard is not live yet is in no plan, and may be in the next.
		if c.Status == metadata.Stale && (replaced || safe && p.HomeOf(c.Node) != nil) {
			c.Status = metadata.Surplus
		}
	}
}

// covered reports whether a shard has all the copies that it should. It does not if it has no
// backup only because the nodes that could hold one are full, or have yet to start their shards.
func (p *pass) covered(s *metadata.Shard) bool {
	couldHold := func(n metadata.Node) bool { return n.ID != s.Node && n.Running && n.HoldsData() && n.Capacity > 0 }
	alone := s.Backups > 0 && len(s.InSyncBackups()) == 0 && slices.ContainsFunc(p.Nodes, couldHold)
	return s.Phase == metadata.Up && !s.Short() && len(s.Unbacked()) == 0 && !alone
}
