package websession

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/edge/inprocess"

	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/sys"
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
	ErrHeldLimit        error = refuse.HeldFull.Fault()
	ErrTooManySequences error = refuse.SequencesFull.Fault()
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
	act     func(*inbound, *broker.Worker, *sequenceRequest) error
	ends    bool
	number  uint64
	receipt Receipt
}

// OpenSequence opens a sequence, unless it is open.
func (s *Sessions) OpenSequence(ctx context.Context, caller inprocess.Caller, id string, terms SequenceTerms) error {
	if !inprocess.ValidName(terms.Note, maxNoteBytes) {
		return packet.Errorf(packet.ProtocolError, "a sequence's terms are up to %d bytes of UTF-8", maxNoteBytes)
	}
	_, err := s.inSequence(ctx, &sequenceRequest{posting: posting{caller: caller}, opens: &terms}, id, nil)
	return err
}

// PostNumbered publishes a number's messages once, after those of all lower numbers.
// A refusal leaves the number unused. The Receipt is also valid with
// ErrSequenceClosed and ErrHeldLimit.
func (s *Sessions) PostNumbered(ctx context.Context, caller inprocess.Caller, n Numbered) (Receipt, error) {
	if n.Number == 0 || n.Number > sequence.MaxNumber {
		return Receipt{}, ErrMessageNumber
	}
	r := &sequenceRequest{posting: posting{caller: caller}, act: (*inbound).take, number: n.Number}
	if n.Create {
		r.opens = &plainTerms
	}
	return s.inSequence(ctx, r, n.Sequence, n.Messages)
}

var plainTerms SequenceTerms

// AskSequence says which numbers a sequence has.
func (s *Sessions) AskSequence(ctx context.Context, caller inprocess.Caller, id string) (Receipt, error) {
	return s.inSequence(ctx, &sequenceRequest{posting: posting{caller: caller}}, id, nil)
}

// CloseSequence makes a sequence refuse new numbers, so that its Receipt is final.
func (s *Sessions) CloseSequence(ctx context.Context, caller inprocess.Caller, id string) (Receipt, error) {
	return s.inSequence(ctx, &sequenceRequest{posting: posting{caller: caller}, act: (*inbound).close}, id, nil)
}

// EndSequence publishes what a sequence holds, and forgets it.
func (s *Sessions) EndSequence(ctx context.Context, caller inprocess.Caller, id string) (Receipt, error) {
	return s.inSequence(ctx, &sequenceRequest{posting: posting{caller: caller}, act: (*inbound).close, ends: true}, id, nil)
}

// errClaim is the failure of a request that needs a claim to its sequence.
var errClaim = errors.New("the sequence has to be claimed")

func (s *Sessions) inSequence(ctx context.Context, r *sequenceRequest, id string, messages []WebMessage) (Receipt, error) {
	if id == "" || !inprocess.ValidName(id, maxSequenceIDBytes) {
		if r.opens == nil {
			return Receipt{}, ErrUnknownSequence
		}
		return Receipt{}, packet.Errorf(packet.ProtocolError, "a sequence's id is 1 to %d bytes of UTF-8, without U+0000", maxSequenceIDBytes)
	}
	r.clientID = inprocess.SequencePrefix + sys.EscapeLevel(r.caller.Identity.User) + "/" + sys.EscapeLevel(id)
	err := s.submit(ctx, &r.posting, messages, func(w *broker.Worker) error {
		if refusal := w.Settings().CheckName("the sequence's id", id, packet.ProtocolError); refusal != nil {
			return refusal
		}
		if err := s.checkSequenceCaller(w, r); err != nil {
			return err
		}
		switch q := s.sequences.byID[r.clientID]; {
		case q != nil && q.inOrder && !r.ends:
			return q.serve(w, r)
		case q == nil && s.peering == nil && r.opens == nil:
			return ErrUnknownSequence
		}
		return errClaim
	})
	if errors.Is(err, errClaim) {
		err = s.claimSequence(ctx, r)
	}
	// A repeat waits too: the first copy may be in the batch that is being committed.
	if failure := s.awaitPosting(ctx, &r.posting); failure != nil {
		return Receipt{}, failure
	}
	return r.receipt, err
}

func (s *Sessions) checkSequenceCaller(w *broker.Worker, r *sequenceRequest) error {
	if err := s.CheckCaller(w, &r.caller, r.clientID); err != nil {
		return err
	}
	return s.checkServing(w, &r.posting)
}

// claimSequence fetches or opens a sequence as a CONNECT does a session. It serves
// the request before the claim ends, so nodes that take turns all make progress.
func (s *Sessions) claimSequence(ctx context.Context, r *sequenceRequest) error {
	return s.Visit(ctx, broker.Peer{Address: r.caller.Address}, r.clientID, func(w *broker.Worker, conn *broker.Conn) (err error) {
		if err := s.checkSequenceCaller(w, r); errors.Is(err, errAsking) {
			routes := r.answered
			s.core.Go(func() {
				_ = s.core.Commits().Await(ctx, routes) // The next step finds out if it has failed.
				conn.Resume()
			})
			return broker.ErrPaused
		} else if err != nil {
			return err
		}
		if q := s.sequences.byID[r.clientID]; q != nil && q.inOrder { // another request's claim has done it
			return q.serve(w, r)
		}
		if err := conn.Claim(w); err != nil {
			return err
		}
		if err := conn.Fetch(w, false); err != nil {
			return err
		}
		q := s.sequences.byID[r.clientID]
		if q == nil {
			if q, err = s.openSequence(w, r); err != nil {
				return err
			}
		}
		q.inOrder = true
		return q.serve(w, r)
	})
}

func (s *Sessions) openSequence(w *broker.Worker, r *sequenceRequest) (*inbound, error) {
	limits, user := &w.Settings().Limits, r.caller.Identity.User
	full := func(format string, limit int) (*inbound, error) {
		return nil, fmt.Errorf("%w: "+format, s.refusePosting(w, &r.posting, r.topic(), refuse.SequencesFull), limit)
	}
	switch unstorable := s.core.StoreRefusal(w.Now()); {
	case r.opens == nil:
		return nil, ErrUnknownSequence
	case unstorable != refuse.None:
		return nil, s.refusePosting(w, &r.posting, r.topic(), unstorable)
	case s.sequences.perUser[user] >= limits.MaxSequencesPerUser:
		return full("the user is at its limit of %d", limits.MaxSequencesPerUser)
	case len(s.sequences.byID) >= limits.MaxSequences:
		return full("the limit of %d is reached", limits.MaxSequences)
	case s.core.SessionCount() >= limits.MaxSessions:
		return full("the limit of %d sessions is reached", limits.MaxSessions)
	}
	c := w.StartSession(r.clientID, user)
	c.Inbound = &session.Inbound{Note: r.opens.Note}
	if c.Inbound.UsedAt = w.Now(); r.opens.Lifetime > 0 {
		c.Inbound.Ends = w.Now().Add(r.opens.Lifetime)
	}
	s.sequences.add(s.newInbound(c))
	c.TouchRecord(w)
	c.Schedule(w)
	return s.sequences.of(c), nil
}
