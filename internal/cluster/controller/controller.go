// Package controller makes the leader's decisions: who is a member, who votes, where each
// shard runs, and which of its copies count. It is a function from the present state and the
// nodes' reports to the next state, and has no I/O, clock or memory of its own.
//
// The leader proposes one change at a time, and only when it has applied its whole log. So a
// change always takes effect on the very state from which it was decided.
package controller

import (
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// An Input is what the leader knows besides the state.
type Input struct {
	Leader metadata.NodeID
	// Heard has the latest report of each node that has sent one within its lease.
	Heard map[metadata.NodeID]Heard
	// Expired are the nodes whose leases have certainly ended.
	Expired map[metadata.NodeID]bool
	// Micros is the time, by which incarnations stay apart even in clusters that have split.
	Micros int64
	// Server is the identity of the leader's Redis, or empty if that will not tell.
	Server string
}

// Heard is a report, and the run that has sent it.
type Heard struct {
	metadata.Report
	Run, Basis uint64
	// Server is the identity of that node's Redis.
	Server string
	// CaughtUp says that the node has the leader's whole log.
	CaughtUp bool
}

// A pass is one round of decisions.
type pass struct {
	Input
	// State is the next one, which the pass changes. index is that of its entry.
	*metadata.State
	index uint64
	// admitted is set once the pass has added a node to the Raft group, which it may change only once.
	admitted bool
	// placed has the shards with a copy on each node, and awaited the names in any shard's Awaits.
	// Both are made before the reports are taken, so that taking one does not visit every shard.
	placed  map[metadata.NodeID][]uint32
	awaited map[string]bool
	// unbacked has the nodes that are planned for a copy which is not in sync; nil until it is needed.
	unbacked map[metadata.NodeID]bool
}

// Decide returns the state that should follow. It differs in the Raft group by one node at most.
func Decide(state *metadata.State, in Input) *metadata.State {
	p := &pass{Input: in, State: state.Clone(), index: state.Index + 1}
	if p.endRuns() {
		for _, id := range slices.Sorted(maps.Keys(p.Heard)) {
			p.admit(id)
		}
	}
	p.indexShards()
	for i := range p.Nodes {
		if report := p.reportOf(p.Nodes[i].ID); report != nil {
			p.takeReport(&p.Nodes[i], report)
		}
	}
	p.eachShard(p.followOwner)
	p.eachShard(p.start)
	p.plan()
	p.eachShard(p.bringUp)
	p.eachShard(p.require)
	p.eachShard(p.releaseCopies)
	p.tidy()
	p.chooseVoters()
	p.agree(state.Voters())
	return p.State
}

// reportOf returns the report of a node's present run, or nil.
func (p *pass) reportOf(id metadata.NodeID) *metadata.Report {
	heard, found := p.Heard[id]
	if n := p.Node(id); !found || n == nil || !n.Running || n.Run != heard.Run {
		return nil
	}
	return &heard.Report
}

func (p *pass) eachShard(do func(*metadata.Shard)) {
	for i := range p.Shards {
		do(&p.Shards[i])
	}
}

func (p *pass) indexShards() {
	p.placed, p.awaited = make(map[metadata.NodeID][]uint32, len(p.Nodes)), map[string]bool{}
	p.eachShard(func(s *metadata.Shard) {
		for _, c := range s.Copies {
			p.placed[c.Node] = append(p.placed[c.Node], s.ID)
		}
		for _, name := range s.Awaits {
			p.awaited[name] = true
		}
	})
}

func (p *pass) anyShard(holds func(*metadata.Shard) bool) bool {
	for i := range p.Shards {
		if holds(&p.Shards[i]) {
			return true
		}
	}
	return false
}

func (p *pass) setPhase(shard *metadata.Shard, phase metadata.Phase) {
	if shard.Phase, shard.Changed = phase, p.index; !shard.Live() {
		shard.Plan = nil
	}
}

// takeReport records what a running node says of itself, and does what it asks.
func (p *pass) takeReport(n *metadata.Node, report *metadata.Report) {
	n.Settings = report.Settings
	if len(report.Imports) > 0 {
		p.importShards(report)
		p.indexShards()
	}
	p.registerHome(n, report)
	p.registerCopies(n, report)
	for _, id := range p.placed[n.ID] {
		for i, s := 0, p.Shard(id); i < len(s.Copies); i++ {
			if c := &s.Copies[i]; c.Node == n.ID && c.Run != 0 && c.Run == report.Witnessed {
				c.Run = n.Run
			}
		}
	}
	if p.awaited[n.Name] {
		p.stopAwaiting(n.Name)
	}
	for _, name := range report.Remove {
		p.remove(name)
	}
}

func (p *pass) stopAwaiting(name string) {
	p.eachShard(func(s *metadata.Shard) {
		s.Awaits = slices.DeleteFunc(s.Awaits, func(awaited string) bool { return awaited == name })
	})
}
