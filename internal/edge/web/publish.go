package web

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/edge/websession"
)

// formType is what curl and browsers send when they were given no type.
const formType = "application/x-www-form-urlencoded"

func (s *Server) publish(w http.ResponseWriter, r *http.Request, settings *Settings) error {
	caller, err := s.Login(r)
	if err != nil {
		return err
	}
	m, err := readMessage(r)
	if err != nil {
		return err
	}
	numbered, wantsAck, err := readNumbering(r.Header)
	if err != nil {
		return err
	}
	limited := s.limitBody(r, settings, gatheredCopies)
	defer limited.release()
	if m.Payload, err = limited.readAll(); err != nil {
		return err
	}

	ctx := s.patience.of(settings.Timeout)
	if err := s.awaitMemory(ctx, r); err != nil {
		return err
	}
	if numbered.Sequence == "" {
		return s.options.Sessions().Post(ctx, caller, m)
	}
	numbered.Messages = []websession.WebMessage{m}
	receipt, err := s.options.Sessions().PostNumbered(ctx, caller, numbered)
	if wantsAck && (err == nil || len(receipt.Ranges) > 0) {
		w.Header()[api.HeaderAck] = []string{receipt.Ranges.String()}
	}
	if err == nil && receipt.Held {
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}

// readMessage returns all of a message but its payload.
func readMessage(r *http.Request) (m websession.WebMessage, _ error) {
	var qos, retain, expiry string
	for p, err := range Parameters(r.URL.RawQuery) {
		switch {
		case err != nil:
		case p.Name == "topic":
			err = p.Once(&m.Topic)
		case p.Name == "qos":
			err = p.Once(&qos)
		case p.Name == "retain":
			err = p.Once(&retain)
		case p.Name == "expiry":
			err = p.Once(&expiry)
		default:
			err = p.Unknown("topic, qos, retain and expiry")
		}
		if err != nil {
			return m, err
		}
	}
	var err error
	if m.Topic == "" {
		if m.Topic, err = url.PathUnescape(r.Header.Get(api.HeaderTopic)); err != nil || m.Topic == "" {
			return m, api.Problemf(http.StatusBadRequest, "name the topic, percent-encoded, with ?topic= or the header %s", api.HeaderTopic)
		}
	}
	if types := r.Header["Content-Type"]; len(types) > 0 && types[0] != formType {
		m.Properties.ContentType = types[0]
	}
	if expiry != "" {
		seconds, err := strconv.ParseUint(expiry, 10, 32)
		if err != nil || seconds == 0 {
			return m, api.Problemf(http.StatusBadRequest, "expiry is a number of seconds, from 1, not %.80q", expiry)
		}
		m.ExpirySeconds = uint32(seconds)
	}
	if m.QoS, err = ParseQoS(qos); err != nil {
		return m, err
	}
	m.Retain, err = ParseSwitch("retain", retain)
	return m, err
}

// readNumbering leaves the sequence empty for a plain message.
func readNumbering(header http.Header) (n websession.Numbered, wantsAck bool, err error) {
	ids, numbers, asked := header[api.HeaderSequence], header[api.HeaderNumber], header[api.HeaderAckRequested]
	if len(asked) > 0 {
		if wantsAck, err = ParseSwitch(api.HeaderAckRequested, asked[0]); err != nil {
			return n, false, err
		}
	}
	if len(ids) == 0 && len(numbers) == 0 && !wantsAck {
		return n, false, nil
	}
	if len(ids) != 1 || len(numbers) != 1 || ids[0] == "" {
		return n, false, api.Problemf(http.StatusBadRequest, "a numbered message has one %s and one %s", api.HeaderSequence, api.HeaderNumber)
	}
	number, err := strconv.ParseUint(numbers[0], 10, 63)
	if err != nil || number == 0 {
		return n, false, api.Problemf(http.StatusBadRequest, "%s is a number from 1 to %d, not %.80q", api.HeaderNumber, uint64(sequence.MaxNumber), numbers[0])
	}
	return websession.Numbered{Sequence: ids[0], Number: number, Create: true}, wantsAck, nil
}

func (s *Server) askSequence(w http.ResponseWriter, r *http.Request, settings *Settings) error {
	return s.onSequence(w, r, settings, s.options.Sessions().AskSequence)
}

func (s *Server) endSequence(w http.ResponseWriter, r *http.Request, settings *Settings) error {
	return s.onSequence(w, r, settings, s.options.Sessions().EndSequence)
}

type sequenceAction func(ctx context.Context, caller inprocess.Caller, id string) (websession.Receipt, error)

// onSequence ignores the query, so a sender can use the URL that it posts to.
func (s *Server) onSequence(w http.ResponseWriter, r *http.Request, settings *Settings, act sequenceAction) error {
	caller, err := s.Login(r)
	if err != nil {
		return err
	}
	ids := r.Header[api.HeaderSequence]
	if len(ids) != 1 || ids[0] == "" || r.ContentLength != 0 {
		return api.Problemf(http.StatusBadRequest, "POST publishes; %s is about a sequence, and takes one %s and no body", r.Method, api.HeaderSequence)
	}
	receipt, err := act(s.patience.of(settings.Timeout), caller, ids[0])
	if err != nil {
		return err
	}
	w.Header().Set(api.HeaderAck, receipt.Ranges.String())
	w.Header().Set("Cache-Control", "no-store")
	return nil
}
