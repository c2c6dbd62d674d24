package cluster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A View is the cluster as one node last saw it.
type View struct {
	// Self has Incarnation 0 until the control log has started the shard here.
	Self Member
	// Members are the other shards, removed ones too, by name, and VoteOnly the nodes that have
	// none. Do not change them.
	Members, VoteOnly []Member
	// Log is the state from which they are taken. It is never nil.
	Log *metadata.State
	// Coordinator names the leader of the control log, if one is known.
	Coordinator string
	// Senior names the member that has been up the longest. A draining member is chosen only
	// if there is no other, and a promoted replica never is.
	Senior string
	// Representatives names one member for each group, chosen by the same rule. If none of a
	// group is up, it names one that is joining.
	Representatives map[string]string
	// KnowsAll is [metadata.State.KnowsAll] for this shard.
	KnowsAll bool

	// LeaseEnds comes before anybody can declare the node down.
	LeaseEnds time.Time
	// Problem is why Redis does not work for this node, or nil.
	Problem error
	// GroupProblem is the same for the group's Redis. The node keeps working without that.
	GroupProblem error
	// Waiting says what else keeps the shard from being up under a lease, as far as the log tells.
	Waiting error
	// Absent names the nodes that have stopped, while there is no majority to declare them down.
	Absent []string
	// Expelled is set for good once this incarnation is over, or can never begin.
	Expelled error
	// Outdated is closed when there is a newer View.
	Outdated <-chan struct{}
}

// Member finds a shard, which may be this node's.
func (v *View) Member(shard uint32) (found Member, ok bool) {
	if shard == v.Self.Shard {
		return v.Self, true
	}
	at := slices.IndexFunc(v.Members, func(m Member) bool { return m.Shard == shard })
	if at < 0 {
		return found, false
	}
	return v.Members[at], true
}

// IsSenior reports whether this node is the Senior. The name alone does not tell, since a
// promoted replica keeps the name of a node that may have restarted.
func (v *View) IsSenior() bool { return v.Senior == v.Self.Name && !v.Self.Promoted() }

// refresh brings the View up to date with Redis's health.
func (n *Node) refresh() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.publish()
}

// publish replaces the View, after it has brought the streams in line with it. It needs the mutex.
func (n *Node) publish() {
	status := n.status
	view := &View{
		Self: n.self, Log: cmp.Or(status.State, &metadata.State{}), Expelled: n.expelled,
		Problem: cmp.Or(status.Problem, n.health.problem()), Waiting: status.Waiting,
	}
	if status.Leader == 0 && errors.Is(status.Waiting, ErrBlocked) {
		view.Absent = status.Absent
	}
	since := n.describeMembers(view)
	rank := view.elect(since)
	if n.monitor != nil {
		view.GroupProblem = n.monitor.health.problem()
	}
	if n.ctx.Err() == nil {
		view.LeaseEnds = status.LeaseEnds
	}
	if before := n.view.Load(); before != nil {
		n.discardInboxes(before.Log, view.Log)
	}
	if n.self.Incarnation != 0 && n.ctx.Err() == nil {
		n.mux.follow(view.Members)
		n.mux.setRoutes(planRoutes(view, n.monitor.announced()))
	}
	outdated := n.outdated
	n.outdated = make(chan struct{})
	view.Outdated = n.outdated
	if n.view.Store(view); outdated != nil {
		close(outdated)
	}
	n.relay.setRank(rank)
}

// describeMembers fills in what the log says, and returns when each shard last changed its state.
func (n *Node) describeMembers(view *View) (since map[uint32]uint64) {
	log := view.Log
	since = make(map[uint32]uint64, len(log.Shards))
	for i := range log.Shards {
		s := &log.Shards[i]
		if since[s.ID] = s.Changed; s.ID != n.self.Shard {
			view.Members = append(view.Members, memberOf(n.status, s))
		} else if view.Waiting == nil {
			view.Waiting = explainWait(n.status, s)
		}
	}
	slices.SortFunc(view.Members, func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Incarnation, b.Incarnation), cmp.Compare(a.Shard, b.Shard))
	})
	if s := log.Shard(n.self.Shard); s != nil && s.Incarnation == n.self.Incarnation && n.self.Live() {
		view.KnowsAll = log.KnowsAll(s)
	}
	for i := range log.Nodes {
		node := &log.Nodes[i]
		if node.ID == n.status.Leader {
			view.Coordinator = node.Name
		}
		if node.VoteOnly && !node.Gone {
			view.VoteOnly = append(view.VoteOnly, voterOf(node))
		}
	}
	return since
}

// discardInboxes has those deleted whose incarnations are over. It includes this shard's earlier
// one, and those that were down already, since after a stop of the whole cluster nobody saw them end.
func (n *Node) discardInboxes(before, now *metadata.State) {
	for i := range before.Shards {
		old := &before.Shards[i]
		s := now.Shard(old.ID)
		if s != nil && old.Incarnation != 0 && (s.Incarnation != old.Incarnation || !s.Live() && s.Phase != old.Phase) {
			n.cleaner.discard(backplane.Run{Shard: old.ID, Incarnation: old.Incarnation})
		}
	}
}
