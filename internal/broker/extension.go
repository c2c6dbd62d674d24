package broker

import (
	"iter"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// An Extension runs the sessions that are not an MQTT client's: those whose record has
// an endpoint, or that hold a publisher's sequence. Package websession implements it. Its
// methods are called under the exclusive state lock, but for the first two.
type Extension interface {
	// Reserves reports whether MQTT clients may not take a client id.
	Reserves(clientID string) bool
	// Trusts reports whether no ACL applies to a client id.
	Trusts(clientID string) bool

	// Added is called for such a session that comes from the store or from another node,
	// and Removed for one that goes to another node or is forgotten.
	Added(*Worker, *Session)
	Removed(*Worker, *Session)
	// Ending is its part in the end of a session, whatever has caused that.
	Ending(*Worker, *Session)
	// Deadline is when Due is to be called; zero for never.
	Deadline(*Worker, *Session) message.Time
	Due(*Worker, *Session)
	// EndpointSessions are the sessions on this node that have an endpoint.
	EndpointSessions() iter.Seq[*Session]
	// Recheck judges its login again.
	Recheck(*Worker, *Session)
	// Available says that sessions which were arriving, or on a node that was joining, can be served.
	Available(*Worker)
}

func (c *Session) extended() bool { return c.Endpoint != nil || c.Inbound != nil }

func (c *Session) extensionDeadline(w *Worker) message.Time {
	if !c.extended() {
		return 0
	}
	return w.broker.extension.Deadline(w, c)
}

// StartSession gives a client id a persistent session that no client will connect to. The
// caller has claimed the id.
func (w *Worker) StartSession(id, user string) *Session {
	c := w.takeOver(w.broker.Find(id), id, false)
	c.User, c.ExpirySeconds, c.OfflineSince = user, session.NeverExpires, w.now
	return c
}
