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
}
