package broker

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/store"
)

// restore loads the store, and then treats each client that was connected as
// having lost its connection through no fault of its own. If the store is a
// promoted replica, the client's node is lost, and that counts as a failure.
func (w *Worker) restore(others Restorer, renames map[string]string) error {
	b := w.broker
	if b.cluster != nil {
		b.shard = 1 + rand.Uint32N(math.MaxUint32) // unless the store has one
	}
	restored, counters, err := w.load(others)
	if err != nil {
		return err
	}
	b.lastSeq.Store(counters.LastSeq)
	b.lastSession = session.Key(counters.LastSession)
	b.successions.registry = succession.NewRegistry(counters.LastTerm)
	b.successions.registry.OpenAcrossUsers(b.settings.Succession.OffersAcrossUsers)
	if b.promoted() { // no session leaves before its will is settled
		b.successions.registry.Suspend()
	}
	w.now = b.Now()
	w.rename(restored, renames)

	// Every session is routed to before any will is published.
	for _, r := range restored {
		c := r.client
		c.tags = b.tags.Row(c.ClientID)
		if c.place(w); c.extended() {
			b.extension.Added(w, c)
		}
		c.restoreParticipant(w, r.standing)
		c.takeName(w, c.Replaced())
		c.relist(w)
		b.restored = append(b.restored, c)
	}
	for _, c := range b.restored {
		c.followListener(w)
		c.interrupt(w)
	}
	w.applyActions()
	w.returnLoans()
	for _, c := range b.restored {
		c.lent.all.Store(0)
	}
	for _, q := range b.queues {
		q.lent.all.Store(0)
	}
	if err := others.Finish(w); err != nil {
		return err
	}
	if b.cluster == nil {
		w.Open()
	}
	retainedExpiry{}.due(w)
	admissionSweep{}.due(w)
	report(w)
	return nil
}

func (w *Worker) load(others Restorer) (restored []restoredClient, _ store.Counters, _ error) {
	b := w.broker
	if b.store == nil {
		return nil, store.Counters{}, nil
	}
	b.shard = b.store.Shard()
	counters, err := b.store.Load(store.Visitor{
		Retained: b.retained.Restore,
		Row: func(table store.Table, key string, value []byte) error {
			switch {
			case table == store.TableBans:
				return w.restoreBan(key, value)
			case IsShared(table):
				apply, err := DecodeRow(Row{Table: table, Key: key, Value: value})
				if err != nil {
					return fmt.Errorf("what operators have set for %q: %w", key, err)
				}
				apply(w)
				return nil
			}
			return others.Row(table, key, value)
		},
		Session: func(saved *store.Saved) error {
			if others.Queue(w, saved) {
				return nil
			}
			c, err := b.restoreSession(saved)
			restored = append(restored, restoredClient{c, saved.Standing})
			return err
		},
	})
	return restored, counters, cmp.Or(err, others.Check())
}

// Open publishes the wills that are due since the broker last ran, and starts the deadlines
// of the restored sessions. It needs the exclusive state lock.
func (w *Worker) Open() {
	b := w.broker
	b.open = true
	for _, c := range b.restored {
		if !c.gone && !c.left() {
			c.settleRestored(w)
		}
	}
	b.restored = nil
	b.extension.Available(w)
}

type restoredClient struct {
	client   *Session
	standing *succession.Standing
}

func (b *Broker) restoreSession(saved *store.Saved) (*Session, error) {
	c := b.addSession(&saved.Session)
	if c.ReleaseReplays(math.MaxUint64); b.cluster == nil {
		c.Half = session.Half{} // the other has gone with its node
	}
	c.recorded, c.durable = true, c.ExpirySeconds > 0 || saved.Standing != nil || len(saved.Subscriptions) > 0 || c.Queue.NextSeq() > 0 || c.Move != nil
	c.rights = b.rightsOf(&c.Subscriber)
	for _, stored := range saved.Subscriptions {
		s, err := routing.Parse(&c.Subscriber, stored, math.MaxInt) // a lower limit is for new subscriptions
		if err != nil {
			return nil, fmt.Errorf("client %q, filter %q: %w", c.ClientID, stored.Filter, err)
		}
		c.subscriptions.Add(s)
	}
	return c, nil
}

func (c *Session) restoreParticipant(w *Worker, standing *succession.Standing) {
	if standing == nil {
		return
	}
	b := w.broker
	b.successions.add(&c.Subscriber, *standing)
	terms := b.termsOf(&c.Subscriber)
	c.participant.Declaration, c.participant.Offer, c.participant.Half = terms.Declaration, terms.Offer, c.Half
}

func (c *Session) interrupt(w *Worker) {
	if c.OfflineSince == 0 {
		c.OfflineSince, c.Lost = w.now, c.Lost || w.broker.promoted()
		c.TouchRecord(w)
	}
	c.recallLoans(w)
	switch b := w.broker; {
	case c.participant == nil:
	case b.promoted() && c.participant.Phase == succession.Present:
		b.successions.registry.Disconnected(c.participant, true, w.now)
		c.TouchRecord(w)
	default:
		b.successions.registry.Interrupted(c.participant, b.settings.Succession.RestartGrace, w.now)
	}
}

func (c *Session) settleRestored(w *Worker) {
	switch {
	case c.Ended && (c.participant == nil || !c.participant.Outlives()):
		c.dissolve(w)
	case c.ExpirySeconds == 0:
		c.End(w)
	}
	if w.reviewReturn(c.ClientID); !c.dissolving {
		c.unattended(w)
	}
	c.due(w)
}

// Opened reports whether Open has been called.
func (w *Worker) Opened() bool { return w.broker.open }
