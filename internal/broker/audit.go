package broker

import (
	"bytes"
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/store"
)

// maxAuditRows is how many entries of each kind the audit trail keeps.
const maxAuditRows = 5000

// auditRows is the audit trail, whose entries the core does not read. A row's key is an
// id that sorts by age, a slash and a kind. It changes under the exclusive state lock.
type auditRows struct {
	byKind map[string]*btree.Map[string, []byte]
	newest string
}

func (a *auditRows) kindOf(key string) *btree.Map[string, []byte] {
	_, kind, _ := strings.Cut(key, "/")
	return a.byKind[kind]
}

// PutAuditRow adds an entry to the audit trail of every node, or replaces one. It needs the exclusive state lock.
func (w *Worker) PutAuditRow(key string, value []byte) {
	w.shareRows(Row{Table: store.TableAudit, Key: key, Value: value})
	w.applyAuditRow(key, value)
}

func (w *Worker) applyAuditRow(key string, value []byte) {
	a := &w.broker.audit
	rows := a.kindOf(key)
	if rows == nil {
		if a.byKind == nil {
			a.byKind = make(map[string]*btree.Map[string, []byte])
		}
		_, kind, _ := strings.Cut(key, "/")
		rows = new(btree.Map[string, []byte])
		a.byKind[kind] = rows
	}
	if value == nil {
		rows.Delete(key)
		return
	}
	rows.Set(key, value)
	a.newest = max(a.newest, key)
	// Every node drops the same row, so none needs to be told.
	if rows.Len() > maxAuditRows {
		oldest, _, _ := rows.PopMin()
		w.PutRow(store.TableAudit, oldest, nil)
	}
}

// AuditRows yields the audit trail in no order. It needs the state lock, but the values outlast that.
func (b *Broker) AuditRows(yield func(key string, value []byte) bool) {
	more := true
	for _, rows := range b.audit.byKind {
		rows.Scan(func(key string, value []byte) bool {
			more = more && yield(key, value)
			return more
		})
	}
}

// NewestAuditKey returns the highest key in the audit trail. It needs the state lock.
func (b *Broker) NewestAuditKey() string { return b.audit.newest }

type auditTable struct{}

func (auditTable) decode(key string, value []byte) (func(*Worker), error) {
	key, value = strings.Clone(key), bytes.Clone(value) // they may lie in a whole frame, or in the store's buffer
	return func(w *Worker) { w.applyAuditRow(key, value) }, nil
}

func (auditTable) encode(b *Broker, key string) (value []byte) {
	if rows := b.audit.kindOf(key); rows != nil {
		value, _ = rows.Get(key)
	}
	return value
}

func (auditTable) keys(b *Broker) iter.Seq[string] {
	return func(yield func(string) bool) {
		b.AuditRows(func(key string, _ []byte) bool { return yield(key) })
	}
}
