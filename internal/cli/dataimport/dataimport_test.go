package dataimport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cli/mosquittodb"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
	file "github.com/heirmq/heirmq/internal/testkit/mosquittofile"
)

const now, never = 1_900_000_000, math.MaxUint32

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

// converted is a store as a broker finds it.
type converted struct {
	Result
	store    *store.Store
	sessions map[string]*store.Saved
}

func tryConvert(ctx context.Context, t *testing.T, data []byte) (*converted, error) {
	t.Helper()
	read, err := mosquittodb.Read(t.Context(), bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	options := store.Options{Dir: "data", FS: vfs.NewMem()}
	into, err := store.Open(options)
	check(t, err)
	c := &converted{sessions: make(map[string]*store.Saved)}
	c.Result, err = Convert(ctx, read, into, time.Unix(now, 0))
	if check(t, into.Close()); err != nil {
		return nil, err
	}
	c.store, err = store.Open(options)
	check(t, err)
	t.Cleanup(func() { check(t, c.store.Close()) })
	_, err = c.store.Load(store.Visitor{Session: func(saved *store.Saved) error {
		c.sessions[saved.Session.ClientID] = saved
		return nil
	}})
	check(t, err)
	return c, nil
}

func convert(t *testing.T, records ...file.Record) *converted {
	t.Helper()
	c, err := tryConvert(t.Context(), t, file.Usual.File(1, records...))
	check(t, err)
	return c
}

func (c *converted) queue(t *testing.T, clientID string) (all []session.Entry) {
	t.Helper()
	for s := &c.sessions[clientID].Session; len(all) < s.Queue.Len(); {
		page := s.Queue.Look(len(all), 0).Page
		entries, err := c.store.ReadPage(session.LaneID{Session: s.Key, Lane: page.Lane}, page.From, page.End)
		check(t, err)
		all = append(all, entries...)
	}
	return all
}

func (c *converted) topics(t *testing.T, clientID string) (topics []string) {
	t.Helper()
	for _, entry := range c.queue(t, clientID) {
		topics = append(topics, entry.Message.Topic)
	}
	return topics
}

func TestFlightsKeepTheirPacketIDsInAnyOrder(t *testing.T) {
	sent := func(message uint64, id int, qos, state byte) file.Record {
		return file.Delivery{Client: "c", Message: message, PacketID: id, QoS: qos, State: state}
	}
	c := convert(t,
		file.Message{ID: 1, Topic: "a", Payload: strings.Repeat("x", batchBytes), QoS: 2}, file.Message{ID: 2, Topic: "late", Expires: now - 1, QoS: 2},
		file.Message{ID: 3, Topic: "$heir/x", QoS: 2}, file.Message{ID: 4, Topic: "again", QoS: 1},
		file.Client{ID: "c", Interval: never},
		sent(1, 65534, 2, file.WaitForPubcomp), sent(1, 65535, 2, file.WaitForPubrec), sent(2, 1, 1, file.WaitForPuback), sent(3, 700, 2, file.WaitForPubrec),
		sent(4, 65535, 1, file.WaitForPuback), sent(1, 3, 1, file.WaitForPuback), sent(3, 4, 1, file.WaitForPuback), sent(2, 5, 1, file.Queued),
	)
	window := &c.sessions["c"].Session.Window
	var flights []string
	for _, flight := range window.Flights() {
		flights = append(flights, fmt.Sprint(flight.PacketID(), flight.Released()))
	}
	wantEqual(t, flights, []string{"65534 true", "65535 false", "1 false", "700 true", "3 false"})
	wantEqual(t, c.topics(t, "c"), []string{"again"})
	wantEqual(t, c.LeftOut, []Omission{{KindQueued, reservedTopic, 2, []string{"$heir/x"}}, {KindQueued, expired, 1, []string{"late"}}})

	entry := c.queue(t, "c")[0]
	for range 2 * math.MaxUint16 {
		if id := window.Add(&entry, nil).PacketID(); window.Find(id) != len(flights) {
			t.Fatalf("a new message has the packet id %d, which is in use", id)
		}
		window.Remove(len(flights))
	}
}

func TestABacklogOfManyBatchesKeepsItsOrder(t *testing.T) {
	const count, size = 3000, 2000
	var records []file.Record
	for i := range uint64(count) { // Mosquitto writes the newest first.
		records = append(records, file.Message{ID: count - i, Topic: "t", Payload: fmt.Sprintf("%0*d", size, count-i), QoS: 1})
	}
	for _, id := range []string{"a", "b"} {
		records = append(records, file.Client{ID: id, Interval: never})
		for i := range uint64(count) {
			records = append(records, file.Delivery{Client: id, Message: i + 1, PacketID: 1, QoS: 1, State: file.Queued})
		}
	}
	c := convert(t, records...)
	for _, id := range []string{"a", "b"} {
		queue := c.queue(t, id)
		wantEqual(t, len(queue), count)
		for i, entry := range queue {
			if string(entry.Message.Payload) != fmt.Sprintf("%0*d", size, i+1) {
				t.Fatalf("%s has %s at %d", id, bytes.TrimLeft(entry.Message.Payload, "0"), i)
			}
		}
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if _, err := tryConvert(stopped, t, file.Usual.File(1, records...)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after an interrupt", err)
	}
}

func TestSessionsEndWhenTheyWouldHaveInMosquitto(t *testing.T) {
	c := convert(t,
		file.Client{ID: "absent", Port: 1883, Interval: 100, Expires: now + 40},
		file.Client{ID: "connected", Port: 1883, Interval: 100},
		file.Client{ID: "limited", Port: 1883, Interval: never, Expires: now + 7},
		file.Client{ID: "longest", Port: 1883, Interval: never - 1, Expires: now - 9 + never - 1},
		file.Client{ID: "expired", Port: 1883, Interval: 100, Expires: now},
		file.Client{ID: "passing", Port: 1883},
		file.Client{ID: "uplink", User: "remote user"},
		file.Client{ID: "local.host.up", Interval: never, Expires: now - 1},
		file.Subscription{Client: "uplink", Filter: "#", QoS: 1, Options: 0x0C}, file.Subscription{Client: "local.host.up", Filter: "#", Options: 0x0C},
	)
	ends := make(map[string]string)
	for id, saved := range c.sessions {
		ends[id] = fmt.Sprint(saved.Session.ExpirySeconds, max(int64(saved.Session.Expires())/1e9-now, 0))
	}
	wantEqual(t, ends, map[string]string{
		"absent": "100 40", "connected": "100 0", "limited": "7 7", "longest": "4294967294 4294967285", "uplink": "4294967295 0", "local.host.up": "4294967295 0",
	})
	wantEqual(t, c.Bridges, []string{"uplink", "local.host.up"})
	wantEqual(t, c.sessions["uplink"].Session.Record, session.Record{ClientID: "uplink", User: "remote user", ExpirySeconds: never, Listener: auth.UnknownListener})
	wantEqual(t, c.LeftOut, []Omission{{KindSession, expired, 1, []string{"expired"}}, {KindSession, ended, 1, []string{"passing"}}})
}

func TestOnlyWhatMayBeABridgeWaitsForItsRights(t *testing.T) {
	c := convert(t,
		file.Client{ID: "bridge", User: "far", Interval: never}, file.Client{ID: "absent", User: "ann", Interval: never},
		file.Client{ID: "visitor", User: "bob", Port: 8883, Interval: never},
		file.Subscription{Client: "bridge", Filter: "#", Options: 0x0C}, file.Subscription{Client: "absent", Filter: "#"},
		file.Subscription{Client: "visitor", Filter: "#", Options: 0x0C},
	)
	for id, want := range map[string]auth.ListenerKey{"bridge": auth.UnknownListener, "absent": auth.KeyOfPort(0), "visitor": auth.KeyOfPort(8883)} {
		wantEqual(t, c.sessions[id].Session.Listener, want)
	}
}

func TestAClientThatResemblesABridgeKeepsItsOwnerAndItsExpiry(t *testing.T) {
	const evenPort = 0x8F8F // which reads the same as a leftover of the client before
	c := convert(t,
		file.Client{ID: "first", User: "bob", Port: evenPort, Interval: never},
		file.Client{ID: "local.connected", User: "ann", Port: evenPort, Interval: never},
		file.Client{ID: "local.absent", User: "ann", Interval: never, Expires: now + 7},
		file.Client{ID: "local.publisher", User: "ann", Interval: never, Expires: now + 7},
		file.Subscription{Client: "local.connected", Filter: "#"}, file.Subscription{Client: "local.absent", Filter: "#"},
	)
	for id, seconds := range map[string]uint32{"local.connected": never, "local.absent": 7, "local.publisher": 7} {
		wantEqual(t, c.sessions[id].Session.User, "ann")
		wantEqual(t, c.sessions[id].Session.ExpirySeconds, seconds)
	}
	wantEqual(t, c.sessions["local.connected"].Session.Listener, auth.KeyOfPort(0))
	wantEqual(t, c.Bridges, nil)
	wantEqual(t, c.PossibleBridges, []string{"local.publisher"})
}

func TestABridgeWithAnIDOfItsOwnIsNamedAndOutlivesAStaleExpiryTime(t *testing.T) {
	c := convert(t,
		file.Message{ID: 1, Topic: "backlog", QoS: 1},
		file.Client{ID: "mine", Interval: never, Expires: now - 1},
		file.Delivery{Client: "mine", Message: 1, PacketID: 1, QoS: 1, State: file.Queued},
		file.Subscription{Client: "mine", Filter: "#", QoS: 1, Options: 0x0C},
	)
	wantEqual(t, c.PossibleBridges, []string{"mine"})
	wantEqual(t, c.topics(t, "mine"), []string{"backlog"})
	wantEqual(t, c.sessions["mine"].Session.ExpirySeconds, never)
}

func mixture() []file.Record {
	queued := func(clientID string, message uint64, qos byte) file.Record {
		return file.Delivery{Client: clientID, Message: message, PacketID: 1, QoS: qos, State: file.Queued}
	}
	own := packet.UserProperty{Name: "unit", Value: "bar"}.Append(nil)
	return []file.Record{
		file.Message{ID: 1, Topic: "marked", Payload: "x", QoS: 1, Properties: packet.UserProperty{Name: "heir-for", Value: "x"}.Append(own)},
		file.Message{ID: 2, Topic: "$SYS/broker/uptime", QoS: 1},
		file.Message{ID: 3, Topic: "odd", QoS: 1, Properties: []byte{8, 0, 1, '#'}},
		file.Message{ID: 4, Topic: "bell\a", Payload: "x", Retain: 1},
		file.Message{ID: 5, Topic: "old", Payload: "x", Retain: 1, Expires: now - 1},
		file.Message{ID: 6, Topic: "nobody's"},
		file.Message{ID: 7, Topic: "pending", Payload: "x", QoS: 2},
		file.Client{ID: "c", Port: 1883, Interval: never},
		queued("c", 1, 1), queued("c", 1, 0), queued("c", 2, 1), queued("c", 3, 1),
		file.Client{ID: "d", Port: 1883, Interval: never},
		file.Client{ID: "$bridge/x", Port: 1883, Interval: never},
		file.Delivery{Client: "$bridge/x", Message: 7, PacketID: 1, QoS: 2, State: file.WaitForPubrel}, queued("$bridge/x", 1, 1),
		file.Subscription{Client: "$bridge/x", Filter: "a"},
		file.Subscription{Client: "c", Filter: "$heir/standby"}, file.Subscription{Client: "c", Filter: "$share/g/$tag/k/a"},
		file.Subscription{Client: "c", Filter: "a#"}, file.Subscription{Client: "c", Filter: "$SYS/#"},
		file.Subscription{Client: "c", Filter: "$share/g/#", QoS: 1}, file.Subscription{Client: "d", Filter: "$share/g/#", QoS: 1},
		file.Retained(4), file.Retained(5),
	}
}

func TestWhatIsLeftOutIsCounted(t *testing.T) {
	c := convert(t, mixture()...)
	wantEqual(t, c.Result, Result{Sessions: 2, Subscriptions: 3, Queued: 2, Incoming: 1, LeftOut: []Omission{
		{KindMessage, noReceiver, 1, nil},
		{KindSubscription, invalidFilter, 1, []string{"a#"}},
		{KindSubscription, otherMeaning, 2, []string{"$share/g/$tag/k/a", "$heir/standby"}},
		{KindSession, reservedID, 1, []string{"$bridge/x"}},
		{KindSubscription, sessionLeftOut, 1, nil},
		{KindProperty, reservedProperty, 1, []string{"marked"}},
		{KindQueued, qosZero, 1, []string{"marked"}},
		{KindQueued, reservedTopic, 1, []string{"$SYS/broker/uptime"}},
		{KindQueued, invalidProperties, 1, []string{"odd"}},
		{KindQueued, sessionLeftOut, 1, nil},
		{KindRetained, controlCharacters, 1, []string{"bell\a"}},
		{KindRetained, expired, 1, []string{"old"}},
	}})
	wantEqual(t, c.queue(t, "c")[0].Message.Properties, packet.UserProperty{Name: "unit", Value: "bar"}.Append(nil))
	wantEqual(t, append(c.topics(t, "c"), c.topics(t, "d")...), []string{"marked", "pending"})
}

// Whatever the reader accepts makes a store that loads, with what the result says.
func FuzzConvert(f *testing.F) {
	f.Add(file.Usual.File(7, mixture()...))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := tryConvert(t.Context(), t, data)
		if err != nil {
			if !errors.Is(err, mosquittodb.ErrDamaged) && bytes.HasPrefix(data, file.Usual.File(7)) {
				t.Fatal(err)
			}
			return
		}
		queued, inFlight := 0, 0
		for id, saved := range c.sessions {
			queued, inFlight = queued+len(c.queue(t, id)), inFlight+saved.Session.Window.Messages()
		}
		wantEqual(t, [3]int{len(c.sessions), queued, inFlight}, [3]int{c.Sessions, c.Queued, c.InFlight})
	})
}
