package controller

import (
	"cmp"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// importShards takes in what a node knows of the shards of a younger cluster, or of one in
// Redis format 1. Each node may know a different part of their history, so the later record
// wins, and none of them starts until all the nodes that they name have come.
func (p *pass) importShards(report *metadata.Report) {
	established := p.anyShard(func(s *metadata.Shard) bool { return s.Current && !s.Compare })
	for _, in := range report.Imports {
		known := p.Shard(in.ID)
		if known != nil && !supersedes(report, &in, known) {
			continue
		}
		s := metadata.Shard{
			ID: in.ID, Name: in.Name, Group: in.Group, Address: in.Address, Incarnation: in.Incarnation, Epoch: in.Epoch, Host: in.Host,
			Backups: in.Backups, MinCopies: in.MinCopies, Served: true, Current: !established, Compare: true, Awaits: slices.Clone(in.Awaits),
		}
		if known != nil {
			for _, c := range known.Copies {
				s.Copies = append(s.Copies, metadata.Copy{CopyID: c.CopyID, Status: metadata.Stale})
			}
		}
		if p.setPhase(&s, metadata.Down); in.Phase == metadata.Removed {
			p.end(&s)
			s.Lost = in.Lost
		}
		s.Awaits = slices.DeleteFunc(s.Awaits, func(name string) bool { return p.Named(name) != nil && p.Named(name).Running })
		p.PutShard(s)
	}
}

// supersedes reports whether an imported record is later than that of a shard which has yet to start here.
func supersedes(report *metadata.Report, in, known *metadata.Shard) bool {
	later := cmp.Or(cmp.Compare(in.Epoch, known.Epoch), cmp.Compare(in.Incarnation, known.Incarnation)) > 0
	switch {
	case known.Unseen:
		return in.Phase != metadata.Removed && slices.ContainsFunc(report.Copies, func(c metadata.HeldCopy) bool { return c.Shard == in.ID })
	case known.Compare:
		return later || known.Node == 0 && in.Phase == metadata.Removed
	}
	return later && known.Incarnation == 0 // Its node was admitted here, and went to another cluster without learning of that.
}

// Exports describes a state's shards for the cluster that its nodes are about to join.
func Exports(state *metadata.State) (shards []metadata.Shard) {
	for _, s := range state.Clone().Shards {
		for _, c := range s.Candidates() {
			s.Awaits = append(s.Awaits, state.Node(c.Node).Name)
		}
		if s.Copies, s.Plan = nil, nil; !s.Volatile {
			shards = append(shards, s)
		}
	}
	return shards
}
