// Package tagtable owns the table from client id to tags, and the record of the publishers
// whose tags reach no subscriber. Package tag has the rules by which tags match.
package tagtable

import (
	"fmt"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

// maxClients bounds the table.
const maxClients = 10_000_000

// ErrFull is the failure of an edit that would add too many rows.
var ErrFull = fmt.Errorf("the tag table would be over its limit of %d clients", maxClients)

// A Row is one client's tags. An edit replaces it.
type Row struct {
	tags tag.Set
	// Messages counts what the client has published to tagged filters.
	Messages atomic.Uint64
}

// Set is empty for a nil row.
func (r *Row) Set() tag.Set {
	if r == nil {
		return tag.Set{}
	}
	return r.tags
}

// A Table has a row for each client id with tags. Its owner locks it. A session points
// to its row, so publishing never searches the table.
type Table struct {
	rows btree.Map[string, *Row]
	// meanwhile gathers the ids whose rows change while an Import is being prepared.
	meanwhile map[string]struct{}
}

// Row returns nil for a client with no tags.
func (t *Table) Row(id string) *Row {
	row, _ := t.rows.Get(id)
	return row
}

// Len counts the rows.
func (t *Table) Len() int { return t.rows.Len() }

// Ascend visits the rows by client id, from any id on, until visit returns false.
func (t *Table) Ascend(from string, visit func(string, *Row) bool) { t.rows.Ascend(from, visit) }

// Snapshot counts as a change to the table. The copy needs no lock, and shares all
// that does not change afterwards.
func (t *Table) Snapshot() *Table { return &Table{rows: *t.rows.Copy()} }

// An Edit replaces a client's tags. It is encoded before the table is locked.
type Edit struct {
	ClientID string
	Tags     tag.Set
	// Encoded is the row as it is stored; nil removes it.
	Encoded []byte
}

// EditOf encodes an edit.
func EditOf(id string, tags tag.Set) Edit {
	edit := Edit{ClientID: id, Tags: tags}
	if !tags.Empty() {
		edit.Encoded = tags.JSON()
	}
	return edit
}

// DecodeEdit reads a stored row.
func DecodeEdit(id string, encoded []byte) (Edit, error) {
	edit := Edit{ClientID: id, Encoded: encoded}
	if encoded == nil {
		return edit, nil
	}
	err := edit.Tags.UnmarshalJSON(encoded)
	return edit, err
}

// CheckRoom fails if the table could not take all of the edits.
func (t *Table) CheckRoom(edits []Edit) error {
	size := t.Len()
	if size+len(edits) <= maxClients {
		return nil
	}
	for _, edit := range edits {
		if t.Row(edit.ClientID) == nil && edit.Encoded != nil {
			size++
		}
	}
	if size > maxClients {
		return ErrFull
	}
	return nil
}

// Apply reports whether the edit has changed anything.
func (t *Table) Apply(edit Edit) bool {
	old := t.Row(edit.ClientID)
	if old.Set().Equal(edit.Tags) {
		return false
	}
	if t.meanwhile != nil {
		t.meanwhile[edit.ClientID] = struct{}{}
	}
	if edit.Encoded == nil {
		t.rows.Delete(edit.ClientID)
		return true
	}
	row := &Row{tags: edit.Tags}
	if old != nil {
		row.Messages.Store(old.Messages.Load())
	}
	t.rows.Set(edit.ClientID, row)
	return true
}
