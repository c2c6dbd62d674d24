package soapweb

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/edge/soap"
	"github.com/heirmq/heirmq/internal/edge/web"
	"github.com/heirmq/heirmq/internal/edge/websession"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// An exchange is one HTTP request and its answer.
type exchange struct {
	*Service
	settings *Settings
	sessions *websession.Sessions
	w        http.ResponseWriter
	r        *http.Request

	query   query
	request *soap.Envelope
	caller  inprocess.Caller
	// loggedIn lets the request's addresses be called.
	loggedIn bool
	// slot is the place in the outbox that an addressed reply will take.
	slot *slot
	// acknowledgements go out with the reply, or with the fault.
	acknowledgements []soap.Acknowledgement
	// acksTo has the reference parameters of a reply that is only acknowledgements.
	acksTo soap.Reference
}

func (x *exchange) serve(ctx context.Context, login Login) (err error) {
	if x.query, err = readQuery(x.r.URL.RawQuery); err != nil {
		return err
	}
	if x.query.mailbox != "" {
		return x.takeAcknowledgements()
	}
	if x.caller, err = login(x.r); err != nil {
		return err
	}
	x.loggedIn = true
	if err := x.read(); err != nil {
		return err
	}
	if err := x.checkAddresses(); err != nil {
		return err
	}
	reply, err := x.act(ctx)
	if err != nil {
		return err
	}
	x.answer(reply)
	return nil
}

// checkAddresses refuses a request whose reply could not be sent, before it has any effect.
func (x *exchange) checkAddresses() error {
	if err := x.checkAddress(x.request.FaultTo); err != nil {
		return soap.InvalidHeader("FaultTo", "InvalidAddress", err)
	}
	if x.oneWay() || !addressed(x.request.ReplyTo) {
		return nil
	}
	err := x.checkAddress(x.request.ReplyTo)
	if err != nil {
		return soap.InvalidHeader("ReplyTo", "InvalidAddress", err)
	}
	x.slot, err = x.outbox.reserve(x.user())
	return err
}

func addressed(r soap.Reference) bool { return !r.Anonymous() && !r.None() }

func (x *exchange) checkAddress(r soap.Reference) error {
	if !addressed(r) {
		return nil
	}
	return x.settings.Client.Check(r.Address)
}

func (x *exchange) oneWay() bool {
	_, notify := x.request.Body.(*soap.Notify)
	return notify || x.request.Body == nil
}

func (x *exchange) user() string { return x.caller.Identity.User }

func (x *exchange) release() {
	if x.slot != nil {
		x.slot.release()
	}
}

// act returns the body of the reply, which is nil for a one-way message.
func (x *exchange) act(ctx context.Context) (reply soap.Writable, err error) {
	switch body := x.request.Body.(type) {
	case nil:
		err = x.headersAlone(ctx)
	case *soap.Notify:
		err = x.notify(ctx, body)
	case *soap.CreateSequence:
		reply, err = x.createSequence(ctx, body)
	case *soap.CloseSequence:
		reply, err = &soap.CloseSequenceResponse{ID: body.ID}, x.endSequence(ctx, body.ID, x.sessions.CloseSequence)
	case *soap.TerminateSequence:
		reply, err = &soap.TerminateSequenceResponse{ID: body.ID}, x.endSequence(ctx, body.ID, x.sessions.EndSequence)
	case *soap.Subscribe:
		reply, err = x.once(ctx, func(repeat bool) (soap.Writable, error) { return x.subscribe(ctx, body, repeat) })
	case *soap.Renew:
		reply, err = x.once(ctx, func(repeat bool) (soap.Writable, error) { return x.renew(ctx, body, repeat) })
	case *soap.Unsubscribe:
		reply, err = x.once(ctx, func(repeat bool) (soap.Writable, error) { return x.unsubscribe(ctx, repeat) })
	default:
		err = soap.NotSupported(body)
	}
	if err == nil {
		err = x.answerAckRequests(ctx)
	}
	return reply, err
}

func (x *exchange) notify(ctx context.Context, notify *soap.Notify) error {
	messages := make([]websession.WebMessage, len(notify.Messages))
	for i, n := range notify.Messages {
		if n.Topic == "" {
			n.Topic = x.query.topic
		}
		if n.Topic == "" {
			return soap.Blame("message %d has no topic; give a wsnt:Topic, or ?topic= in the URL", i+1)
		}
		messages[i] = websession.WebMessage{
			Topic: n.Topic, Payload: n.Payload, QoS: x.query.qos, Retain: x.query.retain,
			Properties: packet.Properties{ContentType: n.ContentType, Text: n.Text},
		}
	}
	if x.request.Sequence == nil {
		return x.sessions.Post(ctx, x.caller, messages...)
	}
	return x.number(ctx, messages)
}

func (x *exchange) answer(body soap.Writable) {
	reply := &soap.Envelope{Version: x.request.Version, To: x.acksTo}
	if body != nil {
		reply = x.request.Reply(body)
	}
	reply.Acknowledgements = x.acknowledgements
	switch {
	case x.slot != nil:
		x.slot.send(reply)
		x.slot = nil
	case !reply.To.None() && (body != nil || len(x.acknowledgements) > 0):
		x.write(http.StatusOK, reply)
		return
	}
	x.w.WriteHeader(http.StatusAccepted)
}

func (x *exchange) write(status int, e *soap.Envelope) {
	x.w.Header().Set("Content-Type", e.Version.MediaType())
	x.w.WriteHeader(status)
	_, _ = x.w.Write(e.Bytes())
}

// refuse sends a fault where the request has asked for it. The HTTP response has
// it too unless the sender expects a reply elsewhere, since for a one-way message
// 202 means that the message is safe.
func (x *exchange) refuse(err error) {
	fault, status := x.faultOf(err)
	fault.Time = time.Now()
	x.options.Log.Debug("refused a SOAP request", "address", x.r.RemoteAddr, "user", x.user(), "cause", fault.Reason)
	reply := x.request.Reply(fault)
	reply.Acknowledgements = x.acknowledgements
	if addressed(reply.To) && x.loggedIn && x.checkAddress(reply.To) == nil {
		if x.slot == nil {
			x.slot, _ = x.outbox.reserve(x.user())
		}
		if x.slot != nil {
			elsewhere := *reply
			x.slot.send(&elsewhere)
			if x.slot = nil; !x.oneWay() {
				x.w.WriteHeader(http.StatusAccepted)
				return
			}
		}
	}
	if !reply.To.Anonymous() {
		reply.To = soap.Reference{}
	}
	x.write(status, reply)
}

// faultOf keeps to SOAP's two statuses, on which toolkits read a fault, but for
// the two that HTTP clients act on.
func (x *exchange) faultOf(err error) (*soap.Fault, int) {
	fault, is := errors.AsType[*soap.Fault](err)
	switch status := web.Status(err); {
	case is:
	case status == http.StatusUnauthorized:
		web.Challenge(x.w.Header())
		return soap.Blame("%v", err), status
	case status == http.StatusRequestEntityTooLarge:
		return soap.Blame("%v", err), status
	case mayPass(err):
		x.w.Header().Set("Retry-After", "1")
		fault = soap.Unavailable(err)
	default:
		fault = soap.Blame("%v", err)
	}
	return fault, fault.Status(x.request.Version)
}

// mayPass reports whether the same request may succeed later.
func mayPass(err error) bool {
	status := web.Status(err)
	return status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests || status == http.StatusConflict
}
