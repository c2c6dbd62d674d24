package soapweb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/edge/soap"
	"github.com/heirmq/heirmq/internal/edge/websession"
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

// resume starts the source anew, without the messages that have left the session.
func (s *sender) resume(state sequence.SourceState) {
	s.source = sequence.NewSource[*websession.Delivery](state, sequence.Backoff{First: min(firstResend, s.MaxBackoff()), Most: s.MaxBackoff()})
	s.held = slices.DeleteFunc(s.held, func(d *websession.Delivery) bool { return !s.Port.Holds(d.Position) })
	for _, d := range s.held {
		s.source.Add(d.Position, d)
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

func (s *sender) stepReliably(ctx context.Context) error {
	state := s.source.State()
	if s.mailbox != nil {
		s.acknowledge(ctx, s.mailbox.take(state.ID))
	}
	switch {
	case state.Closed:
		return s.finish(ctx)
	case len(s.held) == 0:
		if s.await(ctx, idleTime) && state.ID != "" {
			return s.retire(ctx)
		}
		return nil
	case state.ID == "":
		return s.create(ctx)
	case s.source.NeedsSequence():
		s.source.Close()
		return nil
	}
	if due, found := s.source.Due(s.round); found {
		return s.send(ctx, due)
	}
	return s.ask(ctx)
}

func (s *sender) create(ctx context.Context) error {
	if s.resume(s.source.State()); len(s.held) == 0 {
		return nil
	}
	var request soap.CreateSequence
	if s.mailbox != nil {
		request.AcksTo.Address = s.service.options.Settings().publicAddress() + "?acks=" + s.mailbox.name
	}
	answer, err := s.call(ctx, &soap.Envelope{Body: &request})
	created, ok := answer.Body.(*soap.CreateSequenceResponse)
	switch {
	case ok && err == nil:
		s.source.Begin(created.ID)
		s.reliable, s.begun, s.fruitless = true, true, true
		return s.store(ctx)
	case s.mailbox != nil && rejected(err):
		s.route(byClosing)
		return nil
	case !s.reliable && problemOf(err) == "" && (err == nil || rejected(err)):
		return s.stepPlainly(ctx)
	case err == nil:
		err = errors.New("the answer is no CreateSequenceResponse")
	}
	return s.Retry(ctx, fmt.Errorf("CreateSequence: %w", err))
}

func (s *sender) store(ctx context.Context) error {
	s.Port.Advance(s.source.State())
	return s.Port.Stored(ctx)
}

// send goes no further than a message whose call fails, so it makes no gap.
func (s *sender) send(ctx context.Context, due sequence.Numbered[*websession.Delivery]) error {
	if !s.Port.Holds(due.Item.Position) {
		s.source.Close()
		return nil
	}
	id := s.source.State().ID
	if s.mailbox != nil {
		s.mailbox.expect(id, due.Number)
	}
	answer, err := s.call(ctx, &soap.Envelope{Sequence: &soap.Sequence{ID: id, Number: due.Number}, AckRequested: []string{id}, Body: s.delivery(due.Item)})
	if err == nil {
		s.source.Sent(due.Number, time.Now())
	}
	s.hear(ctx, answer)
	switch {
	case err != nil:
		return s.mend(ctx, err)
	case due.Attempts > 0 && s.source.State().Next <= due.Item.Position:
		return s.Failed(ctx, errUnacknowledged)
	}
	return nil
}

// ask follows the last message that can be sent for now.
func (s *sender) ask(ctx context.Context) error {
	state, heard := s.source.State(), false
	if s.acks != byClosing {
		answer, err := s.call(ctx, &soap.Envelope{AckRequested: []string{state.ID}})
		if err != nil && (!rejected(err) || problemOf(err) != "") {
			return s.mend(ctx, err)
		}
		heard = s.hear(ctx, answer) || s.mailbox != nil && err == nil && s.awaitMail(ctx)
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
		s.acknowledge(ctx, s.mailbox.take(s.source.State().ID))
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
	fruitless := s.fruitless && len(s.held) > 0 && s.Port.Holds(s.held[0].Position)
	s.source.Abandon()
	s.Port.Advance(s.source.State())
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
		s.hearLast(ctx, answer)
		return s.abandon(ctx, err)
	case err != nil && problem != soap.SequenceClosed:
		return s.Retry(ctx, fmt.Errorf("CloseSequence: %w", err))
	}
	s.hearLast(ctx, answer)
	if err := s.store(ctx); err != nil {
		return err
	}
	// If this is lost, the sequence only stays with the consumer until it expires.
	answer, _ = s.call(ctx, &soap.Envelope{Body: (*soap.TerminateSequence)(&ending)})
	s.hearLast(ctx, answer)
	return s.abandon(ctx, errUnacknowledged)
}

// retire terminates an idle sequence. The consumer owes nothing, so it has not
// failed if it does not answer.
func (s *sender) retire(ctx context.Context) error {
	request := &soap.TerminateSequence{ID: s.source.State().ID, LastNumber: s.source.LastSent()}
	s.source.Abandon()
	if err := s.store(ctx); err != nil {
		return err
	}
	_, _ = s.call(ctx, &soap.Envelope{Body: request})
	return nil
}

// hear takes an answer's acknowledgements, and reports whether it has any for the sequence.
func (s *sender) hear(ctx context.Context, answer *soap.Envelope) (heard bool) {
	for _, ack := range answer.Acknowledgements {
		if ack.ID != s.source.State().ID {
			continue
		}
		if heard = true; ack.Final {
			s.source.Close()
		}
		s.acknowledge(ctx, ack.Ranges)
	}
	return heard
}

// hearLast also settles what an earlier sender has sent and the port has not yet
// given again, which would otherwise be repeated in the next sequence.
func (s *sender) hearLast(ctx context.Context, answer *soap.Envelope) {
	s.hear(ctx, answer)
	state := s.source.State()
	for _, ack := range answer.Acknowledgements {
		if ack.ID == state.ID && !s.begun && len(ack.Ranges) > 0 && ack.Ranges[0].Lower == 1 {
			s.Port.Ack(state.First + ack.Ranges[0].Upper - 1)
		}
	}
}

func (s *sender) acknowledge(ctx context.Context, ranges sequence.Ranges) {
	if len(ranges) > 0 && s.source.Acknowledge(ranges) {
		s.Port.Advance(s.source.State())
		s.held, s.fruitless = slices.Delete(s.held, 0, len(s.held)-s.source.Len()), false
		s.Succeeded(ctx)
	}
}
