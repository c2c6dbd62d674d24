package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/packet"
	"github.com/heirmq/heirmq/internal/store"
	"github.com/heirmq/heirmq/internal/tag"
)

// maxTaggedClients bounds the tag table.
const maxTaggedClients = 10_000_000

// A tagRow is one client's tags.
type tagRow struct {
	tags tag.Set
	// messages counts what the client has published to tagged filters.
	messages atomic.Uint64
}

func (r *tagRow) set() tag.Set {
	if r == nil {
		return tag.Set{}
	}
	return r.tags
}

// The tagTable changes only under the exclusive state lock. A session points to
// its row, so publishing never searches it.
type tagTable struct {
	rows btree.Map[string, *tagRow]
	gaps gaps
}

func (t *tagTable) row(id string) *tagRow {
	row, _ := t.rows.Get(id)
	return row
}

// A tagEdit replaces a client's tags. It is encoded before the state lock is taken.
type tagEdit struct {
	id      string
	tags    tag.Set
	encoded []byte // nil removes
}

func editOf(id string, tags tag.Set) tagEdit {
	edit := tagEdit{id: id, tags: tags}
	if !tags.Empty() {
		edit.encoded = tags.JSON()
	}
	return edit
}

// editTags applies all the edits or none.
func (w *Worker) editTags(edits ...tagEdit) error {
	rows := &w.broker.tags.rows
	if size := rows.Len(); size+len(edits) > maxTaggedClients {
		for _, edit := range edits {
			if _, known := rows.Get(edit.id); !known && edit.encoded != nil {
				size++
			}
		}
		if size > maxTaggedClients {
			return conflict("the tag table would be over its limit of %d clients", maxTaggedClients)
		}
	}
	if j := &w.broker.journal; j.store != nil {
		j.rows = slices.Grow(j.rows, len(edits))
	}
	for _, edit := range edits {
		w.editRow(edit)
	}
	return nil
}

func (w *Worker) editRow(edit tagEdit) {
	b := w.broker
	row := b.tags.row(edit.id)
	switch {
	case row.set().Equal(edit.tags):
		return
	case edit.encoded == nil:
		b.tags.rows.Delete(edit.id)
		row = nil
	case row == nil:
		row = &tagRow{tags: edit.tags}
		b.tags.rows.Set(edit.id, row)
	default:
		row.tags = edit.tags
	}
	w.putRow(store.TableTags, edit.id, edit.encoded)
	for c := range b.sessionsOf(edit.id) {
		c.tags = row
		w.relist(c)
	}
}

// tagsAtConnect sets the keys that come from a client's login, and those that it
// may set itself. Its other keys stay as they are.
func (w *Worker) tagsAtConnect(c *Conn, request *packet.Connect, login *login) {
	settings := &w.broker.settings
	if len(settings.ClientTagKeys) == 0 && len(settings.TagsFrom) == 0 {
		return
	}
	given := make(map[string][]string)
	for _, property := range request.UserProperties {
		key, value, _ := strings.Cut(property.Value, "=")
		if property.Name == "heir-tag" && slices.Contains(settings.ClientTagKeys, key) {
			given[key] = append(given[key], value)
		}
	}
	for key, attribute := range settings.TagsFrom {
		if values := login.identity.Attributes[attribute]; len(values) > 0 {
			given[key] = values // a login's word counts for more than the client's
		}
	}
	// Key by key, so that a bad value of the client's cannot keep out its login's.
	set, faults := c.client.tags.set(), error(nil)
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if edited, err := set.With(key, given[key]); err == nil {
			set = edited
		} else {
			faults = errors.Join(faults, err)
		}
	}
	if err := errors.Join(faults, w.editTags(editOf(login.clientID, set))); err != nil {
		w.note(slog.LevelWarn, "ignoring the client's tags", c.describe(slog.String("cause", err.Error()))...)
	}
	if request.ClientID == "" && !set.Empty() {
		c.client.PassingTags = true
	}
}

// keepTags makes a client's tags outlive its session even if it has no id of
// its own, because it has retained a message that will be judged by them.
func (w *Worker) keepTags(c *client) {
	defer c.guard().Unlock()
	if c.PassingTags {
		c.PassingTags, c.recordChanged = false, true
		w.touch(c)
	}
}

// Tags returns a client's tags.
func (b *Broker) Tags(id string) (tags tag.Set) {
	b.sharing(func(*Worker) { tags = b.tags.row(id).set() })
	return tags
}

// TagRows lists the tag table by client id.
func (b *Broker) TagRows(query api.TagQuery) api.Page[api.TagRow] {
	return pageOf(b, &b.tags.rows, query.Paging, func(_ *Worker, id string, row *tagRow) (api.TagRow, bool) {
		values := row.tags.Values(query.Key)
		listed := query.Key == "" || len(values) > 0 && (query.Value == "" || slices.Contains(values, query.Value))
		return api.TagRow{Client: id, Tags: row.tags}, listed
	})
}

// EditTags replaces the tags of several clients at one instant. An empty Set removes.
func (b *Broker) EditTags(ctx context.Context, sets map[string]tag.Set) error {
	edits, err := editsOf(sets)
	if err != nil {
		return err
	}
	return b.change(ctx, func(w *Worker) error { return w.editTags(edits...) })
}

// editsOf sorts the edits, which makes a large batch quick to apply and to store.
func editsOf(sets map[string]tag.Set) ([]tagEdit, error) {
	edits := make([]tagEdit, 0, len(sets))
	for _, id := range slices.Sorted(maps.Keys(sets)) {
		if err := checkClientID(id); err != nil {
			return nil, err
		}
		edits = append(edits, editOf(id, sets[id]))
	}
	return edits, nil
}

// MoveTags takes values from one client to another, at one instant.
func (b *Broker) MoveTags(ctx context.Context, move api.TagMove) error {
	if err := errors.Join(checkClientID(move.From), checkClientID(move.To)); err != nil {
		return err
	}
	if move.From == move.To {
		return invalid("the values would go from %q to itself", move.From)
	}
	return b.change(ctx, func(w *Worker) error {
		from, to, err := tag.Move(move.Key, move.Values, b.tags.row(move.From).set(), b.tags.row(move.To).set())
		if err != nil {
			return conflict("%v", err)
		}
		return w.editTags(editOf(move.From, from), editOf(move.To, to))
	})
}

// TagKeys returns the keys that apply to all of a client's plain filters.
func (b *Broker) TagKeys(id string) (keys []string, err error) {
	b.sharing(func(*Worker) { keys = b.termsFor(id).TagKeys })
	if keys == nil {
		return nil, notFound("client %q has no tag keys", id)
	}
	return keys, nil
}

// SetTagKeys sets the operator's tag keys for a client; none clears them.
func (b *Broker) SetTagKeys(ctx context.Context, id string, names []string) (err error) {
	var keys tag.Keys
	if len(names) > 0 {
		if keys, err = tag.NewKeys(names); err != nil {
			return invalid("%v", err)
		}
	}
	return b.assign(ctx, id, func(a *Assignment) { a.TagKeys = keys })
}

func (b *Broker) restoreTags(id string, encoded []byte) error {
	row := new(tagRow)
	if err := row.tags.UnmarshalJSON(encoded); err != nil {
		return fmt.Errorf("the tags of client %q: %w", id, err)
	}
	b.tags.rows.Set(id, row)
	return nil
}
