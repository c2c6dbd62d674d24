package broker

import (
	"errors"
	"iter"
	"log/slog"

	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/store"
)

// EditTags applies all the edits or none, on every node, under the exclusive state lock.
func (w *Worker) EditTags(edits ...tagtable.Edit) error {
	if err := w.broker.tags.CheckRoom(edits); err != nil {
		return err
	}
	for _, edit := range edits {
		w.editRow(edit)
	}
	return nil
}

func rowOf(edit tagtable.Edit) Row {
	return Row{Table: store.TableTags, Key: edit.ClientID, Value: edit.Encoded}
}

func (w *Worker) editRow(edit tagtable.Edit) {
	if w.applyTags(edit) {
		w.shareRows(rowOf(edit))
	}
}

// applyTags reports whether the edit has changed anything.
func (w *Worker) applyTags(edit tagtable.Edit) bool {
	if !w.broker.tags.Apply(edit) {
		return false
	}
	for s := range w.broker.SessionsOf(edit.ClientID) {
		s.retag(w)
	}
	return true
}

// InstallTags is EditTags for a prepared import.
func (w *Worker) InstallTags(prepared *tagtable.Import) {
	b := w.broker
	changes := b.tags.Install(prepared)
	rows := make([]Row, len(changes))
	for i, edit := range changes {
		rows[i] = rowOf(edit)
	}
	w.shareRows(rows...)
	// By the sessions or by the edits, whichever are fewer.
	if len(b.sessions)+len(b.remotes) < len(prepared.Edits) {
		for s := range b.subscribers {
			s.retag(w)
		}
		return
	}
	for i := range prepared.Edits {
		for s := range b.SessionsOf(prepared.Edits[i].ClientID) {
			s.retag(w)
		}
	}
}

// retag points a session to its present row.
func (s *Subscriber) retag(w *Worker) {
	if row := w.broker.tags.Row(s.ClientID); row != s.tags {
		s.tags = row
		s.relist(w)
	}
}

func (c *Conn) tagsAtConnect(w *Worker, request *packet.Connect, login *login) {
	settings := &w.broker.settings
	if len(settings.ClientTagKeys) == 0 && len(settings.TagsFrom) == 0 {
		return
	}
	set, faults := settings.TagsAtConnect(c.client.Tags(), request, login.identity)
	if err := errors.Join(faults, w.EditTags(tagtable.EditOf(login.clientID, set))); err != nil {
		w.Log(slog.LevelWarn, "ignoring the client's tags", c.describe(slog.String("cause", err.Error()))...)
	}
	if request.ClientID == "" && !set.Empty() {
		c.client.PassingTags = true
	}
}

// keepTags makes a client's tags outlive its session even if it has no id of
// its own, because it has retained a message that will be judged by them.
func (c *Session) keepTags(w *Worker) {
	defer c.Guard().Unlock()
	if c.PassingTags {
		c.PassingTags, c.recordChanged = false, true
		c.Touch(w)
	}
}

// countTagged notes a client's message on a route that has tagged filters.
func (w *Worker) countTagged() {
	r, b := &w.route, w.broker
	if r.Tags != nil {
		r.Tags.Messages.Add(1)
	}
	if !r.Reached {
		b.stats.TagMisses.Add(1)
		b.gaps.Note(r.Publisher, r.Topic, w.now)
	}
}

// MissesTags reports whether a message would match a tagged filter by its topic, and reach
// no tagged subscriber.
func (w *Worker) MissesTags(publisher, name string) bool {
	w.LookUp(publisher, name)
	return w.route.Tagged && !w.route.Reached
}

// TagKeys returns the keys on which one of a session's filters matches; nil for none.
func (s *Subscriber) TagKeys(w *Worker, filter string) tag.Keys {
	if held := s.Listed(filter); held != nil && held.Request == nil {
		return held.KeysUnder(s.Stance(w))
	}
	return nil
}

type tagTable struct{}

func (tagTable) decode(id string, value []byte) (func(*Worker), error) {
	edit, err := tagtable.DecodeEdit(id, value)
	return func(w *Worker) { w.applyTags(edit) }, err
}

func (tagTable) encode(b *Broker, id string) []byte {
	if row := b.tags.Row(id); row != nil {
		return row.Set().JSON()
	}
	return nil
}

func (tagTable) keys(b *Broker) iter.Seq[string] {
	return func(yield func(string) bool) {
		b.tags.Ascend("", func(id string, _ *tagtable.Row) bool { return yield(id) })
	}
}
