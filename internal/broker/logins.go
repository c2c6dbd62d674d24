package broker

import (
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// RecheckLogins judges every login again, as a reload does.
func (b *Broker) RecheckLogins() {
	b.Update(func(w *Worker) {
		for _, c := range b.sessions {
			c.RecheckLogin(w)
		}
	})
}

// RecheckLogin disconnects a client whose login no longer holds. Where that takes slow
// work to find out, the client goes on until the answer comes.
func (c *Session) RecheckLogin(w *Worker) {
	if c.Endpoint != nil {
		w.broker.extension.Recheck(w, c)
		return
	}
	conn := c.conn
	if conn == nil || c.embedded {
		return
	}
	if refusal := w.broker.settings.CheckNames(c.ClientID, c.User); refusal != nil {
		conn.expel(w, LoginEnded(refusal))
		return
	}
	proof := conn.proof
	if proof == nil {
		proof = auth.AnonymousProof(conn.peer.Channel)
	}
	w.JudgeLogin(proof, func(w *Worker, result LoginResult) {
		if result.Refusal != nil {
			conn.expel(w, LoginEnded(result.Refusal))
		} else {
			conn.keepProof(result.Proof)
		}
	})
}

// followListener keeps the session's key that of its listener as it is here and now.
func (c *Session) followListener(w *Worker) {
	switch key, found := w.broker.settings.Policy.Renew(c.Listener); {
	case !found:
		w.broker.hints.UnknownListener(w, c.Record)
	case key != c.Listener:
		if c.Listener.PortOnly() { // Only the listener tells whether the other broker had checked the name.
			c.Claimed = c.User != "" && !c.Policy(w.broker).TrustsNames()
		}
		c.Listener = key
		c.TouchRecord(w)
	}
}

// TakeListener gives the session the rights of its twin, through which its client has connected since.
func (c *Session) TakeListener(w *Worker, twin *Session) {
	c.Listener, c.Claimed = twin.Listener, c.Claimed && twin.Claimed
	c.rights = w.broker.rightsOf(&c.Subscriber)
}

// ListenerURL names the listener by which the client has come; empty if it came through none.
func (c *Conn) ListenerURL(w *Worker) string { return w.broker.settings.Policy.URLOn(&c.peer.Channel) }

// expel closes a connection that could no longer be made. Its will is refused, since that
// would be a message from a client who may no longer publish.
func (c *Conn) expel(w *Worker, fault *packet.Error) {
	if client := c.client; c.phase == online && client.Will != nil {
		client.refuseWill(w)
	}
	c.Disconnect(w, ByFailure, fault)
}

// keepProof spends no memory on a client that has proved nothing.
func (c *Conn) keepProof(proof *auth.Proof) {
	if proof != nil && !proof.Anonymous() {
		c.proof = proof
	}
}

// A LoginResult has either a proof or a refusal.
type LoginResult struct {
	Proof   *auth.Proof
	Refusal *packet.Error
	// Repeated says that the login was made again, with its password.
	Repeated bool
}

// JudgeLogin calls act under the exclusive state lock: at once if it can, and otherwise
// when the answer comes, unless a reload has asked the question anew.
func (w *Worker) JudgeLogin(proof *auth.Proof, act func(*Worker, LoginResult)) {
	b, policy := w.broker, w.broker.settings.Policy
	own := policy.On(&proof.Channel)
	if verdict, refusal := own.Check(proof); verdict != auth.Pending {
		act(w, LoginResult{Proof: proof, Refusal: refusal})
		return
	}
	own.Recheck(proof, func(fresh *auth.Proof, refusal *packet.Error) {
		b.Update(func(w *Worker) {
			if !b.closed && b.settings.Policy == policy {
				act(w, LoginResult{Proof: fresh, Refusal: refusal, Repeated: true})
			}
		})
	})
}

// LoginEnded is what closes a connection for such a refusal.
func LoginEnded(refusal *packet.Error) *packet.Error {
	return packet.Errorf(packet.NotAuthorized, "the login no longer holds: %s", refusal.Cause)
}

// MayReadWindow reports whether the ACLs are known to allow all that the session has been
// sent and has not acknowledged.
func (c *Session) MayReadWindow() bool {
	for flight := range c.OwnFlights() {
		if c.rights.Check(auth.Read, flight.Message.Topic) != auth.Allow {
			return false
		}
	}
	return true
}
