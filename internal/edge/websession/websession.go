// Package websession runs the publishers that come over HTTP. It owns the logins of all web
// clients, the messages that they post and the sequences that those are in. It speaks no
// HTTP itself.
package websession

import (
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/edge/inprocess"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Sessions are one broker's web sessions. With the subscribers' that they include, they are
// its [broker.Extension].
type Sessions struct {
	*inprocess.Sessions
	core *broker.Broker
	// peering is nil for a broker that runs alone.
	peering *peering.Peering

	sequences sequences

	loginLogged, tagsLogged logPace
}

var _ broker.Extension = (*Sessions)(nil)

// New returns the web sessions of a broker that has yet to be started with them.
func New(calls *rpc.Service) *Sessions {
	s := &Sessions{Sessions: inprocess.New(calls), core: calls.Broker, peering: calls.Peering}
	s.sequences.init()
	return s
}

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
	endpoints, failing := s.CountEndpoints()
	return Totals{
		Sequences: len(t.byID), Endpoints: endpoints, FailingEndpoints: failing,
		Held: t.held.Load(), HeldBytes: t.heldBytes.Load(), Repeats: t.repeats.Load(),
	}
}

// Added lists a session that is a sequence or has an endpoint.
func (s *Sessions) Added(w *broker.Worker, c *broker.Session) {
	if c.Ended { // the sequence has ended, and its records go with the rest
		c.Inbound = nil
	}
	if c.Inbound != nil {
		s.sequences.add(s.newInbound(c))
	}
	s.Sessions.Added(w, c)
}

// Removed undoes Added, if that is still to do.
func (s *Sessions) Removed(w *broker.Worker, c *broker.Session) {
	if c.Inbound != nil {
		s.sequences.remove(c)
	}
	s.Sessions.Removed(w, c)
}

// Ending publishes what a sequence still holds, and makes the session an ordinary one.
func (s *Sessions) Ending(w *broker.Worker, c *broker.Session) {
	if c.Inbound != nil {
		s.newInbound(c).flush(w) // it may have given its place in the list to a newer one
		s.sequences.remove(c)
		c.Inbound = nil
	}
	s.Sessions.Ending(w, c)
}

// Deadline is when a sequence or an endpoint expires.
func (s *Sessions) Deadline(w *broker.Worker, c *broker.Session) message.Time {
	if c.Inbound == nil {
		return s.Sessions.Deadline(w, c)
	}
	if q := s.sequences.of(c); q == nil || !q.atBarrier {
		return c.Inbound.Deadline(w.Settings().Limits.SequenceExpiry)
	}
	return 0
}

// Due ends a sequence or an endpoint that has expired.
func (s *Sessions) Due(w *broker.Worker, c *broker.Session) {
	if c.Endpoint != nil {
		s.Sessions.Due(w, c)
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

// A logPace lets one line a second be logged.
type logPace struct{ last atomic.Int64 }

func (p *logPace) allows(now message.Time) bool {
	last := p.last.Load()
	return message.Time(last).Add(time.Second) <= now && p.last.CompareAndSwap(last, int64(now))
}
