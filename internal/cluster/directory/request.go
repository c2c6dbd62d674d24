package directory

import "time"

// A Member is one incarnation of a shard.
type Member struct {
	Shard       uint32
	Incarnation uint64
}

// A Request is one member's atomic use of one partition. Nothing of it is done unless the
// partition has the Token, and no request of that member with a later Seq has been done there.
type Request struct {
	Partition int
	Token     string
	Seq       uint64
	// The member is taken off the lists of Remove, and then put on those of Add.
	Remove, Add []string
	Sweep       *Sweep

	// Lease, unless 0, renews the member's routing lease. It is the longest that the member may use
	// its routes from now on without renewing again. Lease and Watches are for partition 0.
	Lease   time.Duration
	Watches []Watch
}

// A Watch asks for another member's last renewal. With Notice, it leaves that member a notice if
// the last is still the one whose number is Renewal.
type Watch struct {
	Member
	Notice  bool
	Renewal uint64
}

// A Renewal has the Number and the Lease of a request, or zeros if there has been none.
type Renewal struct {
	Number uint64
	Lease  time.Duration
}

// A Sweep takes off the lists, from a cursor on, the earlier incarnations of the member's own
// shard, and all of the shards that are Removed.
type Sweep struct {
	Cursor  string
	Removed []uint32
}

// A Reply is the result of a Request.
type Reply struct {
	// Token is the partition's. If it is not the request's, the rest is empty.
	Token string
	// Number is greater than that of any earlier request under this token.
	Number uint64
	// Others has, by the place in Add, the other shards that are listed for an id.
	Others map[int][]uint32
	// Cursor is where the Sweep goes on, or empty at the partition's end.
	Cursor string
	// Notices has, for each shard that has left one for the member, the Number of its last.
	Notices map[uint32]uint64
	// Renewals answers the Watches.
	Renewals []Renewal
}
