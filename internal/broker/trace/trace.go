// Package trace carries what happens to a client to the operators who follow it. It
// owns the events and the queues in which they wait, and shows no payload or password.
package trace

import (
	"sync/atomic"
	"time"
)

// An Event is one thing that happened to a traced client.
type Event struct {
	Time time.Time `json:"time"`
	// Kind is received or sent, as the broker sees it; dropped; refused; closed;
	// or missed, when the reader of the trace was too slow for Count events, or a
	// node did not answer.
	Kind     string `json:"kind"`
	Packet   string `json:"packet,omitempty"`
	PacketID uint16 `json:"packet_id,omitempty"`
	Topic    string `json:"topic,omitempty"`
	QoS      byte   `json:"qos,omitempty"`
	Size     int    `json:"size,omitempty"`
	Count    int    `json:"count,omitempty"`
	Detail   string `json:"detail,omitempty"`
	// Node is where it happened, in a cluster.
	Node string `json:"node,omitempty"`
}

// Backlog is how many events may wait for a follower. Past that they are
// counted, so a slow operator never slows the client.
const Backlog = 4096

// A Follower collects the events of one client id, across its connections.
type Follower struct {
	ClientID string
	events   chan Event
	missed   atomic.Int64
}

// NewFollower returns one that is in no table yet.
func NewFollower(clientID string) *Follower {
	return &Follower{ClientID: clientID, events: make(chan Event, Backlog)}
}

// Events has those that wait.
func (f *Follower) Events() <-chan Event { return f.events }

// Next returns an event that is waiting, or else tells of those that were missed.
func (f *Follower) Next() (_ Event, found bool) {
	select {
	case event := <-f.events:
		return event, true
	default:
		missed := f.missed.Swap(0)
		return Event{Time: time.Now().UTC(), Kind: "missed", Count: int(missed)}, missed > 0
	}
}

// A Trace is those who follow one client; nil if nobody does. It is replaced, never changed.
type Trace []*Follower

// Of picks a client's followers from all that there are.
func Of(followers []*Follower, clientID string) *Trace {
	var t Trace
	for _, follower := range followers {
		if follower.ClientID == clientID {
			t = append(t, follower)
		}
	}
	if t == nil {
		return nil
	}
	return new(t)
}

// Emit gives each follower the event, with the present time. It never blocks.
func (t *Trace) Emit(event Event) {
	if t == nil {
		return
	}
	event.Time = time.Now().UTC()
	for _, follower := range *t {
		select {
		case follower.events <- event:
		default:
			follower.missed.Add(1)
		}
	}
}
