package broker

import (
	"log/slog"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// RecheckLogins judges every login again, as a reload does.
func (b *Broker) RecheckLogins() {
	b.exclusively(func(w *Worker) {
		for _, c := range b.sessions {
			w.recheckLogin(c)
		}
	})
}

// recheckLogin disconnects a client whose login no longer holds. Where that takes slow
// work to find out, the client goes on until the answer comes.
func (w *Worker) recheckLogin(c *client) {
	if state := w.broker.endpoints.here[c]; state != nil {
		w.recheckEndpoint(c, state)
		w.recheckWindow(c)
		return
	}
	conn := c.conn
	if conn == nil || c.embedded {
		return
	}
	if refusal := w.broker.settings.checkNames(c.ClientID, c.User); refusal != nil {
		w.expel(conn, loginEnded(refusal))
		return
	}
	proof := conn.proof
	if proof == nil {
		proof = auth.AnonymousProof(conn.peer.Channel)
	}
	w.judgeLogin(proof, func(w *Worker, result loginResult) {
		if result.refusal != nil {
			w.expel(conn, loginEnded(result.refusal))
		} else {
			conn.keepProof(result.proof)
		}
	})
}

// expel closes a connection that could no longer be made. Its will is refused, since that
// would be a message from a client who may no longer publish.
func (w *Worker) expel(conn *Conn, fault *packet.Error) {
	if c := conn.client; conn.phase == online && c.Will != nil {
		w.refuse(c.ClientID, c.Will.Topic, refusedDenied)
		c.Will, w.commitNow = nil, true
	}
	w.disconnect(conn, byFailure, fault)
}

// keepProof spends no memory on a client that has proved nothing.
func (c *Conn) keepProof(proof *auth.Proof) {
	if proof != nil && !proof.Anonymous() {
		c.proof = proof
	}
}

// recheckEndpoint suspends the calls to a SOAP subscriber while its maker's login does
// not hold. Its messages wait, as those of a client that cannot connect do.
func (w *Worker) recheckEndpoint(c *client, state *endpointState) {
	proof, endpoints := state.proof, &w.broker.endpoints
	if proof == nil {
		return
	}
	w.judgeLogin(proof, func(w *Worker, result loginResult) {
		if endpoints.here[c] != state || state.proof != proof { // ended, moved or renewed meanwhile
			return
		}
		refused := result.refusal != nil
		if !refused {
			state.proof = result.proof
		}
		if result.repeated {
			c.Endpoint.Login = state.proof.Encode(refused)
			w.touchRecord(c)
			w.commitNow = true
		}
		was := state.suspension
		if state.suspension = result.refusal; refused == (was != nil) {
			return
		}
		endpoints.notify()
		if w.noteSuspension(c, state); refused && c.conn != nil {
			w.disconnect(c.conn, byFailure, loginEnded(result.refusal))
		}
	})
}

// recheckWindow has an endpoint attach anew if it holds a message that it may no longer
// read. Unlike a client's, its window is still in this process.
func (w *Worker) recheckWindow(c *client) {
	for flight := range c.ownFlights() {
		if c.conn != nil && c.rights.Check(auth.Read, flight.Message.Topic) != auth.Allow {
			w.disconnect(c.conn, byResumption, nil)
			return
		}
	}
}

func (w *Worker) noteSuspension(c *client, state *endpointState) {
	if state.suspension != nil {
		w.note(slog.LevelWarn, "suspending a SOAP subscription until its user's login holds again, or the user renews it",
			slog.String("client", c.ClientID), slog.String("user", c.User), slog.String("cause", state.suspension.Cause))
	}
}

// A loginResult has either a proof or a refusal.
type loginResult struct {
	proof   *auth.Proof
	refusal *packet.Error
	// repeated says that the login was made again, with its password.
	repeated bool
}

// judgeLogin calls act under the exclusive state lock: at once if it can, and otherwise
// when the answer comes, unless a reload has asked the question anew.
func (w *Worker) judgeLogin(proof *auth.Proof, act func(*Worker, loginResult)) {
	b, policy := w.broker, w.broker.settings.Policy
	if verdict, refusal := policy.Check(proof); verdict != auth.Pending {
		act(w, loginResult{proof: proof, refusal: refusal})
		return
	}
	policy.Recheck(proof, func(fresh *auth.Proof, refusal *packet.Error) {
		b.exclusively(func(w *Worker) {
			if !b.closed && b.settings.Policy == policy {
				act(w, loginResult{proof: fresh, refusal: refusal, repeated: true})
			}
		})
	})
}

func loginEnded(refusal *packet.Error) *packet.Error {
	return packet.Errorf(packet.NotAuthorized, "the login no longer holds: %s", refusal.Cause)
}
