// Package websession runs the sessions of clients that come over HTTP. It owns their
// logins, the messages that they post and the sequences that those are in, the ports
// through which subscribers take messages, and the endpoints: webhooks and SOAP
// subscriptions. It speaks no HTTP itself.
package websession

import (
	"iter"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Web clients are sessions whose ids have these prefixes, which MQTT clients cannot take.
const (
	// StreamPrefix starts them all. An event stream's own id follows it directly.
	StreamPrefix = "$web/"
	// HookPrefix is for operators' webhooks, to which no ACL applies.
	HookPrefix = StreamPrefix + "hook/"
	// SOAPPrefix is for SOAP subscriptions.
	SOAPPrefix = StreamPrefix + "soap/"
	// publisherPrefix and a user's name make the publisher of all that the user
	// posts. It has tags, bans and traces, but no session.
	publisherPrefix = StreamPrefix + "user/"
	sequencePrefix  = StreamPrefix + "sequence/"
)

// Sessions are one broker's web sessions. It is that broker's [broker.Extension].
type Sessions struct {
	core *broker.Broker
	// peering is nil for a broker that runs alone.
	peering *peering.Peering
	calls   *rpc.Service

	describeCall rpc.Procedure[rpc.Survey[struct{}], []*EndpointInfo]
	changeCall   rpc.Procedure[endpointChange, struct{}]

	sequences sequences
	endpoints endpoints

	loginLogged, tagsLogged logPace
}

var _ broker.Extension = (*Sessions)(nil)

// New returns the web sessions of a broker that has yet to be started with them.
func New(calls *rpc.Service) *Sessions {
	s := &Sessions{core: calls.Broker, peering: calls.Peering, calls: calls}
	s.sequences.init()
	s.endpoints.init()
	s.describeCall = rpc.Define(calls, "endpoints", rpc.Surveying(calls, s.endpointOf))
	s.changeCall = rpc.Define(calls, "change-endpoint", s.changeEndpointHere)
	return s
}

// Broker returns the core.
func (s *Sessions) Broker() *broker.Broker { return s.core }

// Totals count what is on this node.
type Totals struct {
	Sequences, Endpoints int
	// FailingEndpoints are those whose calls are failing now, or that have failed.
	FailingEndpoints int
	// Held and HeldBytes measure the numbers that wait behind gaps.
	Held, HeldBytes int64
	// Repeats counts the numbers that have come again.
	Repeats uint64
}

// Totals needs the state lock.
func (s *Sessions) Totals() Totals {
	t := &s.sequences
	return Totals{
		Sequences: len(t.byID), Endpoints: len(s.endpoints.here), FailingEndpoints: s.endpoints.failing(),
		Held: t.held.Load(), HeldBytes: t.heldBytes.Load(), Repeats: t.repeats.Load(),
	}
}

// Reserves keeps MQTT clients from the ids of web clients.
func (*Sessions) Reserves(clientID string) bool { return strings.HasPrefix(clientID, StreamPrefix) }

// Trusts exempts operators' webhooks from the ACLs.
func (*Sessions) Trusts(clientID string) bool { return strings.HasPrefix(clientID, HookPrefix) }

// Added lists a session that is a sequence or has an endpoint.
func (s *Sessions) Added(w *broker.Worker, c *broker.Session) {
	if c.Ended { // the sequence has ended, and its records go with the rest
		c.Inbound = nil
	}
	if c.Inbound != nil {
		s.sequences.add(s.newInbound(c))
	}
	if c.Endpoint != nil {
		s.restoreEndpoint(w, c)
	}
}

// Removed undoes Added, if that is still to do.
func (s *Sessions) Removed(_ *broker.Worker, c *broker.Session) {
	if c.Inbound != nil {
		s.sequences.remove(c)
	}
	if c.Endpoint != nil {
		s.endpoints.remove(c)
	}
}

// Ending publishes what a sequence still holds, and makes the session an ordinary one.
func (s *Sessions) Ending(w *broker.Worker, c *broker.Session) {
	if c.Inbound != nil {
		s.newInbound(c).flush(w) // it may have given its place in the list to a newer one
	}
	s.Removed(w, c)
	c.Inbound, c.Endpoint = nil, nil
}

// Deadline is when a sequence or an endpoint expires.
func (s *Sessions) Deadline(w *broker.Worker, c *broker.Session) message.Time {
	switch {
	case c.Inbound != nil:
		if q := s.sequences.of(c); q == nil || !q.atBarrier {
			return c.Inbound.Deadline(w.Settings().Limits.SequenceExpiry)
		}
	case c.Endpoint != nil:
		return c.Endpoint.Expires
	}
	return 0
}

// Due ends a sequence or an endpoint that has expired.
func (s *Sessions) Due(w *broker.Worker, c *broker.Session) {
	if c.Endpoint != nil {
		endEndpoint(w, c)
		return
	}
	q := s.sequences.of(c)
	if s.peering == nil || q == nil || q.inOrder || len(c.Inbound.Held()) == 0 {
		c.End(w)
		return
	}
	q.atBarrier = true
	s.peering.DeepBarrier(w, func(w *broker.Worker) {
		if q.atBarrier, q.inOrder = false, true; !w.Closed() {
			c.Schedule(w)
		}
	})
}

// Recheck judges the login of an endpoint's maker again. It also has the endpoint attach
// anew if it holds a message that it may no longer read, since unlike a client's, its
// window is still in this process.
func (s *Sessions) Recheck(w *broker.Worker, c *broker.Session) {
	state := s.endpoints.here[c]
	if state == nil {
		return
	}
	if s.recheckEndpoint(w, c, state); c.Conn() != nil && !c.MayReadWindow() {
		c.Conn().Disconnect(w, broker.ByResumption, nil)
	}
}

// EndpointSessions needs the state lock.
func (s *Sessions) EndpointSessions() iter.Seq[*broker.Session] { return maps.Keys(s.endpoints.here) }

// Available has the local endpoints listed anew.
func (s *Sessions) Available(*broker.Worker) { s.endpoints.notify() }

// A logPace lets one line a second be logged.
type logPace struct{ last atomic.Int64 }

func (p *logPace) allows(now message.Time) bool {
	last := p.last.Load()
	return message.Time(last).Add(time.Second) <= now && p.last.CompareAndSwap(last, int64(now))
}
