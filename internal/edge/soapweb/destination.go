package soapweb

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/edge/soap"
	"github.com/heirmq/heirmq/internal/edge/websession"
)

// A note is what the broker keeps with an inbound sequence. Its JSON form is stored.
type note struct {
	Version soap.Version   `json:"version"`
	AcksTo  soap.Reference `json:"acks_to"`
}

func (x *exchange) createSequence(ctx context.Context, create *soap.CreateSequence) (soap.Writable, error) {
	refused := func(reason string) error { return soap.SequenceFault(soap.CreateSequenceRefused, "", reason) }
	if create.AcksTo.None() {
		return nil, refused("wsrm:AcksTo must be an address at which acknowledgements arrive")
	}
	if err := x.checkAddress(create.AcksTo); err != nil {
		return nil, refused("wsrm:AcksTo: " + err.Error())
	}
	now := time.Now()
	end, err := create.Expires.At(now)
	if err != nil {
		return nil, refused("wsrm:Expires: " + err.Error())
	}
	stored, err := json.Marshal(note{Version: x.request.Version, AcksTo: create.AcksTo})
	if err != nil {
		return nil, err
	}
	terms, response := websession.SequenceTerms{Note: string(stored)}, &soap.CreateSequenceResponse{ID: newURN()}
	if end.After(now) { // PT0S means no end
		terms.Lifetime = end.Sub(now)
		response.Expires = soap.After(terms.Lifetime)
	}
	if err = x.sessions.OpenSequence(ctx, x.caller, response.ID, terms); errors.Is(err, websession.ErrTooManySequences) {
		return nil, refused(err.Error())
	}
	return response, err
}

// number gives the request's place in its sequence to messages, or to nothing.
func (x *exchange) number(ctx context.Context, messages []websession.WebMessage) error {
	id := x.request.Sequence.ID
	receipt, err := x.sessions.PostNumbered(ctx, x.caller, websession.Numbered{Sequence: id, Number: x.request.Sequence.Number, Messages: messages})
	switch {
	case err == nil:
		// The message is safe, and a sender that hears nothing asks again.
		_ = x.acknowledge(id, receipt)
	case errors.Is(err, websession.ErrSequenceClosed), errors.Is(err, websession.ErrHeldLimit):
		x.acknowledgements = append(x.acknowledgements, acknowledgement(id, receipt))
	}
	return sequenceFault(id, err)
}

// once serves a request about a subscription, which may be numbered like any other.
// It takes effect when it arrives, and is then not repeated.
func (x *exchange) once(ctx context.Context, act func(repeat bool) (soap.Writable, error)) (soap.Writable, error) {
	numbered := x.request.Sequence
	if numbered == nil {
		return act(false)
	}
	receipt, err := x.sessions.AskSequence(ctx, x.caller, numbered.ID)
	if err != nil {
		return nil, sequenceFault(numbered.ID, err)
	}
	repeat := receipt.Ranges.Contains(numbered.Number)
	if receipt.Closed && !repeat {
		return nil, x.number(ctx, nil) // which refuses it
	}
	reply, err := act(repeat)
	if err != nil {
		return nil, err
	}
	return reply, x.number(ctx, nil)
}

func (x *exchange) headersAlone(ctx context.Context) error {
	switch request := x.request; {
	case request.Sequence != nil:
		return x.number(ctx, nil)
	case len(request.AckRequested) > 0:
		return nil
	case len(request.Acknowledgements) > 0:
		return soap.SequenceFault(soap.UnknownSequence, request.Acknowledgements[0].ID, "the broker has not asked for acknowledgements at this address")
	}
	return soap.NotSupported(nil)
}

func (x *exchange) endSequence(ctx context.Context, id string, end func(context.Context, inprocess.Caller, string) (websession.Receipt, error)) error {
	receipt, err := end(ctx, x.caller, id)
	if err != nil {
		return sequenceFault(id, err)
	}
	receipt.Closed = true
	x.acknowledgements = append(x.acknowledgements, acknowledgement(id, receipt))
	return nil
}

// answerAckRequests fails only a request that does nothing else: by WS-ReliableMessaging,
// a fault about a piggybacked header must not affect the message that carries it.
func (x *exchange) answerAckRequests(ctx context.Context) error {
	for _, id := range x.request.AckRequested {
		if x.request.Sequence != nil && x.request.Sequence.ID == id ||
			slices.ContainsFunc(x.acknowledgements, func(a soap.Acknowledgement) bool { return a.ID == id }) {
			continue
		}
		receipt, err := x.sessions.AskSequence(ctx, x.caller, id)
		if err == nil {
			err = x.acknowledge(id, receipt)
		}
		if err != nil && x.request.Body == nil && x.request.Sequence == nil {
			return sequenceFault(id, err)
		}
	}
	return nil
}

// acknowledge sends a receipt to its sequence's AcksTo.
func (x *exchange) acknowledge(id string, receipt websession.Receipt) error {
	var n note
	if receipt.Note != "" { // a sequence of POST /publish has none
		if err := json.Unmarshal([]byte(receipt.Note), &n); err != nil {
			return err
		}
	}
	ack := acknowledgement(id, receipt)
	if n.AcksTo.Anonymous() {
		x.acknowledgements, x.acksTo = append(x.acknowledgements, ack), n.AcksTo
		return nil
	}
	return x.outbox.acknowledge(x.user(), &soap.Envelope{Version: n.Version, To: n.AcksTo, Acknowledgements: []soap.Acknowledgement{ack}})
}

func acknowledgement(id string, receipt websession.Receipt) soap.Acknowledgement {
	return soap.Acknowledgement{ID: id, Ranges: receipt.Ranges, Final: receipt.Closed}
}

func sequenceFault(id string, err error) error {
	switch {
	case errors.Is(err, websession.ErrUnknownSequence):
		return soap.SequenceFault(soap.UnknownSequence, id, err.Error())
	case errors.Is(err, websession.ErrSequenceClosed):
		return soap.SequenceFault(soap.SequenceClosed, id, err.Error())
	case errors.Is(err, websession.ErrMessageNumber):
		return soap.SequenceFault(soap.MessageNumberRollover, id, err.Error())
	}
	return err
}
