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

// The kinds, each with what its payload holds.
const (
	// KindMessage is an application message. Its envelope goes on with addresses.
	KindMessage Kind = iota + 1
	// KindRetained is one that is to be retained too. A stamp precedes the addresses.
	KindRetained
	// KindStored acknowledges the durable frames up to a position: a number.
	KindStored
	// KindHello opens a connection, or asks again for the rows that its sender lacks: a Hello.
	KindHello
	// KindSessions tells of the sender's sessions: a list of Update.
	KindSessions
	// KindRosterEnd says that each of them has now been told whole.
	KindRosterEnd
	// KindRows changes the shared tables at one instant: see AppendRow.
	KindRows
	// KindCaughtUp follows the sender's backlog, and the rows that a Hello asked for: a Hello.
	KindCaughtUp
	// KindCountMe answers the first KindCaughtUp: fences are to wait for the sender from now on.
	KindCountMe
	// KindPing is one arm of a fence: a Ping.
	KindPing
	// KindPong answers it: a Pong.
	KindPong
	// KindOrder says that later messages will have a greater Order: an Order.
	KindOrder
	// KindEvict takes a client id from its session: an Evict.
	KindEvict
	// KindCovers answers one that left the session to successors: a Covers.
	KindCovers
	// KindHandover moves a session: a Handover.
	KindHandover
	// KindRerouted says that every node now sends to the session's new place: its old seat.
	KindRerouted
	// KindPassedOn says that all that went to the old place has followed: the new seat.
	KindPassedOn
	// KindCall and KindReply carry an operator's request: a Call.
	KindCall
	KindReply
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
//	flags (1) | seat (16) | Seq (8), if Earlier | Share, count (4), id (4)..., if it has a Via
type Address struct {
	Session session.ID
	// Entry has no Message, and a Seq only if Earlier.
	Entry session.Entry
	// Earlier is set if the message was queued at the session's last place.
	Earlier bool
}

const (
	flagRedelivered = 1 << (iota + 3)
	flagVia
	flagEarlier
)

// AppendAddress adds an address to an envelope.
func AppendAddress(data []byte, seat session.ID, entry *session.Entry, earlier bool) []byte {
	data = append(data, entry.QoS|flag(entry.Retain, flagRetain)|flag(entry.Redelivered, flagRedelivered)|
		flag(entry.Via != nil, flagVia)|flag(earlier, flagEarlier))
	data = appendSeat(data, seat)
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
		whole := in.ReadUint8(&flags) && flags&maskQoS <= 2 && readSeat(&in, &a.Session) &&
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

func appendSeat(data []byte, seat session.ID) []byte {
	return binary.BigEndian.AppendUint32(Stamp{Time: seat.Born, Shard: seat.Shard}.Append(data), seat.Moves)
}

func readSeat(in *cryptobyte.String, seat *session.ID) bool {
	var born Stamp
	ok := readStamp(in, &born) && in.ReadUint32(&seat.Moves)
	seat.Born, seat.Shard = born.Time, born.Shard
	return ok
}
