package workload

import (
	"cmp"
	"fmt"
	"sync"
	"time"
)

// A Kind is what a client did or saw.
type Kind string

// What a client does is recorded before it is done, and what it sees is recorded after it
// is seen. So if something seen comes before something done in the history, it really
// happened first.
const (
	// Dialed comes before a CONNECT, and Accepted after its CONNACK.
	Dialed   Kind = "dialed"
	Accepted Kind = "accepted"
	// Subscribed makes a client owed the messages sent to a topic from then on.
	Subscribed Kind = "subscribed"
	// Sent comes before each PUBLISH, and Acknowledged after its PUBACK or PUBREC.
	Sent         Kind = "sent"
	Acknowledged Kind = "acknowledged"
	// Delivered leaves out the repeats that a QoS 2 receiver knows by their packet id.
	Delivered Kind = "delivered"
	// Moving comes before each request to give a client its team's tag, and Moved after a success.
	Moving Kind = "moving"
	Moved  Kind = "moved"
)

// A Bond is what splits messages among the members of a team.
type Bond string

// The bonds.
const (
	// BySuccession is a client and its successor.
	BySuccession Bond = "succession"
	// ByTag is tagged subscribers, of which one at a time has the publishers' tag.
	ByTag Bond = "tag"
	// ByGroup is the members of a shared subscription.
	ByGroup Bond = "group"
)

// A Team is some subscribers that are owed each message between them.
type Team struct {
	Name string
	Bond Bond
	// Scattered says that a client's old sessions may wait on a node that is down, with no
	// replica promoted in its place. The client's successor is then owed order only within
	// each term.
	Scattered bool
}

// A Message is known by its topic, which has one publisher, and its place there.
type Message struct {
	Topic  string
	Number uint32
}

func (m Message) String() string { return fmt.Sprintf("%s#%d", m.Topic, m.Number) }

// A Visit is one connection of a client.
type Visit struct {
	Client string
	// Serial is its number among all connections.
	Serial int64
	Node   string
	// Team is zero for a client that is on its own.
	Team Team
}

// receiver names whoever is owed what the client subscribes to.
func (v Visit) receiver() string { return cmp.Or(v.Team.Name, v.Client) }

func (v Visit) String() string {
	return fmt.Sprintf("%s (connection %d, to %s)", v.Client, v.Serial, v.Node)
}

// An Event is one entry of a [History].
type Event struct {
	At      time.Time
	Kind    Kind
	Visit   Visit
	Message Message
	QoS     byte
	// Dup and Marked say that a delivery had the DUP flag, and heir-redelivered.
	Dup, Marked bool
	// Term is its heir-term, if it had one.
	Term string
}

// TimeFormat is that of the times in a broker's log, without the date.
const TimeFormat = "15:04:05.000"

func (e Event) String() string {
	text := fmt.Sprintf("%s %s %s", e.At.Format(TimeFormat), e.Visit, e.Kind)
	if e.Message != (Message{}) {
		text += fmt.Sprintf(" %s at QoS %d", e.Message, e.QoS)
	}
	if e.Term != "" {
		text += " in term " + e.Term
	}
	if e.Dup {
		text += ", DUP"
	}
	if e.Marked {
		text += ", marked"
	}
	return text
}

// A History is what all clients did and saw, in one order.
type History []Event

type recorder struct {
	mu      sync.Mutex
	history History
}

func (r *recorder) record(event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	event.At = time.Now()
	r.history = append(r.history, event)
}

// History returns the events so far.
func (w *Workload) History() History {
	r := &w.recorder
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.history[:len(r.history):len(r.history)]
}
