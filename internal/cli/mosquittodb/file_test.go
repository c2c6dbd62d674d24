package mosquittodb

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	file "github.com/heirmq/heirmq/internal/testkit/mosquittofile"
)

const someTime = 1_900_000_000

func sample(first uint64) []file.Record {
	return []file.Record{
		file.Message{ID: first + 1, Topic: "b", Payload: "newer", QoS: 2},
		file.Message{ID: first, Topic: "a", Payload: "older", Publisher: "pump", QoS: 1, Retain: 1, Expires: someTime, Properties: []byte{1, 1}},
		file.Client{ID: "reader", User: "ann", Port: 8883, Interval: 60, Expires: someTime + 1},
		file.Delivery{Client: "reader", Message: first + 1, PacketID: 9, QoS: 2, State: file.WaitForPubrel, Retain: 1},
		file.Delivery{Client: "reader", Message: first + 1, PacketID: 1, QoS: 2, State: file.ResendPubrel},
		file.Delivery{Client: "reader", Message: first + 1, PacketID: 2, QoS: 2, State: file.PublishQoS2, Dup: 1},
		file.Delivery{Client: "reader", Message: first + 1, PacketID: 3, QoS: 2, State: file.PublishQoS2},
		file.Delivery{Client: "reader", Message: first, PacketID: 4, QoS: 1, State: file.Queued, SubscriptionID: 300},
		file.Retained(first),
		file.Subscription{Client: "reader", Filter: "#", ID: 300, QoS: 2, Options: 0x2C},
		file.Subscription{Client: "nobody", Filter: "#"},
	}
}

// readAll reads all that a file holds.
func readAll(data []byte) (f *File, messages []Message, outgoing []Delivery, err error) {
	if f, err = Read(context.Background(), bytes.NewReader(data), int64(len(data))); err != nil {
		return nil, nil, nil, err
	}
	for number := range MessageNumber(f.Messages()) {
		m, failure := f.Message(number)
		messages, err = append(messages, m), errors.Join(err, failure)
	}
	for _, c := range f.Clients {
		err = errors.Join(err, f.Outgoing(c, func(d Delivery) error { outgoing = append(outgoing, d); return nil }))
	}
	return f, messages, outgoing, err
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestEveryWritersFileReadsAlike(t *testing.T) {
	for name, writer := range file.Writers {
		// The ids of Mosquitto 2.1 are times, and the second last id is smaller in the wrong byte order.
		for _, lastID := range []uint64{300, 0x0012_3456_789A_0000} {
			t.Run(name, func(t *testing.T) {
				f, messages, outgoing, err := readAll(writer.File(lastID, sample(lastID-45)...))
				if err != nil {
					t.Fatal(err)
				}
				wantEqual(t, messages, []Message{
					{Topic: "a", Publisher: "pump", Payload: []byte("older"), Properties: []byte{1, 1}, Expires: time.Unix(someTime, 0), QoS: 1, Retain: true},
					{Topic: "b", Payload: []byte("newer"), QoS: 2, Shared: true},
				})
				wantEqual(t, outgoing, []Delivery{
					{Message: 1, PacketID: 1, QoS: 2, State: AwaitsPubcomp}, {Message: 1, PacketID: 2, QoS: 2, State: Sent},
					{Message: 1, PacketID: 3, QoS: 2}, {PacketID: 4, QoS: 1, SubscriptionID: 300},
				})
				got, want := *f.Clients[0], Client{
					ID: "reader", User: "ann", Port: 8883, ExpirySeconds: 60, Expires: time.Unix(someTime+1, 0),
					Subscriptions: []Subscription{{Filter: "#", ID: 300, QoS: 2, NoLocal: true, RetainAsPublished: true}},
					Incoming:      []Delivery{{Message: 1, PacketID: 9, QoS: 2, State: AwaitsPubrel, Retain: true}},
				}
				if got.deliveriesFrom, got.deliveriesEnd = 0, 0; writer.Version == 5 {
					want.User, want.UserUnknown, want.Port = "", true, 0
				}
				wantEqual(t, got, want)
				wantEqual(t, f.Retained, []MessageNumber{0})
				wantEqual(t, f.StraySubscriptions, 1)
			})
		}
	}
}

func TestATimeThatOverflowed32BitsIsInTheFuture(t *testing.T) {
	f, _, _, err := readAll(file.Writers["6,x86"].File(1, file.Client{ID: "a", Expires: math.MinInt32 + 5}))
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, f.Clients[0].Expires, time.Unix(math.MaxInt32+6, 0))
}

func TestNoClientGetsTheUserOrPortOfTheOneBeforeIt(t *testing.T) {
	type login struct {
		user    string
		unknown bool
		port    uint16
	}
	const swapped1883 = 0x5B07
	overrun := "ann\x00" + strings.Repeat("\xff", 3<<8-4)
	for name, test := range map[string]struct {
		written []file.Client
		want    []login
	}{
		"6": {
			[]file.Client{{User: "ann", Port: 1883}, {User: "ann", Port: 1883}, {User: overrun, Port: swapped1883}, {User: "ann", Port: 1883}, {User: overrun, Port: 8883}, {User: "bob", Port: 8883}},
			[]login{{"ann", false, 1883}, {"ann", false, 1883}, {"", false, 0}, {"", true, 0}, {"", false, 8883}, {"bob", false, 8883}},
		},
		"6,x86": {
			[]file.Client{{User: "ann"}, {User: "ann"}, {User: "ann", Port: 1883}},
			[]login{{"ann", false, 0}, {"ann", false, 0}, {"ann", false, 1883}},
		},
		"6,big-endian": {
			[]file.Client{{Port: 1883}, {User: "ann", Port: 8883}, {User: "ann", Port: 8883}, {User: "bob", Port: 1883}, {User: "\xe9"}},
			[]login{{"", false, 1883}, {"ann", false, 8883}, {"", true, 0}, {"bob", false, 1883}, {"", true, 0}},
		},
	} {
		var records []file.Record
		for i, c := range test.written {
			c.ID = strings.Repeat("c", i+1)
			records = append(records, c)
		}
		f, _, _, err := readAll(file.Writers[name].File(1, records...))
		if err != nil {
			t.Fatal(err)
		}
		var got []login
		for _, c := range f.Clients {
			got = append(got, login{c.User, c.UserUnknown, c.Port})
		}
		wantEqual(t, got, test.want)
	}
}

func TestMosquittosStatisticsAreNoSignOfACut(t *testing.T) {
	uptime := file.Message{ID: 1, Topic: "$SYS/broker/uptime", Publisher: "any", Payload: "5 seconds"}
	for want, records := range [][]file.Record{{uptime}, {uptime, file.Message{ID: 2, Topic: "a"}, file.Client{ID: "c"}}} {
		f, _, _, err := readAll(file.Usual.File(2, records...))
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, f.Unused, want)
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	m, c, d := file.Message{ID: 1, Topic: "a"}, file.Client{ID: "c"}, file.Delivery{Client: "c", Message: 1, QoS: 1, State: file.Queued}
	build := func(records ...file.Record) []byte { return file.Usual.File(9, records...) }
	withChunk := func(kind, length uint32, body ...byte) []byte {
		return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(build(), kind), length), body...)
	}
	for _, test := range []struct {
		words string
		data  []byte
	}{
		{"is empty", nil},
		{"SQLite", []byte(sqliteMagic + "and so on")},
		{"not a mosquitto.db", []byte("persistence true\n")},
		{"before Mosquitto 1.6", file.Writer{Version: 4, Order: binary.LittleEndian}.File(1)},
		{"only 5 and 6", file.Writer{Version: 7, Order: binary.LittleEndian}.File(1)},
		{"12 or 16", append(build()[:headerBytes], 0, 0, 0, 1, 0, 0, 0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 1, 8)},
		{"of kind 0", append(build(), make([]byte, 100)...)},
		{"has 4294967295 bytes", withChunk(kindMessage, math.MaxUint32)},
		{"cut short", withChunk(kindMessage, 200<<20)},
		{"cut short", build(m)},
		{"do not add up", withChunk(kindMessage, messageBytes, bytes.Repeat([]byte{0xFF}, messageBytes)...)},
		{"out of its place", build(c, m)},
		{"the same id", build(m, m, c)},
		{"there twice", build(c, c)},
		{"not there", build(c, d)},
		{"not there", build(m, file.Retained(2))},
		{"does not follow", build(m, c, file.Client{ID: "other"}, d)},
		{"no packet id", build(m, c, file.Delivery{Client: "c", Message: 1, QoS: 1, State: file.WaitForPuback})},
		{"impossible QoS", build(m, c, file.Delivery{Client: "c", Message: 1, QoS: 3})},
		{"time is impossible", build(file.Client{ID: "c", Expires: 0x0102_0304_0506_0708})},
		{"not text", build(file.Client{ID: "\xff"})},
		{"not text", build(file.Message{ID: 1, Topic: "a\x00"}, file.Retained(1))},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, _, err := readAll(test.data)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), test.words) {
			t.Errorf("got %v; want %q", err, test.words)
		}
		if taken := after.TotalAlloc - before.TotalAlloc; taken > 1<<20 {
			t.Errorf("%s: %d bytes are allocated for a file of %d", test.words, taken, len(test.data))
		}
	}
}

func TestAFileCutWithinARecordIsDamaged(t *testing.T) {
	records := sample(1)
	whole := file.Usual.File(2, records...)
	// Nothing marks the end, so a cut between two records after the messages cannot be seen.
	unseen := []int{len(file.Usual.File(2))}
	for count := 3; count <= len(records); count++ {
		unseen = append(unseen, len(file.Usual.File(2, records[:count]...)))
	}
	for size := 1; size <= len(whole); size++ {
		if _, _, _, err := readAll(whole[:size]); errors.Is(err, ErrDamaged) == slices.Contains(unseen, size) {
			t.Errorf("%d of %d bytes: %v", size, len(whole), err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, writer := range file.Writers {
		f.Add(writer.File(2, sample(1)...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		read, messages, outgoing, err := readAll(data)
		if err != nil {
			if len(data) >= headerBytes && read != nil && !errors.Is(err, ErrDamaged) {
				t.Fatalf("a file that has been checked cannot be read: %v", err)
			}
			return
		}
		held := 0
		for _, m := range messages {
			if held += len(m.Topic) + len(m.Publisher) + len(m.Payload) + len(m.Properties); m.QoS > 2 || held > len(data) {
				t.Fatalf("the message %+v is not in the file", m)
			}
		}
		for _, d := range outgoing {
			if int(d.Message) >= len(messages) || d.State == AwaitsPubrel || d.State != Queued && (d.PacketID == 0 || d.QoS == 0) {
				t.Fatalf("the delivery %+v is impossible", d)
			}
		}
		for _, c := range read.Clients {
			if c.ID == "" || !isText(c.ID) || !isText(c.User) {
				t.Fatalf("the client %+v is impossible", c)
			}
		}
	})
}
