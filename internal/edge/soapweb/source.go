package soapweb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/edge/soap"
)

const (
	// firstResend is how long a consumer that has taken a message has to acknowledge it.
	firstResend = 500 * time.Millisecond
	// mailboxWait is how long an acknowledgement may take to reach the mailbox.
	mailboxWait = 2 * time.Second
)

// idleTime is how long a sequence with nothing to carry stays open. A test shortens it.
var idleTime = time.Minute

// An ackRoute is how acknowledgements are got from a consumer. A sender starts with
// the first, and goes on to the next when one brings none.
type ackRoute int

const (
	byReply ackRoute = iota
	byMailbox
	byClosing
)

var errUnacknowledged = errors.New("the consumer takes messages, but does not acknowledge them")

// resume starts the source anew.
func (s *sender) resume(state sequence.SourceState, due []*inprocess.Delivery) {
	s.source = sequence.NewSource[*inprocess.Delivery](state, sequence.Backoff{First: min(firstResend, s.MaxBackoff()), Most: s.MaxBackoff()})
	s.feed(due)
}

// feed gives the source the messages that are due. If its first is not the first of those, that
// has left the session or was a trial that is over, and the sequence cannot go on.
func (s *sender) feed(due []*inprocess.Delivery) {
	first, last := s.source.Span()
	if first != 0 && (len(due) == 0 || due[0].Position != first) {
		s.source.Close()
		s.fruitless = false
		return
	}
	for _, d := range due {
		if d.Position > last {
			s.source.Add(d.Position, d)
		}
	}
}

func (s *sender) route(acks ackRoute) {
	if s.mailbox != nil {
		s.service.mailboxes.close(s.mailbox)
	}
	if s.acks, s.mailbox = acks, nil; acks == byMailbox {
		s.mailbox = s.service.mailboxes.open()
	}
}

func (s *sender) stepReliably(ctx context.Context, due []*inprocess.Delivery) error {
	s.feed(due)
	state := s.source.State()
	if s.mailbox != nil && s.acknowledge(s.mailbox.take(state.ID)) {
		return nil
	}
	switch {
	case state.Closed:
		return s.finish(ctx)
	case len(due) == 0:
		if s.await(ctx, idleTime) && state.ID != "" {
			return s.retire(ctx, s.source.LastSent())
		}
		return nil
	case state.ID == "":
		return s.create(ctx, due)
	case s.source.NeedsSequence():
		s.source.Close()
		return nil
	}
	if next, found := s.source.Due(s.round); found {
		return s.send(ctx, next)
	}
	return s.ask(ctx)
}

func (s *sender) create(ctx context.Context, due []*inprocess.Delivery) error {
	s.resume(s.source.State(), due)
	var request soap.CreateSequence
	if s.mailbox != nil {
		request.AcksTo.Address = s.service.options.Settings().publicAddress() + "?acks=" + s.mailbox.name
	}
	answer, err := s.call(ctx, &soap.Envelope{Body: &request})
	created, ok := answer.Body.(*soap.CreateSequenceResponse)
	switch {
	case ok && err == nil:
		s.source.Begin(created.ID)
		s.reliable, s.begun, s.fruitless, s.unanswered = true, true, true, 0
		return s.store(ctx)
	case s.mailbox != nil && rejected(err):
		s.route(byClosing)
		return nil
	case !s.reliable && problemOf(err) == "" && (err == nil || rejected(err)):
		return s.stepPlainly(ctx, due)
	case err == nil:
		err = errors.New("the answer is no CreateSequenceResponse")
	}
	return s.Retry(ctx, fmt.Errorf("CreateSequence: %w", err))
}

func (s *sender) store(ctx context.Context) error {
	s.Save(s.source.State())
	return s.Port.Stored(ctx)
}

// send goes no further than a message whose call fails, so it makes no gap.
func (s *sender) send(ctx context.Context, due sequence.Numbered[*inprocess.Delivery]) error {
	if !s.Port.Holds(due.Item.Position) {
		s.source.Close()
		return nil
	}
	id := s.source.State().ID
	if s.mailbox != nil {
		s.mailbox.expect(id, due.Number)
	}
	answer, err := s.call(ctx, &soap.Envelope{Sequence: &soap.Sequence{ID: id, Number: due.Number}, AckRequested: []string{id}, Body: s.delivery(due.Item)})
	switch due.Item.MarkRepeat(); {
	case blamed(err):
		return s.refuse(ctx, due, answer, err)
	case err != nil:
		s.unanswered = due.Item.Position
	default:
		s.source.Sent(due.Number, time.Now())
	}
	s.hear(answer)
	switch {
	case err != nil:
		return s.mend(ctx, err)
	case due.Attempts > 0 && s.source.State().Next <= due.Item.Position:
		return s.Failed(ctx, errUnacknowledged)
	}
	return nil
}

// refuse follows an answer that blames a message. The sequence ends there, since the consumer may
// have used up the number, and since no other message could get past it. It has to be closed
// first only if the consumer may have messages that it has not acknowledged.
func (s *sender) refuse(ctx context.Context, due sequence.Numbered[*inprocess.Delivery], answer *soap.Envelope, cause error) error {
	firstCall := s.begun && due.Attempts == 0 && s.unanswered != due.Item.Position
	if s.source.Close(); firstCall {
		s.source.Refuse(due.Number)
	}
	s.hear(answer)
	if first, _ := s.source.Span(); first == due.Item.Position {
		if s.fruitless = false; firstCall {
			if err := s.retire(ctx, 0); err != nil {
				return err
			}
		}
	}
	s.Refused(ctx, due.Item, cause)
	return s.Rest(ctx)
}

// ask follows the last message that can be sent for now.
func (s *sender) ask(ctx context.Context) error {
	state, heard := s.source.State(), false
	if s.acks != byClosing {
		answer, err := s.call(ctx, &soap.Envelope{AckRequested: []string{state.ID}})
		if err != nil && (!rejected(err) || problemOf(err) != "") {
			return s.mend(ctx, err)
		}
		heard = s.hear(answer) || s.mailbox != nil && err == nil && s.awaitMail(ctx)
	}
	switch {
	case !heard && s.acks == byReply && s.service.options.Settings().PublicURL != "":
		s.route(byMailbox)
		s.source.Close()
	case !heard:
		s.route(byClosing)
		s.source.Close()
	default:
		if at, found := s.source.NextDue(); found {
			s.await(ctx, time.Until(at))
		}
		s.round = time.Now()
	}
	return nil
}

func (s *sender) awaitMail(ctx context.Context) bool {
	select {
	case <-s.mailbox.arrived:
		s.acknowledge(s.mailbox.take(s.source.State().ID))
		return true
	case <-time.After(mailboxWait):
	case <-ctx.Done():
	}
	return false
}

// mend deals with a call that has failed.
func (s *sender) mend(ctx context.Context, cause error) error {
	switch problemOf(cause) {
	case soap.UnknownSequence, soap.SequenceTerminated:
		return s.abandon(ctx, cause)
	case soap.SequenceClosed, soap.MessageNumberRollover:
		s.source.Close()
		return nil
	}
	return s.Retry(ctx, cause)
}

// abandon leaves what is not acknowledged to a new sequence. That is routine for
// one that has expired, and a failure only if it has carried nothing.
func (s *sender) abandon(ctx context.Context, cause error) error {
	first, _ := s.source.Span()
	fruitless := s.fruitless && s.Port.Holds(first)
	s.source.Abandon()
	s.Save(s.source.State())
	if s.begun, s.fruitless = false, false; fruitless {
		return s.Retry(ctx, cause)
	}
	return nil
}

// finish closes and terminates the sequence. Each step is stored before the consumer
// hears of it: it may end a closed sequence that gets another message, and once it
// has forgotten one, nobody could say what it has had.
func (s *sender) finish(ctx context.Context) error {
	if err := s.store(ctx); err != nil {
		return err
	}
	ending := soap.Ending{ID: s.source.State().ID}
	if s.begun && s.source.Len() == s.source.Unacknowledged() { // else a failed call may have brought one more
		ending.LastNumber = s.source.LastSent()
	}
	answer, err := s.call(ctx, &soap.Envelope{Body: (*soap.CloseSequence)(&ending)})
	switch problem := problemOf(err); {
	case problem == soap.UnknownSequence || problem == soap.SequenceTerminated:
		s.hearLast(answer)
		return s.abandon(ctx, err)
	case err != nil && problem != soap.SequenceClosed:
		return s.Retry(ctx, fmt.Errorf("CloseSequence: %w", err))
	}
	s.hearLast(answer)
	if err := s.store(ctx); err != nil {
		return err
	}
	// If this is lost, the sequence only stays with the consumer until it expires.
	answer, _ = s.call(ctx, &soap.Envelope{Body: (*soap.TerminateSequence)(&ending)})
	s.hearLast(answer)
	return s.abandon(ctx, errUnacknowledged)
}

// retire terminates a sequence in which the consumer owes nothing, so it has not
// failed if it does not answer. A last number of 0 is left out.
func (s *sender) retire(ctx context.Context, lastNumber uint64) error {
	request := &soap.TerminateSequence{ID: s.source.State().ID, LastNumber: lastNumber}
	s.source.Abandon()
	if err := s.store(ctx); err != nil {
		return err
	}
	_, _ = s.call(ctx, &soap.Envelope{Body: request})
	return nil
}

// hear takes an answer's acknowledgements, and reports whether it has any for the sequence.
func (s *sender) hear(answer *soap.Envelope) (heard bool) {
	for _, ack := range answer.Acknowledgements {
		if ack.ID != s.source.State().ID {
			continue
		}
		if heard = true; ack.Final {
			s.source.Close()
		}
		s.acknowledge(ack.Ranges)
	}
	return heard
}

// hearLast also settles what an earlier sender has sent and the source does not carry, which
// would otherwise be repeated in the next sequence: a trial, or what the port has yet to give again.
func (s *sender) hearLast(answer *soap.Envelope) {
	s.hear(answer)
	state := s.source.State()
	for _, ack := range answer.Acknowledgements {
		if ack.ID != state.ID || s.begun || len(ack.Ranges) == 0 || ack.Ranges[0].Lower != 1 {
			continue
		}
		if last := state.First + ack.Ranges[0].Upper - 1; last >= state.Next && s.Port.Holds(last) {
			s.Accepted(state.Next, last, state)
		}
	}
}

// acknowledge reports whether the ranges have settled any message.
func (s *sender) acknowledge(ranges sequence.Ranges) bool {
	first := s.source.State().Next
	if len(ranges) == 0 || !s.source.Acknowledge(ranges) {
		return false
	}
	s.fruitless = false
	s.Accepted(first, s.source.State().Next-1, s.source.State())
	return true
}
