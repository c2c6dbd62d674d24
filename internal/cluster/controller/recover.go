package controller

import (
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// maxGivenUp bounds the nodes that are remembered as given up.
const maxGivenUp = 2 * metadata.MaxNodes

// Recover returns the state in which only the survivors are left, by id and name. Their log
// may be behind their data, so every run ends, and each shard starts from the furthest copy
// that any of them has.
func Recover(state *metadata.State, survivors map[metadata.NodeID]string) *metadata.State {
	p := &pass{State: state.Clone(), index: state.Index + 1}
	p.Expect = 0
	p.eachShard(func(s *metadata.Shard) {
		if s.Live() {
			p.setPhase(s, metadata.Down)
		}
	})
	// If most voters survive, they have failed to elect a leader because a folder has gone back.
	absent := slices.DeleteFunc(p.Voters(), func(id metadata.NodeID) bool { return survivors[id] != "" })
	if 2*len(absent) < len(p.Voters()) {
		p.eachShard(p.revive)
	}
	for i := range p.Nodes {
		n := &p.Nodes[i]
		if _, survives := survivors[n.ID]; !survives {
			p.giveUp(n)
			p.GivenUp = append(p.GivenUp, n.ID)
		}
		n.Running, n.Draining = false, false
	}
	p.GivenUp = p.GivenUp[max(len(p.GivenUp)-maxGivenUp, 0):]
	p.Nodes = slices.DeleteFunc(p.Nodes, func(n metadata.Node) bool { return n.Gone })

	var names []string
	for _, name := range survivors {
		names = append(names, name)
	}
	slices.Sort(names)
	p.eachShard(func(s *metadata.Shard) {
		if s.Phase == metadata.Down {
			s.Compare, s.Awaits = true, slices.Clone(names)
		}
	})
	return p.State
}
