package metadata

import (
	"slices"
	"time"
)

const (
	// MaxNodes bounds the members of a cluster.
	MaxNodes = 256
	// MaxVoters is how many of them vote.
	MaxVoters = 5
)

// A NodeID names a member of the Raft group. It is random, and kept in the node's folder. A
// node that has forgotten its votes takes a new one.
type NodeID uint64

// A Node is one member: a data folder, and the process that runs on it.
type Node struct {
	ID NodeID `json:"id"`
	// Run is random for each start. Basis is how often the folder's control file had been
	// written by then, which orders the runs.
	Run   uint64 `json:"run"`
	Basis uint64 `json:"basis"`
	// Running is cleared when the run ends or is declared down. That run never gets a lease again.
	Running bool `json:"running,omitempty"`
	Voter   bool `json:"voter,omitempty"`
	// Gone is set from a node's removal until it has been taken out of the Raft group.
	Gone bool `json:"gone,omitempty"`
	// Served is set once a node of this name has been up.
	Served bool `json:"served,omitempty"`
	// Home is the shard in the node's own folder, or 0.
	Home uint32 `json:"home,omitempty"`
	Settings
}

// Settings are what a node says about itself.
type Settings struct {
	Name    string        `json:"name"`
	Group   string        `json:"group,omitempty"`
	Address string        `json:"address,omitempty"`
	Lease   time.Duration `json:"lease"`
	// Protocol is the highest version that it speaks.
	Protocol int `json:"protocol"`
	// A Volatile node has no folder. It cannot come back, so it is removed once it is down.
	Volatile bool `json:"volatile,omitempty"`
	// A VoteOnly node has no shard and holds no copies.
	VoteOnly bool `json:"vote_only,omitempty"`
	// Backups is how many copies its shard wants on other nodes; 0 in local mode.
	Backups int `json:"backups,omitempty"`
	// MinCopies is the operator's setting, or 0.
	MinCopies int `json:"min_copies,omitempty"`
	// Capacity is the space that it offers for copies, unless its disk is Full.
	Capacity int64 `json:"capacity,omitempty"`
	Full     bool  `json:"full,omitempty"`
	Draining bool  `json:"draining,omitempty"`
	// GroupRedis is the identity of the Redis that it uses for its group, if any.
	GroupRedis string `json:"group_redis,omitempty"`
}

// HoldsData reports whether the node stores sessions on a disk, and is going to stay.
func (n *Node) HoldsData() bool { return !n.Gone && !n.Volatile && !n.VoteOnly && !n.Draining }

// Voters lists the nodes that vote.
func (s *State) Voters() (voters []NodeID) {
	for i := range s.Nodes {
		if n := &s.Nodes[i]; n.Voter {
			voters = append(voters, n.ID)
		}
	}
	return voters
}

// HasAllVoters reports whether no learner is needed as a voter: there are enough, and all are running.
func (s *State) HasAllVoters() bool {
	voters := s.Voters()
	return len(voters) >= MaxVoters && !slices.ContainsFunc(voters, func(id NodeID) bool { return !s.Runs(id) })
}

// ShortOfNodes reports whether a new cluster has yet to admit as many nodes as it expects.
func (s *State) ShortOfNodes() bool { return len(s.Nodes) < s.Expect }

// NeedsVoteOf reports whether the other nodes that are running would have no majority if a node left the cluster.
func (s *State) NeedsVoteOf(id NodeID) bool {
	var voters, running int
	for _, n := range s.Nodes {
		if n.ID != id && n.Running && (n.Voter || !n.Volatile) {
			voters, running = voters+1, running+1
		} else if n.ID != id && n.Voter {
			voters++
		}
	}
	return 2*running <= voters
}

// Named returns the member that has a name, or nil.
func (s *State) Named(name string) *Node {
	if at := slices.IndexFunc(s.Nodes, func(n Node) bool { return n.Name == name && !n.Gone }); at >= 0 {
		return &s.Nodes[at]
	}
	return nil
}

// Runs reports whether a node is a member that is running.
func (s *State) Runs(id NodeID) bool {
	n := s.Node(id)
	return n != nil && n.Running
}

// HomeOf returns a node's own shard while that is live in its process, and otherwise nil.
// Only then can the node take copies, since they come over that shard's streams.
func (s *State) HomeOf(id NodeID) *Shard {
	if n := s.Node(id); n != nil && n.Running {
		if home := s.Shard(n.Home); home != nil && home.Live() && !home.Promoted() && home.Node == id {
			return home
		}
	}
	return nil
}
