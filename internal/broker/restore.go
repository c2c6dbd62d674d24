package broker

import (
	"fmt"
	"math"

	"github.com/heirmq/heirmq/internal/session"
	"github.com/heirmq/heirmq/internal/store"
	"github.com/heirmq/heirmq/internal/succession"
)

// restore loads the store, and then treats each client that was connected as
// having lost its connection through no fault of its own.
func (w *Worker) restore() error {
	b := w.broker
	var restored []restoredClient
	var counters store.Counters
	if s := b.journal.store; s != nil {
		var err error
		b.shard = s.Shard()
		counters, err = s.Load(store.Visitor{
			Retained: b.retained.Restore,
			Row:      w.restoreRow,
			Session: func(saved *store.Saved) error {
				c, err := b.restoreSession(saved)
				restored = append(restored, restoredClient{c, saved.Standing})
				return err
			},
		})
		if err != nil {
			return err
		}
	}
	b.lastSeq.Store(counters.LastSeq)
	b.lastSession = session.Key(counters.LastSession)
	b.estates.registry = succession.NewRegistry(counters.LastTerm)
	b.estates.registry.OpenAcrossUsers(b.settings.Succession.OffersAcrossUsers)
	w.now = b.now()

	// Every session is routed to before any will is published.
	for _, r := range restored {
		r.client.tags = b.tags.row(r.client.ClientID)
		w.restoreParty(r.client, r.standing)
		w.relist(r.client)
	}
	for _, r := range restored {
		w.interrupt(r.client)
	}
	w.applyActions()
	w.returnLoans()
	for _, r := range restored {
		r.client.lent.Store(0)
		w.settleRestored(r.client)
	}
	retainedExpiry{}.due(w)
	admissionSweep{}.due(w)
	b.sys.due(w)
	return nil
}

func (w *Worker) restoreRow(table store.Table, key string, value []byte) error {
	switch table {
	case store.TableAssignments:
		return w.broker.restoreAssignment(key, value)
	case store.TableBans:
		return w.restoreBan(key, value)
	case store.TableTags:
		return w.broker.restoreTags(key, value)
	}
	return fmt.Errorf("table %d is not known", table)
}

type restoredClient struct {
	client   *client
	standing *succession.Standing
}

func (b *Broker) restoreSession(saved *store.Saved) (*client, error) {
	c := b.addClient(&saved.Session)
	c.recorded, c.durable = true, c.ExpirySeconds > 0 || saved.Standing != nil || len(saved.Subscriptions) > 0 || c.Queue.NextSeq() > 0
	c.rights = b.rightsOf(c)
	for _, stored := range saved.Subscriptions {
		s, err := newSubscription(c, stored, math.MaxInt) // a lower limit is for new subscriptions
		if err != nil {
			return nil, fmt.Errorf("client %q, filter %q: %w", c.ClientID, stored.Filter, err)
		}
		c.addSubscription(s)
	}
	return c, nil
}

func (w *Worker) restoreParty(c *client, standing *succession.Standing) {
	if standing == nil {
		return
	}
	b := w.broker
	b.estates.add(c, *standing)
	terms := b.termsOf(c)
	c.party.Declaration, c.party.Offer = terms.Declaration, terms.Offer
	if standing.ReplacedAt != 0 {
		b.estates.overlapping++
		b.unname(c)
	}
}

func (w *Worker) interrupt(c *client) {
	if c.OfflineSince == 0 {
		c.OfflineSince = w.now
		w.touchRecord(c)
	}
	w.recallLoans(c)
	if c.party != nil {
		w.broker.estates.registry.Interrupted(c.party, w.broker.settings.Succession.RestartGrace, w.now)
	}
}

func (w *Worker) settleRestored(c *client) {
	switch {
	case c.Ended && (c.party == nil || !c.party.Outlives()):
		w.dissolve(c)
	case c.ExpirySeconds == 0:
		w.endSession(c)
	}
	if !c.dissolving {
		w.unattended(c)
	}
	c.due(w)
}
