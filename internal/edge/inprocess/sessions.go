// Package inprocess runs the sessions whose consumer is inside this process: event streams,
// and the endpoints of connectors, which are sessions whose record says where their messages
// go. It owns the ports through which they take messages. It speaks no protocol to the outside.
package inprocess

import (
	"iter"
	"maps"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Sessions are those of one broker. They are a [broker.Extension].
type Sessions struct {
	core *broker.Broker
	// peering is nil for a broker that runs alone.
	peering *peering.Peering
	calls   *rpc.Service

	describeCall rpc.Procedure[rpc.Survey[struct{}], []*EndpointInfo]
	changeCall   rpc.Procedure[endpointChange, struct{}]

	endpoints endpoints
}

var _ broker.Extension = (*Sessions)(nil)

// New returns the sessions of a broker that has yet to be started with them.
func New(calls *rpc.Service) *Sessions {
	s := &Sessions{core: calls.Broker, peering: calls.Peering, calls: calls}
	s.endpoints.init()
	s.describeCall = rpc.Define(calls, "endpoints", rpc.Surveying(calls, s.endpointOf))
	s.changeCall = rpc.Define(calls, "change-endpoint", s.changeEndpointHere)
	return s
}

// Broker returns the core.
func (s *Sessions) Broker() *broker.Broker { return s.core }

// CountEndpoints counts those on this node, and those of them that are failing now or have
// failed. It needs the state lock.
func (s *Sessions) CountEndpoints() (all, failing int) {
	return len(s.endpoints.here), s.endpoints.failing()
}

// Added lists a session that has an endpoint.
func (s *Sessions) Added(w *broker.Worker, c *broker.Session) {
	if c.Endpoint != nil {
		s.restoreEndpoint(w, c)
	}
}

// Removed undoes Added, if that is still to do.
func (s *Sessions) Removed(_ *broker.Worker, c *broker.Session) {
	if c.Endpoint != nil {
		s.endpoints.remove(c)
	}
}

// Ending makes the session an ordinary one.
func (s *Sessions) Ending(w *broker.Worker, c *broker.Session) {
	s.Removed(w, c)
	c.Endpoint = nil
}

// Deadline is when an endpoint expires.
func (*Sessions) Deadline(_ *broker.Worker, c *broker.Session) message.Time {
	if c.Endpoint == nil {
		return 0
	}
	return c.Endpoint.Expires
}

// Due ends an endpoint that has expired.
func (*Sessions) Due(w *broker.Worker, c *broker.Session) { endEndpoint(w, c) }

// EndpointSessions needs the state lock.
func (s *Sessions) EndpointSessions() iter.Seq[*broker.Session] { return maps.Keys(s.endpoints.here) }

// Available has the local endpoints listed anew.
func (s *Sessions) Available(*broker.Worker) { s.endpoints.notify() }
