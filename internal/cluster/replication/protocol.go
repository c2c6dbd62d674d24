// Package replication is the protocol by which a shard's commits reach its backups: a
// [Primary] for the shard, and a [Replica] on each node that holds a copy of it. Both are
// state machines with no clock, goroutine or connection. Package replica runs them.
//
// One rule makes a takeover safe: a copy that the control log lists as in sync has all that
// its shard has acknowledged. So a copy is proposed for the list only once it has caught up,
// and every commit waits for it until the log has taken it off. That also fences a node that
// has been declared down: replicas refuse its appends, and the log refuses its lists.
package replication

import "github.com/heirmq/heirmq/internal/store"

// A Request goes from a primary to a replica, which answers each with one Response, in order.
// Both are encoded with gob, which matches fields by name. So their field names, and those of
// the store's types in them, are part of the protocol.
type Request struct {
	// Attempt grows each time that the primary starts over. The first request of an attempt
	// carries no data, and asks what the replica has.
	Attempt uint64
	// Begin, if set, starts a new, empty copy, whose first commit will follow this head.
	// Changes are commits, and Stretch is the next part of a snapshot.
	Begin   *store.Head
	Changes []store.Change
	Stretch *store.Stretch
	// Floor is a position that every replica has reached. A replica keeps the later commits in
	// memory, so that if it is promoted, it can bring the others up to date without a snapshot.
	Floor uint64
}

func (r *Request) size() (bytes int) {
	for _, change := range r.Changes {
		bytes += len(change.Writes)
	}
	if r.Stretch != nil {
		bytes += len(r.Stretch.Writes)
	}
	return bytes
}

// A Response says what a replica has stored.
type Response struct {
	Attempt uint64
	// Copy names the one that takes the appends, or is empty if there is none. Whole says that
	// its snapshot is complete.
	Copy  string
	Head  store.Head
	Whole bool
	// Fault, if set, says why the request failed. It ends the attempt.
	Fault string
}
