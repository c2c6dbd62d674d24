package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/store"
)

// maxAssignments bounds the clients for which operators have set terms.
const maxAssignments = 10_000_000

// An Assignment is a client's terms. One that an operator has set outlives the
// client's sessions, and its JSON form is stored.
type Assignment struct {
	Declaration *succession.Declaration `json:"declaration,omitempty"`
	Offer       *succession.Offer       `json:"offer,omitempty"`
	TagKeys     tag.Keys                `json:"tag_keys,omitempty"`
}

// termsOf returns the terms in force. The operator's win over the client's.
func (b *Broker) termsOf(c *client) Assignment {
	terms := b.estates.assigned[c.ClientID]
	for _, s := range c.subscriptions.requests() {
		terms.Declaration = cmp.Or(terms.Declaration, s.request.Declaration)
		terms.Offer = cmp.Or(terms.Offer, s.request.Offer)
		if terms.TagKeys == nil {
			terms.TagKeys = s.keys
		}
	}
	return terms
}

// termsFor is termsOf for a client that may have no session.
func (b *Broker) termsFor(id string) Assignment {
	if c, found := b.clients.Get(id); found {
		return b.termsOf(c)
	}
	return b.estates.assigned[id]
}

// A term is one of the fields of an Assignment.
type term string

const (
	termDeclaration term = "declaration"
	termOffer       term = "offer"
	termTagKeys     term = "tag_keys"
)

// A termChange gives one of a client's terms the value that it has in From.
type termChange struct {
	ClientID string     `json:"client"`
	Term     term       `json:"term"`
	From     Assignment `json:"from"`
}

func (b *Broker) assign(ctx context.Context, id string, which term, from Assignment) error {
	if err := checkClientID(id); err != nil {
		return err
	}
	_, err := b.calls.assign.edit(ctx, termChange{ClientID: id, Term: which, From: from})
	return err
}

func (b *Broker) assignHere(ctx context.Context, change termChange) (struct{}, error) {
	return struct{}{}, b.changeHere(ctx, func(w *Worker) error {
		id, assigned := change.ClientID, b.estates.assigned
		terms, known := assigned[id]
		switch change.Term {
		case termDeclaration:
			terms.Declaration = change.From.Declaration
		case termOffer:
			terms.Offer = change.From.Offer
		case termTagKeys:
			terms.TagKeys = change.From.TagKeys
		}
		switch {
		case terms.empty():
			w.shareRow(store.TableAssignments, id, nil)
		case !known && len(assigned) >= maxAssignments:
			return conflict("settings for %d clients are the limit", maxAssignments)
		default:
			w.shareRow(store.TableAssignments, id, mustJSON(terms))
		}
		w.applyAssignment(id, terms)
		return nil
	})
}

func (a Assignment) empty() bool { return a.Declaration == nil && a.Offer == nil && a.TagKeys == nil }

func (w *Worker) applyAssignment(id string, terms Assignment) {
	b := w.broker
	if b.estates.assigned[id] = terms; terms.empty() {
		delete(b.estates.assigned, id)
	}
	for _, c := range slices.Collect(b.sessionsOf(id)) {
		if c.ghost != nil {
			w.reflect(c)
			w.relist(c)
			continue
		}
		w.enterRegistry(c)
		w.updateTerms(c)
		w.filtersChanged(c)
	}
}

func (b *Broker) restoreAssignment(id string, encoded []byte) error {
	var assignment Assignment
	if err := json.Unmarshal(encoded, &assignment); err != nil {
		return fmt.Errorf("the operator's settings for client %q: %w", id, err)
	}
	b.estates.assigned[id] = assignment
	return nil
}
