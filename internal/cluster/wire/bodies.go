package wire

import (
	"encoding/json"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Clocks are a node's counters that must not fall behind any other's.
type Clocks struct {
	Time  message.Time `json:"time"`
	Order uint64       `json:"order"`
	Term  uint64       `json:"term,omitempty"`
}

// A Hello says which rows a node has.
type Hello struct {
	Clocks
	// Heard gives, by shard, the time up to which it has all that were stamped there.
	Heard map[uint32]message.Time `json:"heard"`
	// Channels are its filters for Redis channels, which should be every node's.
	Channels []string `json:"channels,omitempty"`
}

// A Ping asks for a Pong, which then follows all that the other node has sent.
type Ping struct {
	Clocks
	Number uint64 `json:"number"`
	// Deep asks that all that it has sent to third nodes has arrived too.
	Deep bool `json:"deep,omitempty"`
	// Claim, if set, also waits for that node's earlier claims to the client id.
	Claim *Claim `json:"claim,omitempty"`
	// Leaving says that the sender is about to retire. The Pong then waits for a commit.
	Leaving bool `json:"leaving,omitempty"`
}

// A Claim is a connection's place in line for a client id.
type Claim struct {
	ClientID string `json:"client"`
	Stamp    Stamp  `json:"stamp"`
}

// A Pong answers a Ping.
type Pong struct {
	Clocks
	Number   uint64 `json:"number"`
	DiskFull bool   `json:"disk_full,omitempty"`
	// Owes tells one who is Leaving that there are still durable frames for it.
	Owes bool `json:"owes,omitempty"`
}

// An Order lets a node that is joining merge the backlogs that it is sent.
type Order struct {
	Order uint64 `json:"order"`
}

// An Evict comes from the node that has a client's new connection.
type Evict struct {
	Session    session.ID `json:"seat"`
	CleanStart bool       `json:"clean_start,omitempty"`
}

// Covers tells who stood in for a client.
type Covers struct {
	ClientID string             `json:"client"`
	Covers   []succession.Cover `json:"covers"`
}

// A Call is a request, or the reply with the same number.
type Call struct {
	Number uint64          `json:"number"`
	Method string          `json:"method,omitempty"`
	Body   json.RawMessage `json:"body,omitempty"`
	// Fault and Cause are those of a reply that is an error.
	Fault Fault  `json:"fault,omitempty"`
	Cause string `json:"cause,omitempty"`
}

// A Fault is the kind of error in a reply.
type Fault string

// The faults. One that a node does not know counts as FaultUnavailable.
const (
	FaultNotFound Fault = "not_found"
	FaultInvalid  Fault = "invalid"
	FaultConflict Fault = "conflict"
	// FaultMoving says that the session should be looked for again.
	FaultMoving      Fault = "moving"
	FaultUnavailable Fault = "unavailable"
)

// A Handover is all of a session but its queue, which follows.
type Handover struct {
	Clocks
	// Record has the session's new seat.
	Record        session.Record       `json:"record"`
	Subscriptions []Subscription       `json:"subscriptions,omitempty"`
	Standing      *succession.Standing `json:"standing,omitempty"`
	Packets       session.PacketState  `json:"luggage"`
	// Successor is the successor for whom the session moves, if it does so for one.
	Successor session.ID `json:"heir,omitzero"`
}

// Encode gives the JSON of one of the broker's own types, which cannot fail.
func Encode[Body any](body Body) []byte {
	encoded, err := json.Marshal(body)
	if err != nil {
		panic(err)
	}
	return encoded
}
