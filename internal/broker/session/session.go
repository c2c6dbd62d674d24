// Package session holds the state that MQTT keeps for a client between packets
// and between connections. It does no I/O, starts no goroutine, takes no lock
// and reads no clock.
//
// A message for a session first waits in its [Queue]. A consumer takes it from
// there and, at QoS 1 or 2, keeps it in a [Window] until it is acknowledged.
// The queue and the window need not be the same session's: a successor takes
// from a failed client's queue into its own window, which is all that lending
// a queue means.
package session

import (
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Key names a session within its shard. A client id does not, because a
// session may stay behind for a successor after its client has started another.
type Key uint64

// NeverExpires is the session expiry interval that means "keep it for good".
const NeverExpires = 0xFFFFFFFF

// Record is the part of a session that changes only when its client connects
// or leaves. Its JSON form is stored.
type Record struct {
	ClientID string `json:"client"`
	User     string `json:"user,omitempty"`
	// Listener is the one through which its client last connected. The session's rights are that listener's.
	Listener      auth.ListenerKey `json:"listener,omitempty"`
	OfflineSince  message.Time     `json:"offline_since,omitempty"`
	Will          *Will            `json:"will,omitempty"`
	ExpirySeconds uint32           `json:"expiry,omitempty"`
	// Claimed is set if User is only a name that the client gave, on which no right rests.
	Claimed bool `json:"claimed,omitempty"`
	// Lost is set if the last connection failed, rather than ended with a goodbye.
	Lost bool `json:"lost,omitempty"`
	// PassingTags is set if the client's tags end with the session: the broker
	// chose its id, which nobody will have again.
	PassingTags bool `json:"passing_tags,omitempty"`
	// Ended is set when MQTT says that the session is over, but its messages
	// have yet to reach a successor or a shared group.
	Ended bool `json:"ended,omitempty"`
	// BorrowedUntil is set while the session's declaration is one that it has borrowed from the
	// session before it. It gives that up at this time, if its client is still connected.
	BorrowedUntil message.Time `json:"borrowed_until,omitempty"`
	// Notices tell of its latest dead letters. It is nil if there are none.
	Notices *[]Notice `json:"notices,omitempty"`

	// DeadLettersOf is set if the session is a dead-letter queue. It is the client's id.
	DeadLettersOf string `json:"dead_letters_of,omitempty"`
	// Endpoint is set if the broker calls the client, rather than the client the broker.
	Endpoint *Endpoint `json:"endpoint,omitempty"`

	// These are for a cluster.
	SessionID ID        `json:"seat,omitzero"`
	Move      *Move     `json:"move,omitempty"`
	Outbound  *Outbound `json:"link,omitempty"`
	// Replaces is the Line of the session that was ended for this one to begin, if there was one.
	Replaces message.Time `json:"replaces,omitempty"`
	Merge    *Merge       `json:"merge,omitempty"`
	Half     Half         `json:"half,omitzero"`
	// Routed is the last span in which it was plain, or nil.
	Routed *Span `json:"routed,omitempty"`
}

// Expires is when an offline session ends; zero if it does not.
func (r *Record) Expires() message.Time {
	if r.OfflineSince == 0 || r.Ended || r.ExpirySeconds == NeverExpires {
		return 0
	}
	return r.OfflineSince.AddSeconds(r.ExpirySeconds)
}

// WillDue is when the will is to be published; zero if none is waiting.
func (r *Record) WillDue() message.Time {
	if r.OfflineSince == 0 || r.Will == nil {
		return 0
	}
	return r.OfflineSince.AddSeconds(r.Will.DelaySeconds)
}

// Will is a [packet.Will] in its stored form.
type Will struct {
	Topic         string `json:"topic"`
	Payload       []byte `json:"payload,omitempty"`
	QoS           byte   `json:"qos,omitempty"`
	Retain        bool   `json:"retain,omitempty"`
	Properties    []byte `json:"properties,omitempty"`
	DelaySeconds  uint32 `json:"delay,omitempty"`
	ExpirySeconds uint32 `json:"expiry,omitempty"`
	HasExpiry     bool   `json:"has_expiry,omitempty"`
}

// A Subscription is one filter, exactly as the client gave it.
type Subscription struct {
	Filter string
	packet.Options
	ID uint32
	// TagKeys is the heir-tags property of its SUBSCRIBE.
	TagKeys string
}

// A Replay is the sending of retained messages to a new subscription. It is a
// cursor, not a list, so it costs the same however many there are.
type Replay struct {
	Filter string
	// From is the least topic not yet sent.
	From string
	// Before is a message sequence number. What was retained later has reached
	// the subscription as a live message. It is 0 while the replay waits for
	// the other nodes to learn of the subscription.
	Before uint64
	// At is the Seq of the replay's messages. Entries from there on wait for it to end.
	At uint64
}

// Session is all of a session but its subscriptions, which routing keeps.
type Session struct {
	Key Key
	Record
	Queue   Queue
	Window  Window
	Replays []Replay
	Drops   Drops
	// Inbound is set if the session is a web publisher's sequence.
	Inbound *Inbound
	// received holds the ids of the client's QoS 2 publishes that await PUBREL.
	received map[uint16]struct{}
}

// Received reports whether a QoS 2 publish with this id awaits its PUBREL.
func (s *Session) Received(packetID uint16) bool {
	_, found := s.received[packetID]
	return found
}

// ReceivedCount is how many QoS 2 publishes await their PUBREL.
func (s *Session) ReceivedCount() int { return len(s.received) }

// Receive notes a QoS 2 publish, so that a repeat of it is not routed again.
func (s *Session) Receive(packetID uint16) {
	if s.received == nil {
		s.received = make(map[uint16]struct{})
	}
	s.received[packetID] = struct{}{}
}

// Release forgets a QoS 2 publish, and reports whether it was known.
func (s *Session) Release(packetID uint16) bool {
	found := s.Received(packetID)
	delete(s.received, packetID)
	return found
}

// ForgetReceived forgets them all, since their publisher has lost its session.
func (s *Session) ForgetReceived() { s.received = nil }

// Shrink gives back the buffers that an idle session does not need.
func (s *Session) Shrink() {
	if len(s.received) == 0 {
		s.received = nil
	}
	s.Window.flights.shrink()
	s.Queue.shrink()
}

// Progress is the part of a session that changes with its traffic. It is small:
// messages are saved apart from it, once, and it only says which still count.
type Progress struct {
	NextSeq, NextLane, NextPosition uint64

	Lanes    []Cursor
	Flights  []Slot
	Received []uint16
	Replays  []Replay
	Drops    Drops
	Summary  Summary
}

// A Writer takes a session's changes for storing. It must copy what it keeps
// of the slices that it is given.
type Writer interface {
	PutProgress(Key, *Progress)
	// AppendLane stores entries whose last position is end-1.
	AppendLane(lane LaneID, end uint64, entries []Entry)
	// TrimLane frees the entries below head; those below from are freed already.
	TrimLane(lane LaneID, from, head uint64)
	// PutFlights stores a run of flights under the position of its last.
	PutFlights(Key, []Flight)
	DeleteFlights(key Key, last uint64)
}

// Save writes what has changed since the last Save, and then lets go of queued
// messages beyond the first keepBytes, which must be paged in again. The
// caller's scratch is reused from one session to the next.
func (s *Session) Save(w Writer, scratch *Progress, keepBytes int64) {
	*scratch = Progress{
		NextSeq: s.Queue.nextSeq, NextLane: s.Queue.nextLane, NextPosition: s.Window.nextPosition,
		Lanes:    s.Queue.save(w, s.Key, scratch.Lanes[:0], keepBytes),
		Flights:  s.Window.save(w, s.Key, scratch.Flights[:0]),
		Received: scratch.Received[:0],
		Replays:  s.Replays, Drops: s.Drops, Summary: s.Queue.Summary,
	}
	if len(s.received) > 0 {
		scratch.Received = slices.AppendSeq(scratch.Received, maps.Keys(s.received))
	}
	w.PutProgress(s.Key, scratch)
}

// Restore brings back what Save wrote: the last progress, and the runs of
// flights that were not deleted, in order.
func (s *Session) Restore(progress *Progress, runs [][]Flight) error {
	if s.Queue.restore(progress); s.Move != nil && s.Move.Gate != 0 {
		s.Queue.gate = &gate{seq: s.Move.Gate}
	}
	s.Replays, s.Drops = progress.Replays, progress.Drops
	for _, id := range progress.Received {
		s.Receive(id)
	}
	return s.Window.restore(progress, runs)
}
