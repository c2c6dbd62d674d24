package session

import (
	"net/netip"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// An Identity is what other nodes know of a session, and what still holds while its node is down.
type Identity struct {
	ClientID string `json:"client"`
	User     string `json:"user,omitempty"`
	// Listener and Claimed are as in its record.
	Listener auth.ListenerKey `json:"listener,omitempty"`
	Claimed  bool             `json:"claimed,omitempty"`
	// Durable sessions outlive their node's process.
	Durable    bool `json:"durable,omitempty"`
	Persistent bool `json:"persistent,omitempty"`
	Ended      bool `json:"ended,omitempty"`
	// ReplacedAt is when its client started another, and Closed says that its
	// filters have since stopped collecting.
	ReplacedAt message.Time `json:"replaced_at,omitempty"`
	Closed     bool         `json:"closed,omitempty"`
	// Replaces and Half are as in its record, and Merging is set if that has a Merge.
	Replaces message.Time `json:"replaces,omitempty"`
	Merging  bool         `json:"merging,omitempty"`
	Half     Half         `json:"half,omitzero"`
	// Routed is as in its record, or zero.
	Routed Span `json:"routed,omitzero"`
}

// Identify gives the part of the identity that follows from the record.
func (r *Record) Identify(durable bool) Identity {
	identity := Identity{
		ClientID: r.ClientID, User: r.User, Durable: durable, Persistent: r.ExpirySeconds > 0, Ended: r.Ended,
		Replaces: r.Replaces, Merging: r.Merge != nil, Half: r.Half, Listener: r.Listener, Claimed: r.Claimed,
	}
	if r.Routed != nil {
		identity.Routed = *r.Routed
	}
	return identity
}

// Presence is what they know that holds only while its node is up.
type Presence struct {
	Online   bool           `json:"online,omitempty"`
	Address  netip.AddrPort `json:"address,omitzero"`
	Embedded bool           `json:"embedded,omitempty"`
	// Offers is set if it can inherit, and Covering counts the clients that it stands in for.
	Offers   bool `json:"offers,omitempty"`
	Covering int  `json:"wards,omitempty"`
	// Successor is the client that stands in for it.
	Successor string `json:"heir,omitempty"`
	// AwaitsQueue is set if it is a client half that needs the other half back.
	AwaitsQueue bool `json:"awaits_queue,omitempty"`
	// Owed and OwedBytes measure its backlog, if others steer by that.
	Owed      int   `json:"owed,omitempty"`
	OwedBytes int64 `json:"owed_bytes,omitempty"`
}
