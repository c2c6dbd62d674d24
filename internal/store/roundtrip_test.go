package store

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

var longText = strings.Repeat("é\x01\"/", 65535/5)

func fullEntry() session.Entry {
	m := message.Message{
		Topic: longText, Payload: []byte{0, 255}, Properties: []byte{1, 1}, Publisher: "größe",
		Time: 1 << 62, Expires: math.MaxInt64, QoS: 2, Retain: true, Shared: true,
	}
	return session.Entry{
		Message: m.Keep(message.ID{Shard: math.MaxUint32, Seq: math.MaxUint64}),
		Via:     &session.Via{SubscriptionIDs: []uint32{1, 268435455}, Share: "$share/g/#"},
		History: &session.History{Failures: 5, FailedBy: []string{"a", "größe"}, Cause: "why", Alone: true, ParkedAt: 7},
		Seq:     1 << 60, QoS: 2, Retain: true, Redelivered: true,
	}
}

// envelopedEntry has the one field that excludes others.
func envelopedEntry() session.Entry {
	entry := fullEntry()
	entry.Via = &session.Via{Envelope: "\x00\xff"}
	return entry
}

func fullProgress() *session.Progress {
	progress := &session.Progress{
		NextSeq: 1 << 60, NextLane: 4, NextPosition: 1 << 40,
		Lanes:    []session.Cursor{{Lane: 3, Head: 5, Tail: 1 << 50, Bytes: 1 << 40, Removed: []uint64{6, 1<<50 - 1}, Since: 1 << 61}},
		Flights:  []session.Slot{{Position: 70000, Released: true}, {Position: 1 << 39, Released: true}},
		Received: []uint16{65535, 1},
		Replays:  []session.Replay{{Filter: "a/#", From: "a/\xff\x00", Before: 9, At: 8}},
		Summary:  session.Summary{Shared: true, FirstExpiry: 5, LastExpiry: math.MaxInt64},
	}
	for reason := range session.DropReasons {
		progress.Drops.Add(reason, 1<<reason)
	}
	return progress
}

var fullSubscription = session.Subscription{
	Filter: longText, ID: 268435455, TagKeys: "region,line",
	Options: packet.Options{QoS: 2, NoLocal: true, RetainAsPublished: true, RetainHandling: 2},
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %.300s, want %.300s", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

func wantEveryFieldSet(t *testing.T, path string, value reflect.Value) {
	switch {
	case value.IsZero():
		t.Errorf("%s is not set, so nothing shows that it is stored", path)
	case value.Kind() == reflect.Pointer:
		wantEveryFieldSet(t, path, value.Elem())
	case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
		wantEveryFieldSet(t, path, value.Index(0))
	case value.Kind() == reflect.Struct:
		for field, inner := range value.Fields() {
			wantEveryFieldSet(t, path+"."+field.Name, inner)
		}
	}
}

// A field that is added to one of these types fails here until it is stored.
func TestSamplesSetEveryField(t *testing.T) {
	entry := fullEntry()
	entry.Via.Envelope = envelopedEntry().Via.Envelope
	wantEveryFieldSet(t, "Entry", reflect.ValueOf(entry))
	wantEveryFieldSet(t, "Progress", reflect.ValueOf(fullProgress()))
	wantEveryFieldSet(t, "Subscription", reflect.ValueOf(fullSubscription))
}

func TestProgressRoundTrip(t *testing.T) {
	for _, want := range []*session.Progress{{}, fullProgress()} {
		got, err := decodeProgress(appendProgress(nil, want))
		check(t, err)
		wantEqual(t, got, want)

		want.Lanes = nil // so that the drops come last
		got, err = decodeProgress(append(appendProgress(nil, want), byte(session.DropReasons)+3, 42))
		check(t, err)
		wantEqual(t, got, want)
	}
}

func TestEverythingSurvivesAPowerCut(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	record := session.Record{
		ClientID: longText, User: "<ü>", ExpirySeconds: session.NeverExpires, OfflineSince: math.MaxInt64, Ended: true,
		Will: &session.Will{Topic: "w", Payload: []byte{0xff}, QoS: 1, Properties: []byte{1, 0}, DelaySeconds: 3},
	}
	standing := &succession.Standing{Phase: succession.Failed, Held: true, Covers: []succession.Cover{{Successor: "b", Term: math.MaxUint64}}}
	entry, lane := fullEntry(), session.LaneID{Session: 1, Lane: 2}
	flight := session.Flight{Entry: entry, Position: 70000, Loan: &session.Loan{Origin: 5, QoS: entry.QoS}}
	counters := Counters{LastSeq: 1, LastSession: 2, LastTerm: 3}
	commit(t, s, func(b *Batch) {
		b.PutRecord(1, &record, standing)
		b.PutRecord(256, &session.Record{ClientID: "bare"}, nil)
		b.PutSubscription(1, fullSubscription)
		b.PutProgress(1, &session.Progress{Flights: []session.Slot{{Position: 70000}}, Received: []uint16{9}})
		b.PutFlights(1, []session.Flight{flight})
		b.AppendLane(lane, 12, []session.Entry{entry, entry})
		b.AppendLane(lane, 14, []session.Entry{envelopedEntry(), entry})
		b.PutRetained(entry.Message, 0)
		b.PutRow(TableBans, longText, []byte("banned"))
		b.PutRow(TableTags, "", nil)
		b.SetCounters(counters)
	})

	again := open(t, Options{FS: powerCut(disk)})
	if again.Shard() != s.Shard() || s.Shard() == 0 {
		t.Errorf("the shard was %d, and is %d", s.Shard(), again.Shard())
	}
	var sessions []*Saved
	var items []retained.Item
	rows := map[Table]string{}
	loaded, err := again.Load(Visitor{
		Session:  func(saved *Saved) error { sessions = append(sessions, saved); return nil },
		Retained: func(item retained.Item) { items = append(items, item) },
		Row:      func(table Table, key string, value []byte) error { rows[table] = key + string(value); return nil },
	})
	check(t, err)
	wantEqual(t, loaded, counters)
	wantEqual(t, items, []retained.Item{retained.ItemOf(entry.Message)})
	wantEqual(t, rows, map[Table]string{TableBans: longText + "banned", TableTags: ""})
	if len(sessions) != 2 {
		t.Fatalf("%d sessions, want 2", len(sessions))
	}
	wantEqual(t, sessions[0].Session.Record, record)
	wantEqual(t, sessions[0].Standing, standing)
	wantEqual(t, sessions[0].Subscriptions, []session.Subscription{fullSubscription})
	wantEqual(t, sessions[0].Session.Window.Flights(), []session.Flight{flight})
	wantEqual(t, sessions[0].Session.Received(9), true)
	wantEqual(t, sessions[1], &Saved{Session: session.Session{Key: 256, Record: session.Record{ClientID: "bare"}}})

	entries, err := again.ReadPage(lane, 10, 14)
	check(t, err)
	wantEqual(t, entries, []session.Entry{entry, entry, envelopedEntry(), entry})
	wanted := []*retained.Item{{Topic: longText + "/later"}, {Topic: longText[:1]}, {Topic: longText}, {Topic: "other"}}
	check(t, again.ReadRetained(wanted...))
	for i, want := range []*message.Message{nil, nil, entry.Message, nil} {
		wantEqual(t, wanted[i].Message, want)
	}
}

func TestBacklogGoesOnAfterARestart(t *testing.T) {
	options := Options{Dir: t.TempDir()}
	s := open(t, options)
	enqueue(t, s, &session.Session{Key: 1}, 1, 4, 2, 10)
	check(t, s.Close())

	s = open(t, options)
	enqueue(t, s, &loadSessions(t, s)[0].Session, 4, 7, 2, 10)
	check(t, s.Close())
	wantBacklog(t, open(t, options), 6, 10)
}

func TestReadPage(t *testing.T) {
	s, lane := open(t, Options{FS: smallDisk()}), session.LaneID{Session: 1}
	entries := make([]session.Entry, 1000)
	for i := range entries {
		entries[i] = session.Entry{Message: numbered(uint64(i+1), 1000), Seq: uint64(i), QoS: 1}
	}
	commit(t, s, func(b *Batch) {
		b.AppendLane(lane, 900, entries[100:900])
		b.AppendLane(lane, 1000, entries[950:])
		b.AppendLane(session.LaneID{Session: 1, Lane: 1}, 1010, entries[:10])
	})

	page, err := s.ReadPage(lane, 107, 900)
	check(t, err)
	wantEqual(t, page, entries[107:107+len(page)])
	if size := int64(len(page)) * page[0].Message.Size(); size < session.PageBytes || size > session.PageBytes+2*runBytes {
		t.Errorf("a page has %d bytes", size)
	}
	page, err = s.ReadPage(lane, 500, 503)
	check(t, err)
	wantEqual(t, page, entries[500:503])

	for _, hole := range [][2]uint64{{99, 900}, {890, 1000}, {900, 1000}, {990, 1001}, {1000, 1001}, {500, 500}} {
		if _, err := s.ReadPage(lane, hole[0], hole[1]); !errors.Is(err, ErrDamaged) {
			t.Errorf("reading %v gave %v", hole, err)
		}
	}
}

func TestLastSeqAloneRidesAlong(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk})
	for counters, empty := range map[Counters]bool{{}: true, {LastSeq: 5}: true, {LastSession: 1}: false, {LastTerm: 1}: false} {
		b := s.NewBatch()
		if b.SetCounters(counters); b.Empty() != empty {
			t.Errorf("with %+v, Empty is %t", counters, !empty)
		}
	}
	before := folderBytes(disk)
	commit(t, s, func(b *Batch) { b.SetCounters(Counters{LastSeq: 5}) })
	wantEqual(t, folderBytes(disk), before)

	commit(t, s, func(b *Batch) { b.PutRow(TableBans, "a", nil) })
	counters, err := open(t, Options{FS: powerCut(disk)}).Load(Visitor{})
	check(t, err)
	wantEqual(t, counters, Counters{LastSeq: 5})

	commit(t, s, func(b *Batch) { b.SetCounters(Counters{LastSeq: 8}) })
	check(t, s.Close())
	counters, err = open(t, Options{FS: disk}).Load(Visitor{})
	check(t, err)
	wantEqual(t, counters, Counters{LastSeq: 8})
}

func TestAsyncIsSyncedWithoutFurtherCommits(t *testing.T) {
	disk := smallDisk()
	s := open(t, Options{FS: disk, Async: true})
	enqueue(t, s, &session.Session{Key: 1}, 1, 4, 1, 10)
	wantBacklog(t, open(t, Options{FS: killed(disk)}), 3, 10)
	wantEqual(t, len(loadSessions(t, open(t, Options{FS: powerCut(disk)}))), 0)

	tidyUntil(t, s, "a sync", func() bool { return s.synced == s.lastCommit.position })
	wantBacklog(t, open(t, Options{FS: powerCut(disk)}), 3, 10)
}
