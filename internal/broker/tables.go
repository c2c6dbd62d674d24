package broker

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/store"
)

// The operators' tables are the tags, the assignments and the bans. Each row is stored as
// JSON, and in a cluster every node has them all.

// A Row is a change to a table; a nil value deletes.
type Row struct {
	Table store.Table
	Key   string
	Value []byte
}

// PutRow changes a stored table on this node alone, under the exclusive state lock.
func (w *Worker) PutRow(table store.Table, key string, value []byte) {
	w.PutRows([]Row{{Table: table, Key: key, Value: value}})
}

// PutRows keeps the slice.
func (w *Worker) PutRows(rows []Row) {
	if b := w.broker; b.store != nil && len(rows) > 0 {
		b.changes.rows = append(b.changes.rows, rows)
		w.commitSoon = true
	}
}

// shareRows changes the operators' tables on every node.
func (w *Worker) shareRows(rows ...Row) {
	if w.PutRows(rows); w.cluster != nil {
		w.cluster.Share(rows)
	}
}

// DecodeRow needs no lock. It returns what puts another node's row in force, under the exclusive one.
func DecodeRow(r Row) (apply func(*Worker), err error) {
	switch r.Table {
	case store.TableTags:
		edit, err := tagtable.DecodeEdit(r.Key, r.Value)
		return func(w *Worker) { w.applyTags(edit) }, err
	case store.TableAssignments:
		var terms Assignment
		if r.Value != nil {
			err = json.Unmarshal(r.Value, &terms)
		}
		return func(w *Worker) { w.applyAssignment(r.Key, terms) }, err
	case store.TableBans:
		var ban admission.Ban
		if r.Value != nil {
			err = json.Unmarshal(r.Value, &ban)
		}
		return func(w *Worker) {
			if w.broker.admission.RemoveBan(r.Key); r.Value != nil {
				_, _ = w.applyBan(ban) // It has ended, or is past a limit that its own node did not see.
			}
		}, err
	}
	return nil, fmt.Errorf("table %d is not known", r.Table)
}

// EncodeRow returns nil if there is none. It needs the state lock.
func (b *Broker) EncodeRow(table store.Table, key string) []byte {
	switch table {
	case store.TableTags:
		if row := b.tags.Row(key); row != nil {
			return row.Set().JSON()
		}
	case store.TableAssignments:
		if terms, known := b.successions.assigned[key]; known {
			return mustJSON(terms)
		}
	case store.TableBans:
		if ban, known := b.admission.Ban(key); known {
			return mustJSON(ban)
		}
	}
	return nil
}

// EachRow visits the keys of all three tables. It needs the state lock.
func (b *Broker) EachRow(visit func(table store.Table, key string)) {
	b.tags.Ascend("", func(id string, _ *tagtable.Row) bool {
		visit(store.TableTags, id)
		return true
	})
	for id := range b.successions.assigned {
		visit(store.TableAssignments, id)
	}
	for _, ban := range b.admission.Bans(time.Now()) {
		visit(store.TableBans, ban.ID)
	}
}

// mustJSON encodes one of the broker's own types, which cannot fail.
func mustJSON[T any](value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
