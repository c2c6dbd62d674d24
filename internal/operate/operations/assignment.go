package operations

import (
	"context"

	"github.com/heirmq/heirmq/internal/broker"
)

// A term is one of the fields of an Assignment.
type term string

const (
	termDeclaration   term = "declaration"
	termOffer         term = "offer"
	termTagKeys       term = "tag_keys"
	termMaxDeliveries term = "max_deliveries"
)

// A termChange gives one of a client's terms the value that it has in From.
type termChange struct {
	ClientID string            `json:"client"`
	Term     term              `json:"term"`
	From     broker.Assignment `json:"from"`
}

func (o *Operations) assign(ctx context.Context, id string, which term, from broker.Assignment) error {
	if err := checkClientID(id); err != nil {
		return err
	}
	_, err := o.calls.assign.Edit(ctx, termChange{ClientID: id, Term: which, From: from})
	return err
}

func (o *Operations) assignHere(ctx context.Context, change termChange) (struct{}, error) {
	return struct{}{}, o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		terms := o.broker.Assigned(change.ClientID)
		switch change.Term {
		case termDeclaration:
			terms.Declaration = change.From.Declaration
		case termOffer:
			terms.Offer = change.From.Offer
		case termTagKeys:
			terms.TagKeys = change.From.TagKeys
		case termMaxDeliveries:
			terms.MaxDeliveries = change.From.MaxDeliveries
		}
		if err := w.Assign(change.ClientID, terms); err != nil {
			return conflict("%v", err)
		}
		return nil
	})
}

// MaxDeliveries returns the operator's limit on failed deliveries for a client.
func (o *Operations) MaxDeliveries(id string) (int, error) {
	var limit *int
	if o.broker.View(func(*broker.Worker) { limit = o.broker.Assigned(id).MaxDeliveries }); limit == nil {
		return 0, notFound("client %q has no max-deliveries of its own", id)
	}
	return *limit, nil
}

// SetMaxDeliveries sets that limit, which turns the rules of dead letters on for the client; nil clears it.
func (o *Operations) SetMaxDeliveries(ctx context.Context, id string, limit *int) error {
	if limit != nil && *limit < 0 {
		return invalid("max-deliveries is a number of failures, or 0 for no limit, not %d", *limit)
	}
	return o.assign(ctx, id, termMaxDeliveries, broker.Assignment{MaxDeliveries: limit})
}
