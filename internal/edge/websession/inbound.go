package websession

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// An inbound is a web publisher's sequence on this node.
type inbound struct {
	web     *Sessions
	session *broker.Session
	// mu is over the session's Inbound, and is held while its messages are published.
	mu sync.Mutex

	// Changed only under the exclusive state lock.
	// inOrder is set once all that it has published on other nodes has arrived
	// everywhere, which a deep barrier ensures. atBarrier is set during one for its expiry.
	inOrder, atBarrier bool
}

func (s *Sessions) newInbound(c *broker.Session) *inbound { return &inbound{web: s, session: c} }

// serve does a request's work, and notes what its answer must wait for.
func (q *inbound) serve(w *broker.Worker, r *sequenceRequest) (err error) {
	c, in := q.session, q.session.Inbound
	q.mu.Lock()
	defer q.mu.Unlock()
	if r.act != nil {
		err = r.act(q, w, r)
	}
	in.UsedAt = w.Now() // the timer finds this out when it fires
	mu := c.Guard()
	c.Touch(w)
	mu.Unlock()
	r.receipt.Ranges, r.receipt.Closed, r.receipt.Note = in.Ranges(), in.Closed, in.Note
	if q.web.awaitCommit(w, &r.posting); r.ends {
		c.End(w)
	}
	return err
}

// take publishes a number, holds it, or finds that it has come before.
func (q *inbound) take(w *broker.Worker, r *sequenceRequest) error {
	in := q.session.Inbound
	verdict := in.Judge(r.number)
	switch unstorable := q.web.core.StoreRefusal(w.Now()); {
	case verdict == sequence.Repeat || verdict == sequence.RepeatHeld:
		r.receipt.Repeat, r.receipt.Held = true, verdict == sequence.RepeatHeld
		q.web.sequences.repeats.Add(1)
		q.trace(r, "repeat")
		return nil
	case verdict == sequence.Late:
		return ErrSequenceClosed
	case unstorable != refuse.None:
		return q.web.refusePosting(w, &r.posting, r.topic(), unstorable)
	}
	if err := q.web.findRoom(w, &r.posting); err != nil {
		return err
	}
	if verdict == sequence.Early {
		return q.hold(w, r)
	}
	q.trace(r, "in turn")
	q.web.publishPosting(w, &r.posting)
	r.crowded = q.publishHeld(w, in.Deliver()) || r.crowded
	return nil
}

// hold keeps a number that has come after a gap.
func (q *inbound) hold(w *broker.Worker, r *sequenceRequest) error {
	limits, in := &w.Settings().Limits, q.session.Inbound
	held := sequence.Held{Number: r.number}
	for i := range r.messages {
		held.Messages = append(held.Messages, r.messages[i].Keep(message.ID{}))
	}
	var limit string
	switch {
	case !in.Fits(held, limits.MaxHeldMessages, int64(limits.MaxHeldSize)):
		limit = fmt.Sprintf("a sequence may hold %d messages and %d bytes", limits.MaxHeldMessages, int64(limits.MaxHeldSize))
	case !q.web.sequences.reserve(held.Size(), int64(limits.MaxHeldTotalSize)):
		limit = fmt.Sprintf("all sequences together may hold %d bytes", int64(limits.MaxHeldTotalSize))
	default:
		in.Hold(held)
		r.receipt.Held = true
		q.trace(r, "held")
		return nil
	}
	return fmt.Errorf("%w: %s; send number %d first", q.web.refusePosting(w, &r.posting, r.topic(), refuse.HeldFull), limit, in.Delivered+1)
}

// publishHeld publishes what a sequence has let go of. That has been acknowledged,
// so no limit can refuse it now. It reports whether another node is behind.
func (q *inbound) publishHeld(w *broker.Worker, released []sequence.Held) (crowded bool) {
	c := q.session
	for _, held := range released {
		q.web.sequences.count(-1, -held.Size())
		for _, m := range held.Messages {
			if !m.Expires.Passed(w.Now()) {
				_, behind := q.web.publishPosted(w, m)
				crowded = crowded || behind
				continue
			}
			mu := c.Guard()
			c.Drop(w, session.DropExpired, 1)
			c.StoredQueue.TouchRecord(w) // for the count
			mu.Unlock()
		}
	}
	return crowded
}

// flush gives up the gaps of a sequence that is ending.
func (q *inbound) flush(w *broker.Worker) {
	c := q.session
	released, missing := c.Inbound.End()
	if len(released) == 0 {
		return
	}
	q.publishHeld(w, released)
	q.web.core.Losses().Missing.Add(missing)
	w.Log(slog.LevelWarn, "a sequence has ended with a gap; publishing what came after it",
		slog.String("client", c.ClientID), slog.Uint64("missing", missing), slog.Int("held", len(released)))
}

func (q *inbound) trace(r *sequenceRequest, outcome string) {
	if t := q.session.Trace(); t != nil {
		t.Emit(trace.Event{Kind: "received", Packet: "POST", Count: len(r.messages), Detail: fmt.Sprintf("number=%d %s", r.number, outcome)})
	}
}

func (q *inbound) close(*broker.Worker, *sequenceRequest) error {
	q.session.Inbound.Closed = true
	return nil
}

// sequences lists and measures the sequences on this node. Its maps change only
// under the exclusive state lock.
type sequences struct {
	byID            map[string]*inbound
	perUser         map[string]int
	held, heldBytes atomic.Int64
	repeats         atomic.Uint64
}

func (t *sequences) init() { t.byID, t.perUser = make(map[string]*inbound), make(map[string]int) }

// of returns nil for a session that is not listed.
func (t *sequences) of(c *broker.Session) *inbound {
	if q := t.byID[c.ClientID]; q != nil && q.session == c {
		return q
	}
	return nil
}

// add lists a sequence. Two nodes that could not hear each other may both have
// opened it, and then the newer counts; the older is about to give way.
func (t *sequences) add(q *inbound) {
	c := q.session
	t.count(len(c.Inbound.Held()), c.Inbound.HeldBytes())
	t.perUser[c.User]++
	if other := t.byID[c.ClientID]; other == nil || other.session.OlderThan(&c.Subscriber) {
		t.byID[c.ClientID] = q
	}
}

func (t *sequences) remove(c *broker.Session) {
	t.count(-len(c.Inbound.Held()), -c.Inbound.HeldBytes())
	if t.perUser[c.User]--; t.perUser[c.User] == 0 {
		delete(t.perUser, c.User)
	}
	if t.of(c) != nil {
		delete(t.byID, c.ClientID)
	}
}

func (t *sequences) count(numbers int, bytes int64) {
	t.held.Add(int64(numbers))
	t.heldBytes.Add(bytes)
}

// reserve counts one more held number, if that keeps within a limit.
func (t *sequences) reserve(bytes, limit int64) bool {
	if t.heldBytes.Add(bytes) > limit {
		t.heldBytes.Add(-bytes)
		return false
	}
	t.held.Add(1)
	return true
}
