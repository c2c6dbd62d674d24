package soapweb

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/edge/soap"
)

// A sender takes one subscription's messages to its consumer, one call at a time.
type sender struct {
	*httpcall.Run
	terms
	service  *Service
	consumer soap.Reference

	// plain is set while the consumer gets its messages in no sequence.
	plain bool

	source *sequence.Source[*inprocess.Delivery]
	// round is the time by which resends are judged. It moves only when all has been
	// sent, so a consumer that acknowledges late is not sent everything twice.
	round time.Time
	// reliable is set once the consumer is known to speak WS-ReliableMessaging.
	reliable bool
	// begun is set if the sequence was made by this sender, and fruitless while
	// nothing in it has been acknowledged.
	begun, fruitless bool
	// unanswered is the position of the last message whose call failed with no verdict on it.
	unanswered uint64
	acks       ackRoute
	mailbox    *mailbox // only while acks is byMailbox
}

// Send runs a SOAP subscription; see [httpcall.Kind].
func (s *Service) Send(ctx context.Context, run *httpcall.Run) error {
	e := run.Port.Endpoint()
	to := &sender{Run: run, service: s}
	if err := json.Unmarshal([]byte(e.Terms), &to.terms); err != nil {
		return err
	}
	to.consumer = soap.Reference{Address: e.URL, Parameters: to.Parameters}
	to.plain, to.reliable = to.Reliability == soap.Plain, to.Reliability == soap.Reliable || e.Source.ID != ""
	to.resume(e.Source, nil)
	defer to.route(byReply)
	for {
		step := to.stepReliably
		if to.plain {
			step = to.stepPlainly
		}
		due, err := run.Due()
		if err != nil {
			return err
		}
		if err := step(ctx, due); err != nil {
			return err
		}
		// A step may go on without a retry, as after a refused TerminateSequence.
		if err := cmp.Or(ctx.Err(), run.Pause(ctx)); err != nil {
			return err
		}
	}
}

// await returns when there may be something to do, and reports whether the time has run out.
func (s *sender) await(ctx context.Context, limit time.Duration) bool {
	var arrived <-chan struct{}
	if s.mailbox != nil {
		arrived = s.mailbox.arrived
	}
	select {
	case <-s.Port.Ready():
	case <-arrived:
	case <-ctx.Done():
	case <-time.After(limit):
		return true
	}
	return false
}

// stepPlainly also follows a CreateSequence that the consumer has not understood.
// That may be a passing fault, so it counts as plain only once it has taken a message so.
func (s *sender) stepPlainly(ctx context.Context, due []*inprocess.Delivery) error {
	if len(due) == 0 {
		s.await(ctx, idleTime)
		return nil
	}
	d := due[0]
	_, err := s.call(ctx, &soap.Envelope{Body: s.delivery(d)})
	if d.MarkRepeat(); problemOf(err) == soap.WSRMRequired && s.Reliability == soap.Automatic {
		s.plain, s.reliable = false, true
	}
	switch {
	case blamed(err):
		s.Refused(ctx, d, err)
		return s.Rest(ctx)
	case err != nil:
		return s.Retry(ctx, err)
	}
	s.plain = true
	s.resume(sequence.SourceState{}, nil)
	s.Accepted(d.Position, d.Position, s.source.State())
	return nil
}

func (s *sender) delivery(d *inprocess.Delivery) *soap.Delivery {
	return &soap.Delivery{
		Subscription: s.Address, Expression: s.Expression, Topic: d.Topic, Payload: d.Payload,
		ContentType: d.Properties.ContentType, Retained: d.Retain, Properties: d.Properties.User,
	}
}

// A rejection is an answer that does not tell of a server that is down or busy.
type rejection struct {
	error
	// blames is set if it finds fault with the request's Body.
	blames bool
}

func (r rejection) Unwrap() error { return r.error }

// replyLimits are for a consumer's answers, which hold no messages.
var replyLimits = soap.Limits{Depth: 64}

// call returns the consumer's answer, which is never nil. One that is not SOAP is empty.
func (s *sender) call(ctx context.Context, e *soap.Envelope) (*soap.Envelope, error) {
	e.Version, e.To = s.Version, s.consumer
	reply, err := post(ctx, s.Client(), e)
	if err != nil {
		return &soap.Envelope{}, err
	}
	s.Heed(reply)
	answer, _ := soap.Read(reply.Body, reply.Header.Get("Content-Type"), replyLimits)
	blames := reply.Blames()
	if fault, is := answer.Body.(*soap.Fault); is {
		// With any other status, such as 401 or 404, a fault only puts that status into words.
		err, blames = fault, fault.BlamesBody(blames) && (blames || reply.Status == http.StatusInternalServerError || reply.Refusal() == nil)
	} else if err = reply.Refusal(); err == nil {
		return answer, nil
	}
	if reply.Status > http.StatusNotImplemented || reply.Status == http.StatusRequestTimeout || reply.Status == http.StatusTooManyRequests {
		return answer, err
	}
	return answer, rejection{err, blames}
}

func rejected(err error) bool { return errors.As(err, new(rejection)) }

func blamed(err error) bool {
	r, _ := errors.AsType[rejection](err)
	return r.blames
}

func problemOf(err error) soap.SequenceProblem {
	fault, _ := errors.AsType[*soap.Fault](err)
	return fault.About()
}
