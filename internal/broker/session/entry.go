package session

import "github.com/heirmq/heirmq/internal/mqtt/message"

// An Entry is a message on its way to one session.
type Entry struct {
	Message *message.Message
	// Via is nil for the usual subscription: not shared, and with no id.
	Via *Via
	// History is nil unless a delivery has failed.
	History *History
	// Seq is the entry's place in its session's order. It never changes, even if the entry is
	// set aside, or lent to a successor and given back.
	Seq    uint64
	QoS    byte
	Retain bool
	// Redelivered marks an entry that has been sent to somebody before.
	Redelivered bool
}

// copyFrom copies field by field, since copying the whole would stall on the narrow writes that have just made it.
func (e *Entry) copyFrom(other *Entry) {
	e.Message, e.Via, e.History, e.Seq = other.Message, other.Via, other.History, other.Seq
	e.QoS, e.Retain, e.Redelivered = other.QoS, other.Retain, other.Redelivered
}

// Via describes the subscriptions that a message matched. It never changes, so
// entries share it.
type Via struct {
	SubscriptionIDs []uint32
	// Share is the whole filter of a shared subscription.
	Share string
	// Envelope is set only in the outbound queue to another node, and then the other fields
	// are not. It tells that node what to do with the message.
	Envelope string
}

// IDs returns the subscription ids to send with the message.
func (v *Via) IDs() []uint32 {
	if v == nil {
		return nil
	}
	return v.SubscriptionIDs
}

// Shared reports whether the entry is its session's share of a group's messages. A dead letter is not.
func (e *Entry) Shared() bool { return e.Via != nil && e.Via.Share != "" && !e.Parked() }
