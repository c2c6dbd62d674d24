package session

import (
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// An Endpoint is where and how a session's messages are sent, if it is a
// connector's. Its JSON form is stored.
type Endpoint struct {
	Kind   string `json:"kind"`
	URL    string `json:"url"`
	Secret string `json:"secret,omitempty"`
	// Terms are settings that only the sender of that Kind reads.
	Terms string `json:"terms,omitempty"`
	// Login is what package auth needs to check again the login of whoever made a SOAP
	// subscription.
	Login string `json:"login,omitempty"`
	// Stopped is set if it only keeps its queue, and nothing is sent.
	Stopped bool `json:"stopped,omitempty"`
	// Expires is when the session ends; zero if it does not.
	Expires message.Time         `json:"expires,omitempty"`
	Source  sequence.SourceState `json:"source,omitzero"`

	// SentUntil is a bridge's. What was retained at QoS 0 before it has been sent, or is in a replay.
	SentUntil message.Time `json:"sent_until,omitempty"`
	// CatchUps has, by their At, the replays that send only what has been retained at QoS 0 since a
	// time. The map never changes; another replaces it.
	CatchUps map[uint64]message.Time `json:"catch_ups,omitempty"`
}

// LeavesOut reports whether a replay is one that catches up, and has no need of an entry. The endpoint may be nil.
func (e *Endpoint) LeavesOut(replay *Replay, entry *Entry) bool {
	if e == nil {
		return false
	}
	since, catchesUp := e.CatchUps[replay.At]
	return catchesUp && (entry.QoS > 0 || entry.Message.Time < since)
}
