package memory

// A Kind is one of lasting state.
type Kind int

// The kinds.
const (
	// Sessions includes their connections, subscriptions and wills, and those of other nodes.
	Sessions Kind = iota
	Retained
	// Owed is the messages of durable sessions that cannot be paged out.
	Owed
	kinds
)

// Lasting is the bytes of each kind.
type Lasting [kinds]int64

func (s Lasting) total() int64 { return s[Sessions] + s[Retained] + s[Owed] }

// A Share is how much lasting state there may be before something new is refused, in hundredths
// of the room. The more modest a request is, and the sooner it ends, the larger its share, so a
// flood of one thing leaves room for everything below it in this list.
type Share struct {
	kind          Kind
	ofKind, ofAll int64
}

// The shares.
var (
	ForRetained = Share{Retained, 30, 36}
	ForBacklog  = Share{Owed, 28, 36}
	// ForPeers is for messages that other nodes have accepted, and which this one cannot refuse.
	ForPeers = Share{Owed, 30, 48}
	// ForLargeSession is for whatever takes a session over ModestBytes.
	ForLargeSession = Share{Sessions, 30, 36}
	// ForDurableSession is for a new one, and ForDurableState for what such a session adds.
	ForDurableSession = Share{Sessions, 41, 41}
	ForDurableState   = Share{Sessions, 43, 43}
	// ForSmallRetained is for one up to SmallRetainedBytes, such as a device's status.
	ForSmallRetained = Share{Retained, 3, mostLasting}
	// ForConnection is for what ends with a connection.
	ForConnection = Share{Sessions, 47, 47}
)

const (
	// ModestBytes is room for a session with a will and some dozens of subscriptions.
	ModestBytes = 16 << 10
	// SmallRetainedBytes counts all of a message's memory.
	SmallRetainedBytes = 1 << 10
	// mostLasting is the largest share. More than that can only come from the store or from other
	// nodes, or follow a reload. It does not count against traffic, which would otherwise stop for good.
	mostLasting = 50
	// Consumers that keep up may be owed messages until all lasting state reaches mostOwed, and
	// sureOwed of them in any case.
	mostOwed, sureOwed = 40, 7
)

// room is what is left of a share, and may be negative.
func (l Limit) room(s Share, held Lasting) int64 {
	if s == ForConnection {
		held[Owed] = max(held[Owed]-l.part(sureOwed), 0)
	}
	return min(l.part(s.ofKind)-held[s.kind], l.part(s.ofAll)-held.total())
}

// backlogRoom is what is left of ForBacklog, of which no other state can take the first part.
func (l Limit) backlogRoom(held Lasting) int64 {
	return max(l.room(ForBacklog, held), l.part(3)-held[Owed])
}

// owedAllowance is how much one consumer may be owed once the backlogs have used their share.
// It shrinks with what is left, so no number of consumers uses that up.
func (l Limit) owedAllowance(held Lasting) int64 {
	return max(l.part(mostOwed)-held.total(), l.part(sureOwed)-held[Owed], 0) / 16
}

func (l Limit) counted(held Lasting) int64 { return min(held.total(), l.part(mostLasting)) }
