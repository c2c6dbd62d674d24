package broker

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// isReply reports whether a message is the broker's answer to a $heir/ filter.
func isReply(m *message.Message) bool { return strings.HasPrefix(m.Topic, succession.Prefix) }

// respond sends a client JSON on a topic equal to its filter. It goes at QoS 0
// and ahead of any backlog: it is about the present, and is given afresh on the
// next connection.
func (w *Worker) respond(s *Subscription, body []byte) {
	c := s.Client.local
	entry := session.Entry{Message: &message.Message{Topic: s.Filter, Payload: body}, Via: s.Via}
	if c.canSend(w, 0) && c.Queue.TransientBytes() == 0 {
		c.send(w, &entry)
	} else {
		c.enqueue(w, &entry)
	}
}

// answer gives a $heir/ filter its first reply of a connection: on resuming, or
// when it has just been subscribed to.
func (w *Worker) answer(s *Subscription, subscribed bool) {
	c, e := s.Client.local, &w.broker.successions
	if c.Listed(s.Filter) != s {
		return // replaced later in the same packet
	}
	switch s.Request.Kind {
	case succession.KindCandidates:
		e.watchers.told[s] = 0
		w.tellCandidates(s)
	case succession.KindEvents:
		for _, cover := range e.covers[c] {
			c.tell(w, succession.Event{Event: "covered", Client: cover.Successor, Term: cover.Term, Messages: &cover.Messages})
		}
		delete(e.covers, c)
		c.tellParked(w)
		if c.participant != nil && subscribed {
			for _, covered := range c.participant.Covered() {
				w.tellInherited(c, w.broker.clientOf(covered), covered.Term())
			}
		}
	}
}

// tell sends an event, and reports whether the client is there and has asked for them.
func (c *Session) tell(w *Worker, e succession.Event) bool {
	s := c.Listed(succession.EventsFilter)
	if s == nil || c.conn == nil {
		return false
	}
	c.conn.hold(w) // a term that has been seen must never be used again
	w.respond(s, mustJSON(e))
	return true
}

func (w *Worker) tellInherited(heir, covered *Session, term uint64) {
	if heir.Listed(succession.EventsFilter) == nil {
		return
	}
	filters := []string{}
	for _, s := range covered.subscriptions.Sorted() {
		if s.Request == nil {
			filters = append(filters, s.Filter)
		}
	}
	heir.tell(w, succession.Event{Event: "inherited", Client: covered.ClientID, Term: term, Filters: filters, Queued: new(covered.Owed())})
	covered.tellParked(w)
}

// expectCovers keeps who stood in for a participant, until its client asks for events.
func (c *Session) expectCovers(w *Worker, covers []succession.Cover) {
	if len(covers) > 0 {
		w.broker.successions.covers[c] = covers
	}
}

// candidatesAtOnce bounds the candidates that are listed while the state lock is held.
const candidatesAtOnce = 10_000

// watchers are the $heir/candidates filters of connected clients. Changes that
// come close together are told as one.
type watchers struct {
	// told holds a hash of the last list that each was sent.
	told     map[*Subscription]uint64
	seed     maphash.Seed
	round    []*Subscription // yet to be looked at
	outdated bool            // since the round began
	timer    Timer
}

func (ws *watchers) init() {
	ws.told, ws.seed, ws.timer.Owner = make(map[*Subscription]uint64), maphash.MakeSeed(), ws
}

func (ws *watchers) outdate(w *Worker) {
	if len(ws.told) > 0 {
		ws.outdated = true
		w.broker.timers.Advance(&ws.timer, w.now)
	}
}

func (ws *watchers) due(w *Worker) {
	if len(ws.round) == 0 {
		ws.round, ws.outdated = slices.Collect(maps.Keys(ws.told)), false
	}
	for listed := 0; len(ws.round) > 0 && listed < candidatesAtOnce; ws.round = ws.round[1:] {
		if _, watching := ws.told[ws.round[0]]; watching {
			listed += 1 + w.tellCandidates(ws.round[0])
		}
	}
	if len(ws.round) > 0 || ws.outdated {
		w.broker.timers.Set(&ws.timer, w.now.Add(timerSlack))
	}
}

// tellCandidates sends a list if it differs from the last, and returns its length.
func (w *Worker) tellCandidates(s *Subscription) int {
	e := &w.broker.successions
	candidates := e.registry.Candidates(s.Client.ClientID, s.Client.User, s.Request.Vendor)
	body := mustJSON(struct {
		Candidates []succession.Candidate `json:"candidates"`
	}{candidates})
	if hash := maphash.Bytes(e.watchers.seed, body); hash != e.watchers.told[s] {
		e.watchers.told[s] = hash
		w.respond(s, body)
	}
	return len(candidates)
}
