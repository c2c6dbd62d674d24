// Package limits has the bounds and times that the core keeps to. Package config
// reads them from flags and files.
package limits

import "time"

// Limits bounds what clients can make the broker hold.
type Limits struct {
	// MaxMemory bounds all that clients can make the broker hold. Zero is 70% of the
	// container's or the machine's memory.
	MaxMemory Size
	// PacketTimeout is how long the rest of a packet, or the next 4 KiB of it, may take to arrive.
	PacketTimeout time.Duration
	// MaxPacketSize is the largest packet accepted. It may be 256 MiB, which
	// is one byte more than the broker can advertise.
	MaxPacketSize Size
	// MaxTopicLevels is the most levels in a topic or a filter.
	MaxTopicLevels int
	// MaxSubscriptions is the most subscriptions of one client.
	MaxSubscriptions int
	// ConnectTimeout is how long a new connection has to send CONNECT.
	ConnectTimeout time.Duration
	// MaxQueueSize bounds the queue of a session that is persistent or has a
	// successor. Zero leaves the disk as the only bound.
	MaxQueueSize Size
	// MaxDeliveries is how many deliveries of a message may fail before it becomes a dead
	// letter. Zero is no limit.
	MaxDeliveries int
	// MaxCleanQueueSize bounds the in-memory queue of any other session.
	MaxCleanQueueSize Size
	// Overflow says what happens when a queue is full.
	Overflow Overflow
	// MaxUnsentQoS0 bounds the QoS 0 messages waiting for one slow client.
	MaxUnsentQoS0 Size
	// ReceiveMaximum is the Receive Maximum that the broker advertises: how
	// many unacknowledged messages one client may send.
	ReceiveMaximum int
	// MaxInFlight is the most unacknowledged messages sent to one client. The
	// client's own Receive Maximum lowers it.
	MaxInFlight int
	// MaxTopicAliases is the most topic aliases of one connection, in each
	// direction. Zero turns aliases off.
	MaxTopicAliases int
	// MaxKeepAlive is the longest keep-alive, in whole seconds, that MQTT 5
	// clients are told to use. Zero leaves the choice to the client.
	MaxKeepAlive time.Duration
	// MaxSessionExpiry is the longest time, in whole seconds, that a session
	// outlives its connection. Zero leaves the choice to the client.
	MaxSessionExpiry time.Duration
	// MaxConnections is the most open connections.
	MaxConnections int
	// MaxSessions is the most sessions, online or not.
	MaxSessions int
	// MaxRetained is the most topics with a retained message.
	MaxRetained int
	// MaxSequences is the most open sequences of web publishers on one node, and
	// MaxSequencesPerUser the most of one user.
	MaxSequences, MaxSequencesPerUser int
	// MaxHeldMessages and MaxHeldSize bound what one sequence holds behind a gap,
	// and MaxHeldTotalSize what all on one node do.
	MaxHeldMessages               int
	MaxHeldSize, MaxHeldTotalSize Size
	// SequenceExpiry is how long a sequence outlives its last request.
	SequenceExpiry time.Duration
	// MaxEndpoints is the most webhooks, SOAP subscriptions and bridges on one node.
	MaxEndpoints int
}

// Within returns the limits, with those lowered that would let one thing take too much of the memory.
func (l Limits) Within(memory, largestPacket Size) Limits {
	const sequenceBytes = 2 * KiB
	most := memory / 8
	l.MaxPacketSize, l.MaxHeldTotalSize = min(l.MaxPacketSize, largestPacket), min(l.MaxHeldTotalSize, most)
	l.MaxSequences = int(min(Size(l.MaxSequences), most/sequenceBytes))
	return l
}

// Succession tunes hand-overs from a failed client to its successor.
type Succession struct {
	// SuccessorStall is how long a successor may acknowledge nothing before it
	// counts as failed.
	SuccessorStall time.Duration
	// RestartGrace is how long a client has to come back after the broker
	// restarts, before its successor takes over.
	RestartGrace time.Duration
	// OffersAcrossUsers opens an offer to the clients of every user, not only
	// to those of the user who made it.
	OffersAcrossUsers bool
}

// Overflow says what happens when a session's queue is full.
type Overflow string

const (
	// OverflowDropOldest makes room by dropping the oldest messages.
	OverflowDropOldest Overflow = "drop-oldest"
	// OverflowReject refuses the publisher.
	OverflowReject Overflow = "reject"
)
