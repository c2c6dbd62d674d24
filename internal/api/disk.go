package api

import "slices"

// A Disk is the one that holds a node's data folder.
type Disk struct {
	Node       string `json:"node"`
	FreeBytes  uint64 `json:"free_bytes"`
	TotalBytes uint64 `json:"total_bytes"`
}

// A QueueKind says what a LargeQueue holds.
type QueueKind string

// The kinds.
const (
	// QueueOfClient is what waits in all of a client's sessions on one node.
	QueueOfClient QueueKind = "queue"
	// QueueOfDeadLetters is a client's dead letters on one node.
	QueueOfDeadLetters QueueKind = "dead_letters"
	// QueueForNode is what one node holds for another.
	QueueForNode QueueKind = "backlog"
)

// A LargeQueue is one of those that take the most room.
type LargeQueue struct {
	// Node holds it.
	Node string    `json:"node"`
	Kind QueueKind `json:"kind"`
	// Name is a client id or, for a backlog, the name of the node that it waits for.
	Name     string `json:"name"`
	Messages int    `json:"messages"`
	Bytes    int64  `json:"bytes"`
	// Remedy holds no name, since a client chooses its id and operators paste commands.
	Remedy string `json:"remedy"`
}

// MaxLargestQueues bounds Status.LargestQueues.
const MaxLargestQueues = 5

// KeepLargest adds a queue to a list that has the largest first, if it is among those.
func KeepLargest(largest []LargeQueue, q LargeQueue) []LargeQueue {
	at := len(largest)
	for at > 0 && largest[at-1].Bytes < q.Bytes {
		at--
	}
	if at == MaxLargestQueues || q.Messages == 0 {
		return largest
	}
	return slices.Insert(largest[:min(len(largest), MaxLargestQueues-1)], at, q)
}
