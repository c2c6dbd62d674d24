package consolidate

import (
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// A node writes a shard as a cluster could have left it.
type node struct {
	*output
	t   *testing.T
	dir string
}

func newNode(t *testing.T) node {
	dir := t.TempDir()
	s, err := store.Open(store.Options{Dir: dir, Async: true})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return node{newOutput(s), t, dir}
}

func (n node) add(record session.Record) *session.Session {
	s := &session.Session{Key: n.nextKey(), Record: record}
	n.batch.PutRecord(s.Key, &s.Record, nil)
	check(n.t, n.touch(s, 0))
	return s
}

// outbound adds the queue for another node, of whose frames so many have been stored here.
func (n node) outbound(to node, received uint64) *session.Session {
	return n.add(session.Record{Outbound: &session.Outbound{Shard: to.store.Shard(), Received: received}})
}

func (n node) entry(payload string) session.Entry {
	return session.Entry{QoS: 2, Message: &message.Message{ID: n.nextID(), Topic: "t", Payload: []byte(payload), QoS: 2}}
}

func (n node) queue(s *session.Session, payloads ...string) {
	for _, payload := range payloads {
		s.Queue.Push(new(n.entry(payload)))
	}
}

func send(queue *session.Session, to session.ID, entry session.Entry, earlier bool) {
	envelope := wire.AppendAddress([]byte{byte(wire.KindMessage)}, to, &entry, earlier)
	queue.Queue.Push(&session.Entry{QoS: 1, Message: entry.Message, Via: &session.Via{Envelope: string(envelope)}})
}

// passOn sends the first of a stub's messages after the session.
func passOn(stub, queue *session.Session) {
	stub.Queue.Peek()
	send(queue, stub.SessionID.Next(), stub.Queue.Pop(), true)
}

// merged is what the new store holds.
type merged struct {
	node
	sessions []*store.Saved
	rows     []string
}

func merge(t *testing.T, nodes ...node) *merged {
	t.Helper()
	var stores []*store.Store
	for _, n := range nodes {
		check(t, n.commit())
		stores = append(stores, n.store)
	}
	m := &merged{node: newNode(t)}
	check(t, Merge(m.store, stores))
	_, err := m.store.Load(store.Visitor{
		Session: func(saved *store.Saved) error {
			m.sessions = append(m.sessions, saved)
			return nil
		},
		Row: func(_ store.Table, key string, value []byte) error {
			m.rows = append(m.rows, key+"="+string(value))
			return nil
		},
		Retained: func(item retained.Item) {
			check(t, m.store.ReadRetained(&item))
			m.rows = append(m.rows, item.Topic+"="+string(item.Message.Payload))
		},
	})
	check(t, err)
	return m
}

// owed lists what a session has in flight, and then its queue as a client would get it.
func (m *merged) owed(s *session.Session) string {
	var payloads []string
	for _, flight := range s.Window.Flights() {
		payloads = append(payloads, string(flight.Message.Payload))
	}
	for s.Queue.Len() > 0 {
		for _, page := range s.Queue.WantPages(nil, true) {
			entries, err := m.store.ReadPage(session.LaneID{Session: s.Key, Lane: page.Lane}, page.From, page.End)
			check(m.t, err)
			s.Queue.Load(page, entries)
		}
		s.Queue.Peek()
		payloads = append(payloads, string(s.Queue.Pop().Message.Payload))
	}
	return strings.Join(payloads, " ")
}

func TestASessionThatIsOnlyInAHandoverIsRestored(t *testing.T) {
	a, b := newNode(t), newNode(t)
	id := session.ID{Born: 1, Shard: 1}
	stub, toB := a.add(session.Record{ClientID: "c", SessionID: id, Move: &session.Move{To: b.store.Shard()}}), a.outbound(b, 0)
	a.queue(stub, "1", "2", "3")
	stub.Queue.Peek()
	stub.Window.Add(new(stub.Queue.Pop()), nil)
	stub.Receive(7)
	handover := wire.Encode(wire.Handover{
		Record: session.Record{ClientID: "c", SessionID: id.Next()}, Packets: stub.Pack(),
		Subscriptions: []wire.Subscription{wire.SubscriptionOf(session.Subscription{Filter: "t"})},
	})
	toB.Queue.Push(&session.Entry{QoS: 1, Message: &message.Message{Payload: handover}, Via: &session.Via{Envelope: string(rune(wire.KindHandover))}})
	passOn(stub, toB)
	send(b.outbound(a, 0), id, b.entry("4"), false)

	m := merge(t, b, a)
	wantSame(t, len(m.sessions), 1)
	restored := &m.sessions[0].Session
	wantSame(t, restored.Record, session.Record{ClientID: "c"})
	wantSame(t, m.sessions[0].Subscriptions, []session.Subscription{{Filter: "t"}})
	wantSame(t, restored.Received(7), true)
	m.queue(restored, "new")
	wantSame(t, m.owed(restored), "1 2 3 4 new")
}

func TestMessagesAtEveryStageOfTwoMovesKeepTheirOrder(t *testing.T) {
	a, b, c := newNode(t), newNode(t), newNode(t)
	id := session.ID{Born: 1, Shard: 1}
	arrive := func(n node, from *session.Session, to uint32) *session.Session {
		s := &session.Session{Key: n.nextKey(), Record: session.Record{ClientID: "c", SessionID: from.SessionID.Next()}}
		s.Unpack(new(from.Pack()), 1, n.nextID)
		s.Move.To = to
		n.batch.PutRecord(s.Key, &s.Record, nil)
		check(t, n.touch(s, 0))
		return s
	}
	first := a.add(session.Record{ClientID: "c", SessionID: id, Move: &session.Move{To: b.store.Shard()}})
	a.queue(first, "1", "2", "3", "4")
	second := arrive(b, first, c.store.Shard())
	third := arrive(c, second, 0)
	aToB, bToC, cToA, cToB := a.outbound(b, 0), b.outbound(c, 0), c.outbound(a, 0), c.outbound(b, 1)
	b.outbound(a, 2)

	// b has stored two frames, and c one, though their senders have not heard so.
	var atB, atC session.Inlet
	for range 2 {
		entry, _ := first.Queue.Peek()
		second.Queue.PushEarlier(&atB, *entry)
		passOn(first, aToB)
	}
	passOn(first, aToB)
	entry, _ := second.Queue.Peek()
	third.Queue.PushEarlier(&atC, *entry)
	passOn(second, bToC)
	send(cToA, id, c.entry("5"), false)
	b.queue(second, "6")
	send(cToB, id.Next(), c.entry("7"), false)
	c.queue(third, "8")
	send(bToC, third.SessionID, b.entry("9"), false)

	for _, nodes := range [][]node{{a, b, c}, {c, b, a}} {
		m := merge(t, nodes...)
		wantSame(t, len(m.sessions), 1)
		wantSame(t, m.owed(&m.sessions[0].Session), "1 2 3 4 5 6 7 8 9")
	}
}

func TestALoanFollowsItsSessionAndTheOlderSessionComesFirst(t *testing.T) {
	a, b := newNode(t), newNode(t)
	id := session.ID{Born: 1, Shard: 1}
	successor := a.add(session.Record{ClientID: "spare", SessionID: session.ID{Born: 2, Shard: 1}})
	stub := a.add(session.Record{ClientID: "worker", SessionID: id, Move: &session.Move{To: b.store.Shard(), PassedOn: true}})
	successor.Window.Add(new(a.entry("lent")), &session.Loan{Origin: stub.Key})
	b.add(session.Record{ClientID: "worker", SessionID: id.Next()})

	m := merge(t, a, b)
	worker, spare := &m.sessions[0].Session, &m.sessions[1].Session
	wantSame(t, worker.ClientID, "worker")
	wantSame(t, spare.Window.Flights()[0].Loan.Origin, worker.Key)
}

func TestAGroupKeepsTheShareOfAMemberThatHasEnded(t *testing.T) {
	a, b := newNode(t), newNode(t)
	toB, share := a.outbound(b, 0), a.entry("shared")
	share.Via = &session.Via{Share: "$share/g/t"}
	send(toB, session.ID{Born: 1, Shard: 1}, a.entry("its own"), false)
	send(toB, session.ID{Born: 1, Shard: 1}, share, false)

	m := merge(t, a, b)
	wantSame(t, m.sessions[0].Session.Record, session.Record{Ended: true})
	wantSame(t, m.owed(&m.sessions[0].Session), "shared")
}

func TestTheLaterStampWinsAndNothingOfTheClusterIsLeft(t *testing.T) {
	a, b := newNode(t), newNode(t)
	set := func(n node, key, value string, time message.Time) {
		for _, table := range []store.Table{tableRetained, store.TableTags} {
			n.batch.PutRow(store.TableStamps, string(rune(table))+key, wire.Stamp{Time: time}.Append(nil))
		}
		if value != "" {
			n.batch.PutRow(store.TableTags, key, []byte(value))
			n.batch.PutRetained(&message.Message{Topic: key, Payload: []byte(value)}, 0)
		}
	}
	set(a, "changed", "old", 1)
	set(b, "changed", "new", 2)
	set(a, "deleted", "", 2)
	set(b, "deleted", "old", 1)
	set(b, "fresh", "new", 1)
	for _, table := range []store.Table{store.TableMembers, store.TableRemoteSessions, store.TableCluster} {
		a.batch.PutRow(table, "name", []byte("value"))
	}
	for _, nodes := range [][]node{{a, b}, {b, a}} {
		wantSame(t, merge(t, nodes...).rows, slices.Repeat([]string{"changed=new", "fresh=new"}, 2))
	}
}

func TestABacklogPassesThroughLittleMemory(t *testing.T) {
	const count, size = 1500, 100 << 10
	// On a busy machine garbage would count too. The limit is soft, so what is kept still does.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(count * size / 3))
	a := newNode(t)
	s, payload := a.add(session.Record{SessionID: session.ID{Born: 1, Shard: 1}}), strings.Repeat("x", size)
	for range count {
		a.queue(s, payload)
		check(t, a.touch(s, size))
	}
	wantSame(t, merge(t, a).sessions[0].Session.Queue.Len(), count)
	var memory runtime.MemStats
	if runtime.ReadMemStats(&memory); memory.HeapSys > count*size*2/3 {
		t.Errorf("the heap grew to %d bytes", memory.HeapSys)
	}
}

func TestMessagesOnTheirWayToRoutesReachTheirSessionsOnceAndInOrder(t *testing.T) {
	a, b, c := newNode(t), newNode(t), newNode(t)
	version := func(seq uint64) session.Version { return session.Version{Incarnation: 1, Seq: seq} }
	subscribe := func(n node, id session.ID, span session.Span, filters ...string) {
		span.Shard = c.store.Shard()
		s := n.add(session.Record{ClientID: "c", SessionID: id, Routed: &span})
		for _, filter := range filters {
			subscription := session.Subscription{Filter: filter}
			subscription.QoS = 1
			n.batch.PutSubscription(s.Key, subscription)
		}
	}
	subscribe(c, session.ID{Born: 1}, session.Span{}, "t", "#")
	subscribe(c, session.ID{Born: 2}, session.Span{From: version(2)}, "t")
	subscribe(a, session.ID{Born: 3, Moves: 1}, session.Span{Until: version(3)}, "t")
	subscribe(c, session.ID{Born: 4}, session.Span{}, "other", "$share/g/t")

	// The publisher goes from b to a, and back.
	queues := map[node]*session.Session{a: a.outbound(c, 0), b: b.outbound(c, 0)}
	for i, from := range []node{b, a, b} {
		entry := from.entry(string(rune('1' + i)))
		entry.Message.ID.Seq = uint64(100 + i)
		envelope := wire.AppendFanOut([]byte{byte(wire.KindMessage)}, wire.Routed, version(uint64(1+i)))
		if from == a {
			envelope = wire.AppendExcluded(envelope, session.ID{Born: 3})
		}
		queues[from].Queue.Push(&session.Entry{QoS: 1, Message: entry.Message, Via: &session.Via{Envelope: string(envelope)}})
	}

	m := merge(t, a, b, c)
	var owed []string
	for _, saved := range m.sessions {
		wantSame(t, saved.Session.Routed, nil)
		owed = append(owed, m.owed(&saved.Session))
	}
	wantSame(t, owed, []string{"1 2 3", "2 3", "1", ""})
}
