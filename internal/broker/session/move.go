package session

import (
	"maps"
	"math"
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// An ID names a session in a cluster, at one of its places: Born and Shard say
// when and where it began, and Moves how often it has changed node since.
type ID struct {
	Born  message.Time `json:"born"`
	Shard uint32       `json:"shard"`
	Moves uint32       `json:"moves,omitempty"`
}

// Base names the session at all its places.
func (s ID) Base() ID { return ID{Born: s.Born, Shard: s.Shard} }

// Next is the session's id after a move.
func (s ID) Next() ID { return ID{Born: s.Born, Shard: s.Shard, Moves: s.Moves + 1} }

// Previous is the inverse of Next.
func (s ID) Previous() ID { return ID{Born: s.Born, Shard: s.Shard, Moves: s.Moves - 1} }

// A Move is the unfinished business of a session that changes node. One that
// moves on quickly has both halves.
type Move struct {
	// From is the shard that is still passing on the session's earlier messages.
	// Entries from Gate on wait for those.
	From uint32 `json:"from,omitempty"`
	Gate uint64 `json:"gate,omitempty"`

	// To is the shard that has taken the session. What stays behind passes on the queue.
	To uint32 `json:"to,omitempty"`
	// Rerouted is set once every node sends there, and PassedOn once the queue has followed.
	Rerouted bool `json:"rerouted,omitempty"`
	PassedOn bool `json:"passed_on,omitempty"`
	// ReplacedAt and Closed are from the standing that has gone with the session.
	ReplacedAt message.Time `json:"replaced_at,omitempty"`
	Closed     bool         `json:"closed,omitempty"`
}

// An Outbound is the record of a session that is no client's: its queue holds what
// another shard is to be sent.
type Outbound struct {
	Shard uint32 `json:"shard"`
	// Received is the position of the last durable frame from that shard.
	Received uint64 `json:"received,omitempty"`
	// Forerunner is an incarnation of it that had ended before this shard first joined.
	Forerunner uint64 `json:"forerunner,omitempty"`
}

// PacketState is the packet state that moves with a session. Its JSON form is stored.
type PacketState struct {
	NextSeq      uint64                `json:"next_seq,omitempty"`
	NextPosition uint64                `json:"next_position,omitempty"`
	Flights      []packedFlight        `json:"flights,omitempty"`
	Received     []uint16              `json:"received,omitempty"`
	Replays      []packedReplay        `json:"replays,omitempty"`
	Drops        map[DropReason]uint64 `json:"drops,omitempty"`
	Inbound      *packedInbound        `json:"inbound,omitempty"`
}

type packedFlight struct {
	Position    uint64         `json:"position"`
	Message     *packedMessage `json:"message,omitempty"`
	IDs         []uint32       `json:"ids,omitempty"`
	Share       string         `json:"share,omitempty"`
	Seq         uint64         `json:"seq,omitempty"`
	QoS         byte           `json:"qos,omitempty"`
	Retain      bool           `json:"retain,omitempty"`
	Redelivered bool           `json:"redelivered,omitempty"`
	History     *History       `json:"history,omitempty"`
}

type packedMessage struct {
	Topic      string       `json:"topic"`
	Payload    []byte       `json:"payload,omitempty"`
	Properties []byte       `json:"properties,omitempty"`
	Publisher  string       `json:"publisher,omitempty"`
	Time       message.Time `json:"time,omitempty"`
	Expires    message.Time `json:"expires,omitempty"`
	QoS        byte         `json:"qos,omitempty"`
	Retain     bool         `json:"retain,omitempty"`
}

func pack(m *message.Message) *packedMessage {
	return &packedMessage{m.Topic, m.Payload, m.Properties, m.Publisher, m.Time, m.Expires, m.QoS, m.Retain}
}

func (m *packedMessage) unpack(id message.ID) *message.Message {
	return &message.Message{
		ID: id, Topic: m.Topic, Payload: m.Payload, Properties: m.Properties,
		Publisher: m.Publisher, Time: m.Time, Expires: m.Expires, QoS: m.QoS, Retain: m.Retain,
	}
}

type packedReplay struct {
	Filter string `json:"filter"`
	From   string `json:"from,omitempty"`
	At     uint64 `json:"at,omitempty"`
}

// Pack takes the packet state out of a session whose window holds no loan.
func (s *Session) Pack() PacketState {
	l := PacketState{
		NextSeq: s.Queue.nextSeq, NextPosition: s.Window.nextPosition,
		Received: slices.Collect(maps.Keys(s.received)), Drops: maps.Collect(s.Drops.All()),
	}
	for s.Window.Len() > 0 {
		f := &s.Window.Flights()[0]
		packed := packedFlight{Position: f.Position, IDs: f.Via.IDs(), Seq: f.Seq, QoS: f.QoS, Retain: f.Retain, Redelivered: f.Redelivered, History: f.History}
		if f.Shared() {
			packed.Share = f.Via.Share
		}
		if f.Message != nil {
			packed.Message = pack(f.Message)
		}
		l.Flights = append(l.Flights, packed)
		s.Window.Remove(0)
	}
	for _, r := range s.Replays {
		l.Replays = append(l.Replays, packedReplay{Filter: r.Filter, From: r.From, At: r.At})
	}
	if s.Inbound != nil {
		l.Inbound = s.Inbound.pack()
	}
	s.received, s.Replays, s.Drops, s.Inbound = nil, nil, Drops{}, nil
	return l
}

// lateRoom is how many messages may still reach a session's old place after it
// has left. They are numbered there, and its new place begins after them.
const lateRoom = 1 << 32

// Unpack fills a new session, whose earlier messages are to come from a shard.
func (s *Session) Unpack(l *PacketState, from uint32, nextID func() message.ID) {
	s.Queue.nextSeq, s.Window.nextPosition = l.NextSeq+lateRoom, l.NextPosition
	s.Move = &Move{From: from, Gate: s.Queue.nextSeq}
	s.Queue.gate = &gate{seq: s.Move.Gate}
	for _, p := range l.Flights {
		f := Flight{Position: p.Position, Entry: Entry{Seq: p.Seq, QoS: p.QoS, Retain: p.Retain, Redelivered: p.Redelivered, History: p.History}}
		if p.IDs != nil || p.Share != "" {
			f.Via = &Via{SubscriptionIDs: p.IDs, Share: p.Share}
		}
		if p.Message != nil {
			f.Message = p.Message.unpack(nextID())
			s.Window.bytes += f.Message.Size()
		}
		s.Window.flights.push(f)
	}
	if l.Inbound != nil {
		s.Inbound = l.Inbound.unpack()
	}
	for _, id := range l.Received {
		s.Receive(id)
	}
	for _, r := range l.Replays { // what came live is known only by the other node's numbers
		s.Replays = append(s.Replays, Replay{Filter: r.Filter, From: r.From, Before: math.MaxUint64, At: r.At})
	}
	for reason, count := range l.Drops {
		if reason < DropReasons {
			s.Drops.Add(reason, count)
		}
	}
}

// A gate keeps back a queue's entries from seq on, while earlier ones are still to come.
type gate struct {
	seq uint64
	// parked are the QoS 0 entries that wait.
	parked []Entry
}

// Gated reports whether earlier entries are still to come.
func (q *Queue) Gated() bool { return q.gate != nil }

// An Inlet is where one queue takes entries that have their Seq from another
// node. It lets a run of them share a lane.
type Inlet struct {
	lane *lane
	last uint64
}

// PushEarlier adds an entry from the session's last place: one that was queued
// there, or that a successor there has given back. QoS 0 needs a gated queue.
func (q *Queue) PushEarlier(in *Inlet, entry Entry) {
	if entry.QoS == 0 {
		q.transient.push(entry)
		q.transientBytes += entry.Message.Size()
		return
	}
	if entry.Seq < in.last || entry.Redelivered {
		q.Retry() // it may be older than those set aside
	}
	if entry.Seq < in.last || in.lane == nil || in.lane.len() == 0 || !slices.Contains(q.lanes, in.lane) {
		in.lane = q.addLane()
	}
	in.lane.push(&entry)
	in.last = entry.Seq
	q.note(&entry)
}

// Arrived ends the wait for earlier entries.
func (s *Session) Arrived() {
	q := &s.Queue
	for _, entry := range q.gate.parked {
		q.transient.push(entry)
	}
	if q.gate, s.Move.From, s.Move.Gate = nil, 0, 0; s.Move.To == 0 {
		s.Move = nil
	}
}
