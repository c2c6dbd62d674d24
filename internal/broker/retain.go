package broker

import (
	"math"
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// retain keeps the message being dispatched for later subscribers, or with an
// empty payload clears its topic [MQTT-3.3.1-5] [MQTT-3.3.1-6].
func (w *Worker) retain() {
	if b := w.broker; b.cluster != nil && w.outgoing.origin != fromNode {
		w.cluster.Retain()
	} else {
		w.RetainHere()
	}
}

// RetainHere retains the message being dispatched on this node alone.
func (w *Worker) RetainHere() {
	b, m := w.broker, &w.outgoing.borrowed
	index := b.RetainedFor(m.Topic)
	var growth int64
	if len(m.Payload) == 0 {
		index.Delete(m.Topic)
	} else {
		growth = index.Set(w.Keep())
	}
	if index != b.retained {
		return
	}
	b.memory.Change(memory.Retained, b.retainedBytes(growth))
	if m.Expires != 0 {
		b.timers.Advance(&b.retainedTimer, m.Expires)
	}
	w.WillStore(0)
}

// ClearRetained removes a topic's retained message on every node, and tells no subscriber.
func (w *Worker) ClearRetained(name string) {
	w.prepare().borrowed = message.Message{Topic: name, Retain: true}
	if w.retain(); w.cluster != nil {
		w.cluster.Ship(false)
	}
}

// retainedExpiry frees retained messages as they expire.
type retainedExpiry struct{}

func (retainedExpiry) due(w *Worker) {
	const atOnce = 1024
	b := w.broker
	count, next := b.retained.Expire(w.now, atOnce)
	w.commitSoon = w.commitSoon || count > 0
	b.stats.RetainedExpired.Add(uint64(count))
	b.timers.Set(&b.retainedTimer, next)
}

// A replayPage is the next stretch of a session's first Replay.
type replayPage struct {
	messages []*message.Message
	next     string // where the replay goes on after them; empty at its end
	loading  bool
}

// startReplay sends a new subscription its retained messages, as fast as the
// client takes them. Newer messages wait behind them, so it never ends up with
// an old value.
func (w *Worker) startReplay(s *Subscription) {
	b, c := w.broker, s.Client.local
	if b.cluster != nil { // see releaseReplays
		c.Replays = append(c.Replays, session.Replay{Filter: s.Filter, At: c.Queue.TakeSeq()})
		return
	}
	if items, next := b.RetainedFor(s.Pattern).Scan(s.Pattern, "", 1); len(items) == 0 && next == "" {
		return
	}
	c.Replays = append(c.Replays, session.Replay{Filter: s.Filter, Before: b.lastSeq.Load() + 1, At: c.Queue.TakeSeq()})
}

// startWaitingReplays starts a session's replays once every node routes to its
// subscriptions. What they had retained before that has then arrived here.
func (c *Session) startWaitingReplays(w *Worker) {
	if c.ReleaseReplays(w.broker.lastSeq.Load() + 1) {
		c.Touch(w)
		c.Wake(w)
	}
}

// noteLive keeps a retained message that is delivered while a replay waits from
// coming again in that replay.
func (c *Session) noteLive(m *message.Message) {
	if r := c.placement; len(c.Replays) > 0 && c.Replays[len(c.Replays)-1].Before == 0 && c.conn != nil {
		if r.live == nil {
			r.live = make(map[string]struct{})
		}
		r.live[strings.Clone(m.Topic)] = struct{}{}
	}
}

// widenReplays follows a drop, after which what was retained meanwhile may not have come live after all.
func (c *Session) widenReplays() {
	for i := range c.Replays {
		if c.Replays[i].Before != 0 {
			c.Replays[i].Before = math.MaxUint64
		}
	}
	if c.placement != nil {
		c.placement.live = nil
	}
}

func (c *Session) cameLive(m *message.Message) (came bool) {
	if c.placement != nil {
		_, came = c.placement.live[m.Topic]
	}
	return came
}

// endReplay drops the first replay without moving the others, of which there may be thousands.
func (c *Session) endReplay() {
	clear(c.Replays[:1]) // lets its strings go
	if c.Replays = c.Replays[1:]; len(c.Replays) > 0 {
		return
	}
	c.Replays = nil
	if c.placement != nil {
		c.placement.live = nil
	}
}

func (c *Session) replayNext(w *Worker) step {
	replay := &c.Replays[0]
	if replay.Before == 0 {
		return idle
	}
	s := c.Listed(replay.Filter)
	if c.replay == nil {
		if w.level >= memory.Holding {
			c.awaitMemory(w)
			return idle
		}
		c.turnPage(w, s.Pattern, replay.From)
	}
	page := c.replay
	switch {
	case page.loading:
		return idle
	case len(page.messages) == 0:
		if c.replay, replay.From = nil, page.next; page.next == "" {
			c.endReplay()
		}
		c.Touch(w)
		return moved
	}

	m := page.messages[0]
	entry := session.Entry{Message: m, Via: s.Via, Seq: replay.At, QoS: min(m.QoS, s.QoS), Retain: true} // 3.1.1's [MQTT-3.3.1-8]
	if m.ID.Seq < replay.Before && !c.cameLive(m) && !m.Expires.Passed(w.now) && wants(w, s, m) && !c.Endpoint.LeavesOut(replay, &entry) {
		if !c.admits(&entry) || !c.canSend(w, entry.QoS) || !c.hasMemoryToSend(w, entry.QoS, m) {
			return blocked
		}
		switch verdict := c.awaitRight(w, c.rights, m.Topic); {
		case verdict == auth.Pending:
			return idle
		case verdict != auth.Allow && c.withholds(w, entry.QoS, m.Topic):
			w.Grow(entryBytes)
			c.Queue.PushAside(&entry) // its Seq keeps it ahead of what has come since the SUBSCRIBE
			c.Touch(w)
		case verdict != auth.Allow:
			c.Drop(w, session.DropDenied, 1)
		case w.broker.settings.RefusesTopic(m.Topic, nil):
			// It stays stored. Masked, it would pass for the value of another topic.
			c.Drop(w, session.DropControlCharacters, 1)
			w.broker.hints.Withheld(w, c.ClientID, m.Topic)
		default:
			c.send(w, &entry)
		}
	}
	page.messages, replay.From = page.messages[1:], retained.After(m.Topic)
	return moved
}

// wants judges a retained message as a live one from its publisher would be.
func wants(w *Worker, s *Subscription, m *message.Message) bool {
	if s.Refuses(m.Publisher) {
		return false
	}
	return !s.ByTags() || tag.Matches(s.KeysUnder(s.Client.Stance(w)), s.Client.tags.Set(), w.broker.tags.Row(m.Publisher).Set())
}

// turnPage finds the replay's next messages. The commit stream takes over
// if they must be read from the store, or if the search is a long one.
func (c *Session) turnPage(w *Worker, pattern, from string) {
	b := w.broker
	items, next := b.RetainedFor(pattern).Scan(pattern, from, session.PageBytes)
	page := &replayPage{next: next, loading: len(items) == 0 && next != ""}
	c.replay = page
	w.Grow(int64(len(items)) * replayItemBytes)
	for _, item := range items {
		page.messages = append(page.messages, item.Message)
		page.loading = page.loading || item.Message == nil
	}
	if page.loading {
		b.commits.AddRead(&replayRead{broker: b, client: c, page: page, items: items})
	}
}

// A replayRead fetches the retained messages of a page.
type replayRead struct {
	broker   *Broker
	client   *Session
	page     *replayPage
	items    []retained.Item
	messages []*message.Message
	skipped  bool // for want of memory
}

func (r *replayRead) Read(store commit.Store) (err error) {
	if r.skipped = r.broker.memory.Level() >= memory.Holding; r.skipped {
		return nil
	}
	r.messages, err = commit.ReadRetained(store, r.items)
	return err
}

func (r *replayRead) Apply(failed bool) (retry bool) {
	c, w := r.client, r.broker.changes.worker
	w.Lock(Shared)
	defer w.Unlock()
	defer c.Guard().Unlock()
	if c.replay != r.page || failed {
		return c.replay == r.page
	}
	if r.skipped {
		c.replay = nil
		c.awaitMemory(w)
		return false
	}
	for _, m := range r.messages {
		w.Grow(memory.MessageBytes(m))
	}
	r.page.messages, r.page.loading = r.messages, false
	c.Wake(w)
	return false
}
