package inprocess

import (
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
)

// This file has what operators are told of an endpoint's health. It is kept in memory, on the
// node that runs the endpoint.

// Trouble is an endpoint's last failure.
type Trouble struct {
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
	// Ongoing is set until something succeeds.
	Ongoing bool `json:"ongoing,omitempty"`
	// RetryAt is the end of the pause that the endpoint has asked for, if any.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// A Connection is one that a connector keeps open.
type Connection struct {
	URL      string    `json:"url"`
	Protocol string    `json:"protocol"`
	Since    time.Time `json:"since"`
	// Problem is what does not work on it, apart from sending.
	Problem string `json:"problem,omitempty"`
}

// Traffic counts the messages that a connector has carried.
type Traffic struct{ Sent, Received atomic.Uint64 }

func (e *endpoints) failing() (count int) {
	for c, state := range e.here {
		if state.trouble.Ongoing || hasFailed(c) || c.Conn() != nil && state.connection.Problem != "" {
			count++
		}
	}
	return count
}

// hasFailed reports whether an endpoint has no port because its last one failed.
func hasFailed(c *broker.Session) bool { return c.Lost && c.Conn() == nil }

// ReportEndpoint notes the trouble of an endpoint on this node, until it is defined anew.
func (s *Sessions) ReportEndpoint(id string, trouble Trouble) {
	s.core.Update(func(*broker.Worker) {
		if c := s.core.Find(id); c != nil && s.endpoints.here[c.Local()] != nil {
			s.endpoints.here[c.Local()].trouble = trouble
		}
	})
}

// Describe notes the connection that the port's endpoint has, for as long as the port is open.
func (p *Port) Describe(connection Connection) {
	p.sessions.core.Update(func(*broker.Worker) {
		if state := p.sessions.endpoints.here[p.conn.Session()]; state != nil {
			state.connection = connection
		}
	})
}

// Traffic is that of the port's endpoint.
func (p *Port) Traffic() *Traffic { return p.traffic }
