package broker

import (
	"context"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/store"
)

// importTags applies a large, sorted batch to a copy of the table while traffic
// goes on, and holds the state lock only to put the copy in its place. The copy
// shares all that the batch does not touch.
func (b *Broker) importTags(ctx context.Context, edits []tagEdit) error {
	t := &b.tags
	t.importing.Lock()
	defer t.importing.Unlock()
	var draft *btree.Map[string, *tagRow]
	b.exclusively(func(*Worker) { draft, t.meanwhile = t.rows.Copy(), make(map[string]struct{}) })
	defer b.exclusively(func(*Worker) { t.meanwhile = nil })

	changes := make([]row, 0, len(edits))
	for i := range edits {
		if edit := &edits[i]; edit.applyTo(draft) {
			changes = append(changes, row{table: store.TableTags, key: edit.id, value: edit.encoded})
		}
	}
	if draft.Len() > maxTaggedClients {
		return errTooManyTags
	}
	return b.change(ctx, func(w *Worker) error {
		// The batch takes effect now, so it wins over what has changed meanwhile.
		for id := range t.meanwhile {
			i, inBatch := slices.BinarySearchFunc(edits, id, func(e tagEdit, id string) int { return strings.Compare(e.id, id) })
			if inBatch {
				w.shareRow(store.TableTags, id, edits[i].encoded)
			} else if live := t.row(id); live != nil {
				draft.Set(id, live)
			} else {
				draft.Delete(id)
			}
		}
		t.rows = *draft
		w.shareRows(changes)
		w.retagAll(edits)
		return nil
	})
}

// retagAll goes by the sessions or by the edits, whichever are fewer.
func (w *Worker) retagAll(edits []tagEdit) {
	b := w.broker
	if len(b.sessions) < len(edits) {
		for _, c := range b.sessions {
			w.retag(c)
		}
		return
	}
	for i := range edits {
		for c := range b.sessionsOf(edits[i].id) {
			w.retag(c)
		}
	}
}
