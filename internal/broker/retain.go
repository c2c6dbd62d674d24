package broker

import (
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// retain keeps the message being dispatched for later subscribers, or with an
// empty payload clears its topic [MQTT-3.3.1-5] [MQTT-3.3.1-6].
func (w *Worker) retain() {
	if b := w.broker; b.cluster != nil && b.retainedFor(w.outgoing.borrowed.Topic) == b.retained {
		w.retainEverywhere()
	} else {
		w.retainHere()
	}
}

func (w *Worker) retainHere() {
	b, m := w.broker, &w.outgoing.borrowed
	index := b.retainedFor(m.Topic)
	if len(m.Payload) == 0 {
		index.Delete(m.Topic)
	} else {
		index.Set(w.keep())
	}
	if index != b.retained {
		return
	}
	if m.Expires != 0 {
		b.timers.advance(&b.retainedTimer, m.Expires)
	}
	w.willStore(m)
}

// retainedExpiry frees retained messages as they expire.
type retainedExpiry struct{}

func (retainedExpiry) due(w *Worker) {
	const atOnce = 1024
	b := w.broker
	count, next := b.retained.Expire(w.now, atOnce)
	w.commitSoon = w.commitSoon || count > 0
	b.stats.retainedExpired.Add(uint64(count))
	b.timers.set(&b.retainedTimer, next)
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
func (w *Worker) startReplay(s *subscription) {
	b, c := w.broker, s.client
	if b.cluster != nil { // see releaseReplays
		c.Replays = append(c.Replays, session.Replay{Filter: s.Filter, At: c.Queue.TakeSeq()})
		return
	}
	if items, next := b.retainedFor(s.pattern).Scan(s.pattern, "", 1); len(items) == 0 && next == "" {
		return
	}
	c.Replays = append(c.Replays, session.Replay{Filter: s.Filter, Before: b.lastSeq.Load() + 1, At: c.Queue.TakeSeq()})
}

// releaseReplays starts a session's replays once every node routes to its
// subscriptions. What they had retained before that has then arrived here.
func (w *Worker) releaseReplays(c *client) {
	if c.releaseReplays(w.broker.lastSeq.Load() + 1) {
		w.touch(c)
		w.wake(c)
	}
}

func (c *client) releaseReplays(before uint64) (released bool) {
	for i := range c.Replays {
		if replay := &c.Replays[i]; replay.Before == 0 {
			replay.Before, released = before, true
		}
	}
	return released
}

// noteLive keeps a retained message that is delivered while a replay waits from
// coming again in that replay.
func (c *client) noteLive(m *message.Message) {
	if r := c.resident; len(c.Replays) > 0 && c.Replays[len(c.Replays)-1].Before == 0 && c.conn != nil {
		if r.live == nil {
			r.live = make(map[string]struct{})
		}
		r.live[strings.Clone(m.Topic)] = struct{}{}
	}
}

func (c *client) cameLive(m *message.Message) (came bool) {
	if c.resident != nil {
		_, came = c.resident.live[m.Topic]
	}
	return came
}

// endReplay drops the first replay without moving the others, of which there may be thousands.
func (c *client) endReplay() {
	clear(c.Replays[:1]) // lets its strings go
	if c.Replays = c.Replays[1:]; len(c.Replays) > 0 {
		return
	}
	c.Replays = nil
	if c.resident != nil {
		c.resident.live = nil
	}
}

func (w *Worker) replayNext(c *client) step {
	replay := &c.Replays[0]
	if replay.Before == 0 {
		return idle
	}
	s := c.subscription(replay.Filter)
	if c.replay == nil {
		w.turnPage(c, s.pattern, replay.From)
	}
	page := c.replay
	switch {
	case page.loading:
		return idle
	case len(page.messages) == 0:
		if c.replay, replay.From = nil, page.next; page.next == "" {
			c.endReplay()
		}
		w.touch(c)
		return moved
	}

	m := page.messages[0]
	entry := session.Entry{Message: m, Via: s.via, Seq: replay.At, QoS: min(m.QoS, s.QoS), Retain: true} // 3.1.1's [MQTT-3.3.1-8]
	if m.ID.Seq < replay.Before && !c.cameLive(m) && !m.Expires.Passed(w.now) && w.broker.wants(s, m) {
		if !c.canSend(w, entry.QoS) {
			return blocked
		}
		switch verdict := w.mayRead(c, c.rights, m.Topic); {
		case verdict == auth.Pending:
			return idle
		case verdict != auth.Allow:
			w.drop(c, session.DropDenied, 1)
		case w.broker.settings.refusesTopic(m.Topic, nil):
			// It stays stored. Masked, it would pass for the value of another topic.
			w.drop(c, session.DropControlCharacters, 1)
			w.hint("withholding a retained message, since its topic "+holdsControl+"; heirmq retained rm removes it", m.Topic, c.ClientID, "topic", m.Topic)
		default:
			w.send(c, entry)
		}
	}
	page.messages, replay.From = page.messages[1:], retained.After(m.Topic)
	return moved
}

// wants judges a retained message as a live one from its publisher would be.
func (b *Broker) wants(s *subscription, m *message.Message) bool {
	if s.refuses(m.Publisher) {
		return false
	}
	return s.posted == nil || tag.Matches(b.stanceOf(s.client).keysOf(s), s.client.tags.set(), b.tags.row(m.Publisher).set())
}

// turnPage finds the replay's next messages. The journal's goroutine takes over
// if they must be read from the store, or if the search is a long one.
func (w *Worker) turnPage(c *client, pattern, from string) {
	b := w.broker
	items, next := b.retainedFor(pattern).Scan(pattern, from, session.PageBytes)
	page := &replayPage{next: next, loading: len(items) == 0 && next != ""}
	c.replay = page
	for _, item := range items {
		page.messages = append(page.messages, item.Message)
		page.loading = page.loading || item.Message == nil
	}
	if page.loading {
		b.journal.addRead(&replayRead{client: c, page: page, items: items})
	}
}

// A replayRead fetches the retained messages of a page.
type replayRead struct {
	client   *client
	page     *replayPage
	items    []retained.Item
	messages []*message.Message
}

func (r *replayRead) read(store Store) (err error) {
	r.messages, err = readRetained(store, r.items)
	return err
}

// readRetained leaves out the messages that have been cleared since the scan.
// It runs on the journal's goroutine.
func readRetained(store Store, items []retained.Item) (messages []*message.Message, err error) {
	var wanted []*retained.Item
	for i := range items {
		if items[i].Message == nil {
			wanted = append(wanted, &items[i])
		}
	}
	if len(wanted) > 0 { // never without a store
		if err := store.ReadRetained(wanted...); err != nil {
			return nil, err
		}
	}
	for _, item := range items {
		if item.Message != nil {
			messages = append(messages, item.Message)
		}
	}
	return messages, nil
}

func (r *replayRead) apply(w *Worker, failed bool) (retry bool) {
	c := r.client
	defer c.guard().Unlock()
	if c.replay != r.page || failed {
		return c.replay == r.page
	}
	r.page.messages, r.page.loading = r.messages, false
	w.wake(c)
	return false
}
