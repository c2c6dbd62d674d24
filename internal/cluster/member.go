// Package cluster joins brokers through Redis. It tells each who the others
// are, holds its lease, and gives it a reliable byte stream to each of them.
// It knows nothing of MQTT sessions, and Redis may lose its data at any time.
package cluster

import (
	"context"
	"errors"
	"log/slog"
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
	// ErrPeerDown means that the other end of a pipe has been declared down.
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
	// A Volatile member has no disk to return with, so once down it is removed.
	Volatile bool `json:"volatile,omitempty"`
}

// Live reports whether the member is joining or up.
func (m Member) Live() bool { return m.State == Joining || m.State == Up }

// A View is the cluster as one node last saw it.
type View struct {
	// Self has Incarnation 0 until the first join has succeeded.
	Self Member
	// Members are the others, removed ones too, by name. Do not change them.
	Members []Member
	// Coordinator names the longest-standing member that is up.
	Coordinator string
	// Representatives names, by group, its longest-standing live member. One that
	// is up comes before any that is joining.
	Representatives map[string]string
	// LeaseEnds is counted from before the renewal was sent, so the lease ends
	// here before anybody can declare the node down.
	LeaseEnds time.Time
	// Lapses grows when a renewal succeeds after LeaseEnds had passed, or finds
	// that Redis had lost the node's record.
	Lapses uint64
	// Problem is why Redis does not work for this node, or nil.
	Problem error
	// Expelled is set for good once this incarnation has been declared down or
	// removed, or a join that Start left running has been refused (ErrRefused).
	Expelled error
}

// Options configure a Node.
type Options struct {
	URL string
	// Cluster is the cluster's name, which is in every key.
	Cluster              string
	Name, Group, Address string
	Shard                uint32
	Volatile             bool
	Lease                time.Duration
	// Known are the members on the node's disk. Those that Redis does not have
	// are put back, as down or removed.
	Known []Member
	// Channels are the MQTT filters whose topics are Redis channels too.
	Channels []string
	// Relay gets each foreign PUBLISH on Channels, on one node only. It may block
	// until ctx ends.
	Relay func(ctx context.Context, topic string, payload []byte)
	Log   *slog.Logger
}

// Stats are a Node's counters since Start.
type Stats struct {
	RedisCommands uint64
	// BytesSent and BytesReceived count each byte of the pipes once.
	BytesSent, BytesReceived uint64
	// Resends counts the times that a pipe went back to its first unacknowledged byte.
	Resends           uint64
	Mirrored, Relayed uint64
	ChannelDrops      uint64
}
