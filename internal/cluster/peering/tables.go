package peering

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// tableRetained stands for the retained messages among the operators' tables.
const tableRetained store.Table = 0

// tables keeps the retained messages and the operators' tables alike on every
// node. Each row has the stamp of its last change, and the later stamp wins, so
// changes may arrive in any order and any number of times. A deleted row keeps
// its stamp until every node has heard of it.
type tables struct {
	// mu comes before the retained index's lock, and makes a retained message
	// and its stamp change together.
	mu      sync.Mutex
	stamps  [store.Tables]btree.Map[string, wire.Stamp]
	unsaved map[stampKey]wire.Stamp // the zero stamp deletes
	newest  message.Time            // of the stamps since the start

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

// hear notes that this node has all the rows that a shard had stamped by some time. It notes
// no time past the newest row, since the shard's clock may go back to that in a restart.
func (t *tables) hear(shard uint32, until message.Time) {
	t.heard[shard] = max(t.heard[shard], min(until, t.newest))
}

// restamp notes a change to a row, unless a later one is known. The mutex is held.
func (w *worker) restamp(table store.Table, key string, stamp wire.Stamp) bool {
	t := &w.p.tables
	if known, _ := t.stamps[table].Get(key); !stamp.After(known) {
		return false
	}
	w.p.raiseClock(stamp.Time)
	t.stamps[table].Set(key, stamp)
	t.newest = max(t.newest, stamp.Time)
	if w.p.broker.Stores() {
		t.unsaved[stampKey{table, key}], t.heardUnsaved = stamp, true
		w.CommitSoon()
	}
	return true
}

func (w *worker) Share(rows []broker.Row) {
	p := w.p
	p.tables.mu.Lock()
	defer p.tables.mu.Unlock()
	for _, r := range rows {
		stamp := w.stamp()
		w.restamp(r.Table, r.Key, stamp)
		w.unshared = wire.AppendRow(w.unshared, wire.Row{Table: byte(r.Table), Stamp: stamp, Key: r.Key, Value: r.Value})
	}
}

// broadcastRows sends in one frame all that has changed under one hold of the
// state lock, so that a batch is as atomic elsewhere as it is here.
func (w *worker) broadcastRows() {
	if len(w.unshared) == 0 {
		return
	}
	for x := range w.p.conns() {
		x.news++
		x.say(w, wire.KindRows, w.unshared)
	}
	w.unshared = nil
}

// onRows reads a frame of rows with no lock held, and then applies it.
func (w *worker) onRows(payload []byte) error {
	rows, err := wire.DecodeRows(append([]byte(nil), payload...))
	changes := make([]func(*broker.Worker), len(rows))
	for i := 0; i < len(rows) && err == nil; i++ {
		r := &rows[i]
		if changes[i], err = broker.DecodeRow(broker.Row{Table: store.Table(r.Table), Key: r.Key, Value: r.Value}); err != nil {
			err = fmt.Errorf("table %d, row %q: %w", r.Table, r.Key, err)
		}
	}
	if err != nil {
		return err
	}
	w.Lock(broker.Exclusive)
	t := &w.p.tables
	var stored []broker.Row
	t.mu.Lock()
	for i, r := range rows {
		if w.restamp(store.Table(r.Table), r.Key, r.Stamp) {
			stored = append(stored, broker.Row{Table: store.Table(r.Table), Key: r.Key, Value: r.Value})
		} else {
			changes[i] = nil
		}
	}
	t.mu.Unlock()
	w.PutRows(stored)
	for _, change := range changes {
		if change != nil {
			change(w.Worker)
		}
	}
	return nil
}

// Retain retains the message being dispatched, and has it sent to every node that is up.
func (w *worker) Retain() {
	stamp := w.stamp()
	w.retainStamped(stamp)
	for x := range w.p.conns() {
		p := w.envelopeFor(x.peer)
		p.data = stamp.Append(append(p.data[:0], byte(wire.KindRetained)))
		p.reach = wire.Unrouted
	}
}

// retainStamped retains the message being dispatched, unless a later one has been.
func (w *worker) retainStamped(stamp wire.Stamp) (retained bool) {
	t := &w.p.tables
	t.mu.Lock()
	defer t.mu.Unlock()
	if retained = w.restamp(tableRetained, strings.Clone(w.Dispatching().Topic), stamp); retained {
		w.RetainHere()
	}
	return retained
}

const (
	// settleInterval is how often a node makes sure that it has heard everything, while rows change.
	settleInterval = time.Second
	// tidyAtOnce is how many stamps are looked at in one step.
	tidyAtOnce = 1024
)

// tidying is a slow, endless walk over the stamps, to forget those of deleted rows.
type tidying struct {
	next      message.Time
	inBarrier bool
	at        stampKey
	horizon   message.Time // no node has a row that was deleted before it
	previous  message.Time
}

func (w *worker) tidyTables() {
	p := w.p
	t, walk := &p.tables, &p.tables.tidying
	if p.stage != serving {
		return
	}
	if !walk.inBarrier && walk.next <= w.Now() && walk.horizon <= t.newest && p.allUp() {
		walk.inBarrier = true
		began, joined := w.stamp().Time, p.lastMemberChange()
		w.barrier(wire.Ping{Deep: true}, func(w *worker) {
			walk.inBarrier, walk.next = false, w.Now().Add(settleInterval)
			if p.allUp() && p.lastMemberChange() == joined {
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
		if stamp.Time < walk.horizon && !p.hasRow(table, key) {
			dead = append(dead, key)
		}
		walk.at.key = key
		visits++
		return visits < tidyAtOnce
	})
	if visits < tidyAtOnce {
		walk.at = stampKey{table: nextTable(table)}
	}
	for _, key := range dead {
		// The time is kept, so that a restart does not set the clock back behind it.
		stamp, _ := t.stamps[table].Delete(key)
		if self := p.broker.Shard(); p.broker.Stores() {
			t.heard[self] = max(t.heard[self], stamp.Time)
			t.unsaved[stampKey{table, key}], t.heardUnsaved = wire.Stamp{}, true
			w.CommitSoon()
		}
	}
}

// nextTable goes round the tables that have stamps.
func nextTable(table store.Table) store.Table {
	for table++; table < store.Tables; table++ {
		if broker.IsShared(table) {
			return table
		}
	}
	return tableRetained
}

// allUp reports whether a barrier reaches every member.
func (p *Peering) allUp() bool {
	for l := range maps.Values(p.peers) {
		if l.conn == nil || !l.conn.counted || !l.conn.caughtUp {
			return false
		}
	}
	return true
}

// lastMemberChange is when any peer last started, came up or ended.
func (p *Peering) lastMemberChange() (last message.Time) {
	for _, l := range p.peers {
		last = max(last, l.changedAt)
	}
	return last
}

func (p *Peering) hasRow(table store.Table, key string) (found bool) {
	switch table {
	case tableRetained:
		_, found = p.broker.RetainedFor(key).Get(key)
	case store.TableTags:
		found = p.broker.Tags().Row(key) != nil
	default:
		found = p.broker.EncodeRow(table, key) != nil
	}
	return found
}
