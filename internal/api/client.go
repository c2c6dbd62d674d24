package api

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/broker/trace"
)

// A Client is its newest session, and its connection if it has one. The counts of
// messages are those of all its sessions.
type Client struct {
	ID     string `json:"id"`
	Online bool   `json:"online"`
	Node   string `json:"node"`
	User   string `json:"user"`
	// NodeDown is set if its node cannot be asked, so that its queue and drops are
	// not known. Moving is set while a part of its queue is on another node, and
	// not counted.
	NodeDown bool `json:"node_down,omitempty"`
	Moving   bool `json:"moving,omitempty"`
	// Address, Protocol and Listener are those of its connection.
	Address  string `json:"address,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	Listener string `json:"listener,omitempty"`
	// Persistent sessions outlive their connections.
	Persistent   bool      `json:"persistent"`
	OfflineSince time.Time `json:"offline_since,omitzero"`
	// Ended is set if the session is kept only for its successor.
	Ended bool `json:"ended,omitempty"`
	// OldSessions counts those that a clean start has replaced, and that are kept for a successor.
	OldSessions int `json:"old_sessions,omitempty"`

	Subscriptions []Subscription `json:"subscriptions"`
	Tags          tag.Set        `json:"tags"`

	// Queued counts its QoS 1 and 2 messages that nobody has acknowledged or
	// inherited. InFlight and SetAside are among them.
	Queued      int   `json:"queued"`
	QueuedBytes int64 `json:"queued_bytes"`
	InFlight    int   `json:"in_flight"`
	SetAside    int   `json:"set_aside"`
	// Inherited counts what the successor that stands in has been sent, and has not acknowledged.
	Inherited int `json:"inherited"`
	// WaitingSince is when the oldest of all those was published.
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// DeadLetters counts its messages that are parked, which are none of those.
	DeadLetters int `json:"dead_letters"`
	// Dropped is the sum of Drops, which are by reason.
	Dropped uint64            `json:"dropped"`
	Drops   map[string]uint64 `json:"drops"`
}

// A Subscription is one of a client's filters.
type Subscription struct {
	Filter  string   `json:"filter"`
	QoS     byte     `json:"qos"`
	NoLocal bool     `json:"no_local,omitempty"`
	TagKeys []string `json:"tag_keys,omitempty"`
}

// ClientQuery narrows a list of clients. Its zero value lists all.
type ClientQuery struct {
	Paging
	// Search is a part of the client id.
	Search string
	User   *string
	Online *bool
}

// UserQuery narrows a list of users.
type UserQuery struct {
	Paging
	// Search is a part of the name.
	Search string
	// Connections is how many of each user's to list, from 1 to MaxUserConnections.
	Connections int
}

// BanQuery narrows a list of bans.
type BanQuery struct {
	Paging
	// Search is a part of the client id, user, address or reason.
	Search string
}

// A User is a name under which clients are connected.
type User struct {
	Name string `json:"name"`
	// Count is how many connections it has; Connections lists up to MaxUserConnections.
	Count       int          `json:"count"`
	Connections []Connection `json:"connections"`
}

// MaxUserConnections bounds User.Connections. A ClientQuery pages through more.
const MaxUserConnections = 1000

// A Connection is one of a user's terminals.
type Connection struct {
	Client  string `json:"client"`
	Node    string `json:"node"`
	Address string `json:"address"`
}

// A Message is one that is queued or retained.
type Message struct {
	// ID names it among its client's messages; empty for a retained message.
	ID    string `json:"id,omitempty"`
	Topic string `json:"topic"`
	// Payload is the first MaxPayloadBytes, in base64; Size is that of the whole.
	Payload   []byte `json:"payload"`
	Size      int    `json:"size"`
	QoS       byte   `json:"qos"`
	Publisher string `json:"publisher,omitempty"`
	// Time is when the broker accepted it. It is not known of a message that an
	// older release stored.
	Time    time.Time `json:"time,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// State is in_flight, queued, set_aside or inherited; empty for a retained message.
	State string `json:"state,omitempty"`
	// Successor has been sent one that is inherited, and has not acknowledged it.
	Successor string `json:"successor,omitempty"`
	// Failures counts its failed deliveries, and FailedBy names who failed on it.
	Failures int      `json:"failures,omitempty"`
	FailedBy []string `json:"failed_by,omitempty"`
}

// MaxPayloadBytes bounds Message.Payload.
const MaxPayloadBytes = 4096

// A TraceEvent is one thing that happened to a traced client.
type TraceEvent = trace.Event
