// Package replica owns replication: sending a shard's commits to other nodes, storing
// other shards' commits, and promoting a replica when its shard is down.
//
// A shard's [Sender] streams its commits to the nodes that the coordinator has chosen, and
// on each of those a [Host] stores them in a replica, which is a data folder of its own.
// The manual calls a replica a copy, and an in-sync replica a backup.
//
// One rule makes a takeover safe: a replica that Redis lists as in sync has all that its
// shard has acknowledged. So a replica is listed only once it has caught up, and every
// commit waits for it until Redis has taken it off the list. That also fences a node that
// has been declared down: hosts refuse its appends and Redis refuses its changes to the
// list, so it can acknowledge nothing more.
package replica

import (
	"strconv"

	"github.com/heirmq/heirmq/internal/store"
)

// MemberPrefix starts each MemberKey.
const MemberPrefix = "member/"

// MemberKey is where in store.TableCluster a shard keeps its own cluster.Member, as JSON.
func MemberKey(shard uint32) string { return MemberPrefix + strconv.FormatUint(uint64(shard), 10) }

// An appendRequest goes from a sender to a replica host, which answers each with one
// appendResponse. Both are encoded with gob, which matches fields by name. So their field
// names, and those of the store's types in them, are part of the protocol.
type appendRequest struct {
	// Attempt grows each time that the sender starts over. The first request of an attempt
	// carries no data, and asks what the host has.
	Attempt uint64
	// Begin, if set, makes the host discard its replica and start an empty one, whose first
	// commit will follow this head. Changes are commits, and Stretch is the next part of a
	// snapshot.
	Begin   *store.Head
	Changes []store.Change
	Stretch *store.Stretch
	// Floor is a position that every replica has reached. A host keeps the later commits in
	// memory, so that if its replica is promoted, it can bring the other replicas up to date
	// without a snapshot.
	Floor uint64
}

// An appendResponse says what a replica host has stored.
type appendResponse struct {
	Attempt uint64
	// Copy is the replica's name, or empty if the host has none. Whole says that its
	// snapshot is complete.
	Copy  string
	Head  store.Head
	Whole bool
	// Fault, if set, says why the request failed. It ends the attempt.
	Fault string
}

// A signal wakes one goroutine.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
