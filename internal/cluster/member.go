// Package cluster joins broker processes through Redis. It knows nothing of MQTT sessions, and
// assumes that Redis may lose its data at any time.
//
// An [Agent] is a process's part in the control log: it runs the machine of package control
// with Redis and a disk. A shard is the state in one data folder, and each start of it is an
// incarnation. [Start] returns the [Node] of one incarnation, which offers:
//
//	View                             who the members are, and this one's lease
//	StreamTo, ReplicationTo          reliable streams to other members
//	Mirror, Options.Relay            MQTT topics as Redis Pub/Sub channels
//
// Streams are cut into frames, which travel through each receiver's inbox, a Redis stream.
// Frames between groups pass through the groups' representatives. Package backplane has
// all the Redis commands, and package replica does the replication.
package cluster

import (
	"errors"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// State is where a member stands.
type State = metadata.Phase

// The states of a member.
const (
	Joining = metadata.Joining
	Up      = metadata.Up
	Down    = metadata.Down
	Removed = metadata.Removed
)

var (
	// ErrUnknownNode means that no member has the name.
	ErrUnknownNode = errors.New("the cluster has no node of that name")
	// ErrNodeLive means that the node is running.
	ErrNodeLive = errors.New("the node is running; stop it before removing it")
	// ErrTakingOver means that a backup is taking over the member, or is about to.
	ErrTakingOver = errors.New("a backup is taking over the node's sessions")
	// ErrTakenOver means that the shard in the node's own folder has gone on from another copy.
	ErrTakenOver = errors.New("a backup has taken over this data folder's sessions")
	// ErrPeerDown means that the other end of a stream has been declared down.
	ErrPeerDown = errors.New("the other node is down")
	// ErrClosed means that the Node has been closed.
	ErrClosed = errors.New("this node has left the cluster")
	// ErrRefused is matched by an error that trying again will not cure.
	ErrRefused = control.ErrRefused
	// ErrRestart is matched by an error that a new Agent on the same folder will not have.
	ErrRestart = control.ErrRestart
)

// A Record is the part of a Member that a shard's store keeps.
type Record struct {
	Shard       uint32 `json:"shard"`
	Incarnation uint64 `json:"incarnation"`
	Name        string `json:"name"`
	Group       string `json:"group,omitempty"`
	Address     string `json:"address,omitempty"`
	State       State  `json:"state"`
	// A Volatile member keeps its data in memory only. It cannot come back, so it is removed
	// as soon as it is down.
	Volatile bool `json:"volatile,omitempty"`
	// Epoch counts the shard's takeovers. Host is the node that made the last one.
	Epoch uint32        `json:"epoch,omitempty"`
	Host  metadata.Host `json:"heir,omitzero"`
	// Retired is set once the shard has moved all its sessions away. It is cleared when an
	// operator removes the node, or another node takes its name.
	Retired bool `json:"retired,omitempty"`
}

// A Member is a shard, and the node that runs it or last did.
type Member struct {
	Record
	// Current is that of [metadata.Shard].
	Current bool
	// Short is set while it is live, and has too few copies in sync to acknowledge anything.
	Short bool
	// TakeoverDue is set while it is down, and a running node has a copy to start it from.
	TakeoverDue bool
	// HoldsUpClients is that of [metadata.State].
	HoldsUpClients bool
	// Backups are its in-sync replicas, best first. While it is down, they are all the copies on
	// other nodes from which it may start.
	Backups []Backup
	Notice  Notice
}

// CanBeTakenOver reports whether the shard is being taken over, or is down and can be.
func (m Member) CanBeTakenOver() bool { return m.Live() && m.Promoted() || m.TakeoverDue }

// A Backup is a node that holds a copy.
type Backup struct {
	Name, Group, Address string
	// Shard is that node's own.
	Shard   uint32
	Running bool
}

// A Notice is what a member's node says about itself and the shard.
type Notice struct {
	// Wanted is how many backups the shard should have; 0 if it is not replicated.
	Wanted int
	// Bytes is roughly the size of one replica of the shard.
	Bytes int64
	// Capacity is the space that the node offers for other shards' replicas, unless its disk
	// is Full.
	Capacity int64
	Full     bool
	Draining bool
	Voter    bool
	// GroupRedis is the identity of the Redis that the node uses for its group. It is empty
	// if the node has none.
	GroupRedis string
}

// Promoted reports whether a replica has taken over the shard. While such a member is
// live, it runs in its replica host's process, with no clients, until it has moved its
// sessions to other nodes.
func (r Record) Promoted() bool { return r.Epoch > 0 }

// Replicated reports whether the shard is in global mode.
func (m Member) Replicated() bool { return m.Notice.Wanted > 0 || m.Promoted() }

// Site is the group on whose network the shard runs: its own or, for a promoted replica,
// its host's.
func (r Record) Site() string {
	if r.Promoted() {
		return r.Host.Group
	}
	return r.Group
}

// Live reports whether the member is joining or up.
func (r Record) Live() bool { return r.State == Joining || r.State == Up }

func (r Record) run() backplane.Run { return backplane.Run{Shard: r.Shard, Incarnation: r.Incarnation} }

func memberOf(status *Status, s *metadata.Shard) Member {
	state := status.State
	m := Member{
		Record: Record{
			Shard: s.ID, Incarnation: s.Incarnation, Name: s.Name, Group: s.Group, Address: s.Address, State: s.Phase,
			Volatile: s.Volatile, Epoch: s.Epoch, Host: s.Host, Retired: s.Retired,
		},
		Current: s.Current, Short: s.Live() && s.Short(), TakeoverDue: state.TakeoverDue(s), HoldsUpClients: state.HoldsUpClients(s),
		Notice: Notice{Wanted: s.Backups, Bytes: status.Bytes[s.ID]},
	}
	for _, c := range s.Candidates() {
		n := state.Node(c.Node)
		if isSource := c.CopyID == (metadata.CopyID{Node: s.Node, Name: s.Source}); s.Live() && c.Status == metadata.InSync && !isSource ||
			s.Phase == Down && (n.Name != s.Name || s.Promoted()) {
			m.Backups = append(m.Backups, Backup{Name: n.Name, Group: n.Group, Address: n.Address, Shard: n.Home, Running: n.Running})
		}
	}
	if n := state.Node(s.Node); n != nil {
		if m.Notice.GroupRedis = n.GroupRedis; !s.Promoted() && s.Phase != Removed {
			m.Notice.Capacity, m.Notice.Full, m.Notice.Draining, m.Notice.Voter = n.Capacity, n.Full, n.Draining, n.Voter
		}
	}
	return m
}

// voterOf describes a node that only votes, as a member without a shard.
func voterOf(n *metadata.Node) Member {
	m := Member{Record: Record{Name: n.Name, Group: n.Group, State: Down}, Notice: Notice{Voter: n.Voter}}
	if n.Running {
		m.State = Up
	}
	return m
}
