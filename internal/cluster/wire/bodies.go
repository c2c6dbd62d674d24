package wire

import (
	"encoding/json"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Clocks are a node's logical clocks. They travel with many frames, so that the receiver
// can advance its own to at least these values.
type Clocks struct {
	Time  message.Time `json:"time"`
	Order uint64       `json:"order"`
	Term  uint64       `json:"term,omitempty"`
}

// A Hello says how up to date a node's shared tables are, so that the other node can send
// the rows that it lacks.
type Hello struct {
	Clocks
	// Heard gives, for each shard, the time up to which the sender has every row that was
	// changed there.
	Heard map[uint32]message.Time `json:"heard"`
	// Channels are the sender's filters for Redis channels, which should be the same on every
	// node.
	Channels []string `json:"channels,omitempty"`
}

// A Ping asks for a Pong. Frames arrive in order, so once the Pong is here, so is all that
// the other node sent before it.
type Ping struct {
	Clocks
	Number uint64 `json:"number"`
	// Deep makes the receiver wait, before it answers, until what it has sent to third nodes
	// has arrived too.
	Deep bool `json:"deep,omitempty"`
	// Claim, if set, makes the receiver finish its own earlier claim to that client id, name its
	// session, and see to it that the client's messages keep their order, before it answers.
	Claim *Claim `json:"claim,omitempty"`
	// Leaving says that the sender is about to retire. The Pong then waits for a commit.
	Leaving bool `json:"leaving,omitempty"`
}

// A Claim is a connection's place in line for a client id.
type Claim struct {
	ClientID string `json:"client"`
	// Number is the directory's.
	Number uint64 `json:"number"`
}

// A Pong answers a Ping.
type Pong struct {
	Clocks
	Number uint64 `json:"number"`
	// Unflushed answers a Claim. It has, for each shard that has yet to get some of the sender's
	// messages, the position of a frame that follows them.
	Unflushed map[uint32]uint64 `json:"unflushed,omitempty"`
	// Owes tells a node that is Leaving that the sender still has durable frames for it.
	Owes bool `json:"owes,omitempty"`
}

// An After names a frame of another shard's, by its position. The zero After waits for nothing,
// and is sent only to have a position.
type After struct {
	Shard       uint32 `json:"shard,omitempty"`
	Incarnation uint64 `json:"incarnation,omitempty"`
	Position    uint64 `json:"position,omitempty"`
}

// An Order is a watermark: the sender's later messages have a greater [Frame.Order]. It
// lets a joining node merge the backlogs of several senders in order.
type Order struct {
	Order uint64 `json:"order"`
}

// An Evict asks a node to give up a session's client id, because the client has connected
// to the sender.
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

// A Handover moves a session to another node. It has all of the session's state except the
// queue, whose messages follow as frames.
type Handover struct {
	Clocks
	// Record has the session id from after the move.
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
