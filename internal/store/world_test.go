package store

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A model is the obvious version of what a store holds.
type model struct {
	sessions map[session.Key]*modelSession
	retained map[string]*message.Message
	rows     map[string]string
	counters Counters
}

type modelSession struct {
	queue   []session.Entry // in Seq order
	aside   map[uint64]bool
	flights []session.Flight
	filters map[string]uint32
}

func (m *model) clone() *model {
	copied := &model{
		sessions: map[session.Key]*modelSession{}, retained: maps.Clone(m.retained), rows: maps.Clone(m.rows), counters: m.counters,
	}
	for key, each := range m.sessions {
		copied.sessions[key] = &modelSession{
			queue: slices.Clone(each.queue), aside: map[uint64]bool{},
			flights: slices.Clone(each.flights), filters: maps.Clone(each.filters),
		}
	}
	return copied
}

// A world drives a store as the broker does, with random traffic through real
// sessions, and does the same to a model. LastTerm numbers its commits.
type world struct {
	t      *testing.T
	random *rand.Rand
	store  *Store
	batch  *Batch

	sessions map[session.Key]*session.Session
	index    *retained.Index
	model    *model
	// history has the model as of each commit that was tried.
	history      []*model
	acknowledged uint64
}

func newWorld(t *testing.T, seed uint64) *world {
	empty := &model{retained: map[string]*message.Message{}, rows: map[string]string{}}
	return &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), history: []*model{empty}}
}

// resume goes on with a store, which must hold exactly what some commit left,
// and that no older than oldest.
func (w *world) resume(s *Store, oldest uint64) {
	w.t.Helper()
	counters, err := s.Load(Visitor{})
	check(w.t, err)
	if counters.LastTerm < oldest || counters.LastTerm >= uint64(len(w.history)) {
		w.t.Fatalf("the store is at commit %d, want %d to %d", counters.LastTerm, oldest, len(w.history)-1)
	}
	w.history, w.acknowledged = w.history[:counters.LastTerm+1], counters.LastTerm
	w.store, w.batch, w.model = s, s.NewBatch(), w.history[counters.LastTerm].clone()
	if counters != w.model.counters {
		w.t.Fatalf("counters are %+v, want %+v", counters, w.model.counters)
	}
	w.compare()

	w.sessions, w.index = map[session.Key]*session.Session{}, retained.NewIndex(true)
	_, err = s.Load(Visitor{Retained: w.index.Restore, Session: func(saved *Saved) error {
		w.sessions[saved.Session.Key] = &saved.Session
		for range saved.Session.Window.Len() {
			saved.Session.Window.Advance()
		}
		return nil
	}})
	check(w.t, err)
}

func (w *world) compare() {
	w.t.Helper()
	got := &model{sessions: map[session.Key]*modelSession{}, retained: map[string]*message.Message{}, rows: map[string]string{}}
	var previous session.Key
	_, err := w.store.Load(Visitor{
		Row: func(table Table, key string, value []byte) error {
			if table != TableCluster || key != KeyOpenedAt { // The store writes that one itself.
				got.rows[key] = string(value)
			}
			return nil
		},
		Session: func(saved *Saved) (err error) {
			if saved.Session.Key <= previous {
				return fmt.Errorf("session %d comes after %d", saved.Session.Key, previous)
			}
			previous = saved.Session.Key
			each := &modelSession{flights: saved.Session.Window.Flights(), filters: map[string]uint32{}}
			for _, subscription := range saved.Subscriptions {
				each.filters[subscription.Filter] = subscription.ID
			}
			got.sessions[previous] = each
			each.queue, err = drain(w.store, &saved.Session)
			return err
		},
		Retained: func(item retained.Item) {
			m := retainedOn(w.t, w.store, item.Topic)
			if got.retained[item.Topic] = m; item != retained.ItemOf(m) {
				w.t.Errorf("%+v does not describe its message", item)
			}
		},
	})
	check(w.t, err)
	if !maps.Equal(got.rows, w.model.rows) || !reflect.DeepEqual(got.retained, w.model.retained) {
		w.t.Fatal("the rows or the retained messages differ from the model")
	}
	if !maps.EqualFunc(got.sessions, w.model.sessions, func(a, b *modelSession) bool {
		return maps.Equal(a.filters, b.filters) && slices.EqualFunc(a.queue, b.queue, equalEntries) && slices.EqualFunc(a.flights, b.flights, equalFlights)
	}) {
		w.t.Fatal("the sessions differ from the model")
	}
}

// plain leaves out the hint that a message is shared, which a copy of a small one does not keep.
func plain(entry session.Entry) session.Entry {
	if entry.Message != nil && copiedBytes(entry.Message) < smallBytes {
		entry.Message = new(*entry.Message)
		entry.Message.Shared = false
	}
	return entry
}

func equalEntries(a, b session.Entry) bool { return reflect.DeepEqual(plain(a), plain(b)) }

func equalFlights(a, b session.Flight) bool {
	a.Entry, b.Entry = plain(a.Entry), plain(b.Entry)
	return reflect.DeepEqual(a, b)
}

// run makes some commits, and stops at the store's first error.
func (w *world) run(commits int) error {
	for range commits {
		for range 1 + w.random.IntN(12) {
			if err := w.act(); err != nil {
				return err
			}
		}
		if err := w.commit(); err != nil {
			return err
		}
		if w.random.IntN(3) == 0 {
			if _, err := hurriedTidy(w.store); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *world) keys() []session.Key { return slices.Sorted(maps.Keys(w.sessions)) }

func (w *world) commit() error {
	var scratch session.Progress
	for _, key := range w.keys() {
		w.sessions[key].Save(w.batch, &scratch, []int64{0, 500, 1 << 20}[w.random.IntN(3)])
	}
	w.index.Save(w.batch)
	w.model.counters.LastTerm++
	w.batch.SetCounters(w.model.counters)
	w.history = append(w.history, w.model.clone())
	if err := w.store.Commit(w.batch); err != nil {
		return err
	}
	w.acknowledged, w.batch = w.model.counters.LastTerm, w.store.NewBatch()
	return nil
}

func (w *world) message() *message.Message {
	w.model.counters.LastSeq++
	size := []int{0, 10, 100, 100, smallBytes, 1000, blobThresholdBytes - 1, blobThresholdBytes, 9000}[w.random.IntN(9)]
	m := message.Message{
		Topic: fmt.Sprint("t/", w.random.IntN(6)), Payload: noise(w.model.counters.LastSeq, size),
		Publisher: fmt.Sprint("p", w.random.IntN(2)), QoS: 1,
		Time: message.Time(w.random.Int64N(2) * w.random.Int64()), Shared: w.random.IntN(3) > 0,
	}
	if w.random.IntN(10) == 0 {
		m.Properties = noise(0, []int{5, blobThresholdBytes}[w.random.IntN(2)])
	}
	return m.Keep(message.ID{Shard: []uint32{7, w.store.Shard()}[w.random.IntN(2)], Seq: w.model.counters.LastSeq})
}

func (w *world) act() error {
	if len(w.sessions) == 0 || len(w.sessions) < 5 && w.random.IntN(10) == 0 {
		w.model.counters.LastSession++
		key := session.Key(w.model.counters.LastSession)
		w.sessions[key] = &session.Session{Key: key}
		w.model.sessions[key] = &modelSession{aside: map[uint64]bool{}, filters: map[string]uint32{}}
		w.batch.PutRecord(key, &session.Record{ClientID: fmt.Sprint(key)}, nil)
	}
	key := w.keys()[w.random.IntN(len(w.sessions))]
	actual, expected := w.sessions[key], w.model.sessions[key]
	name := fmt.Sprint("t/", w.random.IntN(6))
	switch choice := w.random.IntN(100); {
	case choice < 30:
		w.publish()
	case choice < 51:
		return w.consume(actual, expected)
	case choice < 55:
		return w.remove(actual, expected)
	case choice < 59:
		w.fail(actual, expected)
	case choice < 75:
		w.acknowledge(actual, expected)
	case choice < 80:
		w.giveBack(actual, expected)
	case choice < 83:
		actual.Queue.Retry()
		clear(expected.aside)
	case choice < 85:
		actual.Queue.Clear()
		expected.queue = nil
	case choice < 87:
		if w.random.IntN(2) == 0 {
			actual.Save(w.batch, &session.Progress{}, 0)
		}
		w.deleteSession(key)
	case choice < 91:
		expected.filters[name] = w.random.Uint32()
		w.batch.PutSubscription(key, session.Subscription{Filter: name, ID: expected.filters[name]})
	case choice < 93:
		delete(expected.filters, name)
		w.batch.DeleteSubscription(key, name)
	case choice < 96:
		delete(w.model.retained, name)
		w.index.Delete(name)
	case choice < 98:
		w.model.rows[name] = fmt.Sprint(w.random.Int())
		w.batch.PutRow(TableTags, name, []byte(w.model.rows[name]))
	default:
		delete(w.model.rows, name)
		w.batch.DeleteRow(TableTags, name)
	}
	return nil
}

func (w *world) deleteSession(key session.Key) {
	w.batch.DeleteSession(key)
	delete(w.sessions, key)
	delete(w.model.sessions, key)
}

func (w *world) publish() {
	for range 1 + w.random.IntN(8) {
		m := w.message()
		if w.random.IntN(6) == 0 {
			w.index.Set(m)
			w.model.retained[m.Topic] = m
		}
		for _, key := range w.keys() {
			if w.random.IntN(2) == 0 {
				continue
			}
			entry := session.Entry{Message: m, QoS: byte(1 + w.random.IntN(2)), Seq: w.sessions[key].Queue.NextSeq()}
			if id := w.random.Uint32N(4); id > 1 {
				entry.Via = &session.Via{SubscriptionIDs: []uint32{id}}
			}
			w.sessions[key].Queue.Push(&entry)
			w.model.sessions[key].queue = append(w.model.sessions[key].queue, entry)
		}
	}
}

func (w *world) consume(actual *session.Session, expected *modelSession) error {
	for range 1 + w.random.IntN(12) {
		// Only what has been committed can be paged in, which holds for all that Save let go of.
		entry, err := peek(w.store, actual)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(expected.queue, func(e session.Entry) bool { return !expected.aside[e.Seq] })
		if entry == nil && at < 0 {
			return nil
		}
		if entry == nil || at < 0 || !equalEntries(*entry, expected.queue[at]) {
			w.t.Fatalf("session %d: the next entry is %+v, want that at %d of %d", actual.Key, entry, at, len(expected.queue))
		}
		if w.random.IntN(5) == 0 {
			expected.aside[entry.Seq] = true
			actual.Queue.SetAside()
			continue
		}
		var loan *session.Loan
		if w.random.IntN(5) == 0 {
			loan = &session.Loan{Origin: 99, QoS: entry.QoS}
		}
		expected.flights = append(expected.flights, *actual.Window.Add(new(actual.Queue.Pop()), loan))
		expected.queue = slices.Delete(expected.queue, at, at+1)
	}
	return nil
}

func (w *world) acknowledge(actual *session.Session, expected *modelSession) {
	for range w.random.IntN(1 + len(expected.flights)) {
		at := w.random.IntN(min(3, len(expected.flights)))
		if w.random.IntN(4) == 0 {
			actual.Window.Release(at)
			expected.flights[at] = session.Flight{Position: expected.flights[at].Position}
		} else {
			actual.Window.Remove(at)
			expected.flights = slices.Delete(expected.flights, at, at+1)
		}
	}
}

func (w *world) giveBack(actual *session.Session, expected *modelSession) {
	var entries []session.Entry
	actual.Window.WithdrawFunc(func(flight *session.Flight) bool {
		entries = append(entries, flight.Entry)
		entries[len(entries)-1].Redelivered = true
		if w.random.IntN(3) == 0 {
			entries[len(entries)-1].History = &session.History{Failures: 1 + w.random.IntN(5), FailedBy: []string{"a"}}
		}
		return true
	})
	expected.flights = slices.Clone(actual.Window.Flights())
	expected.queue = append(expected.queue, entries...)
	slices.SortFunc(expected.queue, func(a, b session.Entry) int { return int(a.Seq) - int(b.Seq) })
	clear(expected.aside)
	actual.Queue.Return(entries)
}

// finish empties the world, half of it by delivery and half by deletion, and
// wants nothing of it left in the store.
func (w *world) finish() {
	w.t.Helper()
	for _, key := range w.keys() {
		if each := w.sessions[key]; key%2 == 0 {
			w.deleteSession(key)
		} else {
			each.Queue.Clear()
			for each.Window.Len() > 0 {
				each.Window.Remove(0)
			}
		}
	}
	for name := range w.model.retained {
		w.index.Delete(name)
	}
	for name := range w.model.rows {
		w.batch.DeleteRow(TableTags, name)
	}
	check(w.t, w.commit())
	tidyAll(w.t, w.store)
	for _, of := range []kind{kindRun, kindBlob, kindShared, kindTally} {
		if left := countKeys(w.t, w.store, of); left > 0 {
			w.t.Errorf("%d keys of kind %d are left with every queue empty", left, of)
		}
	}
	for _, key := range w.keys() {
		w.deleteSession(key)
	}
	check(w.t, w.commit())
	tidyAll(w.t, w.store)
	wantNothingStored(w.t, w.store)
}
