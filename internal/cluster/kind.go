package cluster

import "github.com/heirmq/heirmq/internal/cluster/backplane"

// A streamKind tells apart the three streams between two nodes. Each has its own window,
// so a stalled replica does not hold up messages.
type streamKind byte

const (
	// peerStream carries what brokers say to each other: messages, sessions and calls.
	peerStream streamKind = iota
	// replicationOut carries this node's commits to a replica host, which sees the same
	// stream as its replicationIn.
	replicationOut
	replicationIn
	streamKinds
)

// opposite returns the kind that the stream has at its other end.
func (k streamKind) opposite() streamKind {
	return [...]streamKind{peerStream, replicationIn, replicationOut}[k]
}

// A streamID names a stream by its peer and its kind.
type streamID struct {
	backplane.Run
	kind streamKind
}
