package dispatcher

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/edge/websession"
)

// KindWebhook is the kind of the endpoints that [SendWebhook] serves.
const KindWebhook = "webhook"

// webhookTerms are a webhook's Endpoint.Terms. Their JSON form is stored.
type webhookTerms struct {
	Authorization string `json:"authorization,omitempty"`
}

func termsOf(e *websession.Endpoint) (terms webhookTerms, err error) {
	err = json.Unmarshal([]byte(e.Terms), &terms)
	return terms, err
}

// A webhook has one call under way at a time, so its receiver need not put
// anything in order.
type webhook struct {
	*Run
	webhookTerms
	url, secret string
	source      *sequence.Source[*websession.Delivery]
	// forgotten is the acknowledgement of a receiver that has forgotten the sequence,
	// and so holds the message behind numbers that will not come again.
	forgotten sequence.Ranges
}

// SendWebhook is the [Sender] of webhooks.
func SendWebhook(ctx context.Context, run *Run) error {
	e := run.Port.Endpoint()
	terms, err := termsOf(&e)
	if err != nil {
		return err
	}
	h := &webhook{Run: run, webhookTerms: terms, url: e.URL, secret: e.Secret}
	h.resume(e.Source)
	for {
		d, err := run.Port.Next(ctx)
		if err == nil {
			err = h.deliver(ctx, &d)
		}
		if err != nil {
			return err
		}
	}
}

// resume gives the source no backoff, since Retry does the waiting.
func (h *webhook) resume(state sequence.SourceState) {
	h.source, h.forgotten = sequence.NewSource[*websession.Delivery](state, sequence.Backoff{}), nil
}

// deliver returns nil once the message is acknowledged, or no longer the session's to send.
func (h *webhook) deliver(ctx context.Context, d *websession.Delivery) error {
	if !h.Port.Holds(d.Position) {
		return nil
	}
	if h.source.Add(d.Position, d); h.source.NeedsSequence() {
		h.source.Begin(rand.Text())
		h.Port.Advance(h.source.State())
		if err := h.Port.Stored(ctx); err != nil {
			return err
		}
	}
	for h.Port.Holds(d.Position) {
		cause := h.post(ctx)
		if cause == nil {
			h.Port.Advance(h.source.State())
			h.Succeeded(ctx)
			return nil
		}
		if err := h.Retry(ctx, cause); err != nil {
			return err
		}
	}
	h.resume(h.source.State())
	return nil
}

// post makes one attempt at the source's message.
func (h *webhook) post(ctx context.Context) error {
	if h.forgotten != nil {
		return h.release(ctx)
	}
	now, id := time.Now(), h.source.State().ID
	due, _ := h.source.Due(now)
	header := h.sequenceHeader(id)
	describe(header, due.Number, due.Item)
	sign(header, due.Item.Payload, h.secret, now)
	h.source.Sent(due.Number, now)
	reply, err := h.Client().Post(ctx, h.url, header, due.Item.Payload)
	if err != nil {
		return err
	}
	h.Heed(reply)
	acknowledged, err := acknowledgement(reply, due.Number)
	if err != nil {
		return err
	}
	if reply.Status == http.StatusAccepted && due.Number > 1 && !acknowledged.Contains(due.Number-1) {
		h.forgotten = acknowledged
		return h.release(ctx)
	}
	h.source.Acknowledge(acknowledged)
	return nil
}

// release ends the sequence, which makes the receiver pass the message on. That may
// have happened even if the call fails, so the message is not posted again.
func (h *webhook) release(ctx context.Context) error {
	if err := h.endSequence(ctx, h.source.State().ID); err != nil {
		return err
	}
	h.source.Acknowledge(h.forgotten)
	h.source.Abandon()
	h.forgotten = nil
	return nil
}

// acknowledgement takes a success with no Heir-Ack for all numbers so far.
func acknowledgement(reply *Reply, number uint64) (sequence.Ranges, error) {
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
	reply, err := h.Client().call(ctx, http.MethodDelete, h.url, header, nil)
	if err == nil && reply.Status != http.StatusNotFound {
		h.Heed(reply)
		err = reply.Refusal()
	}
	if err != nil {
		return fmt.Errorf("ending a sequence that the receiver has forgotten: %w", err)
	}
	return nil
}

func (h *webhook) sequenceHeader(id string) http.Header {
	header := http.Header{api.HeaderSequence: {id}}
	if h.Authorization != "" {
		header.Set("Authorization", h.Authorization)
	}
	return header
}
