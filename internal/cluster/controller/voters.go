package controller

import (
	"cmp"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// chooseVoters takes one step towards a group of up to five voters that are running, have
// disks, and are spread over the groups. A voter that is down keeps its vote unless another
// node can have it, so that a minority never becomes a majority by itself.
func (p *pass) chooseVoters() {
	if p.admitted {
		return
	}
	if at := slices.IndexFunc(p.Nodes, func(n metadata.Node) bool { return n.Gone && n.ID != p.Leader }); at >= 0 {
		p.Nodes = slices.Delete(p.Nodes, at, at+1)
		return
	}
	durable := slices.ContainsFunc(p.Nodes, func(n metadata.Node) bool { return !n.Volatile })
	var voters, ready []*metadata.Node
	for i := range p.Nodes {
		switch n := &p.Nodes[i]; {
		case n.Voter:
			voters = append(voters, n)
		case p.reportOf(n.ID) != nil && p.Heard[n.ID].CaughtUp && (!n.Volatile || !durable):
			ready = append(ready, n)
		}
	}
	inGroup := func(n *metadata.Node) (count int) {
		for _, voter := range voters {
			if voter.Group == n.Group {
				count++
			}
		}
		return count
	}
	unfit := func(n *metadata.Node) int {
		return slices.Index([]bool{n.Running && (!n.Volatile || !durable), true}, true)
	}
	byNeed := func(a, b *metadata.Node) int {
		return cmp.Or(cmp.Compare(unfit(a), unfit(b)), cmp.Compare(inGroup(a), inGroup(b)))
	}
	var worst *metadata.Node
	if others := slices.DeleteFunc(slices.Clone(voters), func(n *metadata.Node) bool { return n.ID == p.Leader }); len(others) > 0 {
		worst = slices.MaxFunc(others, byNeed)
	}
	if len(ready) > 0 && len(voters) <= metadata.MaxVoters {
		best := slices.MinFunc(ready, byNeed)
		if len(voters) < metadata.MaxVoters || unfit(worst) > 0 || inGroup(best)+1 < inGroup(worst) {
			best.Voter = true
			return
		}
	}
	// One of two nodes that stops hands its vote to the other, which then needs no tie-breaker.
	handsOver := len(p.Nodes) == 2 && worst != nil && !worst.Running && p.Heard[worst.ID].Leaving
	// A drain must leave a majority behind, so it costs the voters that are down their votes.
	outvoted := worst != nil && !worst.Running &&
		slices.ContainsFunc(voters, func(n *metadata.Node) bool { return n.Running && n.Draining && p.NeedsVoteOf(n.ID) })
	if worst != nil && (outvoted || len(voters) > metadata.MaxVoters || worst.Volatile && durable && !p.Node(p.Leader).Volatile || handsOver) {
		worst.Voter = false
	}
}

// hasItsVote reports whether the cluster can count on a node as far as it is going to: it votes,
// unless enough others do, and as one of two it could win a tie.
func (p *pass) hasItsVote(n *metadata.Node) bool {
	voters := p.Voters()
	switch {
	case n.Volatile:
		return true
	case !n.Voter:
		return p.HasAllVoters()
	case len(voters) == 2 && p.shareServer(voters):
		return p.TieBreaker.Server == p.Server
	}
	return true
}

func (p *pass) shareServer(voters []metadata.NodeID) bool {
	return p.Server != "" && p.Heard[voters[0]].Server == p.Server && p.Heard[voters[1]].Server == p.Server
}

// agree records the protocol that all nodes speak, and the Redis server that two voters both use.
// That server is recorded only by an entry that both must have, and so never by one that changes the voters.
func (p *pass) agree(before []metadata.NodeID) {
	p.Protocol = max(p.Protocol, slices.MinFunc(p.Nodes, func(a, b metadata.Node) int { return cmp.Compare(a.Protocol, b.Protocol) }).Protocol)
	voters := p.Voters()
	switch {
	case len(voters) != 2 || !slices.Equal(voters, before):
		p.TieBreaker = metadata.TieBreaker{}
	case p.Server != p.TieBreaker.Server && p.shareServer(voters):
		p.TieBreaker = metadata.TieBreaker{Server: p.Server, Round: p.index}
	}
}
