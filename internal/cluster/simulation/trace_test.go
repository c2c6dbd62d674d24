package simulation

import (
	"fmt"
	"strings"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// noteState traces what has changed in the log.
func (p *process) noteState(before, state *metadata.State) {
	if p.trace == nil {
		return
	}
	change, _ := before.Diff(state)
	p.note("LOG %03x/%x #%d at %s, tie-breaker %v", state.Cluster.ID&0xfff, state.Cluster.Generation, state.Index, p.name(), state.TieBreaker)
	for _, n := range change.Nodes {
		p.note("    node %s run %03x home %d%s", label(state, n.ID), n.Run&0xfff, n.Home,
			flags("running voter gone served draining", n.Running, n.Voter, n.Gone, n.Served, n.Draining))
	}
	for _, id := range change.DeleteNodes {
		p.note("    node %s is deleted", label(before, id))
	}
	for _, s := range change.Shards {
		p.note("    %s", describe(state, &s))
	}
}

func describe(state *metadata.State, s *metadata.Shard) string {
	var plan, copies []string
	for _, id := range s.Plan {
		plan = append(plan, label(state, id))
	}
	for _, c := range s.Copies {
		copies = append(copies, fmt.Sprintf("%s:%s:%s", label(state, c.Node), c.Name, c.Status))
	}
	return fmt.Sprintf("shard %d %s on %s epoch %d requires %d plan %v copies %v awaits %v%s", s.ID, s.Phase, label(state, s.Node), s.Epoch,
		s.Required, plan, copies, s.Awaits, flags("current compare retired lost", s.Current, s.Compare, s.Retired, s.Lost))
}

func label(state *metadata.State, id metadata.NodeID) string {
	name := "?"
	if n := state.Node(id); n != nil {
		name = n.Name
	}
	return fmt.Sprintf("%s.%02x", name, id&0xff)
}

func flags(names string, values ...bool) (set string) {
	for i, name := range strings.Fields(names) {
		if values[i] {
			set += " " + name
		}
	}
	return set
}

// noteNodes traces where a failed run has left each node.
func (w *world) noteNodes() {
	var shown *metadata.State
	for _, n := range w.nodes {
		saved := &n.disk.saved
		w.note("END %s.%02x in %03x/%x, term %d, commit %d+%d%s", n.name(), saved.ID&0xff, saved.Cluster.ID&0xfff, saved.Cluster.Generation,
			saved.Log.Term, saved.Log.Commit, len(saved.Log.Entries), flags("stopped away", n.process == nil, n.away))
		if p := n.process; p != nil {
			w.note("    leader %02x, waiting: %v; seen %d, holds %v", p.status.Leader&0xff, p.status.Waiting, p.seen, p.reported.Copies)
			if p.leased() {
				shown = p.status.State
			}
		}
	}
	if shown != nil {
		for _, s := range shown.Shards {
			w.note("END %s", describe(shown, &s))
		}
	}
}
