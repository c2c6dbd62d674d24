package broker

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// spentCheck is how often a replaced session is looked at, to see whether its
// successor has drained it.
const spentCheck = time.Second

// successions ties the succession registry, which decides, to the sessions. It
// changes only under the exclusive state lock.
type successions struct {
	registry *succession.Registry
	// participants is ordered by client id, and then by age.
	participants btree.Map[string, *Subscriber]
	// assigned holds what operators have set, by client id.
	assigned map[string]Assignment
	// covers waits to be told to clients that have returned.
	covers   map[*Session][]succession.Cover
	watchers watchers
	covered  int
}

func (e *successions) init() {
	e.assigned = make(map[string]Assignment)
	e.covers = make(map[*Session][]succession.Cover)
	e.watchers.init()
}

// request returns the session's $heir/ filter of a kind, or nil.
func (s *Subscriber) request(kind succession.Kind) *Subscription {
	for _, held := range s.subscriptions.Requests() {
		if held.Request.Kind == kind {
			return held
		}
	}
	return nil
}

// enterRegistry makes a session with terms a participant, and so durable.
func (c *Session) enterRegistry(w *Worker) {
	if terms := w.broker.termsOf(&c.Subscriber); c.participant != nil || terms.Declaration == nil && terms.Offer == nil {
		return
	}
	standing := succession.Standing{Phase: succession.Away}
	if c.conn != nil {
		standing.Phase = succession.Present
	}
	w.broker.successions.add(&c.Subscriber, standing)
	c.TouchRecord(w)
}

func (e *successions) add(c *Subscriber, standing succession.Standing) {
	c.participant = e.registry.Add(uint64(c.key()), c.born(), c.ClientID, c.User, standing)
	e.participants.Set(c.participantKey(), c)
}

func (s *Subscriber) participantKey() string {
	return fmt.Sprintf("%s\x00%016x%016x", s.ClientID, s.born(), s.key())
}

// updateTerms puts a session's present terms in force.
func (c *Session) updateTerms(w *Worker) {
	participant, registry := c.participant, w.broker.successions.registry
	if participant == nil {
		c.relist(w)
		return
	}
	terms := w.broker.termsOf(&c.Subscriber)
	declaration, offer := terms.Declaration, terms.Offer
	if before := participant.Declaration; declaration != before {
		registry.Declare(participant, declaration)
		if before == nil && c.conn == nil { // an operator provides for one that has already left
			registry.Disconnected(participant, c.Lost, c.OfflineSince)
		}
	}
	if offer != participant.Offer {
		registry.SetOffer(participant, offer)
	}
	if offer != nil && offer.Standby {
		c.Replays, c.replay = nil, nil
	}
	c.TouchRecord(w)
	w.applyActions()
	if declaration == nil && offer == nil && !c.Half.Split() {
		c.leaveRegistry(w)
	}
	c.relist(w)
	c.Schedule(w)
	if c.conn != nil {
		c.conn.watch(w)
	}
}

func (s *Subscriber) leaveRegistry(w *Worker) {
	participant, e := s.participant, &w.broker.successions
	if participant == nil {
		return
	}
	e.registry.Remove(participant)
	e.participants.Delete(s.participantKey())
	if s.participant = nil; s.local != nil {
		s.local.TouchRecord(w)
	}
	w.applyActions()
}

// depart tells the registry that a client has left, and takes back what it had
// inherited and not acknowledged.
func (c *Session) depart(w *Worker, how Departure) {
	b := w.broker
	c.Lost = how == ByFailure
	c.recallLoans(w)
	if c.participant != nil {
		if how == ByBroker {
			b.successions.registry.Interrupted(c.participant, b.settings.Succession.RestartGrace, w.now)
		} else {
			b.successions.registry.Disconnected(c.participant, c.Lost, w.now)
		}
		w.applyActions()
	}
	if c.inheritance = nil; how == ByGoodbye {
		w.sayGoodbye(c.ClientID)
	}
	w.returnLoans()
}

// applyActions carries out what the registry has decided.
func (w *Worker) applyActions() {
	b := w.broker
	var recalled, dissolved []*Session
	for _, action := range b.successions.registry.Actions() {
		if action.Kind == succession.OffersChanged {
			b.successions.watchers.outdate(w)
			continue
		}
		s := b.subscriberOf(action.Participant)
		c := s.local // which it is, for all but CloseFilters
		switch action.Kind {
		case succession.Lend:
			w.lend(c, b.clientOf(action.Heir), action.Term)
		case succession.Recall:
			c.recall(w, action.Term)
			recalled = append(recalled, c)
		case succession.CloseFilters:
			if s.relist(w); c != nil {
				c.TouchRecord(w)
				c.Schedule(w)
			}
		case succession.Move:
			c.followSuccessor(w)
		case succession.Dissolve:
			if p := action.Participant; p.NeedsHeir() && p.Collects() {
				w.Log(slog.LevelWarn, "a failed client is no longer covered, since the expiry of its declaration has passed", slog.String("client", p.ID))
			}
			dissolved = append(dissolved, c)
		}
	}
	for _, c := range recalled {
		c.unattended(w)
		c.Schedule(w)
	}
	for _, c := range dissolved { // last, since it leads to further actions
		c.dissolve(w)
	}
}

// clientOf is for a participant on this node.
func (b *Broker) clientOf(p *succession.Participant) *Session { return b.sessions[session.Key(p.Key)] }

func (b *Broker) subscriberOf(p *succession.Participant) *Subscriber {
	if c := b.clientOf(p); c != nil {
		return &c.Subscriber
	}
	return &b.remotes[session.Key(p.Key)].Subscriber
}

// NextSuccessor returns who would be chosen to stand in for a participant now, on any node; or nil.
func (c *Session) NextSuccessor(w *Worker) *Subscriber {
	if chosen := w.broker.successions.registry.Choose(c.participant); chosen != nil {
		return w.broker.subscriberOf(chosen)
	}
	return nil
}

// HandOver gives a participant's messages to its successor until EndHandOver, whether or
// not it is connected. It needs the exclusive state lock, as do the functions below.
func (c *Session) HandOver(w *Worker) error {
	if err := w.broker.successions.registry.HandOver(c.participant); err != nil {
		return err
	}
	c.TouchRecord(w)
	w.applyActions()
	return nil
}

// EndHandOver ends the standing in for the session, and reports whether there was any.
func (c *Session) EndHandOver(w *Worker) bool {
	if c.participant == nil || !c.participant.Outlives() {
		return false
	}
	w.broker.successions.registry.Release(c.participant)
	c.TouchRecord(w)
	w.applyActions()
	return true
}

// ResumeHandOvers starts those that a drain or a takeover has held back.
func (w *Worker) ResumeHandOvers() {
	w.broker.successions.registry.Resume()
	w.applyActions()
}

// LastTerm is the number of the latest hand-over.
func (b *Broker) LastTerm() uint64 { return b.successions.registry.LastTerm() }

// SkipTerm numbers all further hand-overs above one of another node's.
func (b *Broker) SkipTerm(term uint64) { b.successions.registry.SkipTo(term) }

func (w *Worker) lend(covered, heir *Session, term uint64) {
	b := w.broker
	if heir.inheritance == nil {
		heir.inheritance = new(inheritance)
	}
	covered.heir, covered.marks = heir, session.NewMarks(covered.ClientID, term)
	b.successions.covered++
	b.stats.HandOvers.Add(1)
	heir.announce(w)
	covered.TouchRecord(w)
	covered.relist(w)
	if covered.retry(w); covered.placement != nil {
		w.orderGenerations(covered.ClientID)
	}
	if heir.conn != nil {
		heir.conn.hold(w) // or a crash could issue again a term that has been shown
		heir.conn.watch(w)
	}
	w.tellInherited(heir, covered, term)
	w.Log(slog.LevelInfo, "handing over", slog.String("client", covered.ClientID), slog.String("successor", heir.ClientID),
		slog.Uint64("term", term), slog.Int("queued", covered.Owed()))
}

func (c *Session) recall(w *Worker, term uint64) {
	heir := c.heir
	if c.ready {
		h := heir.inheritance
		h.ready, c.ready = slices.DeleteFunc(h.ready, func(other *Session) bool { return other == c }), false
	}
	if heir.participant != nil {
		if same := heir.participant.CoveredOf(c.ClientID); len(same) > 0 {
			w.broker.clientOf(same[0]).Wake(w) // it may have waited behind this one
		}
	}
	c.heir, c.marks = nil, nil
	w.broker.successions.covered--
	heir.announce(w)
	c.TouchRecord(w)
	c.relist(w)
	c.retry(w)
	heir.tell(w, succession.Event{Event: "released", Client: c.ClientID, Term: term})
	w.Log(slog.LevelInfo, "hand-over ended", slog.String("client", c.ClientID), slog.String("successor", heir.ClientID),
		slog.Uint64("term", term))
}

// filtersChanged offers a successor what it has had to leave aside.
func (c *Session) filtersChanged(w *Worker) {
	if c.inheritance == nil || c.participant == nil {
		return
	}
	c.inheritance.filters = nil
	for _, covered := range c.participant.Covered() {
		w.broker.clientOf(covered).retry(w)
	}
}

// stallDeadline is when a connected client counts as failed if it acknowledges
// nothing; zero if it has no such limit.
func (c *Session) stallDeadline(w *Worker) (message.Time, time.Duration) {
	var limit time.Duration
	if c.participant != nil && c.participant.Declaration != nil {
		limit = c.participant.Declaration.Stall
	}
	if limit == 0 && c.standsIn() {
		limit = w.broker.settings.Succession.SuccessorStall
	}
	if limit == 0 {
		return 0, 0
	}
	listening := c.conn.heardAt.Load() != 0
	if listening && (c.Window.Len() > 0 || c.conn.out.Starved()) {
		return c.conn.owedFrom.Add(limit), limit
	}
	return w.now.Add(limit), limit
}

func (c *Session) standsIn() bool {
	if c.inheritance == nil {
		return false
	}
	return c.participant != nil && len(c.participant.Covered()) > 0 ||
		slices.ContainsFunc(c.Window.Flights(), func(f session.Flight) bool { return f.Loan != nil })
}
