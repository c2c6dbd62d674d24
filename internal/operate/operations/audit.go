package operations

import (
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/store"
)

// PutAudit adds an entry to every node's audit trail, and waits for nothing. Whatever
// this node changes afterwards is stored with the entry or after it.
func (o *Operations) PutAudit(entry api.AuditEntry) (err error) {
	o.broker.Update(func(w *broker.Worker) {
		if err = o.peering.InTouch(); w.Closed() {
			err = broker.ErrClosed
		}
		if err == nil {
			err = o.putAudit(w, entry)
		}
	})
	return err
}

// StoreAudit adds entries, or replaces those that have their ids, and returns once they are stored.
func (o *Operations) StoreAudit(ctx context.Context, entries []api.AuditEntry) error {
	return o.service.ChangeHere(ctx, func(w *broker.Worker) (err error) {
		for i := 0; i < len(entries) && err == nil; i++ {
			err = o.putAudit(w, entries[i])
		}
		return err
	})
}

func (o *Operations) putAudit(w *broker.Worker, entry api.AuditEntry) error {
	key := entry.ID + "/" + string(entry.Kind)
	// After a crash an entry's beginning may come again, and must not hide its outcome.
	if entry.Status == 0 && o.broker.EncodeRow(store.TableAudit, key) != nil {
		return nil
	}
	value, err := json.Marshal(entry)
	if err == nil {
		w.PutAuditRow(key, value)
	}
	return err
}

// NewestAudit returns the highest id in the audit trail.
func (o *Operations) NewestAudit() (id string) {
	o.broker.View(func(*broker.Worker) { id, _, _ = strings.Cut(o.broker.NewestAuditKey(), "/") })
	return id
}

// Audit returns the entries that this node has, by id, as JSON.
func (o *Operations) Audit() map[string]json.RawMessage {
	var rows map[string][]byte
	o.broker.View(func(*broker.Worker) { rows = maps.Collect(o.broker.AuditRows) })
	entries := make(map[string]json.RawMessage, len(rows))
	for key, value := range rows {
		id, _, _ := strings.Cut(key, "/")
		entries[id] = value
	}
	return entries
}
