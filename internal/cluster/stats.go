package cluster

import "sync/atomic"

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

type counters struct {
	sent, received, resends, mirrored, relayed, channelDrops, channelGaps atomic.Uint64
	crossedOut, crossedIn, crossedBytesOut, crossedBytesIn, transitDrops  atomic.Uint64
}

// Stats returns the node's counters.
func (n *Node) Stats() Stats {
	c := &n.counters
	commands := n.agent.carrier.redis.Commands() + n.directoryRedis.Commands()
	for _, t := range n.mux.transports {
		commands += t.redis.Commands()
	}
	return Stats{
		RedisCommands: commands, BytesSent: c.sent.Load(), BytesReceived: c.received.Load(),
		Resends: c.resends.Load(), Mirrored: c.mirrored.Load(), Relayed: c.relayed.Load(), ChannelDrops: c.channelDrops.Load(),
		CrossedOut: c.crossedOut.Load(), CrossedIn: c.crossedIn.Load(), TransitDrops: c.transitDrops.Load(),
		CrossedBytesOut: c.crossedBytesOut.Load(), CrossedBytesIn: c.crossedBytesIn.Load(), ChannelGaps: c.channelGaps.Load(),
	}
}
