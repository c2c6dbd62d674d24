// Package webhook is the connector that POSTs each message to a URL.
package webhook

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/connector/httpcall"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// Kind is the kind of the endpoints that [Send] serves.
const Kind = "webhook"

// terms are a webhook's Endpoint.Terms. Their JSON form is stored.
type terms struct {
	Authorization string `json:"authorization,omitempty"`
}

func termsOf(e *inprocess.Endpoint) (t terms, err error) {
	err = json.Unmarshal([]byte(e.Terms), &t)
	return t, err
}

// A webhook has one call under way at a time, so its receiver need not put
// anything in order.
type webhook struct {
	*httpcall.Run
	terms
	url, secret string
	serial      *sequence.Serial
	// forgotten is the position of a message that a receiver holds behind numbers that will
	// not come again, since it has forgotten the sequence.
	forgotten uint64
	// keepsSequences is set once the receiver has sent a Heir-Ack, and unanswered while it may
	// still be working on the last call in turn.
	keepsSequences, unanswered bool
}

// Send runs a webhook; see [httpcall.Kind].
func Send(ctx context.Context, run *httpcall.Run) error {
	e := run.Port.Endpoint()
	stored, err := termsOf(&e)
	if err != nil {
		return err
	}
	h := &webhook{Run: run, terms: stored, url: e.URL, secret: e.Secret, serial: sequence.NewSerial(e.Source, rand.Text)}
	for {
		d, trial, err := run.Next(ctx)
		if err == nil {
			err = h.attempt(ctx, d, trial)
		}
		if err != nil {
			return err
		}
	}
}

// attempt makes one attempt at a message, and the wait that follows a failure.
func (h *webhook) attempt(ctx context.Context, d *inprocess.Delivery, trial bool) error {
	id, number, err := h.number(ctx, d.Position, trial)
	if err != nil {
		return err
	}
	if d.Position == h.forgotten {
		return h.release(ctx, id)
	}
	header := h.sequenceHeader(id)
	describe(header, number, d)
	sign(header, d.Payload, h.secret, time.Now())
	reply, err := h.Client().Post(ctx, h.url, header, d.Payload)
	if d.MarkRepeat(); !trial {
		h.unanswered = err != nil || reply.Status >= http.StatusInternalServerError
	}
	if err != nil {
		return h.Retry(ctx, err)
	}
	h.Heed(reply)
	h.keepsSequences = h.keepsSequences || reply.Header.Get(api.HeaderAck) != ""
	acknowledged, err := acknowledgement(reply, number)
	switch {
	case blames(reply, header):
		h.Refused(ctx, d, err)
		return h.Rest(ctx)
	case err != nil:
		return h.Retry(ctx, err)
	case reply.Status == http.StatusAccepted && number > 1 && !acknowledged.Contains(number-1):
		h.forgotten = d.Position
		return h.release(ctx, id)
	}
	h.serial.Accepted(d.Position)
	h.Accepted(d.Position, d.Position, h.serial.State())
	return nil
}

// number returns a message's place in a sequence, once a restart would give it the same.
func (h *webhook) number(ctx context.Context, position uint64, trial bool) (id string, number uint64, err error) {
	old := h.serial.State()
	if trial {
		id, number = h.serial.Ahead(position)
	} else {
		id, number = h.serial.InTurn(position)
	}
	state := h.serial.State()
	if state == old {
		return id, number, nil
	}
	h.Save(state)
	if err := h.Port.Stored(ctx); err != nil {
		return "", 0, err
	}
	// Each dead letter ends a sequence, and a receiver such as HeirMQ has room for only so
	// many. If this call fails, the sequence stays there until it expires.
	if old.ID != state.ID && old.ID != "" && old.Next > old.First && h.keepsSequences && !h.unanswered {
		_ = h.endSequence(ctx, old.ID)
	}
	return id, number, h.Pause(ctx)
}

// release ends the sequence, which makes the receiver pass the message on. That may
// have happened even if the call fails, so the message is not posted again.
func (h *webhook) release(ctx context.Context, id string) error {
	if err := h.endSequence(ctx, id); err != nil {
		return h.Retry(ctx, fmt.Errorf("ending a sequence that the receiver has forgotten: %w", err))
	}
	h.serial.Accepted(h.forgotten)
	h.serial.Abandon()
	h.Accepted(h.forgotten, h.forgotten, h.serial.State())
	return nil
}

// acknowledgement takes a success with no Heir-Ack for all numbers so far.
func acknowledgement(reply *httpcall.Reply, number uint64) (sequence.Ranges, error) {
	if err := reply.Refusal(); err != nil {
		return nil, err
	}
	given := reply.Header.Values(api.HeaderAck)
	if len(given) == 0 {
		return sequence.Ranges{{Lower: 1, Upper: number}}, nil
	}
	ranges, err := sequence.ParseRanges(given[0])
	if err != nil {
		return nil, fmt.Errorf("the answer's %s: %w", api.HeaderAck, err)
	}
	if !ranges.Contains(number) {
		return nil, fmt.Errorf("the answer's %s leaves out number %d", api.HeaderAck, number)
	}
	return ranges, nil
}

func (h *webhook) endSequence(ctx context.Context, id string) error {
	header := h.sequenceHeader(id)
	sign(header, nil, h.secret, time.Now())
	reply, err := h.Client().Delete(ctx, h.url, header)
	if err != nil || reply.Status == http.StatusNotFound {
		return err
	}
	h.Heed(reply)
	return reply.Refusal()
}

func (h *webhook) sequenceHeader(id string) http.Header {
	header := http.Header{api.HeaderSequence: {id}}
	if h.Authorization != "" {
		header.Set("Authorization", h.Authorization)
	}
	return header
}
