package wire

import (
	"bytes"
	"encoding/hex"
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/routes"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

var (
	sessionID = session.ID{Born: 1, Shard: 2, Moves: 3}
	stamp     = Stamp{Time: 4, Shard: 5}
	full      = Address{Session: sessionID, Earlier: true, Entry: session.Entry{
		Seq: 6, QoS: 2, Retain: true, Redelivered: true, Via: &session.Via{Share: "g", SubscriptionIDs: []uint32{7}},
	}}
)

func expectSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v; want %+v", got, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectHex(t *testing.T, data []byte, want string) {
	t.Helper()
	expectSame(t, hex.EncodeToString(data), strings.ReplaceAll(want, " ", ""))
}

func fullEnvelope() []byte {
	return AppendAddress(stamp.Append([]byte{byte(KindRetained)}), sessionID, &full.Entry, true)
}

func TestEnvelopeKeepsItsStoredForm(t *testing.T) {
	expectHex(t, fullEnvelope(), "02 0000000000000004 00000005 3e 0000000000000001 00000002 00000003 0000000000000006 0001 67 00000001 00000007")
	gotStamp, rest, isMessage, err := OpenEnvelope(AppendAddress(fullEnvelope(), sessionID.Next(), &session.Entry{}, false))
	check(t, err)
	var to Recipients
	check(t, to.Decode(rest))
	expectSame(t, isMessage, true)
	expectSame(t, gotStamp, stamp)
	expectSame(t, to, Recipients{Addresses: []Address{full, {Session: sessionID.Next()}}})
}

func TestAnnouncementIsReadBack(t *testing.T) {
	told := Announcement{Version: session.Version{Seq: 3}, Routes: routes.Changes{"a/#": routes.Delivery, "b": 0}, Census: Census{Online: 2}}
	data := told.Encode()
	read, err := DecodeAnnouncement(data)
	check(t, err)
	expectSame(t, read, told)
	_, err = DecodeAnnouncement(data[:len(data)-1])
	expectSame(t, err, ErrMalformed)
}

func TestFanOutKeepsItsStoredForm(t *testing.T) {
	version := session.Version{Incarnation: 8, Seq: 9}
	data := AppendExcluded(AppendFanOut(nil, Routed, version), sessionID.Base())
	expectHex(t, data, "41 0000000000000008 0000000000000009 80 0000000000000001 00000002 00000000")
	var to Recipients
	check(t, to.Decode(data))
	expectSame(t, to.FanOut, FanOut{Reach: Routed, Version: version, Excluded: []session.ID{sessionID.Base()}})
	expectSame(t, to.Count(), 1)
	expectSame(t, to.Decode(data[:len(data)-1]), ErrMalformed)
}

func TestFrameIsReadOnlyOnceItIsWhole(t *testing.T) {
	m := message.Message{Topic: "t", Publisher: "p", Properties: []byte{1, 1}, Payload: []byte{0xff}, Expires: 8, QoS: 1, Retain: true}
	kept := m
	kept.ID.Seq = 9
	data := append(AppendHead(nil, 10, []byte{byte(KindMessage)}, &kept), m.Payload...)
	expectHex(t, data, "0000002b 3d 000000000000000a 0000000000000009 0000000000000008 00000001 01 0001 74 0001 70 00000002 0101 ff")

	var f Frame
	for length := range len(data) {
		size, err := f.Decode(data[:length])
		check(t, err)
		expectSame(t, size > length, true)
	}
	size, err := f.Decode(append(data, "next"...))
	check(t, err)
	expectSame(t, size, len(data))
	expectSame(t, f, Frame{Position: 10, Order: 9, Envelope: []byte{byte(KindMessage)}, Message: m})

	_, err = f.Decode([]byte{0x40, 0, 0, 1})
	expectSame(t, err, ErrMalformed)
}

func TestRosterHoldsWhatDurableSessionsLastSaid(t *testing.T) {
	identity := session.Identity{ClientID: "c", Durable: true}
	a, b := Subscription{Filter: "a", Options: 1}, Subscription{Filter: "b/#", ID: 7}
	roster := Roster{}
	apply := func(u Update, before session.Identity) []Update {
		maps.Insert(roster, u.Rows(before))
		maps.DeleteFunc(roster, func(_ string, value []byte) bool { return value == nil })
		updates, err := roster.Updates()
		check(t, err)
		return updates
	}
	expectSame(t, apply(Update{ID: sessionID, Identity: session.Identity{ClientID: "clean"}, Put: []Subscription{a}}, session.Identity{}), nil)
	apply(Update{ID: sessionID, Identity: identity, Put: []Subscription{a}}, session.Identity{})
	expectSame(t, apply(Update{ID: sessionID, Identity: identity, Put: []Subscription{b}, Drop: []string{"a"}}, identity),
		[]Update{{ID: sessionID, Whole: true, Identity: identity, Put: []Subscription{b}}})
	expectSame(t, apply(Update{ID: sessionID, Identity: identity, Gone: true, Drop: []string{"b/#"}}, identity), nil)
}

// FuzzDecoders holds whatever is accepted to mean the same once it is written again.
func FuzzDecoders(f *testing.F) {
	f.Add(fullEnvelope()[13:])
	f.Add(AppendHead(nil, 1, fullEnvelope(), &message.Message{Topic: "t"}))
	f.Add(AppendRow(AppendRow(nil, Row{Table: 1, Stamp: stamp, Key: "k", Value: []byte("v")}), Row{Key: "deleted"}))
	f.Add([]byte(`{"filter":"a/#","options":1,"id":7}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		key := string(appendSessionID(nil, sessionID))
		if updates, err := (Roster{key: Encode(session.Identity{ClientID: "c", Durable: true}), key + "f": data}).Updates(); err == nil {
			reread, err := Roster(maps.Collect(updates[0].Rows(session.Identity{}))).Updates()
			if updates[0].Put[0].Filter != "" { // whose row would be the identity's
				check(t, err)
				expectSame(t, reread, updates)
			}
		}
		var frame, again Frame
		if size, err := frame.Decode(data); err == nil && size <= len(data) {
			m := frame.Message
			_, err := again.Decode(append(AppendHead(nil, frame.Position, frame.Envelope, &m), m.Payload...))
			check(t, err)
			expectSame(t, again.Message, m)
		}
		var to, reread Recipients
		if to.Decode(data) == nil {
			addresses := to.Addresses
			var written []byte
			for _, a := range addresses {
				written = AppendAddress(written, a.Session, &a.Entry, a.Earlier)
			}
			err := reread.Decode(written)
			check(t, err)
			expectSame(t, reread.Addresses, addresses)
		}
		if told, err := DecodeAnnouncement(data); err == nil {
			reread, err := DecodeAnnouncement(told.Encode())
			check(t, err)
			expectSame(t, reread.Routes, told.Routes)
		}
		if rows, err := DecodeRows(data); err == nil {
			var written []byte
			for _, row := range rows {
				written = AppendRow(written, row)
			}
			expectSame(t, bytes.Equal(written, data), true)
		}
	})
}
