package broker

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// tableRetained stands for the retained messages among the operators' tables.
const tableRetained store.Table = 0

// tables keeps the retained messages, tags, assignments and bans alike on every
// node. Each row has the stamp of its last change, and the later stamp wins, so
// changes may arrive in any order and any number of times. A deleted row keeps
// its stamp until every node has heard of it.
type tables struct {
	// mu comes before the retained index's lock, and makes a retained message
	// and its stamp change together.
	mu      sync.Mutex
	stamps  [store.TableTags + 1]btree.Map[string, wire.Stamp]
	unsaved map[stampKey]wire.Stamp // the zero stamp deletes

	// Changed only under the exclusive state lock.
	heard        map[uint32]message.Time
	heardUnsaved bool
	tidying      tidying
}

type stampKey struct {
	table store.Table
	key   string
}

func (t *tables) init() {
	t.unsaved, t.heard = make(map[stampKey]wire.Stamp), make(map[uint32]message.Time)
}

// hear notes that this node has all the rows that a shard had stamped by some time.
func (t *tables) hear(shard uint32, until message.Time) { t.heard[shard] = max(t.heard[shard], until) }

// restamp notes a change to a row, unless a later one is known. The mutex is held.
func (w *Worker) restamp(table store.Table, key string, stamp wire.Stamp) bool {
	t := &w.broker.cluster.tables
	if known, _ := t.stamps[table].Get(key); !stamp.After(known) {
		return false
	}
	raise(&w.broker.cluster.clock, int64(stamp.Time))
	t.stamps[table].Set(key, stamp)
	if w.broker.journal.store != nil {
		t.unsaved[stampKey{table, key}], t.heardUnsaved, w.commitSoon = stamp, true, true
	}
	return true
}

// shareRow changes an operator's table on every node; a nil value deletes.
func (w *Worker) shareRow(table store.Table, key string, value []byte) {
	w.shareRows([]row{{table: table, key: key, value: value}})
}

func (w *Worker) shareRows(rows []row) {
	w.putRows(rows)
	p := w.broker.cluster
	if p == nil {
		return
	}
	p.tables.mu.Lock()
	defer p.tables.mu.Unlock()
	for _, r := range rows {
		stamp := w.stamp()
		w.restamp(r.table, r.key, stamp)
		w.unshared = wire.AppendRow(w.unshared, wire.Row{Table: byte(r.table), Stamp: stamp, Key: r.key, Value: r.value})
	}
}

// broadcastRows sends in one frame all that has changed under one hold of the
// state lock, so that a batch is as atomic elsewhere as it is here.
func (w *Worker) broadcastRows() {
	if len(w.unshared) == 0 {
		return
	}
	for x := range w.broker.cluster.wires() {
		x.news++
		x.say(w, wire.KindRows, w.unshared)
	}
	w.unshared = nil
}

// onRows reads a frame of rows with no lock held, and then applies it.
func (w *Worker) onRows(payload []byte) error {
	rows, err := wire.DecodeRows(append([]byte(nil), payload...))
	changes := make([]func(), len(rows))
	for i := 0; i < len(rows) && err == nil; i++ {
		changes[i], err = w.changeFor(&rows[i])
	}
	if err != nil {
		return err
	}
	w.acquire(exclusive)
	t := &w.broker.cluster.tables
	var stored []row
	t.mu.Lock()
	for i, r := range rows {
		if w.restamp(store.Table(r.Table), r.Key, r.Stamp) {
			stored = append(stored, row{table: store.Table(r.Table), key: r.Key, value: r.Value})
		} else {
			changes[i] = nil
		}
	}
	t.mu.Unlock()
	w.putRows(stored)
	for _, change := range changes {
		if change != nil {
			change()
		}
	}
	return nil
}

func (w *Worker) changeFor(r *wire.Row) (change func(), err error) {
	decode := func(into json.Unmarshaler) error {
		if r.Value == nil {
			return nil
		}
		return into.UnmarshalJSON(r.Value)
	}
	switch store.Table(r.Table) {
	case store.TableTags:
		var tags tag.Set
		err = decode(&tags)
		change = func() { w.applyTags(tagEdit{id: r.Key, tags: tags, encoded: r.Value}) }
	case store.TableAssignments:
		var terms Assignment
		if r.Value != nil {
			err = json.Unmarshal(r.Value, &terms)
		}
		change = func() { w.applyAssignment(r.Key, terms) }
	case store.TableBans:
		var ban admission.Ban
		if r.Value != nil {
			err = json.Unmarshal(r.Value, &ban)
		}
		change = func() {
			if w.broker.admission.RemoveBan(r.Key); r.Value != nil {
				_, _ = w.applyBan(ban) // It has ended, or is past a limit that its own node did not see.
			}
		}
	default:
		err = wire.ErrMalformed
	}
	if err != nil {
		return nil, fmt.Errorf("table %d, row %q: %w", r.Table, r.Key, err)
	}
	return change, nil
}

// valueOf encodes a row of an operator's table; nil if there is none.
func (b *Broker) valueOf(table store.Table, key string) []byte {
	switch table {
	case store.TableTags:
		if row := b.tags.row(key); row != nil {
			return row.tags.JSON()
		}
	case store.TableAssignments:
		if terms, known := b.estates.assigned[key]; known {
			return mustJSON(terms)
		}
	case store.TableBans:
		if ban, known := b.admission.Ban(key); known {
			return mustJSON(ban)
		}
	}
	return nil
}

// retainEverywhere retains the message being dispatched, and has it sent to every node that is up.
func (w *Worker) retainEverywhere() {
	stamp := w.stamp()
	w.retainStamped(stamp)
	for x := range w.broker.cluster.wires() {
		p := w.parcelFor(x.link)
		p.envelope = stamp.Append(append(p.envelope[:0], byte(wire.KindRetained)))
	}
}

// retainStamped retains the message being dispatched, unless a later one has been.
func (w *Worker) retainStamped(stamp wire.Stamp) {
	t := &w.broker.cluster.tables
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.restamp(tableRetained, strings.Clone(w.outgoing.borrowed.Topic), stamp) {
		w.retainHere()
	}
}

const (
	// settleInterval is how often a node makes sure that it has heard everything.
	settleInterval = time.Second
	// tidyAtOnce is how many stamps are looked at in one step.
	tidyAtOnce = 1024
)

// tidying is a slow, endless walk over the stamps, to forget those of deleted rows.
type tidying struct {
	next     message.Time
	fencing  bool
	at       stampKey
	horizon  message.Time // no node has a row that was deleted before it
	previous message.Time
}

func (w *Worker) tidyTables() {
	p := w.broker.cluster
	t, walk := &p.tables, &p.tables.tidying
	if p.stage != serving {
		return
	}
	if !walk.fencing && walk.next <= w.now {
		walk.fencing = true
		began, whole := w.stamp().Time, p.allUp()
		w.fence(wire.Ping{Deep: true}, func(w *Worker) {
			walk.fencing, walk.next = false, w.now.Add(settleInterval)
			if whole && p.allUp() {
				walk.horizon, walk.previous = max(walk.horizon, walk.previous), began
			} else {
				walk.previous = 0
			}
		})
	}

	table, visits := walk.at.table, 0
	var dead []string
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stamps[table].Ascend(walk.at.key, func(key string, stamp wire.Stamp) bool {
		if stamp.Time < walk.horizon && !w.broker.hasRow(table, key) {
			dead = append(dead, key)
		}
		walk.at.key = key
		visits++
		return visits < tidyAtOnce
	})
	if visits < tidyAtOnce {
		walk.at = stampKey{table: (table + 1) % store.Table(len(t.stamps))}
	}
	for _, key := range dead {
		if t.stamps[table].Delete(key); w.broker.journal.store != nil {
			t.unsaved[stampKey{table, key}], w.commitSoon = wire.Stamp{}, true
		}
	}
}

func (b *Broker) hasRow(table store.Table, key string) (found bool) {
	switch table {
	case tableRetained:
		_, found = b.retained.Get(key)
	case store.TableTags:
		found = b.tags.row(key) != nil
	default:
		found = b.valueOf(table, key) != nil
	}
	return found
}

// allUp reports whether a fence reaches every member.
func (p *peers) allUp() bool {
	for l := range maps.Values(p.links) {
		if l.wire == nil || !l.wire.counted || !l.wire.caughtUp {
			return false
		}
	}
	return true
}
