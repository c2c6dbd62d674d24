package broker

import (
	"encoding/json"
	"fmt"
	"iter"

	"github.com/heirmq/heirmq/internal/store"
)

// A sharedTable is one of the operators' tables. Each row is stored as JSON, and in a cluster
// every node has them all.
type sharedTable interface {
	// decode needs no lock, and takes nil for a deletion. It returns what puts the row in force, under the exclusive one.
	decode(key string, value []byte) (apply func(*Worker), _ error)
	// encode returns nil if there is no such row. Like keys, it needs the state lock.
	encode(b *Broker, key string) []byte
	keys(b *Broker) iter.Seq[string]
}

func tableOf(table store.Table) sharedTable {
	switch table {
	case store.TableAssignments:
		return assignmentTable{}
	case store.TableBans:
		return banTable{}
	case store.TableTags:
		return tagTable{}
	case store.TableRoles:
		return roleTable{}
	case store.TableAccounts:
		return accountTable{}
	case store.TableTokens:
		return tokenTable{}
	case store.TableAudit:
		return auditTable{}
	}
	return nil
}

// IsShared reports whether a table is one of the operators'.
func IsShared(table store.Table) bool { return tableOf(table) != nil }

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
	if !IsShared(r.Table) {
		return nil, fmt.Errorf("table %d is not known", r.Table)
	}
	return tableOf(r.Table).decode(r.Key, r.Value)
}

// EncodeRow returns nil if there is none. It needs the state lock.
func (b *Broker) EncodeRow(table store.Table, key string) []byte {
	if !IsShared(table) {
		return nil
	}
	return tableOf(table).encode(b, key)
}

// EachRow visits the keys of all the operators' tables. It needs the state lock.
func (b *Broker) EachRow(visit func(table store.Table, key string)) {
	for table := range store.Tables {
		if IsShared(table) {
			for key := range tableOf(table).keys(b) {
				visit(table, key)
			}
		}
	}
}

// decodeJSON returns nil for a deletion.
func decodeJSON[T any](value []byte) (row *T, err error) {
	if value != nil {
		row = new(T)
		err = json.Unmarshal(value, row)
	}
	return row, err
}

// mustJSON encodes one of the broker's own types, which cannot fail.
func mustJSON[T any](value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
