package controller

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// endRuns ends the runs that have expired, are leaving or have been followed by another, and
// reports false if that must wait.
//
// It waits while it cannot tell whether any shard is still up. After an outage of the whole
// cluster all runs then end in one step, and each shard that was up stays Current.
func (p *pass) endRuns() bool {
	var ended []metadata.NodeID
	for _, n := range p.Nodes {
		heard, found := p.Heard[n.ID]
		if n.Running && (p.Expired[n.ID] || found && (heard.Basis > n.Basis || heard.Run == n.Run && heard.Leaving)) {
			ended = append(ended, n.ID)
		}
	}
	staysUp := func(s *metadata.Shard) bool { return s.Phase == metadata.Up && !slices.Contains(ended, s.Node) }
	if len(ended) > 0 && p.anyShard(staysUp) && !p.anyShard(func(s *metadata.Shard) bool { return staysUp(s) && p.reportOf(s.Node) != nil }) {
		return false
	}
	for _, id := range ended {
		p.endRun(p.Node(id))
	}
	return true
}

func (p *pass) endRun(n *metadata.Node) {
	if report := p.reportOf(n.ID); report != nil {
		n.Settings = report.Settings
	}
	p.eachShard(func(s *metadata.Shard) {
		if s.Live() && s.Node == n.ID {
			if p.followOwner(s); s.Live() {
				p.setPhase(s, metadata.Down)
			}
		}
	})
	n.Running = false
	if home := p.Shard(n.Home); n.Volatile || n.Draining && home != nil && home.Retired && !home.Promoted() && !p.ReliesOn(n.ID) {
		p.giveUp(n)
	}
	n.Draining = false // A restart cancels a drain.
}

// Refusal says why a node may not join, or returns nil.
func Refusal(state *metadata.State, id metadata.NodeID, report *metadata.Report) error {
	name := report.Settings.Name
	imported := func(home *metadata.Shard) bool {
		return slices.ContainsFunc(report.Imports, func(in metadata.Shard) bool { return in.ID == home.ID && supersedes(report, &in, home) })
	}
	if home := state.Shard(report.Home); home == nil && report.Returning || home != nil && home.Lost && !imported(home) {
		return errors.New("this data folder was removed from the cluster; move it away, and start with an empty one")
	}
	if report.Settings.Protocol < state.Protocol {
		return fmt.Errorf("the cluster speaks protocol %d, and this version of HeirMQ only up to %d", state.Protocol, report.Settings.Protocol)
	}
	namesake := state.Named(name)
	if namesake == nil && state.Node(id) == nil && len(state.Nodes) >= metadata.MaxNodes {
		return fmt.Errorf("it has %d members, which is the limit; remove those that are down for good", metadata.MaxNodes)
	}
	if namesake == nil || namesake.ID == id || namesake.Running {
		return nil
	}
	for _, s := range state.Shards {
		survives := slices.ContainsFunc(s.Candidates(), func(c metadata.Copy) bool {
			_, brought := report.Held(s.ID, c.Name)
			return c.Node != namesake.ID || brought
		})
		if s.Phase == metadata.Down && s.Served && len(s.Candidates()) > 0 && !survives {
			return fmt.Errorf("node name %[1]s belongs to another data folder, which may hold messages; start on that folder, "+
				"take another name, or give it up with \"heirmq cluster remove %[1]s\" on a running node", name)
		}
	}
	return nil
}

// admit begins a node's new run.
func (p *pass) admit(id metadata.NodeID) {
	heard, known := p.Heard[id], p.Node(id)
	if heard.Leaving || known != nil && (known.Gone && id != p.Leader || heard.Basis <= known.Basis) || known == nil && p.admitted {
		return
	}
	namesake := p.Named(heard.Settings.Name)
	if namesake != nil && namesake.Running || Refusal(p.State, id, &heard.Report) != nil {
		return
	}
	node := metadata.Node{ID: id}
	if known != nil {
		node = *known
		node.Gone = false // A leader cannot take itself out of the Raft group, and may have nobody to hand over to.
		p.eachCopyOn(id, func(_ *metadata.Shard, c *metadata.Copy) {
			if c.Run == known.Run && heard.Stopped == known.Run {
				c.Run = heard.Run
			}
		})
	} else {
		p.admitted = true
	}
	if namesake != nil && namesake.ID != id {
		// What the new member brings of the old one's copies still counts, if only in a comparison.
		p.eachCopyOn(namesake.ID, func(s *metadata.Shard, c *metadata.Copy) {
			if _, brought := heard.Held(s.ID, c.Name); brought && s.Copy(metadata.CopyID{Node: id, Name: c.Name}) == nil {
				c.Node, c.Run = id, 0
			}
		})
		node.Served = namesake.Served
		p.giveUp(namesake)
	}
	node.Run, node.Basis, node.Running, node.Settings = heard.Run, heard.Basis, true, heard.Settings
	p.PutNode(node)
	p.unlist(node.Name)
}

func (p *pass) eachCopyOn(id metadata.NodeID, do func(*metadata.Shard, *metadata.Copy)) {
	p.eachShard(func(s *metadata.Shard) {
		for i := range s.Copies {
			if s.Copies[i].Node == id {
				do(s, &s.Copies[i])
			}
		}
	})
}

// remove gives up the node of a name for an operator, unless it is running.
func (p *pass) remove(name string) {
	if n := p.Named(name); n != nil && n.Running {
		return
	} else if n != nil {
		p.giveUp(n)
	}
	p.stopAwaiting(name)
	p.unlist(name)
}

// unlist stops showing the retired shards of a name.
func (p *pass) unlist(name string) {
	p.eachShard(func(s *metadata.Shard) { s.Retired = s.Retired && s.Name != name })
}

// giveUp takes a node that is not running out of the cluster, with its copies.
func (p *pass) giveUp(n *metadata.Node) {
	n.Gone = true
	p.dropCopies(func(_ *metadata.Shard, c metadata.Copy) bool { return c.Node == n.ID })
}

// dropCopies forgets copies that are gone. A shard that is left without a complete one, or only
// with one from a folder that has gone back, goes on from the best of all that it has.
func (p *pass) dropCopies(gone func(*metadata.Shard, metadata.Copy) bool) {
	damaged := false
	p.eachShard(func(s *metadata.Shard) {
		s.Copies = slices.DeleteFunc(s.Copies, func(c metadata.Copy) bool { return gone(s, c) })
		if s.Phase == metadata.Down && !slices.ContainsFunc(s.Copies, metadata.Copy.Sound) {
			s.Compare, damaged = true, damaged || s.Node != 0 && s.Served && !s.Volatile
		}
	})
	if damaged {
		p.eachShard(p.revive)
	}
}

// revive makes a retired shard start again from the copies that have been kept of it, since
// it may have moved its sessions into one that has now lost them.
func (p *pass) revive(s *metadata.Shard) {
	if s.Phase == metadata.Removed && !s.Lost && slices.ContainsFunc(s.Copies, func(c metadata.Copy) bool { return c.Status == metadata.Stale }) {
		p.setPhase(s, metadata.Down)
		s.Retired, s.Compare, s.Epoch = false, true, max(s.Epoch, 1)
	}
}

// registerHome records the shard in a node's own folder.
func (p *pass) registerHome(n *metadata.Node, report *metadata.Report) {
	if n.Home = report.Home; n.Home == 0 || p.Shard(n.Home) != nil || report.Returning {
		return
	}
	own := metadata.Copy{CopyID: metadata.CopyID{Node: n.ID, Name: metadata.OwnCopy}, Status: metadata.InSync, Run: n.Run}
	p.PutShard(metadata.Shard{ID: n.Home, Name: n.Name, Group: n.Group, Phase: metadata.Down, Volatile: n.Volatile, Copies: []metadata.Copy{own}})
}
