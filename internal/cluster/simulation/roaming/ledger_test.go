package roaming

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/directory"
	"github.com/heirmq/heirmq/internal/cluster/routes"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A ledger is the truth that no shard has. Its sessions are in the order of their birth.
type ledger struct {
	sessions []*account
	// living has the session of each client that has one.
	living map[string]*account
	// noticeFor is nil unless only some processes may get a notice.
	noticeFor func(*process) bool
	counts
}

// counts show that the runs have reached what they are to check.
type counts struct {
	connected, confirmed, published, delivered, madePlain, excusedRounds, refills, retired, strayed int
}

type account struct {
	client string
	id     session.ID
	// confirmed are the filters whose SUBACK is out. A change to a filter counts up its epoch.
	confirmed []string
	epochs    map[string]int
	// owed has the topics of the messages that it must get.
	owed map[int]string
	got  map[int]bool
}

func (g *ledger) init() { g.living = make(map[string]*account) }

func (g *ledger) of(id session.ID) *account { return g.sessions[id.Born-1] }

func (g *ledger) end(l *local) {
	if g.living[l.ClientID] == g.of(l.SessionID) {
		delete(g.living, l.ClientID)
	}
}

// unsubscribe lets a session off the messages that are still on their way for a filter.
func (a *account) unsubscribe(filter string) {
	a.confirmed = slices.DeleteFunc(a.confirmed, func(f string) bool { return f == filter })
	a.epochs[filter]++
	for number, name := range a.owed {
		if topic.Match(filter, name) {
			delete(a.owed, number)
		}
	}
}

func (w *world) checkNewSession(p *process, l *local) {
	w.note("%v begins %s %v; durable %v", p, l.ClientID, l.SessionID, l.durable)
	if old := w.ledger.living[l.ClientID]; old != nil {
		w.fail("claim", "%v has missed the session %v of %s", p, old.id, l.ClientID)
	}
	a := &account{client: l.ClientID, id: l.SessionID, epochs: make(map[string]int), owed: make(map[int]string), got: make(map[int]bool)}
	w.ledger.sessions, w.ledger.living[l.ClientID] = append(w.ledger.sessions, a), a
}

func (w *world) checkConnection(p *process, l *local) {
	w.ledger.connected++
	for _, s := range w.shards {
		if other := s.locals[l.ClientID]; other != nil && other != l && other.online {
			w.fail("claim", "%s is connected to %v and to shard %d", l.ClientID, p, s.Shard)
		}
	}
}

func (w *world) checkAcknowledgement(p *process, m publication, known []*state, matches []routes.Match[*peer]) {
	w.note("%v acknowledges %v", p, m)
	for _, s := range w.shards {
		if other := s.process; other.serves() && other.directory.Excused(p.member.Shard) && other.byShard[p.member.Shard].connected == p.member.Incarnation {
			w.fail("lease", "%v acknowledges a message while %v has it excused", p, other)
		}
	}
	for _, client := range w.clients.ids {
		a := w.ledger.living[client]
		if a == nil || !slices.ContainsFunc(a.confirmed, func(filter string) bool { return topic.Match(filter, m.topic) }) {
			continue
		}
		a.owed[m.number] = m.topic
		named := slices.ContainsFunc(known, func(s *state) bool { return s.SessionID.Base() == a.id })
		routed := slices.ContainsFunc(matches, func(match routes.Match[*peer]) bool {
			_, excluded := match.Peer.named[a.id]
			return !excluded && w.spanOf(a).Covers(match.Peer.Shard, match.Peer.heard)
		})
		if !named && !routed {
			w.fail("route", "%v acknowledges %v with no route for %s %v", p, m, client, a.id)
		}
	}
}

// spanOf finds the latest span of a session, which may be between shards.
func (w *world) spanOf(a *account) *session.Span {
	var latest *state
	for _, s := range w.shards {
		if l := s.locals[a.client]; l != nil {
			return l.Routed
		}
		for id, left := range s.stubs {
			if id.Base() == a.id && (latest == nil || id.Moves > latest.SessionID.Moves) {
				latest = &left.state
			}
		}
	}
	return latest.Routed
}

func (w *world) deliver(p *process, id session.ID, m publication) {
	w.note("%v delivers %v to %v", p, m, id)
	a := w.ledger.of(id)
	if a.got[m.number] {
		w.fail("once", "%s %v gets %v twice", a.client, id, m)
	}
	a.got[m.number] = true
	w.ledger.delivered++
}

func (w *world) checkDeliveries() {
	for _, client := range sortedKeys(w.ledger.living) {
		a := w.ledger.living[client]
		for _, number := range sortedKeys(a.owed) {
			if !a.got[number] {
				w.fail("once", "%s %v has not got message %d", client, a.id, number)
			}
		}
	}
}

func (w *world) checkNotice(from *process, to directory.Member, token string) {
	p := w.shards[to.Shard-1].process
	if p == nil || p.member != to || p.dead {
		return
	}
	w.note("%v leaves a notice for %v", from, p)
	if p.leaseToken == token && p.knowsRoutes() || w.ledger.noticeFor != nil && !w.ledger.noticeFor(p) {
		w.fail("lease", "%v leaves a notice for %v, which has kept renewing", from, p)
	}
}
