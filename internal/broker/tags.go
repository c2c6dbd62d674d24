package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
)

// maxTaggedClients bounds the tag table.
const maxTaggedClients = 10_000_000

var errTooManyTags = conflict("the tag table would be over its limit of %d clients", maxTaggedClients)

// A tagRow is one client's tags. An edit replaces it.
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
	// importing is held by the one large batch that is being prepared, and
	// meanwhile then gathers the ids whose rows others change.
	importing sync.Mutex
	meanwhile map[string]struct{}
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
			return errTooManyTags
		}
	}
	for _, edit := range edits {
		w.editRow(edit)
	}
	return nil
}

// applyTo changes a table, and reports whether it differed.
func (e *tagEdit) applyTo(rows *btree.Map[string, *tagRow]) bool {
	old, _ := rows.Get(e.id)
	switch {
	case old.set().Equal(e.tags):
		return false
	case e.encoded == nil:
		rows.Delete(e.id)
		return true
	}
	row := &tagRow{tags: e.tags}
	if old != nil {
		row.messages.Store(old.messages.Load())
	}
	rows.Set(e.id, row)
	return true
}

func (w *Worker) editRow(edit tagEdit) {
	if w.applyTags(edit) {
		w.shareRow(store.TableTags, edit.id, edit.encoded)
	}
}

// applyTags reports whether the edit has changed anything.
func (w *Worker) applyTags(edit tagEdit) bool {
	t := &w.broker.tags
	if !edit.applyTo(&t.rows) {
		return false
	}
	if t.meanwhile != nil {
		t.meanwhile[edit.id] = struct{}{}
	}
	for c := range w.broker.sessionsOf(edit.id) {
		w.retag(c)
	}
	return true
}

// retag points a session to its present row.
func (w *Worker) retag(c *client) {
	if row := w.broker.tags.row(c.ClientID); row != c.tags {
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
	set, faults := settings.tagsAfterLogin(c.client.tags.set(), given, login.identity)
	if err := errors.Join(faults, w.editTags(editOf(login.clientID, set))); err != nil {
		w.note(slog.LevelWarn, "ignoring the client's tags", c.describe(slog.String("cause", err.Error()))...)
	}
	if request.ClientID == "" && !set.Empty() {
		c.client.PassingTags = true
	}
}

// tagsAfterLogin adds a login's tags to those given, and sets them all.
func (s *Settings) tagsAfterLogin(set tag.Set, given map[string][]string, identity auth.Identity) (_ tag.Set, faults error) {
	for key, attribute := range s.TagsFrom {
		if values := identity.Attributes[attribute]; len(values) > 0 {
			given[key] = values // a login's word counts for more than the client's
		}
	}
	// Key by key, so that a bad value of the client's cannot keep out its login's.
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if edited, err := set.With(key, given[key]); err == nil {
			set = edited
		} else {
			faults = errors.Join(faults, err)
		}
	}
	return set, faults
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
		return api.TagRow{Client: id, Tags: row.tags}, query.Matches(row.tags)
	})
}

// ExportTags lists the table as it is now, however long the reader takes. The copy
// shares all that does not change meanwhile.
func (b *Broker) ExportTags(query api.TagQuery) iter.Seq[api.TagRow] {
	var snapshot *btree.Map[string, *tagRow]
	b.exclusively(func(*Worker) { snapshot = b.tags.rows.Copy() })
	return func(yield func(api.TagRow) bool) {
		snapshot.Scan(func(id string, row *tagRow) bool {
			return !query.Matches(row.tags) || yield(api.TagRow{Client: id, Tags: row.tags})
		})
	}
}

// EditTags replaces the tags of several clients at one instant. An empty Set removes.
func (b *Broker) EditTags(ctx context.Context, rows []tag.Row) error {
	edits, err := editsOf(rows)
	if err != nil {
		return err
	}
	size := 0
	for _, edit := range edits {
		size += len(edit.id) + len(edit.encoded)
	}
	if len(edits) > visitsAtOnce || size > maxCallBytes/8 { // JSON may spend six bytes on one
		return b.importTags(ctx, edits)
	}
	_, err = b.calls.replaceTags.edit(ctx, tagReplacement{Rows: rows})
	return err
}

// A tagReplacement gives clients new tags, if those of Expected are as they were read.
type tagReplacement struct {
	Rows     []tag.Row `json:"rows"`
	Expected []tag.Row `json:"expected,omitempty"`
}

func (b *Broker) replaceTagsHere(ctx context.Context, r tagReplacement) (struct{}, error) {
	edits, err := editsOf(r.Rows)
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, b.changeHere(ctx, func(w *Worker) error {
		for _, expected := range r.Expected {
			if !b.tags.row(expected.Client).set().Equal(expected.Tags) {
				return conflict("the tags of %q changed meanwhile; try again", expected.Client)
			}
		}
		return w.editTags(edits...)
	})
}

// PatchTags changes some of a client's keys at one instant, and returns all its tags.
func (b *Broker) PatchTags(ctx context.Context, id string, patch tag.Patch) (tag.Set, error) {
	if err := errors.Join(checkClientID(id), patch.Check()); err != nil {
		return tag.Set{}, invalid("%v", err)
	}
	return b.calls.patchTags.edit(ctx, tagPatch{ClientID: id, Patch: patch})
}

type tagPatch struct {
	ClientID string    `json:"client"`
	Patch    tag.Patch `json:"patch"`
}

func (b *Broker) patchTagsHere(ctx context.Context, p tagPatch) (tags tag.Set, _ error) {
	err := b.changeHere(ctx, func(w *Worker) (err error) {
		if tags, err = p.Patch.Apply(b.tags.row(p.ClientID).set()); err != nil {
			return conflict("client %.200q: %v", p.ClientID, err)
		}
		return w.editTags(editOf(p.ClientID, tags))
	})
	return tags, err
}

// editsOf sorts the edits, which makes a large batch quick to apply and to store.
func editsOf(rows []tag.Row) ([]tagEdit, error) {
	slices.SortFunc(rows, func(a, b tag.Row) int { return strings.Compare(a.Client, b.Client) })
	edits := make([]tagEdit, len(rows))
	for i, row := range rows {
		if err := checkClientID(row.Client); err != nil {
			return nil, err
		}
		if i > 0 && row.Client == rows[i-1].Client {
			return nil, invalid("client %.200q is given twice", row.Client)
		}
		edits[i] = editOf(row.Client, row.Tags)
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
	_, err := b.calls.moveTags.edit(ctx, move)
	return err
}

func (b *Broker) moveTagsHere(ctx context.Context, move api.TagMove) (struct{}, error) {
	return struct{}{}, b.changeHere(ctx, func(w *Worker) error {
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
	return b.assign(ctx, id, termTagKeys, Assignment{TagKeys: keys})
}

func (b *Broker) restoreTags(id string, encoded []byte) error {
	row := new(tagRow)
	if err := row.tags.UnmarshalJSON(encoded); err != nil {
		return fmt.Errorf("the tags of client %q: %w", id, err)
	}
	b.tags.rows.Set(id, row)
	return nil
}
