package broker

import (
	"cmp"
	"log/slog"

	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Departure is how a connection ended, as far as its successors care.
type Departure string

// The departures.
const (
	ByGoodbye    Departure = "goodbye"  // a clean DISCONNECT
	ByFailure    Departure = "failure"  // anything that is the client's doing, or its network's
	ByResumption Departure = "takeover" // its next connection is taking the session over
	ByBroker     Departure = "shutdown"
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
		c.client.ExpirySeconds = w.broker.settings.LimitExpiry(goodbye.SessionExpirySeconds)
	}
	how := ByFailure
	if goodbye.Reason == packet.Success { // [MQTT-3.14.4-3]
		w.commitNow = w.commitNow || c.client.Will != nil && w.broker.cluster != nil // or a promoted replica might publish it
		how, c.client.Will = ByGoodbye, nil
	}
	if w.logs(slog.LevelDebug) {
		w.Log(slog.LevelDebug, "client disconnected", c.describe(slog.String("reason", goodbye.Reason.String()))...)
	}
	c.Disconnect(w, how, nil)
	return nil
}

// Disconnect ends a connection. With a fault it is the broker's decision, and
// the client and the log are told why.
func (c *Conn) Disconnect(w *Worker, how Departure, fault *packet.Error) {
	if c.phase == closed {
		return
	}
	cause := string(how)
	if fault != nil {
		c.explain(w, how, fault)
		cause = fault.Cause
	}
	c.trace.Emit(trace.Event{Kind: "closed", Detail: cause})
	b, wasOnline := w.broker, c.phase == online
	if c.phase = closed; c.inProcess {
		c.link.(InProcessLink).End(fault)
	}
	c.closeOutput(w)
	b.timers.Set(&c.timer, 0)
	b.admission.Release(c.ticket)
	b.arrive(c)
	c.EndClaim(w)
	if wasOnline {
		b.online--
		b.users.Remove(c.client.User, c.client.ClientID)
		c.client.detach(w, how, fault)
		c.announcePresence(w, "disconnected", string(how))
	}
}

func (c *Conn) explain(w *Worker, how Departure, fault *packet.Error) {
	level, text := slog.LevelWarn, "closing connection"
	switch {
	case fault.Reason == packet.ServerShuttingDown || how == ByGoodbye || fault.Reason == packet.UseAnotherServer && c.phase == online:
		level = slog.LevelDebug
	case fault.Reason == packet.SessionTakenOver || fault.Reason == packet.KeepAliveTimeout:
		level = slog.LevelInfo
	case c.phase == arriving:
		text = "refusing connection"
		w.counts.RefusedConnects++
	}
	w.Log(level, text, c.describe(slog.String("reason", fault.Reason.String()), slog.String("cause", fault.Cause))...)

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
	goodbye := encode(fault.Cause)
	if secret || len(goodbye) > int(c.maxPacketSize) { // [MQTT-3.14.2-3]
		goodbye = encode("")
	}
	if c.maxPacketSize == 0 || len(goodbye) <= int(c.maxPacketSize) { // it is 0 after a malformed CONNECT
		c.reply(w, goodbye)
	}
}

var errLost = &packet.Error{Cause: "the connection was lost"}

// detach leaves a session without its connection.
func (c *Session) detach(w *Worker, how Departure, fault *packet.Error) {
	conn := c.conn
	c.conn, c.OfflineSince, c.replay = nil, w.now, nil
	if how == ByFailure || how == ByResumption { // a device that has rebooted comes back before it is missed
		c.blame(w, conn, cmp.Or(fault, errLost).Cause)
	}
	c.Window.Rewind()
	for _, s := range c.subscriptions.Requests() {
		delete(w.broker.successions.watchers.told, s)
	}
	c.TouchRecord(w)
	c.relist(w)
	if how != ByResumption {
		c.depart(w, how)
		c.unattended(w)
	}
	if c.WillDue().Passed(w.now) {
		c.publishWill(w)
	}
	if c.ExpirySeconds == 0 {
		c.End(w)
	}
	w.reviewReturn(c.ClientID)
	c.Shrink()
	c.Schedule(w)
}
