// Package replica keeps copies of each shard on other nodes, and takes over from them.
//
// A shard's [Sender] feeds its commits to the nodes that the coordinator has chosen,
// and on each of those a [Keeper] stores them. One rule makes a takeover safe: a copy
// that Redis lists as a backup has all that its shard has acknowledged. So a copy is
// listed only once it has caught up, and is waited for until Redis has struck it off.
// A node that has been declared down can do neither, which is what fences it.
package replica

import (
	"strconv"

	"github.com/heirmq/heirmq/internal/store"
)

// MemberPrefix starts each MemberKey.
const MemberPrefix = "member/"

// MemberKey is where in store.TableCluster a shard keeps its own cluster.Member, as JSON.
func MemberKey(shard uint32) string { return MemberPrefix + strconv.FormatUint(uint64(shard), 10) }

// An order goes from a sender to a keeper, in gob. Each gets one receipt.
type order struct {
	// Attempt grows when the sender starts over. Its first order has nothing else,
	// and asks what the keeper has.
	Attempt uint64
	// Begin, if set, replaces that by an empty copy, whose first commit will follow it.
	Begin   *store.Head
	Changes []store.Change
	Stretch *store.Stretch
	// Floor is a position that every copy has reached. Until then a keeper remembers
	// the commits, so that as heir it can bring the other copies level with its own.
	Floor uint64
}

// A receipt says what a keeper has stored.
type receipt struct {
	Attempt uint64
	// Copy is empty if it has none.
	Copy  string
	Head  store.Head
	Whole bool
	// Fault ends the attempt.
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
