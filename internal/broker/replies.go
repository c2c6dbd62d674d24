package broker

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// isReply reports whether a message is the broker's answer to a $heir/ filter.
func isReply(m *message.Message) bool { return strings.HasPrefix(m.Topic, succession.Prefix) }

// respond sends a client JSON on a topic equal to its filter. It goes at QoS 0
// and ahead of any backlog: it is about the present, and is given afresh on the
// next connection.
func (w *Worker) respond(s *subscription, body []byte) {
	c := s.client
	entry := session.Entry{Message: &message.Message{Topic: s.Filter, Payload: body}, Via: s.via}
	if c.canSend(w, 0) && c.Queue.TransientBytes() == 0 {
		w.send(c, entry)
	} else {
		w.enqueue(c, entry)
	}
}

// mustJSON encodes one of the broker's own types, which cannot fail.
func mustJSON[T any](value T) []byte { return wire.Encode(value) }

// answer gives a $heir/ filter its first reply of a connection: on resuming, or
// when it has just been subscribed to.
func (w *Worker) answer(s *subscription, subscribed bool) {
	c, e := s.client, &w.broker.estates
	if c.subscription(s.Filter) != s {
		return // replaced later in the same packet
	}
	switch s.request.Kind {
	case succession.KindCandidates:
		e.watchers.told[s] = 0
		w.tellCandidates(s)
	case succession.KindEvents:
		for _, cover := range e.covers[c] {
			w.tell(c, event{Event: "covered", Client: cover.Successor, Term: cover.Term, Messages: &cover.Messages})
		}
		delete(e.covers, c)
		if c.party != nil && subscribed {
			for _, ward := range c.party.Covered() {
				w.tellInherited(c, w.broker.clientOf(ward), ward.Term())
			}
		}
	}
}

// An event tells a client about a hand-over. Client is the other party.
type event struct {
	Event    string   `json:"event"`
	Client   string   `json:"client"`
	Term     uint64   `json:"term"`
	Filters  []string `json:"filters,omitzero"`
	Queued   *int     `json:"queued,omitempty"`
	Messages *uint64  `json:"messages,omitempty"`
}

func (w *Worker) tell(c *client, e event) {
	if s := c.subscription(succession.EventsFilter); s != nil && c.conn != nil {
		c.conn.hold(w) // a term that has been seen must never be used again
		w.respond(s, mustJSON(e))
	}
}

func (w *Worker) tellInherited(heir, ward *client, term uint64) {
	if heir.subscription(succession.EventsFilter) == nil {
		return
	}
	filters := []string{}
	for _, s := range ward.subscriptions.sorted() {
		if s.request == nil {
			filters = append(filters, s.Filter)
		}
	}
	w.tell(heir, event{Event: "inherited", Client: ward.ClientID, Term: term, Filters: filters, Queued: new(ward.owed())})
}

// expectCovers keeps who stood in for a party, until its client asks for events.
func (w *Worker) expectCovers(c *client, covers []succession.Cover) {
	if len(covers) > 0 {
		w.broker.estates.covers[c] = covers
	}
}

// candidatesAtOnce bounds the candidates that are listed while the state lock is held.
const candidatesAtOnce = 10_000

// watchers are the $heir/candidates filters of connected clients. Changes that
// come close together are told as one.
type watchers struct {
	// told holds a hash of the last list that each was sent.
	told     map[*subscription]uint64
	seed     maphash.Seed
	round    []*subscription // yet to be looked at
	outdated bool            // since the round began
	timer    timer
}

func (ws *watchers) init() {
	ws.told, ws.seed, ws.timer.owner = make(map[*subscription]uint64), maphash.MakeSeed(), ws
}

func (ws *watchers) outdate(w *Worker) {
	if len(ws.told) > 0 {
		ws.outdated = true
		w.broker.timers.advance(&ws.timer, w.now)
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
		w.broker.timers.set(&ws.timer, w.now.Add(timerSlack))
	}
}

// tellCandidates sends a list if it differs from the last, and returns its length.
func (w *Worker) tellCandidates(s *subscription) int {
	e := &w.broker.estates
	candidates := e.registry.Candidates(s.client.ClientID, s.client.User, s.request.Vendor)
	body := mustJSON(struct {
		Candidates []succession.Candidate `json:"candidates"`
	}{candidates})
	if hash := maphash.Bytes(e.watchers.seed, body); hash != e.watchers.told[s] {
		e.watchers.told[s] = hash
		w.respond(s, body)
	}
	return len(candidates)
}
