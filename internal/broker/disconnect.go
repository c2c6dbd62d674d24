package broker

import (
	"log/slog"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A departure is how a connection ended, as far as its successors care.
type departure string

const (
	byGoodbye    departure = "goodbye"  // a clean DISCONNECT
	byFailure    departure = "failure"  // anything that is the client's doing, or its network's
	byResumption departure = "takeover" // its next connection is taking the session over
	byBroker     departure = "shutdown"
)

func (c *Conn) onDisconnect(w *Worker, frame packet.Frame) error {
	goodbye, err := packet.DecodeDisconnect(frame, c.version)
	if err != nil {
		return err
	}
	if goodbye.HasSessionExpiry {
		if c.client.ExpirySeconds == 0 && goodbye.SessionExpirySeconds != 0 {
			return packet.Errorf(packet.ProtocolError, "DISCONNECT sets a Session Expiry Interval after CONNECT set none")
		}
		c.client.ExpirySeconds = w.broker.limitExpiry(goodbye.SessionExpirySeconds)
	}
	how := byFailure
	if goodbye.Reason == packet.Success { // [MQTT-3.14.4-3]
		w.commitNow = w.commitNow || c.client.Will != nil && w.broker.cluster != nil // or an heir might publish it
		how, c.client.Will = byGoodbye, nil
	}
	if w.logs(slog.LevelDebug) {
		w.note(slog.LevelDebug, "client disconnected", c.describe(slog.String("reason", goodbye.Reason.String()))...)
	}
	w.disconnect(c, how, nil)
	return nil
}

// disconnect ends a connection. With a fault it is the broker's decision, and
// the client and the log are told why.
func (w *Worker) disconnect(c *Conn, how departure, fault *packet.Error) {
	if c.phase == closed {
		return
	}
	cause := string(how)
	if fault != nil {
		c.explain(w, fault)
		cause = fault.Cause
	}
	c.trace.emit(api.TraceEvent{Kind: "closed", Detail: cause})
	b, wasOnline := w.broker, c.phase == online
	if c.phase = closed; c.web {
		c.link.(portLink).end(fault)
	}
	c.closeOutput(w)
	b.timers.set(&c.timer, 0)
	b.admission.Release(c.ticket)
	b.arrive(c)
	w.endClaim(c.login)
	if wasOnline {
		b.online--
		b.users.remove(c.client)
		w.detach(c.client, how)
		w.announcePresence(c, "disconnected", string(how))
	}
}

func (c *Conn) explain(w *Worker, fault *packet.Error) {
	level, text := slog.LevelWarn, "closing connection"
	switch {
	case fault.Reason == packet.ServerShuttingDown || fault == errEndpointEnded || fault.Reason == packet.UseAnotherServer && c.phase == online:
		level = slog.LevelDebug
	case fault.Reason == packet.SessionTakenOver || fault.Reason == packet.KeepAliveTimeout:
		level = slog.LevelInfo
	case c.phase == arriving:
		text = "refusing connection"
		w.counts.refusedConnects++
	}
	w.note(level, text, c.describe(slog.String("reason", fault.Reason.String()), slog.String("cause", fault.Cause))...)

	encode := func(cause string) []byte {
		if c.phase == online {
			return packet.Disconnect{Reason: fault.Reason, ReasonString: cause}.Append(nil, c.version)
		}
		return (&packet.Connack{Reason: fault.Reason, ReasonString: cause}).Append(nil, c.version)
	}
	if c.version == 0 || c.phase == online && c.version != packet.V5 {
		return
	}
	// Why a login failed is for the log: it would tell a guesser which names exist.
	secret := c.phase == arriving && c.login != nil && c.login.state.Load() == loginFinished && fault == c.login.refusal
	farewell := encode(fault.Cause)
	if secret || len(farewell) > int(c.maxPacketSize) { // [MQTT-3.14.2-3]
		farewell = encode("")
	}
	if c.maxPacketSize == 0 || len(farewell) <= int(c.maxPacketSize) { // it is 0 after a malformed CONNECT
		c.reply(w, farewell)
	}
}

// detach leaves a session without its connection.
func (w *Worker) detach(c *client, how departure) {
	c.conn, c.OfflineSince, c.replay = nil, w.now, nil
	c.Window.Rewind()
	for _, s := range c.subscriptions.requests() {
		delete(w.broker.estates.watchers.told, s)
	}
	w.touchRecord(c)
	w.relist(c)
	if how != byResumption {
		w.depart(c, how)
		w.unattended(c)
	}
	if c.WillDue().Passed(w.now) {
		w.publishWill(c)
	}
	if c.ExpirySeconds == 0 {
		w.endSession(c)
	}
	c.Shrink()
	w.schedule(c)
}

// unattended tidies a queue that may have lost its consumer.
func (w *Worker) unattended(c *client) {
	if c.consumed() || c.ghost != nil {
		return
	}
	w.drop(c, session.DropOffline, c.Queue.DropTransient())
	if c.holdsShares() {
		w.startSweep(c)
	}
}

// endSession ends an offline session as MQTT sees it. Its queue may stay
// behind for a successor.
func (w *Worker) endSession(c *client) {
	if c.Ended {
		return
	}
	if c.Will != nil {
		w.publishWill(c)
	}
	w.endWeb(c)
	c.Ended, c.Replays = true, nil
	w.touchRecord(c)
	if c.party != nil && c.party.Outlives() {
		w.broker.estates.registry.Ended(c.party, w.now)
		w.unattended(c)
	} else {
		w.dissolve(c)
	}
}

// dissolve takes an ended session out of routing and succession. It is
// forgotten once its groups have their share back.
func (w *Worker) dissolve(c *client) {
	if c.dissolving {
		return
	}
	b := w.broker
	c.dissolving = true
	w.announceSoon(c)
	w.relist(c)
	w.leaveRegistry(c)
	b.unname(c)
	if c.holdsShares() {
		w.startSweep(c)
	} else {
		w.forget(c)
	}
}

func (w *Worker) forget(c *client) {
	w.drop(c, session.DropSessionEnded, c.empty())
	w.broker.delistWeb(c)
	c.gone = true
	w.unseat(c)
	if c.PassingTags {
		w.editRow(tagEdit{id: c.ClientID})
	}
	w.touch(c)
	w.broker.timers.set(&c.timer, 0)
	delete(w.broker.estates.covers, c)
	delete(w.broker.sessions, c.Key)
}

// empty removes the session's own messages, queued or sent, and counts them.
func (c *client) empty() int {
	count := c.Queue.Clear()
	c.noteBacklog()
	c.Window.WithdrawFunc(func(flight *session.Flight) bool {
		if flight.Loan == nil {
			count++
		}
		return flight.Loan == nil
	})
	return count
}
