package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

const (
	maxSequenceIDBytes = 256
	maxNoteBytes       = 64 << 10
)

// The refusals of a request about a sequence.
var (
	ErrUnknownSequence  error = packet.Errorf(packet.ProtocolError, "there is no such sequence; it may have ended or expired")
	ErrSequenceClosed   error = packet.Errorf(packet.ProtocolError, "the sequence is closed, and takes no new message")
	ErrMessageNumber    error = packet.Errorf(packet.ProtocolError, "a message number is from 1 to %d", uint64(sequence.MaxNumber))
	ErrHeldLimit        error = &refusals[refusedHeldFull].Error
	ErrTooManySequences error = &refusals[refusedSequencesFull].Error
)

// SequenceTerms are what a sender asks for when it opens a sequence.
type SequenceTerms struct {
	// Lifetime, if not zero, ends it even if it is in use.
	Lifetime time.Duration
	// Note comes back in every Receipt.
	Note string
}

// Numbered is one number of a sequence, and the messages that it carries.
type Numbered struct {
	// Sequence is an id that is private to the caller's user.
	Sequence string
	Number   uint64
	Messages []WebMessage
	// Create opens the sequence if there is none.
	Create bool
}

// A Receipt tells of a sequence only what is stored.
type Receipt struct {
	Ranges sequence.Ranges
	// Held and Repeat say that the request's number waits behind a gap, and that it had come before.
	Held, Repeat bool
	Closed       bool
	Note         string
}

// A sequenceRequest is a posting, perhaps of nothing, in a sequence.
type sequenceRequest struct {
	posting
	clientID string
	// opens has the terms of the sequence to open if there is none; nil not to.
	opens *SequenceTerms
	// act has the sequence's mutex, and the exclusive state lock if ends is set.
	act     func(*Worker, *sequenceRequest, *client) error
	ends    bool
	number  uint64
	receipt Receipt
}

// OpenSequence opens a sequence, unless it is open.
func (b *Broker) OpenSequence(ctx context.Context, caller Caller, id string, terms SequenceTerms) error {
	if !validName(terms.Note, maxNoteBytes) {
		return packet.Errorf(packet.ProtocolError, "a sequence's terms are up to %d bytes of UTF-8", maxNoteBytes)
	}
	_, err := b.inSequence(ctx, &sequenceRequest{posting: posting{caller: caller}, opens: &terms}, id, nil)
	return err
}

// PostNumbered publishes a number's messages once, after those of all lower numbers.
// A refusal leaves the number unused. The Receipt is also valid with
// ErrSequenceClosed and ErrHeldLimit.
func (b *Broker) PostNumbered(ctx context.Context, caller Caller, n Numbered) (Receipt, error) {
	if n.Number == 0 || n.Number > sequence.MaxNumber {
		return Receipt{}, ErrMessageNumber
	}
	r := &sequenceRequest{posting: posting{caller: caller}, act: (*Worker).takeNumber, number: n.Number}
	if n.Create {
		r.opens = &plainTerms
	}
	return b.inSequence(ctx, r, n.Sequence, n.Messages)
}

var plainTerms SequenceTerms

// AskSequence says which numbers a sequence has.
func (b *Broker) AskSequence(ctx context.Context, caller Caller, id string) (Receipt, error) {
	return b.inSequence(ctx, &sequenceRequest{posting: posting{caller: caller}}, id, nil)
}

// CloseSequence makes a sequence refuse new numbers, so that its Receipt is final.
func (b *Broker) CloseSequence(ctx context.Context, caller Caller, id string) (Receipt, error) {
	return b.inSequence(ctx, &sequenceRequest{posting: posting{caller: caller}, act: (*Worker).closeSequence}, id, nil)
}

// EndSequence publishes what a sequence holds, and forgets it.
func (b *Broker) EndSequence(ctx context.Context, caller Caller, id string) (Receipt, error) {
	return b.inSequence(ctx, &sequenceRequest{posting: posting{caller: caller}, act: (*Worker).closeSequence, ends: true}, id, nil)
}

func (w *Worker) closeSequence(_ *sequenceRequest, c *client) error {
	c.Inbound.Closed = true
	return nil
}

// errClaim is the failure of a request that needs a claim to its sequence.
var errClaim = errors.New("the sequence has to be claimed")

func (b *Broker) inSequence(ctx context.Context, r *sequenceRequest, id string, messages []WebMessage) (Receipt, error) {
	if id == "" || !validName(id, maxSequenceIDBytes) {
		if r.opens == nil {
			return Receipt{}, ErrUnknownSequence
		}
		return Receipt{}, packet.Errorf(packet.ProtocolError, "a sequence's id is 1 to %d bytes of UTF-8, without U+0000", maxSequenceIDBytes)
	}
	r.clientID = sequencePrefix + escapeLevel(r.caller.Identity.User) + "/" + escapeLevel(id)
	err := b.submit(ctx, &r.posting, messages, func(w *Worker) error {
		if refusal := b.settings.checkName("the sequence's id", id, packet.ProtocolError); refusal != nil {
			return refusal
		}
		if err := w.checkSequenceCaller(r); err != nil {
			return err
		}
		switch s := b.sequences.byID[r.clientID]; {
		case s != nil && s.inOrder && !r.ends:
			return w.serveSequence(r, s)
		case s == nil && b.cluster == nil && r.opens == nil:
			return ErrUnknownSequence
		}
		return errClaim
	})
	if errors.Is(err, errClaim) {
		err = b.claimSequence(ctx, r)
	}
	// A repeat waits too: the first copy may be in the batch that is being committed.
	if failure := b.awaitPosting(ctx, &r.posting); failure != nil {
		return Receipt{}, failure
	}
	return r.receipt, err
}

func (w *Worker) checkSequenceCaller(r *sequenceRequest) error {
	if err := w.checkCaller(&r.caller, r.clientID); err != nil {
		return err
	}
	return w.checkServing()
}

// claimSequence fetches or opens a sequence as a CONNECT does a session. It serves
// the request before the claim ends, so nodes that take turns all make progress.
func (b *Broker) claimSequence(ctx context.Context, r *sequenceRequest) error {
	port := b.newPort()
	return port.arrival(ctx, Peer{Address: r.caller.Address}, r.clientID, func(w *Worker, login *login) (err error) {
		if err := w.checkSequenceCaller(r); err != nil {
			return err
		}
		if s := b.sequences.byID[r.clientID]; s != nil && s.inOrder { // another request's claim has done it
			return w.serveSequence(r, s)
		}
		if err := w.awaitTurn(port.conn, login); err != nil {
			return err
		}
		if err := w.fetchSession(port.conn, &packet.Connect{}, login); err != nil {
			return err
		}
		s := b.sequences.byID[r.clientID]
		if s == nil {
			if s, err = w.openSequence(r); err != nil {
				return err
			}
		}
		s.inOrder = true
		return w.serveSequence(r, s)
	})
}

func (w *Worker) openSequence(r *sequenceRequest) (*inbound, error) {
	b, limits, user := w.broker, &w.broker.settings.Limits, r.caller.Identity.User
	refuse := func(format string, limit int) (*inbound, error) {
		return nil, fmt.Errorf("%w: "+format, w.refusePosting(&r.posting, r.topic(), refusedSequencesFull), limit)
	}
	switch {
	case r.opens == nil:
		return nil, ErrUnknownSequence
	case b.diskFull():
		return nil, w.refusePosting(&r.posting, r.topic(), refusedDiskFull)
	case b.sequences.perUser[user] >= limits.MaxSequencesPerUser:
		return refuse("the user is at its limit of %d", limits.MaxSequencesPerUser)
	case len(b.sequences.byID) >= limits.MaxSequences:
		return refuse("the limit of %d is reached", limits.MaxSequences)
	case b.ownSessions() >= limits.MaxSessions:
		return refuse("the limit of %d sessions is reached", limits.MaxSessions)
	}
	old, _ := b.clients.Get(r.clientID)
	c := w.takeOver(old, r.clientID, false)
	c.User, c.ExpirySeconds, c.OfflineSince = user, session.NeverExpires, w.now
	c.Inbound = &session.Inbound{Note: r.opens.Note}
	if c.Inbound.UsedAt = w.now; r.opens.Lifetime > 0 {
		c.Inbound.Ends = w.now.Add(r.opens.Lifetime)
	}
	b.enlistWeb(c)
	w.touchRecord(c)
	w.schedule(c)
	return b.sequences.of(c), nil
}

// serveSequence does a request's work, and notes what its answer must wait for.
func (w *Worker) serveSequence(r *sequenceRequest, s *inbound) (err error) {
	c, in := s.client, s.client.Inbound
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.act != nil {
		err = r.act(w, r, c)
	}
	in.UsedAt = w.now // the timer finds this out when it fires
	mu := c.guard()
	w.touch(c)
	mu.Unlock()
	r.receipt.Ranges, r.receipt.Closed, r.receipt.Note = in.Ranges(), in.Closed, in.Note
	if r.awaitCommit(w); r.ends {
		w.endSession(c)
	}
	return err
}

func (w *Worker) takeNumber(r *sequenceRequest, c *client) error {
	b, in := w.broker, c.Inbound
	verdict := in.Judge(r.number)
	switch {
	case verdict == sequence.Repeat || verdict == sequence.RepeatHeld:
		r.receipt.Repeat, r.receipt.Held = true, verdict == sequence.RepeatHeld
		b.stats.sequenceRepeats.Add(1)
		traceNumber(r, c, "repeat")
		return nil
	case verdict == sequence.Late:
		return ErrSequenceClosed
	case b.diskFull():
		return w.refusePosting(&r.posting, r.topic(), refusedDiskFull)
	}
	if err := w.findRoom(&r.posting); err != nil {
		return err
	}
	if verdict == sequence.Early {
		return w.holdNumber(r, c)
	}
	traceNumber(r, c, "in turn")
	w.publishPosting(&r.posting)
	r.crowded = w.publishHeld(c, in.Deliver()) || r.crowded
	return nil
}

func (w *Worker) holdNumber(r *sequenceRequest, c *client) error {
	limits, in := &w.broker.settings.Limits, c.Inbound
	held := sequence.Held{Number: r.number}
	for i := range r.messages {
		held.Messages = append(held.Messages, r.messages[i].Keep(message.ID{}))
	}
	var limit string
	switch {
	case !in.Fits(held, limits.MaxHeldMessages, int64(limits.MaxHeldSize)):
		limit = fmt.Sprintf("a sequence may hold %d messages and %d bytes", limits.MaxHeldMessages, int64(limits.MaxHeldSize))
	case !w.broker.sequences.reserve(held.Size(), int64(limits.MaxHeldTotalSize)):
		limit = fmt.Sprintf("all sequences together may hold %d bytes", int64(limits.MaxHeldTotalSize))
	default:
		in.Hold(held)
		r.receipt.Held = true
		traceNumber(r, c, "held")
		return nil
	}
	return fmt.Errorf("%w: %s; send number %d first", w.refusePosting(&r.posting, r.topic(), refusedHeldFull), limit, in.Delivered+1)
}

// publishHeld publishes what a sequence has let go of. That has been acknowledged,
// so no limit can refuse it now. It reports whether a link is congested.
func (w *Worker) publishHeld(c *client, released []sequence.Held) (crowded bool) {
	for _, held := range released {
		w.broker.sequences.count(-1, -held.Size())
		for _, m := range held.Messages {
			if !m.Expires.Passed(w.now) {
				w.publishPosted(m)
				crowded = crowded || w.outgoing.crowded
				continue
			}
			mu := c.guard()
			w.drop(c, session.DropExpired, 1)
			c.recordChanged = true // for the count
			mu.Unlock()
		}
	}
	return crowded
}

// flushSequence gives up the gaps of a sequence that is ending.
func (w *Worker) flushSequence(c *client) {
	released, missing := c.Inbound.End()
	if len(released) == 0 {
		return
	}
	w.route.forget()
	w.publishHeld(c, released)
	w.broker.stats.sequenceGaps.Add(missing)
	w.note(slog.LevelWarn, "a sequence has ended with a gap; publishing what came after it",
		slog.String("client", c.ClientID), slog.Uint64("missing", missing), slog.Int("held", len(released)))
}

func traceNumber(r *sequenceRequest, c *client, outcome string) {
	if c.trace != nil {
		c.trace.emit(api.TraceEvent{Kind: "received", Packet: "POST", Count: len(r.messages), Detail: fmt.Sprintf("number=%d %s", r.number, outcome)})
	}
}
