package connector

import (
	"errors"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Operator is who defines the connectors that are the operators' own.
var Operator = inprocess.Caller{Operator: true}

// Explain puts the broker's refusal of a definition in the API's terms.
func Explain(err error) error {
	if refusal, is := errors.AsType[*packet.Error](err); is {
		switch refusal.Reason {
		case packet.TopicFilterInvalid, packet.ClientIDNotValid, packet.ProtocolError:
			return &api.Error{Kind: api.ErrInvalid, Cause: err.Error()}
		case packet.QuotaExceeded, packet.NotAuthorized:
			return &api.Error{Kind: api.ErrConflict, Cause: err.Error()}
		}
	}
	return err
}

// LastFailure is an endpoint's as the API gives it, or nil.
func LastFailure(info *inprocess.EndpointInfo) *api.CallFailure {
	if info.Trouble.Cause == "" {
		return nil
	}
	return &api.CallFailure{Time: info.Trouble.At.UTC(), Cause: info.Trouble.Cause}
}
