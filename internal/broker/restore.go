package broker

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// restore loads the store, and then treats each client that was connected as
// having lost its connection through no fault of its own. If the store is an
// heir's copy, the client's node is lost, and that counts as a failure.
func (w *Worker) restore() error {
	b := w.broker
	var restored []restoredClient
	var counters store.Counters
	rows := clusterRows{rosters: make(map[uint32]wire.Roster), annal: make(annal)}
	if b.cluster != nil {
		b.shard = 1 + rand.Uint32N(math.MaxUint32) // unless the store has one
	}
	if s := b.journal.store; s != nil {
		var err error
		b.shard = s.Shard()
		counters, err = s.Load(store.Visitor{
			Retained: b.retained.Restore,
			Row: func(table store.Table, key string, value []byte) error {
				if table >= store.TableMembers {
					return rows.add(b.cluster, table, key, value)
				}
				return w.restoreRow(table, key, value)
			},
			Session: func(saved *store.Saved) error {
				if saved.Session.Outbound != nil {
					if b.cluster != nil {
						b.attachLink(b.enlist(&saved.Session)).recorded = true
					}
					return nil
				}
				c, err := b.restoreSession(saved)
				restored = append(restored, restoredClient{c, saved.Standing})
				return err
			},
		})
		if err = cmp.Or(err, rows.check(b.cluster)); err != nil {
			return err
		}
	}
	b.lastSeq.Store(counters.LastSeq)
	b.lastSession = session.Key(counters.LastSession)
	b.estates.registry = succession.NewRegistry(counters.LastTerm)
	b.estates.registry.OpenAcrossUsers(b.settings.Succession.OffersAcrossUsers)
	if b.cluster.executes() { // no session leaves before its will is settled
		b.estates.registry.Suspend()
	}
	w.now = b.now()

	// Every session is routed to before any will is published.
	for _, r := range restored {
		r.client.tags = b.tags.row(r.client.ClientID)
		w.seat(r.client)
		w.restoreParty(r.client, r.standing)
		if !r.client.left() && (r.standing == nil || r.standing.ReplacedAt == 0) {
			b.clients.Set(r.client.ClientID, r.client)
		}
		w.relist(r.client)
	}
	for _, r := range restored {
		w.interrupt(r.client)
	}
	w.applyActions()
	w.returnLoans()
	for _, r := range restored {
		r.client.lent.Store(0)
	}
	if err := w.restoreCluster(&rows); err != nil {
		return err
	}
	if b.cluster == nil {
		w.settleAll(restored)
	} else {
		b.cluster.restored = restored // a will must reach the other nodes' clients too
	}
	for c, state := range b.endpoints.here {
		if w.noteSuspension(c, state); state.proof != nil && state.suspension == nil && c.Endpoint.Login == "" {
			c.Endpoint.Login = state.proof.Encode(false)
			w.touchRecord(c)
		}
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
	c := b.enlist(&saved.Session)
	c.releaseReplays(math.MaxUint64)
	c.recorded, c.durable = true, c.ExpirySeconds > 0 || saved.Standing != nil || len(saved.Subscriptions) > 0 || c.Queue.NextSeq() > 0 || c.Move != nil
	c.rights = b.rightsOf(c)
	for _, stored := range saved.Subscriptions {
		s, err := newSubscription(c, stored, math.MaxInt) // a lower limit is for new subscriptions
		if err != nil {
			return nil, fmt.Errorf("client %q, filter %q: %w", c.ClientID, stored.Filter, err)
		}
		c.subscriptions.add(s)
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
	}
}

func (w *Worker) interrupt(c *client) {
	if c.OfflineSince == 0 {
		c.OfflineSince, c.Lost = w.now, c.Lost || w.broker.cluster.executes()
		w.touchRecord(c)
	}
	w.recallLoans(c)
	switch b := w.broker; {
	case c.party == nil:
	case b.cluster.executes() && c.party.Phase == succession.Present:
		b.estates.registry.Disconnected(c.party, true, w.now)
		w.touchRecord(c)
	default:
		b.estates.registry.Interrupted(c.party, b.settings.Succession.RestartGrace, w.now)
	}
}

func (w *Worker) settleAll(restored []restoredClient) {
	for _, r := range restored {
		if !r.client.gone && !r.client.left() {
			w.settleRestored(r.client)
		}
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
