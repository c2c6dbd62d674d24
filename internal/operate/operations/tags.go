package operations

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
)

// Tags returns a client's tags.
func (o *Operations) Tags(id string) (tags tag.Set) {
	o.broker.View(func(*broker.Worker) { tags = o.broker.Tags().Row(id).Set() })
	return tags
}

// TagRows lists the tag table by client id.
func (o *Operations) TagRows(query api.TagQuery) api.Page[api.TagRow] {
	return pageOf(o.broker, o.broker.Tags(), query.Paging, func(_ *broker.Worker, id string, row *tagtable.Row) (api.TagRow, bool) {
		return api.TagRow{Client: id, Tags: row.Set()}, query.Matches(row.Set())
	})
}

// ExportTags lists the table as it is now, however long the reader takes. The copy
// shares all that does not change meanwhile.
func (o *Operations) ExportTags(query api.TagQuery) iter.Seq[api.TagRow] {
	var snapshot *tagtable.Table
	o.broker.Update(func(*broker.Worker) { snapshot = o.broker.Tags().Snapshot() })
	return func(yield func(api.TagRow) bool) {
		snapshot.Ascend("", func(id string, row *tagtable.Row) bool {
			return !query.Matches(row.Set()) || yield(api.TagRow{Client: id, Tags: row.Set()})
		})
	}
}

// EditTags replaces the tags of several clients at one instant. An empty Set removes.
func (o *Operations) EditTags(ctx context.Context, rows []tag.Row) error {
	edits, err := editsOf(rows)
	if err != nil {
		return err
	}
	size := 0
	for _, edit := range edits {
		size += len(edit.ClientID) + len(edit.Encoded)
	}
	if len(edits) > walk.AtOnce || size > rpc.MaxCallBytes/8 { // JSON may spend six bytes on one
		return o.importTags(ctx, edits)
	}
	_, err = o.calls.replaceTags.Edit(ctx, tagReplacement{Rows: rows})
	return err
}

// importTags applies a large, sorted batch to a copy of the table while traffic
// goes on, and holds the state lock only to put the copy in its place.
func (o *Operations) importTags(ctx context.Context, edits []tagtable.Edit) error {
	o.importing.Lock()
	defer o.importing.Unlock()
	var batch *tagtable.Import
	o.broker.Update(func(*broker.Worker) { batch = o.broker.Tags().BeginImport(edits) })
	defer o.broker.Update(func(*broker.Worker) { o.broker.Tags().EndImport() })
	if err := batch.Prepare(); err != nil {
		return conflict("%v", err)
	}
	return o.change(ctx, func(w *broker.Worker) error {
		w.InstallTags(batch)
		return nil
	})
}

// editTags applies all the edits or none.
func editTags(w *broker.Worker, edits ...tagtable.Edit) error {
	if err := w.EditTags(edits...); err != nil {
		return conflict("%v", err)
	}
	return nil
}

// A tagReplacement gives clients new tags, if those of Expected are as they were read.
type tagReplacement struct {
	Rows     []tag.Row `json:"rows"`
	Expected []tag.Row `json:"expected,omitempty"`
}

func (o *Operations) replaceTagsHere(ctx context.Context, r tagReplacement) (struct{}, error) {
	edits, err := editsOf(r.Rows)
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		for _, expected := range r.Expected {
			if !o.broker.Tags().Row(expected.Client).Set().Equal(expected.Tags) {
				return conflict("the tags of %q changed meanwhile; try again", expected.Client)
			}
		}
		return editTags(w, edits...)
	})
}

// PatchTags changes some of a client's keys at one instant, and returns all its tags.
func (o *Operations) PatchTags(ctx context.Context, id string, patch tag.Patch) (tag.Set, error) {
	if err := errors.Join(checkClientID(id), patch.Check()); err != nil {
		return tag.Set{}, invalid("%v", err)
	}
	return o.calls.patchTags.Edit(ctx, tagPatch{ClientID: id, Patch: patch})
}

type tagPatch struct {
	ClientID string    `json:"client"`
	Patch    tag.Patch `json:"patch"`
}

func (o *Operations) patchTagsHere(ctx context.Context, p tagPatch) (tags tag.Set, _ error) {
	err := o.service.ChangeHere(ctx, func(w *broker.Worker) (err error) {
		if tags, err = p.Patch.Apply(o.broker.Tags().Row(p.ClientID).Set()); err != nil {
			return conflict("client %.200q: %v", p.ClientID, err)
		}
		return editTags(w, tagtable.EditOf(p.ClientID, tags))
	})
	return tags, err
}

// editsOf sorts the edits, which makes a large batch quick to apply and to store.
func editsOf(rows []tag.Row) ([]tagtable.Edit, error) {
	slices.SortFunc(rows, func(a, b tag.Row) int { return strings.Compare(a.Client, b.Client) })
	edits := make([]tagtable.Edit, len(rows))
	for i, row := range rows {
		if err := checkClientID(row.Client); err != nil {
			return nil, err
		}
		if i > 0 && row.Client == rows[i-1].Client {
			return nil, invalid("client %.200q is given twice", row.Client)
		}
		edits[i] = tagtable.EditOf(row.Client, row.Tags)
	}
	return edits, nil
}

// MoveTags takes values from one client to another, at one instant.
func (o *Operations) MoveTags(ctx context.Context, move api.TagMove) error {
	if err := errors.Join(checkClientID(move.From), checkClientID(move.To)); err != nil {
		return err
	}
	if move.From == move.To {
		return invalid("the values would go from %q to itself", move.From)
	}
	_, err := o.calls.moveTags.Edit(ctx, move)
	return err
}

func (o *Operations) moveTagsHere(ctx context.Context, move api.TagMove) (struct{}, error) {
	return struct{}{}, o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		from, to, err := tag.Move(move.Key, move.Values, o.broker.Tags().Row(move.From).Set(), o.broker.Tags().Row(move.To).Set())
		if err != nil {
			return conflict("%v", err)
		}
		return editTags(w, tagtable.EditOf(move.From, from), tagtable.EditOf(move.To, to))
	})
}

// TagKeys returns the keys that apply to all of a client's plain filters.
func (o *Operations) TagKeys(id string) (keys []string, err error) {
	o.broker.View(func(*broker.Worker) { keys = o.broker.TermsFor(id).TagKeys })
	if keys == nil {
		return nil, notFound("client %q has no tag keys", id)
	}
	return keys, nil
}

// SetTagKeys sets the operator's tag keys for a client; none clears them.
func (o *Operations) SetTagKeys(ctx context.Context, id string, names []string) (err error) {
	var keys tag.Keys
	if len(names) > 0 {
		if keys, err = tag.NewKeys(names); err != nil {
			return invalid("%v", err)
		}
	}
	return o.assign(ctx, id, termTagKeys, broker.Assignment{TagKeys: keys})
}
