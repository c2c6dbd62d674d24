package web

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/edge/websession"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// reasonOf is Success for an error that has no reason code.
func reasonOf(err error) packet.Reason {
	if refusal, is := errors.AsType[*packet.Error](err); is {
		return refusal.Reason
	}
	return packet.Success
}

// Status is the HTTP status for an error of the broker's, or of [Server.Login].
func Status(err error) int {
	switch {
	case errors.Is(err, websession.ErrUnknownSequence):
		return http.StatusNotFound
	case errors.Is(err, websession.ErrSequenceClosed):
		return http.StatusConflict
	case errors.Is(err, websession.ErrMessageNumber):
		return http.StatusBadRequest
	case errors.Is(err, websession.ErrHeldLimit), errors.Is(err, websession.ErrTooManySequences):
		return http.StatusTooManyRequests
	}
	switch reasonOf(err) {
	case packet.BadUserNameOrPassword, packet.MaximumConnectTime:
		return http.StatusUnauthorized
	case packet.NotAuthorized, packet.Banned, packet.AdministrativeAction:
		return http.StatusForbidden
	case packet.TopicNameInvalid, packet.TopicFilterInvalid, packet.ClientIDNotValid,
		packet.ProtocolError, packet.MalformedPacket, packet.PayloadFormatInvalid:
		return http.StatusBadRequest
	case packet.PacketTooLarge:
		return http.StatusRequestEntityTooLarge
	case packet.QuotaExceeded, packet.MessageRateTooHigh, packet.ConnectionRateExceeded:
		return http.StatusTooManyRequests
	case packet.SessionTakenOver:
		return http.StatusConflict
	}
	return http.StatusServiceUnavailable // the broker is stopping, its disk has failed, or a node is out of reach
}

func problemOf(err error) *api.Problem {
	if known, is := errors.AsType[*api.Problem](err); is {
		return known
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return api.Problemf(http.StatusServiceUnavailable, "the broker did not finish within web-timeout; the request may still take effect")
	}
	return api.Problemf(Status(err), "%v", err)
}

func fail(w http.ResponseWriter, err error) {
	answer, header := problemOf(err), w.Header()
	switch answer.Status {
	case http.StatusUnauthorized:
		Challenge(header)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	}
	header.Set("Content-Type", "application/problem+json")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(answer.Status)
	_ = json.NewEncoder(w).Encode(answer)
}
