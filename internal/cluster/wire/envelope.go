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
	// KindMessage is an application message. Its envelope goes on with its Recipients.
	KindMessage Kind = iota + 1
	// KindRetained is an application message that is also to be retained. In its envelope a
	// stamp precedes those.
	KindRetained
	// KindStored acknowledges the durable frames up to a position: a number.
	KindStored
	// KindHello opens a connection, or asks again for the rows that its sender lacks: a Hello.
	KindHello
	// KindSessions tells of the sender's routes and named sessions: an Announcement.
	KindSessions
	// KindRosterEnd says that the sender has described all of those in full: a Routing.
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
	// KindQuestion and KindAnswer tell which directory each side uses: a [directory.Question] and its answer.
	KindQuestion
	KindAnswer
	// KindAfter keeps the frames behind it waiting for those of a third shard: an After.
	KindAfter
	// KindNews is for the sessions of one client: a [session.News].
	KindNews
	// KindAccess tells of the sender's access files: an agreement.Report.
	KindAccess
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
//	flags (1) | session id (16) | Seq (8), if Earlier | Share, count (4), id (4)..., if it has a Via |
//	flagsHistory (1), length (4), JSON, if it has a History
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
	flagFanOut
	flagExcluded

	flagsHistory = flagFanOut | flagExcluded
)

// Recipients say whom a message is for.
type Recipients struct {
	Addresses []Address
	FanOut    FanOut
}

// A FanOut asks the receiver to give a message to its plain sessions. It follows the addresses.
//
//	flags and Reach (1) | Version (16) | then for each of Excluded: flags (1) | session id (16)
type FanOut struct {
	Reach Reach
	// Version is that of the receiver's routes, as the sender had them.
	Version session.Version
	// Excluded has the first ids of sessions that this version stands for, but that the sender
	// has already heard of by name.
	Excluded []session.ID
}

// A Reach is why a message has a FanOut.
type Reach byte

// The reaches. The zero value is for a message that has none.
const (
	// Routed is for a message that matches a route.
	Routed Reach = iota + 1
	// Unknown is for one whose sender did not have the receiver's routes.
	Unknown
	// Unrouted is for a retained message that matches none. Only later subscriptions may want it.
	Unrouted
)

// AppendFanOut ends an envelope, but for what AppendExcluded adds.
func AppendFanOut(data []byte, reach Reach, v session.Version) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(append(data, flagFanOut|byte(reach)), v.Incarnation), v.Seq)
}

// AppendExcluded encodes one of a FanOut's exceptions.
func AppendExcluded(data []byte, id session.ID) []byte {
	return appendSessionID(append(data, flagExcluded), id)
}

// Count is the number of addresses, and one for a route.
func (r *Recipients) Count() int {
	if r.FanOut.Reach == Routed {
		return len(r.Addresses) + 1
	}
	return len(r.Addresses)
}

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
	if entry.History != nil {
		data = appendBytes(append(data, flagsHistory), entry.History.Encode())
	}
	return data
}

// Decode reads the end of an envelope, and keeps none of it. It reuses the slices.
func (r *Recipients) Decode(data []byte) error {
	clear(r.Addresses)
	r.Addresses, r.FanOut = r.Addresses[:0], FanOut{Excluded: r.FanOut.Excluded[:0]}
	for in := cryptobyte.String(data); !in.Empty(); {
		var flags byte
		var whole bool
		switch in.ReadUint8(&flags); {
		case flags == flagsHistory:
			whole = len(r.Addresses) > 0 && readHistory(&in, &r.Addresses[len(r.Addresses)-1].Entry)
		case flags&flagFanOut != 0:
			f := &r.FanOut
			f.Reach = Reach(flags & maskQoS)
			whole = in.ReadUint64(&f.Version.Incarnation) && in.ReadUint64(&f.Version.Seq)
		case flags&flagExcluded != 0:
			var id session.ID
			whole = readSessionID(&in, &id)
			r.FanOut.Excluded = append(r.FanOut.Excluded, id)
		default:
			var a Address
			whole = readAddress(&in, flags, &a)
			r.Addresses = append(r.Addresses, a)
		}
		if !whole {
			return ErrMalformed
		}
	}
	return nil
}

func readAddress(in *cryptobyte.String, flags byte, a *Address) bool {
	a.Entry.QoS, a.Entry.Retain, a.Entry.Redelivered = flags&maskQoS, flags&flagRetain != 0, flags&flagRedelivered != 0
	a.Earlier = flags&flagEarlier != 0
	return a.Entry.QoS <= 2 && readSessionID(in, &a.Session) &&
		(!a.Earlier || in.ReadUint64(&a.Entry.Seq)) && (flags&flagVia == 0 || readVia(in, &a.Entry))
}

func readHistory(in *cryptobyte.String, entry *session.Entry) bool {
	var encoded []byte
	if !readBytes(in, &encoded) {
		return false
	}
	var err error
	entry.History, err = session.DecodeHistory(encoded)
	return err == nil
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
