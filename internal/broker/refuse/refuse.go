// Package refuse names the reasons for which a message is not accepted from its publisher.
package refuse

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Reason is why a message was not accepted from its publisher.
type Reason byte

// The refusals, and none.
const (
	None Reason = iota
	Denied
	Unchecked
	QueueFull
	RetainedFull
	DiskFull
	NodeBacklog
	Rate
	HeldFull
	SequencesFull
	Control
	TooFewCopies
	MemoryFull
	Looped
	NotBridged
	// Reasons is their number.
	Reasons
)

var refusals = [Reasons]struct {
	name string
	packet.Error
}{
	Denied:        {"denied", packet.Error{Reason: packet.NotAuthorized, Cause: "the ACL, or a reserved name, keeps the client from publishing to the topic"}},
	Unchecked:     {"acl_unavailable", packet.Error{Reason: packet.UnspecifiedError, Cause: "the ACL hook is not answering"}},
	QueueFull:     {"queue_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "a subscriber's queue is at its size limit"}},
	RetainedFull:  {"retained_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "the limit on retained messages is reached"}},
	DiskFull:      {"disk_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "the broker's disk is full"}},
	NodeBacklog:   {"node_backlog_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "a subscriber's node is down, and what waits for it is at the queue size limit"}},
	Rate:          {"rate_limit", packet.Error{Reason: packet.MessageRateTooHigh, Cause: "the user or the address is over its limit of messages a second"}},
	HeldFull:      {"held_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "the message comes after a gap in its sequence, and no more can be held"}},
	SequencesFull: {"sequences_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "no more sequences can be opened"}},
	Control:       {"control_characters", packet.Error{Reason: packet.TopicNameInvalid, Cause: "the topic or the Response Topic " + HoldsControl}},
	TooFewCopies:  {"too_few_copies", packet.Error{Reason: packet.QuotaExceeded, Cause: "the node has fewer copies in sync than min-copies; start the nodes that are down, or give them room for backups"}},
	MemoryFull:    {"memory_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "the broker is near max-memory, and has no room to keep the message"}},
	Looped:        {"bridge_loop", packet.Error{Reason: packet.Success, Cause: "the message has come back over a bridge"}},
	NotBridged:    {"not_bridged", packet.Error{Reason: packet.NotAuthorized, Cause: "the message has come over a bridge, and is too large, or has a topic that the bridge does not take"}},
}

func (r Reason) Error() string { return refusals[r].Cause }

// Fault gives it a reason code. It is the same pointer each time.
func (r Reason) Fault() *packet.Error { return &refusals[r].Error }

// Name is that in metrics and in the API.
func (r Reason) Name() string { return refusals[r].name }

// Lasts reports whether the same message would be refused again, however long it waited.
func (r Reason) Lasts() bool { return r == Denied || r == Control || r == Looped || r == NotBridged }

// For converts the verdict of an ACL.
func For(verdict auth.Verdict) Reason {
	switch verdict {
	case auth.Allow:
		return None
	case auth.Deny:
		return Denied
	}
	return Unchecked
}

// HoldsControl ends the cause for which any name is refused.
const HoldsControl = "holds a control character or a noncharacter, and allow-control-characters is off"
