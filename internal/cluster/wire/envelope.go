package wire

import (
	"encoding/binary"
	"strings"

	"golang.org/x/crypto/cryptobyte"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Kind says what a frame is for. The numbers are stored.
type Kind byte

// The kinds. Where a comment ends with a colon, what follows it is the payload.
const (
	// KindMessage is an application message. Its envelope goes on with addresses.
	KindMessage Kind = iota + 1
	// KindRetained is an application message that is also to be retained. In its envelope a
	// stamp precedes the addresses.
	KindRetained
	// KindStored acknowledges the durable frames up to a position: a number.
	KindStored
	// KindHello opens a connection, or asks again for the rows that its sender lacks: a Hello.
	KindHello
	// KindSessions tells of the sender's sessions: a list of Update.
	KindSessions
	// KindRosterEnd says that the sender has described every one of its sessions in full.
	KindRosterEnd
	// KindRows changes the shared tables at one instant: see AppendRow.
	KindRows
	// KindCaughtUp follows the sender's backlog, and the rows that a Hello asked for: a Hello.
	KindCaughtUp
	// KindCountMe answers the first KindCaughtUp. It asks the receiver to include the sender
	// in its barriers from then on.
	KindCountMe
	// KindPing is what a barrier sends to each of the other nodes: a Ping.
	KindPing
	// KindPong answers it: a Pong.
	KindPong
	// KindOrder says that later messages will have a greater Order: an Order.
	KindOrder
	// KindEvict takes a client id from its session: an Evict.
	KindEvict
	// KindCovers answers a KindEvict that ended the session, and says who stood in for the
	// client: a Covers.
	KindCovers
	// KindHandover moves a session: a Handover.
	KindHandover
	// KindRerouted says that every node now sends a moved session's messages to its new node:
	// the session id from before the move.
	KindRerouted
	// KindPassedOn says that the forwarding stub on the old node has forwarded all that it
	// had: the session id from after the move.
	KindPassedOn
	// KindCall and KindReply carry an operator's request: a Call.
	KindCall
	KindReply
	// KindAskRoster asks for the sessions of a shard that is down, and KindRoster answers: a ShardRoster.
	KindAskRoster
	KindRoster
	// KindMarker divides what its sender sent before a snapshot from what it sent after: the
	// snapshot's Stamp.
	KindMarker
	// KindSnapshotEnd lets a shard remove its checkpoint: the snapshot's Stamp.
	KindSnapshotEnd
)

// A Stamp orders changes across nodes. No two are equal.
type Stamp struct {
	Time  message.Time `json:"time"`
	Shard uint32       `json:"shard"`
}

// After reports whether s is the later one.
func (s Stamp) After(other Stamp) bool {
	return s.Time > other.Time || s.Time == other.Time && s.Shard > other.Shard
}

// Append encodes the stamp in 12 bytes.
func (s Stamp) Append(data []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(data, uint64(s.Time)), s.Shard)
}

// CutStamp reads the stamp at the start of data.
func CutStamp(data []byte) (s Stamp, rest []byte, err error) {
	in := cryptobyte.String(data)
	if !readStamp(&in, &s) {
		return s, nil, ErrMalformed
	}
	return s, in, nil
}

func readStamp(in *cryptobyte.String, s *Stamp) bool {
	var time uint64
	ok := in.ReadUint64(&time) && in.ReadUint32(&s.Shard)
	s.Time = message.Time(time)
	return ok
}

// OpenEnvelope returns what follows the kind in the envelope of an application message.
func OpenEnvelope(envelope []byte) (stamp Stamp, addresses []byte, isMessage bool, err error) {
	switch Kind(envelope[0]) {
	case KindMessage:
		return stamp, envelope[1:], true, nil
	case KindRetained:
		stamp, addresses, err = CutStamp(envelope[1:])
		return stamp, addresses, err == nil, err
	}
	return stamp, nil, false, nil
}

// An Address names a session that a message is for, and says how it is to get it.
//
//	flags (1) | session id (16) | Seq (8), if Earlier | Share, count (4), id (4)..., if it has a Via
type Address struct {
	Session session.ID
	// Entry has no Message, and a Seq only if Earlier.
	Entry session.Entry
	// Earlier is set if the message was queued on the node that the session has moved from.
	Earlier bool
}

const (
	flagRedelivered = 1 << (iota + 3)
	flagVia
	flagEarlier
)

// AppendAddress adds an address to an envelope.
func AppendAddress(data []byte, sessionID session.ID, entry *session.Entry, earlier bool) []byte {
	data = append(data, entry.QoS|flag(entry.Retain, flagRetain)|flag(entry.Redelivered, flagRedelivered)|
		flag(entry.Via != nil, flagVia)|flag(earlier, flagEarlier))
	data = appendSessionID(data, sessionID)
	if earlier {
		data = binary.BigEndian.AppendUint64(data, entry.Seq)
	}
	if via := entry.Via; via != nil {
		data = binary.BigEndian.AppendUint32(appendText(data, via.Share), uint32(len(via.SubscriptionIDs)))
		for _, id := range via.SubscriptionIDs {
			data = binary.BigEndian.AppendUint32(data, id)
		}
	}
	return data
}

// DecodeAddresses appends the addresses that end an envelope. They keep none of it.
func DecodeAddresses(addresses []Address, data []byte) ([]Address, error) {
	for in := cryptobyte.String(data); !in.Empty(); {
		var flags byte
		var a Address
		whole := in.ReadUint8(&flags) && flags&maskQoS <= 2 && readSessionID(&in, &a.Session) &&
			(flags&flagEarlier == 0 || in.ReadUint64(&a.Entry.Seq)) &&
			(flags&flagVia == 0 || readVia(&in, &a.Entry))
		if !whole {
			return nil, ErrMalformed
		}
		a.Entry.QoS, a.Entry.Retain, a.Entry.Redelivered = flags&maskQoS, flags&flagRetain != 0, flags&flagRedelivered != 0
		a.Earlier = flags&flagEarlier != 0
		addresses = append(addresses, a)
	}
	return addresses, nil
}

func readVia(in *cryptobyte.String, entry *session.Entry) bool {
	var share string
	var count, id uint32
	if !lendText(in, &share) || !in.ReadUint32(&count) {
		return false
	}
	entry.Via = &session.Via{Share: strings.Clone(share)}
	for range count {
		if !in.ReadUint32(&id) {
			return false
		}
		entry.Via.SubscriptionIDs = append(entry.Via.SubscriptionIDs, id)
	}
	return true
}

func appendSessionID(data []byte, sessionID session.ID) []byte {
	return binary.BigEndian.AppendUint32(Stamp{Time: sessionID.Born, Shard: sessionID.Shard}.Append(data), sessionID.Moves)
}

func readSessionID(in *cryptobyte.String, sessionID *session.ID) bool {
	var born Stamp
	ok := readStamp(in, &born) && in.ReadUint32(&sessionID.Moves)
	sessionID.Born, sessionID.Shard = born.Time, born.Shard
	return ok
}
