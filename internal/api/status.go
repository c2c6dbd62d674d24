package api

import (
	"slices"
	"strings"
)

// Status is a node's totals since it started and its present sizes, or the sums
// for a cluster. Node, Uptime and Problem are always those of one node.
type Status struct {
	Node   string   `json:"node"`
	Uptime Duration `json:"uptime"`
	// Problem says why the node is not ready; empty if it is.
	Problem string `json:"problem,omitempty"`
	// Missing names the nodes that the sums leave out, as they are down or silent.
	Missing []string `json:"missing,omitempty"`
	// ShortOfBackups names the running nodes with fewer backups than they want.
	ShortOfBackups []string `json:"short_of_backups,omitempty"`
	// TakingOver names the nodes whose sessions an heir is taking over.
	TakingOver []string `json:"taking_over,omitempty"`
	// LowDisks has the nodes whose disks are running out of room. LargestQueues, largest first, is
	// empty in a cluster's status unless there is one.
	LowDisks      []Disk       `json:"low_disks,omitempty"`
	LargestQueues []LargeQueue `json:"largest_queues,omitempty"`
	// Disk is for the node's metrics; zero if it has no store.
	Disk Disk `json:"-"`
	// Peering is for the node's metrics; nil if it runs alone.
	Peering *Peering `json:"-"`

	Online        int `json:"online"`
	Sessions      int `json:"sessions"`
	Subscriptions int `json:"subscriptions"`
	Retained      int `json:"retained"`
	TaggedClients int `json:"tagged_clients"`
	// Queued counts the QoS 1 and 2 messages that wait to be sent or acknowledged.
	Queued    int64  `json:"queued"`
	DiskBytes uint64 `json:"disk_bytes"`
	// OldestWaiting is the age of the oldest of the queued messages.
	OldestWaiting Ages `json:"oldest_waiting"`
	// DeadLetters counts those that are held. They are not among the queued.
	DeadLetters int64 `json:"dead_letters"`
	// MemoryBytes is what counts against max-memory, which is MaxMemoryBytes.
	MemoryBytes    int64 `json:"memory_bytes"`
	MaxMemoryBytes int64 `json:"max_memory_bytes"`
	// Covered and Waiting count the sessions that need a successor, with and without one.
	Covered int `json:"covered"`
	Waiting int `json:"waiting"`
	// Sequences counts web publishers' open sequences, and Held what waits in them behind a gap.
	Sequences int   `json:"sequences"`
	Held      int64 `json:"held"`
	HeldBytes int64 `json:"held_bytes"`
	// Endpoints counts webhooks, SOAP subscriptions and bridges, and FailingEndpoints those that are retrying or have failed.
	Endpoints        int `json:"endpoints"`
	FailingEndpoints int `json:"failing_endpoints"`
	// FailingBridges are those of the Bridges whose state is not connected, by id.
	Bridges        int             `json:"bridges"`
	FailingBridges []FailingBridge `json:"failing_bridges,omitempty"`

	MessagesReceived uint64 `json:"messages_received"`
	MessagesSent     uint64 `json:"messages_sent"`
	BytesReceived    uint64 `json:"bytes_received"`
	BytesSent        uint64 `json:"bytes_sent"`
	Connects         uint64 `json:"connects"`
	RefusedConnects  uint64 `json:"refused_connects"`
	Commits          uint64 `json:"commits"`
	RetainedExpired  uint64 `json:"retained_expired"`
	HandOvers        uint64 `json:"hand_overs"`
	Inherited        uint64 `json:"inherited"`
	SetAside         uint64 `json:"set_aside"`
	// Parked counts the messages that have become dead letters.
	Parked           uint64 `json:"parked"`
	FailedDeliveries uint64 `json:"failed_deliveries"`
	// AckTimes are those from publish to a consumer's acknowledgement.
	AckTimes Histogram `json:"ack_times"`
	// MemorySteps counts, by step, what has been done to stay within max-memory.
	MemorySteps map[string]uint64 `json:"memory_steps"`
	// TagMisses counts the messages of every Gap.
	TagMisses uint64 `json:"tag_misses"`
	// SequenceRepeats counts the numbers that came again, and SequenceGaps those
	// that had not come when their sequence ended with later ones held.
	SequenceRepeats uint64 `json:"sequence_repeats"`
	SequenceGaps    uint64 `json:"sequence_gaps"`
	// Dropped and Refused are by reason: messages that a subscriber did not get,
	// and messages not accepted from their publisher.
	Dropped map[string]uint64 `json:"dropped"`
	Refused map[string]uint64 `json:"refused"`
}

// Add counts another node in. Retained messages and tags are the same on every
// node, so they are not added.
func (s *Status) Add(other Status) {
	s.Online += other.Online
	s.Sessions += other.Sessions
	s.Subscriptions += other.Subscriptions
	s.Queued += other.Queued
	s.DiskBytes += other.DiskBytes
	s.OldestWaiting.Online = max(s.OldestWaiting.Online, other.OldestWaiting.Online)
	s.OldestWaiting.Offline = max(s.OldestWaiting.Offline, other.OldestWaiting.Offline)
	s.DeadLetters += other.DeadLetters
	s.MemoryBytes += other.MemoryBytes
	s.MaxMemoryBytes += other.MaxMemoryBytes
	s.Covered += other.Covered
	s.Waiting += other.Waiting
	s.Sequences += other.Sequences
	s.Held += other.Held
	s.HeldBytes += other.HeldBytes
	s.Endpoints += other.Endpoints
	s.FailingEndpoints += other.FailingEndpoints
	s.Bridges += other.Bridges
	s.FailingBridges = append(s.FailingBridges, other.FailingBridges...)
	slices.SortFunc(s.FailingBridges, func(a, b FailingBridge) int { return strings.Compare(a.ID, b.ID) })
	s.MessagesReceived += other.MessagesReceived
	s.MessagesSent += other.MessagesSent
	s.BytesReceived += other.BytesReceived
	s.BytesSent += other.BytesSent
	s.Connects += other.Connects
	s.RefusedConnects += other.RefusedConnects
	s.Commits += other.Commits
	s.RetainedExpired = max(s.RetainedExpired, other.RetainedExpired)
	s.HandOvers += other.HandOvers
	s.Inherited += other.Inherited
	s.SetAside += other.SetAside
	s.Parked += other.Parked
	s.FailedDeliveries += other.FailedDeliveries
	s.AckTimes.add(other.AckTimes)
	s.TagMisses += other.TagMisses
	s.SequenceRepeats += other.SequenceRepeats
	s.SequenceGaps += other.SequenceGaps
	for reason, count := range other.Dropped {
		s.Dropped[reason] += count
	}
	for reason, count := range other.Refused {
		s.Refused[reason] += count
	}
	for step, count := range other.MemorySteps {
		s.MemorySteps[step] += count
	}
	s.LowDisks = append(s.LowDisks, other.LowDisks...)
	slices.SortFunc(s.LowDisks, func(a, b Disk) int { return strings.Compare(a.Node, b.Node) })
	for _, q := range other.LargestQueues {
		s.LargestQueues = KeepLargest(s.LargestQueues, q)
	}
}

// Ages are those of the oldest message whose consumer is connected, and of the oldest whose
// consumer is not. A successor that stands in is a consumer.
type Ages struct {
	Online  Duration `json:"online"`
	Offline Duration `json:"offline"`
}

// A Histogram counts times.
type Histogram struct {
	Count      uint64   `json:"count"`
	SumSeconds float64  `json:"sum_seconds"`
	Buckets    []Bucket `json:"buckets"`
}

// A Bucket counts all the times up to its bound, those of the buckets before it too.
type Bucket struct {
	UpTo  Duration `json:"up_to"`
	Count uint64   `json:"count"`
}

func (h *Histogram) add(other Histogram) {
	h.Count, h.SumSeconds = h.Count+other.Count, h.SumSeconds+other.SumSeconds
	for i := range min(len(h.Buckets), len(other.Buckets)) {
		h.Buckets[i].Count += other.Buckets[i].Count
	}
}

// Peering is one node's dealings with the rest of its cluster.
type Peering struct {
	// Nodes counts the nodes by state, this one too.
	Nodes map[string]int
	// Backups counts its own that have caught up, and Copies those that it holds of others.
	Backups, BackupsWanted, Copies int
	// ShortOfBackups counts the cluster's nodes that have too few, and TakingOver its takeovers under way.
	ShortOfBackups, TakingOver int
	// Takeovers counts those that it has begun, and TakeoverSessions what they have yet to move.
	Takeovers        uint64
	TakeoverSessions int
	// CrossedOut and CrossedIn count the copies of messages that it has carried to and from other groups.
	CrossedOut, CrossedIn uint64
	// CrossedBytesOut and CrossedBytesIn count all that it has so carried.
	CrossedBytesOut, CrossedBytesIn uint64
	// TransitDrops counts the frames that it could not pass on, and that are sent again.
	TransitDrops uint64
	// GroupRedisFailing is set while its group's own Redis is out of use.
	GroupRedisFailing bool
	// AccessDiffers says, by setting, whether its access file differs from that of most nodes.
	AccessDiffers map[string]bool
	// Forwarded and Arrived count messages to and from other nodes, once for each node.
	Forwarded, Arrived uint64
	// Moves counts the sessions that have left for another node.
	Moves uint64
	// Routes counts its own, and RemoteSessions the sessions of other nodes that it knows by name.
	Routes, RemoteSessions int
	// Backlog is what it holds for other nodes, until they have stored it.
	Backlog      int
	BacklogBytes int64

	RedisCommands, BytesSent, BytesReceived, Resends uint64
	// Mirrored and Relayed count messages to and from Redis channels.
	Mirrored, Relayed, ChannelDrops, ChannelGaps uint64
}
