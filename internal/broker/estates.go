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

// maxOverlapping bounds the old sessions of one client that still collect. Each
// costs every matching message a step, so a device in a reboot loop could
// otherwise slow everybody.
const maxOverlapping = 16

// estates ties the succession registry, which decides, to the sessions. It
// changes only under the exclusive state lock.
type estates struct {
	registry *succession.Registry
	// parties is ordered by client id, and then by age.
	parties btree.Map[string, *client]
	// assigned holds what operators have set, by client id.
	assigned map[string]Assignment
	// covers waits to be told to clients that have returned.
	covers   map[*client][]succession.Cover
	watchers watchers
	// overlapping counts the replaced sessions whose filters still collect.
	overlapping int
	covered     int
}

func (e *estates) init() {
	e.assigned = make(map[string]Assignment)
	e.covers = make(map[*client][]succession.Cover)
	e.watchers.init()
}

// request returns the session's $heir/ filter of a kind, or nil.
func (c *client) request(kind succession.Kind) *subscription {
	for _, s := range c.subscriptions.requests() {
		if s.request.Kind == kind {
			return s
		}
	}
	return nil
}

// enterRegistry makes a session with terms a party, and so durable.
func (w *Worker) enterRegistry(c *client) {
	if terms := w.broker.termsOf(c); c.party != nil || terms.Declaration == nil && terms.Offer == nil {
		return
	}
	standing := succession.Standing{Phase: succession.Away}
	if c.conn != nil {
		standing.Phase = succession.Present
	}
	w.broker.estates.add(c, standing)
	w.touchRecord(c)
}

func (e *estates) add(c *client, standing succession.Standing) {
	c.party = e.registry.Add(uint64(c.Key), c.born(), c.ClientID, c.User, standing)
	e.parties.Set(c.partyKey(), c)
}

func (c *client) partyKey() string {
	return fmt.Sprintf("%s\x00%016x%016x", c.ClientID, c.born(), c.Key)
}

// updateTerms puts a session's present terms in force.
func (w *Worker) updateTerms(c *client) {
	party, registry := c.party, w.broker.estates.registry
	if party == nil {
		w.relist(c)
		return
	}
	terms := w.broker.termsOf(c)
	declaration, offer := terms.Declaration, terms.Offer
	if before := party.Declaration; declaration != before {
		registry.Declare(party, declaration)
		if before == nil && c.conn == nil { // an operator provides for one that has already left
			registry.Disconnected(party, c.Lost, c.OfflineSince)
		}
	}
	if offer != party.Offer {
		registry.SetOffer(party, offer)
	}
	if offer != nil && offer.Standby {
		c.Replays, c.replay = nil, nil
	}
	w.touchRecord(c)
	w.applyActions()
	if declaration == nil && offer == nil {
		w.leaveRegistry(c)
	}
	w.relist(c)
	w.schedule(c)
	if c.conn != nil {
		c.conn.watch(w)
	}
}

func (w *Worker) leaveRegistry(c *client) {
	party, e := c.party, &w.broker.estates
	if party == nil {
		return
	}
	if party.Overlaps() {
		e.overlapping--
	}
	e.registry.Remove(party)
	e.parties.Delete(c.partyKey())
	c.party = nil
	w.touchRecord(c)
	w.applyActions()
}

// depart tells the registry that a client has left, and takes back what it had
// inherited and not acknowledged.
func (w *Worker) depart(c *client, how departure) {
	b := w.broker
	c.Lost = how == byFailure
	w.recallLoans(c)
	if c.party != nil {
		if how == byBroker {
			b.estates.registry.Interrupted(c.party, b.settings.Succession.RestartGrace, w.now)
		} else {
			b.estates.registry.Disconnected(c.party, c.Lost, w.now)
		}
		w.applyActions()
	}
	c.inheritance = nil
	w.returnLoans()
}

// replace leaves an ended session to its successor, now that its client has
// started another. It returns who has stood in so far.
func (w *Worker) replace(old *client) []succession.Cover {
	e := &w.broker.estates
	covers := e.registry.TakeCovers(old.party)
	e.registry.Replaced(old.party, w.now)
	e.overlapping++
	w.touchRecord(old)
	w.applyActions()
	w.unattended(old)
	w.schedule(old)

	if old.resident != nil {
		w.limitOverlap(old.ClientID)
		return covers
	}
	var oldest *client
	newer := 0
	e.parties.Descend(old.partyKey(), func(_ string, c *client) bool {
		if newer++; newer > maxOverlapping && c.ClientID == old.ClientID {
			oldest = c
		}
		return newer <= maxOverlapping
	})
	if oldest != nil {
		e.registry.EndOverlap(oldest.party)
		w.applyActions()
		w.schedule(oldest)
	}
	return covers
}

// spent reports whether a replaced session has nothing left to hand over.
func (c *client) spent() bool {
	return c.party != nil && !c.party.Collects() && c.Queue.Empty() && c.Window.Bytes() == 0 && c.lent.Load() == 0
}

// applyActions carries out what the registry has decided.
func (w *Worker) applyActions() {
	b := w.broker
	var recalled, dissolved []*client
	for _, action := range b.estates.registry.Actions() {
		if action.Kind == succession.OffersChanged {
			b.estates.watchers.outdate(w)
			continue
		}
		c := b.clientOf(action.Participant)
		switch action.Kind {
		case succession.Lend:
			w.lend(c, b.clientOf(action.Heir), action.Term)
		case succession.Recall:
			w.recall(c, action.Term)
			recalled = append(recalled, c)
		case succession.CloseFilters:
			b.estates.overlapping--
			w.relist(c)
			w.announceSoon(c)
		case succession.Move:
			w.followHeir(c)
		case succession.Dissolve:
			dissolved = append(dissolved, c)
		}
	}
	for _, c := range recalled {
		w.unattended(c)
		w.schedule(c)
	}
	for _, c := range dissolved { // last, since it leads to further actions
		w.dissolve(c)
	}
}

func (b *Broker) clientOf(party *succession.Participant) *client {
	return b.sessions[session.Key(party.Key)]
}

func (w *Worker) lend(ward, heir *client, term uint64) {
	b := w.broker
	if heir.inheritance == nil {
		heir.inheritance = new(inheritance)
	}
	ward.heir, ward.marks = heir, newMarks(ward.ClientID, term)
	b.estates.covered++
	b.stats.handOvers.Add(1)
	w.announceSoon(heir)
	w.touchRecord(ward)
	w.relist(ward)
	if w.retry(ward); ward.resident != nil {
		w.reviewElders(ward.ClientID)
	}
	if heir.conn != nil {
		heir.conn.hold(w) // or a crash could issue again a term that has been shown
		heir.conn.watch(w)
	}
	w.tellInherited(heir, ward, term)
	w.note(slog.LevelInfo, "handing over", slog.String("client", ward.ClientID), slog.String("successor", heir.ClientID),
		slog.Uint64("term", term), slog.Int("queued", ward.owed()))
}

func (w *Worker) recall(ward *client, term uint64) {
	heir := ward.heir
	if ward.ready {
		h := heir.inheritance
		h.ready, ward.ready = slices.DeleteFunc(h.ready, func(c *client) bool { return c == ward }), false
	}
	if heir.party != nil {
		if same := heir.party.CoveredOf(ward.ClientID); len(same) > 0 {
			w.wake(w.broker.clientOf(same[0])) // it may have waited behind this one
		}
	}
	ward.heir, ward.marks = nil, nil
	w.broker.estates.covered--
	w.announceSoon(heir)
	w.touchRecord(ward)
	w.relist(ward)
	w.retry(ward)
	w.tell(heir, event{Event: "released", Client: ward.ClientID, Term: term})
	w.note(slog.LevelInfo, "hand-over ended", slog.String("client", ward.ClientID), slog.String("successor", heir.ClientID),
		slog.Uint64("term", term))
}

// filtersChanged offers a successor what it has had to leave aside.
func (w *Worker) filtersChanged(heir *client) {
	if heir.inheritance == nil || heir.party == nil {
		return
	}
	heir.inheritance.filters = nil
	for _, ward := range heir.party.Covered() {
		w.retry(w.broker.clientOf(ward))
	}
}

// stallDeadline is when a connected client counts as failed if it acknowledges
// nothing; zero if it has no such limit.
func (c *client) stallDeadline(w *Worker) (message.Time, time.Duration) {
	var limit time.Duration
	if c.party != nil && c.party.Declaration != nil {
		limit = c.party.Declaration.Stall
	}
	if limit == 0 && c.standsIn() {
		limit = w.broker.settings.Succession.SuccessorStall
	}
	if limit == 0 {
		return 0, 0
	}
	listening := c.conn.heardAt.Load() != 0
	if listening && (c.Window.Len() > 0 || c.conn.starved()) {
		return c.owedFrom.Add(limit), limit
	}
	return w.now.Add(limit), limit
}

func (c *client) standsIn() bool {
	if c.inheritance == nil {
		return false
	}
	return c.party != nil && len(c.party.Covered()) > 0 ||
		slices.ContainsFunc(c.Window.Flights(), func(f session.Flight) bool { return f.Loan != nil })
}
