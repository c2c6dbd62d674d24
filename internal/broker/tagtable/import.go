package tagtable

import (
	"slices"
	"strings"
)

// An Import applies a large batch to a copy of the table while traffic goes on, so that
// the table is locked only to put the copy in its place. A table has one at a time.
type Import struct {
	draft *Table
	// Edits is the batch, by client id.
	Edits   []Edit
	changes []Edit
}

// BeginImport changes the table. EndImport must follow, whatever comes between.
func (t *Table) BeginImport(sorted []Edit) *Import {
	t.meanwhile = make(map[string]struct{})
	return &Import{draft: t.Snapshot(), Edits: sorted}
}

// EndImport changes the table.
func (t *Table) EndImport() { t.meanwhile = nil }

// Prepare is the slow part, and needs no lock.
func (i *Import) Prepare() error {
	i.changes = make([]Edit, 0, len(i.Edits))
	for _, edit := range i.Edits {
		if i.draft.Apply(edit) {
			i.changes = append(i.changes, edit)
		}
	}
	if i.draft.Len() > maxClients {
		return ErrFull
	}
	return nil
}

// Install puts a prepared import in force, and returns the rows to store. The batch takes
// effect now, so it wins over what has changed meanwhile.
func (t *Table) Install(i *Import) []Edit {
	for id := range t.meanwhile {
		at, inBatch := slices.BinarySearchFunc(i.Edits, id, func(e Edit, id string) int { return strings.Compare(e.ClientID, id) })
		if inBatch {
			i.changes = append(i.changes, i.Edits[at])
		} else if live := t.Row(id); live != nil {
			i.draft.rows.Set(id, live)
		} else {
			i.draft.rows.Delete(id)
		}
	}
	t.rows = i.draft.rows
	return i.changes
}
