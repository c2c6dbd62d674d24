// Package metadata is what the control log holds: the cluster's identity, its nodes, and
// each shard's owner, epoch and copies. It has the types and the questions that can be asked
// of them. Package controller decides on changes, and package control agrees on them.
//
// The JSON names in this package are stored on disk and sent between nodes.
package metadata

import (
	"cmp"
	"reflect"
	"slices"
)

// A State is the result of the control log up to one entry. One that has been published is
// never changed; [State.Clone] gives one that may be.
type State struct {
	Header
	// Index is that of the last entry applied.
	Index uint64 `json:"index"`
	// Nodes and Shards are sorted by id.
	Nodes  []Node  `json:"nodes,omitempty"`
	Shards []Shard `json:"shards,omitempty"`
}

// A Header is the part of a State that is about the whole cluster.
type Header struct {
	Cluster Cluster `json:"cluster"`
	// Stamp is random, and new with each change. It shows whether a change follows this state.
	Stamp uint64 `json:"stamp"`
	// Protocol is the version that the nodes speak: the highest that all of them know.
	Protocol   int        `json:"protocol"`
	TieBreaker TieBreaker `json:"tie_breaker,omitzero"`
	// Expect is how many nodes must be running before the first shard is up. It is 0 from then on.
	Expect int `json:"expect,omitempty"`
	// GivenUp are the nodes that a recovery has left behind. Their folders are refused.
	GivenUp []NodeID `json:"given_up,omitempty"`
}

// A Cluster identifies one Raft group.
type Cluster struct {
	// ID is random. Founded is in microseconds, by Redis's clock.
	ID      uint64 `json:"id"`
	Founded int64  `json:"founded"`
	// Generation grows when one node restarts the group with itself as the only voter, after
	// a tie-break or a recovery. By is that node.
	Generation uint64 `json:"generation,omitempty"`
	By         NodeID `json:"by,omitempty"`
}

// OlderThan orders two different clusters.
func (c Cluster) OlderThan(other Cluster) bool {
	return cmp.Or(cmp.Compare(c.Founded, other.Founded), cmp.Compare(c.ID, other.ID)) < 0
}

// Supersedes reports whether c is a later generation of the other.
func (c Cluster) Supersedes(other Cluster) bool {
	return c.ID == other.ID && cmp.Or(cmp.Compare(c.Generation, other.Generation), cmp.Compare(c.By, other.By)) > 0
}

// A TieBreaker is the Redis server that may choose between two voters.
type TieBreaker struct {
	Server string `json:"server"`
	// Round is the index of the entry that recorded it. Each round has one winner at most.
	Round uint64 `json:"round"`
}

// Node returns nil for an id that is not a member's.
func (s *State) Node(id NodeID) *Node {
	if at, found := s.findNode(id); found {
		return &s.Nodes[at]
	}
	return nil
}

// Shard returns nil for one that the cluster has never had, or has forgotten.
func (s *State) Shard(id uint32) *Shard {
	if at, found := s.findShard(id); found {
		return &s.Shards[at]
	}
	return nil
}

func (s *State) findNode(id NodeID) (int, bool) {
	return slices.BinarySearchFunc(s.Nodes, id, func(n Node, id NodeID) int { return cmp.Compare(n.ID, id) })
}

func (s *State) findShard(id uint32) (int, bool) {
	return slices.BinarySearchFunc(s.Shards, id, func(s Shard, id uint32) int { return cmp.Compare(s.ID, id) })
}

// PutNode adds or replaces a node. Pointers to the others are invalid afterwards.
func (s *State) PutNode(node Node) {
	if at, found := s.findNode(node.ID); found {
		s.Nodes[at] = node
	} else {
		s.Nodes = slices.Insert(s.Nodes, at, node)
	}
}

// PutShard adds or replaces a shard. Pointers to the others are invalid afterwards.
func (s *State) PutShard(shard Shard) {
	if at, found := s.findShard(shard.ID); found {
		s.Shards[at] = shard
	} else {
		s.Shards = slices.Insert(s.Shards, at, shard)
	}
}

// Clone returns a state that shares nothing with s.
func (s *State) Clone() *State {
	c := *s
	c.GivenUp, c.Nodes, c.Shards = slices.Clone(s.GivenUp), slices.Clone(s.Nodes), slices.Clone(s.Shards)
	for i := range c.Shards {
		shard := &c.Shards[i]
		shard.Copies, shard.Plan, shard.Awaits = slices.Clone(shard.Copies), slices.Clone(shard.Plan), slices.Clone(shard.Awaits)
	}
	return &c
}

// A Change is one entry of the control log. It holds results and no commands, so that
// nodes of different releases cannot come to different states.
type Change struct {
	// Follows is the Stamp of the state that it was made from.
	Follows      uint64   `json:"follows"`
	Header       Header   `json:"header"`
	Nodes        []Node   `json:"nodes,omitempty"`
	Shards       []Shard  `json:"shards,omitempty"`
	DeleteNodes  []NodeID `json:"delete_nodes,omitempty"`
	DeleteShards []uint32 `json:"delete_shards,omitempty"`
}

// Diff returns the change that leads from s to next, and false if they are equal.
func (s *State) Diff(next *State) (c Change, differs bool) {
	c = Change{Follows: s.Stamp, Header: next.Header}
	for _, node := range next.Nodes {
		if old := s.Node(node.ID); old == nil || *old != node {
			c.Nodes = append(c.Nodes, node)
		}
	}
	for _, shard := range next.Shards {
		if old := s.Shard(shard.ID); old == nil || !old.equal(shard) {
			c.Shards = append(c.Shards, shard)
		}
	}
	for _, node := range s.Nodes {
		if next.Node(node.ID) == nil {
			c.DeleteNodes = append(c.DeleteNodes, node.ID)
		}
	}
	for _, shard := range s.Shards {
		if next.Shard(shard.ID) == nil {
			c.DeleteShards = append(c.DeleteShards, shard.ID)
		}
	}
	return c, len(c.Nodes)+len(c.Shards)+len(c.DeleteNodes)+len(c.DeleteShards) > 0 || !reflect.DeepEqual(s.Header, next.Header)
}

// Apply returns the state after a change, at the same Index.
func (s *State) Apply(c Change) *State {
	next := &State{Header: c.Header, Index: s.Index}
	next.Nodes = slices.DeleteFunc(slices.Clone(s.Nodes), func(n Node) bool { return slices.Contains(c.DeleteNodes, n.ID) })
	next.Shards = slices.DeleteFunc(slices.Clone(s.Shards), func(s Shard) bool { return slices.Contains(c.DeleteShards, s.ID) })
	for _, node := range c.Nodes {
		next.PutNode(node)
	}
	for _, shard := range c.Shards {
		next.PutShard(shard)
	}
	return next
}
