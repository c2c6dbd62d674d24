// Package cluster joins broker processes through Redis. It owns a node's membership and
// lease, its view of the other members, and the reliable byte streams between nodes. It
// knows nothing of MQTT sessions, and assumes that Redis may lose its data at any time.
//
// A shard is the state in one data folder, and each start of it is an incarnation. [Start]
// returns the [Node] of one incarnation, which offers:
//
//	View, UpdateNotice, Remove       who the members are, and what each announces
//	StreamTo, ReplicationTo          reliable streams to other members
//	SetInSyncReplicas                the replicas that may take over the shard
//	UpdateRoster, Roster             its durable sessions, published for other nodes
//	Mirror, Options.Relay            MQTT topics as Redis Pub/Sub channels
//
// Streams are cut into frames, which travel through each receiver's inbox, a Redis stream.
// Frames between groups pass through the groups' representatives. Package backplane has
// all the Redis commands, and package replica does the replication.
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"time"
)

// State is where a member stands. Within one incarnation it only moves forward,
// in the order of the constants.
type State string

// The states of a member.
const (
	Joining State = "joining"
	Up      State = "up"
	Down    State = "down"
	Removed State = "removed"
)

var (
	// ErrUnknownNode means that no member has the name.
	ErrUnknownNode = errors.New("the cluster has no node of that name")
	// ErrNodeLive means that the member is joining or up.
	ErrNodeLive = errors.New("the node is running; stop it before removing it")
	// ErrTakingOver means that a backup is taking over the member, or is about to.
	ErrTakingOver = errors.New("a backup is taking over the node's sessions")
	// ErrTakenOver refuses a data folder because a replica, which had all that the shard had
	// acknowledged, has taken over the shard.
	ErrTakenOver = errors.New("a backup has taken over this data folder's sessions")
	// ErrPeerDown means that the other end of a stream has been declared down.
	ErrPeerDown = errors.New("the other node is down")
	// ErrClosed means that the Node has been closed.
	ErrClosed = errors.New("this node has left the cluster")
	// ErrRefused is matched by an error that trying again will not cure.
	ErrRefused = errors.New("this node cannot join the cluster")
)

// A Member is a shard, and the node that runs it or last did.
type Member struct {
	Shard uint32 `json:"shard"`
	// Incarnation grows with each join of the shard, even after Redis has lost
	// its data.
	Incarnation uint64 `json:"incarnation"`
	Name        string `json:"name"`
	Group       string `json:"group,omitempty"`
	Address     string `json:"address,omitempty"`
	State       State  `json:"state"`
	// A Volatile member keeps its data in memory only. It cannot come back, so it is removed
	// as soon as it is down.
	Volatile bool `json:"volatile,omitempty"`
	Replicas
	Notice Notice `json:"-"`
}

// Promoted reports whether a replica has taken over the shard. While such a member is
// live, it runs in its replica host's process, with no clients, until it has moved its
// sessions to other nodes.
func (m Member) Promoted() bool { return m.Epoch > 0 }

// StoredAs reports whether two members are equal in all that is stored on disk, which is
// everything but the Notice.
func (m Member) StoredAs(other Member) bool {
	m.Notice = other.Notice
	return reflect.DeepEqual(m, other)
}

// Site is the group on whose network the shard runs: its own or, for a promoted replica,
// its host's.
func (m Member) Site() string {
	if m.Promoted() {
		return m.Host.Group
	}
	return m.Group
}

// Live reports whether the member is joining or up.
func (m Member) Live() bool { return m.State == Joining || m.State == Up }

// A View is the cluster as one node last saw it.
type View struct {
	// Self has Incarnation 0 until the first join has succeeded.
	Self Member
	// Members are the others, removed ones too, by name. Do not change them.
	Members []Member
	// Coordinator names the member that has been up the longest, and Plan is from its
	// Notice. A draining member is chosen only if there is no other, and a promoted replica
	// never is.
	Coordinator string
	Plan        map[uint32][]uint32
	// Representatives names one member for each group, chosen by the same rule. If none of a
	// group is up, it names one that is joining.
	Representatives map[string]string
	// LeaseEnds is counted from before the renewal was sent, so the lease ends
	// here before anybody can declare the node down.
	LeaseEnds time.Time
	// Lapses grows when a renewal succeeds after LeaseEnds had passed, or finds
	// that Redis had lost the node's record.
	Lapses uint64
	// Problem is why Redis does not work for this node, or nil.
	Problem error
	// GroupProblem is the same for the group's Redis. The node keeps working without that.
	GroupProblem error
	// Expelled is set for good once this incarnation has been declared down or
	// removed, or a join that Start left running has been refused (ErrRefused).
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

// Coordinates reports whether this node is the coordinator. The name alone does not tell,
// since a promoted replica keeps the name of a node that may have restarted.
func (v *View) Coordinates() bool { return v.Coordinator == v.Self.Name && !v.Self.Promoted() }

// HostOf finds the live member that hosts a replica, which may be this node.
func (v *View) HostOf(backup Backup) (holder Member, found bool) {
	if _, found := v.Self.HostedReplica(backup.Copy); found {
		return v.Self, true
	}
	for _, m := range v.Members {
		if _, found := m.HostedReplica(backup.Copy); found {
			return m, true
		}
	}
	return holder, false
}

// Options configure a Node.
type Options struct {
	URL string
	// GroupURL is the Redis of the node's group; empty if that is URL.
	GroupURL string
	// Cluster is the cluster's name, which is in every key.
	Cluster              string
	Name, Group, Address string
	Shard                uint32
	Volatile             bool
	Lease                time.Duration
	// Notice is the one with which the node joins.
	Notice Notice
	// Claim, if it has an Epoch, makes the join a takeover: its Host promotes the one
	// replica that its Backups name.
	Claim Replicas
	// Known are the members that the node has stored on its disk. Those that Redis lacks are
	// restored there, as down or removed.
	Known []Member
	// Channels are the MQTT filters whose topics are Redis channels too.
	Channels []string
	// Relay gets each message that other Redis clients publish on Channels. It is called on
	// the coordinator only, and may block until ctx ends.
	Relay func(ctx context.Context, topic string, payload []byte)
	Log   *slog.Logger
}

// Stats are a Node's counters since Start.
type Stats struct {
	RedisCommands uint64
	// BytesSent and BytesReceived count each byte of the streams once.
	BytesSent, BytesReceived uint64
	// Resends counts the times that a stream rewound to retransmit from its first
	// unacknowledged byte.
	Resends           uint64
	Mirrored, Relayed uint64
	ChannelDrops      uint64
	// ChannelGaps counts the times that the subscription to Redis channels was lost.
	ChannelGaps uint64
	// CrossedOut and CrossedIn count the copies of messages that this node, as its
	// group's representative, has carried to and from other groups.
	CrossedOut, CrossedIn uint64
	// CrossedBytesOut and CrossedBytesIn count all that it has so carried, control frames too.
	CrossedBytesOut, CrossedBytesIn uint64
	// TransitDrops counts the frames of other nodes that this one could not forward. Their
	// senders retransmit them.
	TransitDrops uint64
}
