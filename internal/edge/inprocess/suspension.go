package inprocess

import (
	"log/slog"

	"github.com/heirmq/heirmq/internal/broker"
)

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

// recheckEndpoint suspends the calls to a SOAP subscriber while its maker's login does
// not hold. Its messages wait, as those of a client that cannot connect do.
func (s *Sessions) recheckEndpoint(w *broker.Worker, c *broker.Session, state *endpointState) {
	proof, endpoints := state.proof, &s.endpoints
	if proof == nil {
		return
	}
	w.JudgeLogin(proof, func(w *broker.Worker, result broker.LoginResult) {
		if endpoints.here[c] != state || state.proof != proof { // ended, moved or renewed meanwhile
			return
		}
		refused := result.Refusal != nil
		if !refused {
			state.proof = result.Proof
		}
		if result.Repeated {
			c.Endpoint.Login = state.proof.Encode(refused)
			c.TouchRecord(w)
			w.NextCommit()
		}
		was := state.suspension
		if state.suspension = result.Refusal; refused == (was != nil) {
			return
		}
		endpoints.notify()
		if noteSuspension(w, c, state); refused && c.Conn() != nil {
			c.Conn().Disconnect(w, broker.ByFailure, broker.LoginEnded(result.Refusal))
		}
	})
}

func noteSuspension(w *broker.Worker, c *broker.Session, state *endpointState) {
	if state.suspension != nil {
		w.Log(slog.LevelWarn, "suspending a SOAP subscription until its user's login holds again, or the user renews it",
			slog.String("client", c.ClientID), slog.String("user", c.User), slog.String("cause", state.suspension.Cause))
	}
}
