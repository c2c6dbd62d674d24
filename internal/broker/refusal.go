package broker

import (
	"log/slog"
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// checkRoom says whether the message can be kept wherever w.route takes it. It
// is asked before anything is delivered, so a refusal reaches nobody.
func (w *Worker) checkRoom(m *message.Message) refuse.Reason {
	if m.QoS == 0 && !m.Retain {
		return refuse.None
	}
	b := w.broker
	unstorable := b.StoreRefusal(w.now)
	if m.Retain && len(m.Payload) > 0 {
		if unstorable != refuse.None {
			return unstorable
		}
		if why := b.checkRetained(m); why != refuse.None {
			return why
		}
	}
	rejects, crowded := b.settings.Rejects(), w.owedFull && b.store == nil
	if m.QoS == 0 || unstorable == refuse.None && !rejects && !crowded && (b.cluster == nil || !b.cluster.Refusing()) {
		return refuse.None
	}
	for t := range w.route.Receivers(m) {
		s := t.Client
		switch {
		case t.QoS == 0 || t.Verdict == auth.Deny && !w.Disputed():
		case unstorable != refuse.None && (s.remote != nil || s.stored()):
			return unstorable
		case s.remote != nil && s.remote.Home.Refusal() != refuse.None:
			return s.remote.Home.Refusal()
		case rejects && !s.hasRoomFor(w, m):
			return refuse.QueueFull
		case crowded && s.local != nil && s.local.durable && !s.local.mayQueue(w, m):
			return refuse.MemoryFull
		}
	}
	if w.route.Elsewhere {
		return w.cluster.Refusal(unstorable)
	}
	return refuse.None
}

// checkRetained says why a message cannot be retained, if it asks for that.
func (b *Broker) checkRetained(m *message.Message) refuse.Reason {
	switch {
	case !m.Retain || len(m.Payload) == 0:
	case !b.RetainedFor(m.Topic).HasRoom(m.Topic, b.settings.Limits.MaxRetained):
		return refuse.RetainedFull
	case !b.hasMemoryToRetain(m):
		return refuse.MemoryFull
	}
	return refuse.None
}

// Refuse counts a refusal, and logs at most one of each kind a second.
func (w *Worker) Refuse(publisher, name string, why refuse.Reason) {
	if why == refuse.MemoryFull {
		w.broker.memory.Count(memory.Refused, 1)
	}
	if w.broker.stats.Refuse(why, w.now) && why != refuse.Looped { // which is how a ring works
		w.Log(slog.LevelWarn, "refusing message", slog.String("client", publisher),
			slog.String("topic", strings.Clone(name)), slog.String("cause", why.Error()))
	}
}

func (c *Conn) refusePublish(w *Worker, why refuse.Reason) error {
	p, fault := &w.incoming, why.Fault()
	w.Refuse(c.client.ClientID, p.Topic, why)
	if c.trace != nil {
		c.trace.Emit(trace.Event{Kind: "refused", Topic: strings.Clone(p.Topic), Detail: fault.Cause})
	}
	reason := fault.Reason
	switch {
	case p.QoS == 0:
		return nil
	case c.relays:
		reason = c.relayedReason(why)
	// MQTT 3 cannot say no. Closing makes the client try again, which is right
	// unless the ACL will only refuse it again, and keep back all that follows.
	case c.version != packet.V5 && why != refuse.Denied:
		return fault
	}
	if p.QoS == 1 {
		c.acknowledge(w, packet.TypePuback, p.PacketID, reason)
	} else {
		c.acknowledge(w, packet.TypePubrec, p.PacketID, reason)
	}
	return nil
}
