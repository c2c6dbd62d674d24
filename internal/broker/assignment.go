package broker

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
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
	// MaxDeliveries replaces the setting, and gives any client dead letters. Only an operator sets it.
	MaxDeliveries *int `json:"max_deliveries,omitempty"`
}

// termsOf returns the terms in force. The operator's win over the client's.
func (b *Broker) termsOf(c *Subscriber) Assignment {
	terms := b.successions.assigned[c.ClientID]
	for _, s := range c.subscriptions.Requests() {
		terms.Declaration = cmp.Or(terms.Declaration, s.Request.Declaration)
		terms.Offer = cmp.Or(terms.Offer, s.Request.Offer)
		if terms.TagKeys == nil {
			terms.TagKeys = s.Keys
		}
	}
	return terms
}

// TermsFor returns those of a client that may have no session. It needs the state lock.
func (b *Broker) TermsFor(id string) Assignment {
	if c, found := b.clients.Get(id); found {
		return b.termsOf(c)
	}
	return b.successions.assigned[id]
}

// Assigned returns what an operator has set for a client. It needs the state lock.
func (b *Broker) Assigned(id string) Assignment { return b.successions.assigned[id] }

// Assign replaces that on every node, under the exclusive state lock.
func (w *Worker) Assign(id string, terms Assignment) error {
	row, assigned := Row{Table: store.TableAssignments, Key: id}, w.broker.successions.assigned
	if !terms.empty() {
		if _, known := assigned[id]; !known && len(assigned) >= maxAssignments {
			return fmt.Errorf("settings for %d clients are the limit", maxAssignments)
		}
		row.Value = mustJSON(terms)
	}
	w.shareRows(row)
	w.applyAssignment(id, terms)
	return nil
}

func (a Assignment) empty() bool {
	return a.Declaration == nil && a.Offer == nil && a.TagKeys == nil && a.MaxDeliveries == nil
}

func (w *Worker) applyAssignment(id string, terms Assignment) {
	b := w.broker
	if b.successions.assigned[id] = terms; terms.empty() {
		delete(b.successions.assigned, id)
	}
	for _, s := range slices.Collect(b.SessionsOf(id)) {
		c := s.local
		if c == nil {
			s.remote.updateParticipant(w)
			s.relist(w)
			continue
		}
		c.enterRegistry(w)
		c.updateTerms(w)
		c.filtersChanged(w)
	}
}

type assignmentTable struct{}

func (assignmentTable) decode(id string, value []byte) (func(*Worker), error) {
	terms, err := decodeJSON[Assignment](value)
	return func(w *Worker) { w.applyAssignment(id, *cmp.Or(terms, new(Assignment))) }, err
}

func (assignmentTable) encode(b *Broker, id string) []byte {
	if terms, known := b.successions.assigned[id]; known {
		return mustJSON(terms)
	}
	return nil
}

func (assignmentTable) keys(b *Broker) iter.Seq[string] { return maps.Keys(b.successions.assigned) }
