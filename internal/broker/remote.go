package broker

import (
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A RemoteSession stands for a named session on another node. It has that session's
// subscriptions and terms, and no messages. It changes only under the exclusive state lock.
type RemoteSession struct {
	Subscriber
	Home Home
	// Identity and Presence are as its node last told them.
	Identity session.Identity
	Presence session.Presence

	key      session.Key
	durable  bool
	removed  bool
	admitted *admission.Ticket
	// owed is the last report of its backlog, and what has been sent to it since.
	owed atomic.Int64
}

// AddRemote adds one that is routed nothing until its first Update.
func (w *Worker) AddRemote(id session.ID, clientID string, home Home) *RemoteSession {
	b := w.broker
	r := &RemoteSession{Home: home, key: b.nextKey()}
	r.Record, r.remote, r.tags = &session.Record{ClientID: clientID, SessionID: id}, r, b.tags.Row(clientID)
	b.remotes[r.key] = r
	return r
}

// Expect counts a message on its way, until the session's node reports again.
func (r *RemoteSession) Expect(entry *session.Entry, m *message.Message) {
	if entry.Shared() || !r.Presence.Online {
		r.owed.Add(1)
		r.queuedBytes.Add(m.Size())
	}
}

// Update puts in force what its node has said, with the subscriptions to add and to drop.
func (r *RemoteSession) Update(w *Worker, identity session.Identity, presence session.Presence, put []session.Subscription, drop []string) {
	b, s := w.broker, &r.Subscriber
	before, renamed := r.Presence, r.Identity != identity
	arrives := presence.Online && (!before.Online || before.Address != presence.Address || renamed && r.User != identity.User)
	if before.Online && (arrives || !presence.Online) {
		b.admission.Release(r.admitted)
	}
	r.Identity, r.Presence = identity, presence
	r.owed.Store(int64(presence.Owed))
	r.queuedBytes.Store(presence.OwedBytes)
	r.User, r.Ended, r.durable, r.embedded = identity.User, identity.Ended, identity.Durable, presence.Embedded
	r.Listener, r.Claimed = identity.Listener, identity.Claimed
	r.Replaces, r.Half, r.Routed = identity.Replaces, identity.Half, nil
	if identity.Routed.Shard != 0 {
		r.Routed = &r.Identity.Routed
	}
	if r.ExpirySeconds = 0; identity.Persistent {
		r.ExpirySeconds = session.NeverExpires
	}
	if renamed || arrives {
		r.rights = b.rightsOf(s)
	}
	if arrives && !r.embedded {
		r.admitted = b.admission.Witness(r.who(), time.Now())
	}

	requests := r.changeFilters(w, put, drop)
	if renamed {
		s.takeName(w, identity.ReplacedAt != 0 || identity.Merging)
	}
	r.updateParticipant(w)
	if renamed || requests || before.Online != presence.Online || before.Successor != presence.Successor {
		r.relist(w)
	}
	w.reviewReturn(r.ClientID)
}

// changeFilters reports whether any of them is a $heir/ filter.
func (r *RemoteSession) changeFilters(w *Worker, put []session.Subscription, drop []string) (requests bool) {
	st := r.Stance(w)
	for _, filter := range drop {
		if s := r.Listed(filter); s != nil {
			w.unsubscribe(s, false)
			requests = requests || s.Request != nil
		}
	}
	for _, told := range put {
		s := r.understand(w, told)
		if s == nil {
			continue
		}
		old := r.Listed(s.Filter)
		if s.Client.list(w, s, st); old != nil {
			w.unsubscribe(old, false)
		}
		r.subscriptions.Add(s)
		requests = requests || s.Request != nil
	}
	return requests
}

// understand returns nil for a filter that only a newer node knows.
func (s *Subscriber) understand(w *Worker, told session.Subscription) *Subscription {
	understood, err := routing.Parse(s, told, math.MaxInt)
	if err != nil {
		w.Log(slog.LevelError, "another node has a subscription that this one cannot read",
			slog.String("client", s.ClientID), slog.String("filter", told.Filter), slog.String("cause", err.Error()))
		return nil
	}
	return understood
}

// updateParticipant brings its place in succession in line with its terms and its presence.
func (r *RemoteSession) updateParticipant(w *Worker) {
	e, terms := &w.broker.successions, w.broker.termsOf(&r.Subscriber)
	if terms.Declaration == nil && terms.Offer == nil && r.Identity.ReplacedAt == 0 {
		r.leaveRegistry(w)
		return
	}
	if r.participant == nil {
		e.add(&r.Subscriber, succession.Standing{Phase: succession.Away})
	}
	e.registry.SetRemote(r.participant, succession.RemoteState{
		User: r.User, Declaration: terms.Declaration, Offer: terms.Offer, Offers: r.Presence.Offers,
		Load: r.Presence.Covering, Heir: r.Presence.Successor, ReplacedAt: r.Identity.ReplacedAt, Closed: r.Identity.Closed,
	})
	w.applyActions()
	r.reviewGenerations(w)
}

func (r *RemoteSession) reviewGenerations(w *Worker) {
	if r.Identity.ReplacedAt != 0 {
		w.orderGenerations(r.ClientID)
		w.limitOverlap(r.ClientID)
	}
}

// Remove forgets the session.
func (r *RemoteSession) Remove(w *Worker) {
	b := w.broker
	b.admission.Release(r.admitted)
	r.dissolving, r.removed, r.Presence = true, true, session.Presence{}
	r.relist(w)
	b.unname(&r.Subscriber)
	r.leaveRegistry(w)
	r.reviewGenerations(w)
	delete(b.remotes, r.key)
	w.reviewReturn(r.ClientID)
}
