package soapweb

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/edge/soap"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Kind is the kind of the endpoints that [Service.Send] serves.
const Kind = "soap"

// maxTermsBytes bounds what a subscription adds to its session's record.
const maxTermsBytes = 64 << 10

// terms are a subscription's Endpoint.Terms. Their JSON form is stored.
type terms struct {
	Version soap.Version `json:"version"`
	// Address is the subscription's own.
	Address string `json:"address"`
	// Parameters are the consumer's reference parameters.
	Parameters  string           `json:"parameters,omitempty"`
	Expression  soap.Expression  `json:"expression"`
	Reliability soap.Reliability `json:"reliability"`
}

func (x *exchange) subscribe(ctx context.Context, request *soap.Subscribe, repeat bool) (soap.Writable, error) {
	name := x.newName()
	response := &soap.SubscribeResponse{Address: x.address() + "?subscription=" + name, ClientID: inprocess.SOAPPrefix + name, Now: time.Now()}
	var err error
	if repeat {
		response.Termination, err = x.termination(ctx, response.ClientID)
		return response, err
	}
	if response.Termination, err = request.Termination.At(response.Now); err != nil {
		return nil, soap.NotificationFault(soap.UnacceptableInitialTerminationTime, "%v", err)
	}
	if !addressed(request.Consumer) {
		return nil, soap.NotificationFault(soap.SubscribeCreationFailed, "wsnt:ConsumerReference must be a URL that the broker can call")
	}
	if err := x.checkAddress(request.Consumer); err != nil {
		return nil, soap.NotificationFault(soap.SubscribeCreationFailed, "wsnt:ConsumerReference: %v", err)
	}
	stored, err := json.Marshal(terms{
		Version: x.request.Version, Address: response.Address, Parameters: request.Consumer.Parameters,
		Expression: request.Expression, Reliability: request.Reliability,
	})
	if err != nil {
		return nil, err
	}
	if len(stored) > maxTermsBytes {
		return nil, soap.NotificationFault(soap.SubscribeCreationFailed, "the topics and reference parameters are over the limit of %d bytes", maxTermsBytes)
	}
	port, err := x.sessions.Attach(ctx, x.caller, inprocess.Attachment{
		ClientID: response.ClientID, Window: 1, Filters: request.Expression.Filters(),
		Endpoint: &inprocess.Endpoint{Kind: Kind, URL: request.Consumer.Address, Terms: string(stored), Expires: instant(response.Termination)},
	})
	if err != nil {
		return nil, subscribeFault(err)
	}
	connector.Adopt(port)
	return response, nil
}

// newName names a subscription. A numbered request gets the same name each time.
func (x *exchange) newName() string {
	numbered := x.request.Sequence
	if numbered == nil {
		return rand.Text()
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d", x.user(), numbered.ID, numbered.Number))
	return base32.StdEncoding.EncodeToString(sum[:])[:26]
}

func subscribeFault(err error) error {
	refusal, is := errors.AsType[*packet.Error](err)
	switch {
	case is && refusal.Reason == packet.TopicFilterInvalid:
		return soap.NotificationFault(soap.InvalidTopicExpression, "%v", err)
	case is && (refusal.Reason == packet.NotAuthorized || refusal.Reason == packet.QuotaExceeded):
		return soap.NotificationFault(soap.SubscribeCreationFailed, "%v", err)
	}
	return err
}

func (x *exchange) renew(ctx context.Context, request *soap.Renew, repeat bool) (soap.Writable, error) {
	id, err := x.subscription()
	if err != nil {
		return nil, err
	}
	response := &soap.RenewResponse{Now: time.Now()}
	if repeat {
		response.Termination, err = x.termination(ctx, id)
		return response, err
	}
	if response.Termination, err = request.Termination.At(response.Now); err != nil {
		return nil, soap.NotificationFault(soap.UnacceptableTerminationTime, "%v", err)
	}
	return response, managerFault(x.sessions.RenewEndpoint(ctx, x.caller, id, instant(response.Termination)))
}

func (x *exchange) unsubscribe(ctx context.Context, repeat bool) (soap.Writable, error) {
	id, err := x.subscription()
	if err == nil && !repeat {
		err = x.sessions.EndEndpoint(ctx, x.caller, id)
	}
	// A numbered one may have taken effect just before a crash that left its number unused.
	if errors.Is(err, inprocess.ErrNoEndpoint) && x.request.Sequence != nil {
		err = nil
	}
	return &soap.UnsubscribeResponse{}, managerFault(err)
}

// subscription is the client id of the subscription at whose address the request has come.
func (x *exchange) subscription() (string, error) {
	if x.query.subscription == "" {
		return "", soap.NotificationFault(soap.ResourceUnknown, "send this to the address in the SubscribeResponse, which ends in ?subscription=")
	}
	return inprocess.SOAPPrefix + x.query.subscription, nil
}

func (x *exchange) termination(ctx context.Context, id string) (time.Time, error) {
	info, err := x.sessions.Endpoint(ctx, id)
	if err == nil && info.User != x.user() {
		err = inprocess.ErrNoEndpoint
	}
	if err != nil || info.Endpoint.Expires == 0 {
		return time.Time{}, managerFault(err)
	}
	return time.Unix(0, int64(info.Endpoint.Expires)), nil
}

func managerFault(err error) error {
	if errors.Is(err, inprocess.ErrNoEndpoint) {
		return soap.NotificationFault(soap.ResourceUnknown, "the subscription has ended, or is not this user's")
	}
	return err
}

func instant(t time.Time) message.Time {
	if t.IsZero() {
		return 0
	}
	return message.Time(t.UnixNano())
}
