package broker

import (
	"log/slog"
	"strings"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Refusal is why a message was not accepted from its publisher.
type Refusal byte

const (
	accepted Refusal = iota
	refusedDenied
	refusedUnchecked
	refusedQueueFull
	refusedRetainedFull
	refusedDiskFull
	refusedLinkFull
	refusedRate
	refusedHeldFull
	refusedSequencesFull
	refusedControl
	refusalKinds
)

var refusals = [refusalKinds]struct {
	name string
	packet.Error
}{
	refusedDenied:        {"denied", packet.Error{Reason: packet.NotAuthorized, Cause: "the ACL, or a reserved name, keeps the client from publishing to the topic"}},
	refusedUnchecked:     {"acl_unavailable", packet.Error{Reason: packet.UnspecifiedError, Cause: "the ACL hook is not answering"}},
	refusedQueueFull:     {"queue_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "a subscriber's queue is at its size limit"}},
	refusedRetainedFull:  {"retained_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "the limit on retained messages is reached"}},
	refusedDiskFull:      {"disk_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "the broker's disk is full"}},
	refusedLinkFull:      {"node_backlog_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "a subscriber's node is down, and what waits for it is at the queue size limit"}},
	refusedRate:          {"rate_limit", packet.Error{Reason: packet.MessageRateTooHigh, Cause: "the user or the address is over its limit of messages a second"}},
	refusedHeldFull:      {"held_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "the message comes after a gap in its sequence, and no more can be held"}},
	refusedSequencesFull: {"sequences_full", packet.Error{Reason: packet.QuotaExceeded, Cause: "no more sequences can be opened"}},
	refusedControl:       {"control_characters", packet.Error{Reason: packet.TopicNameInvalid, Cause: "the topic or the Response Topic " + holdsControl}},
}

func (r Refusal) Error() string { return refusals[r].Cause }

func refusalFor(verdict auth.Verdict) Refusal {
	switch verdict {
	case auth.Allow:
		return accepted
	case auth.Deny:
		return refusedDenied
	}
	return refusedUnchecked
}

// checkRoom says whether the message can be kept wherever w.route takes it. It
// is asked before anything is delivered, so a refusal reaches nobody.
func (w *Worker) checkRoom(m *message.Message) Refusal {
	if m.QoS == 0 && !m.Retain {
		return accepted
	}
	b := w.broker
	diskFull := b.diskFull()
	if m.Retain && len(m.Payload) > 0 {
		if diskFull {
			return refusedDiskFull
		}
		if !b.retainedFor(m.Topic).HasRoom(m.Topic, b.settings.Limits.MaxRetained) {
			return refusedRetainedFull
		}
	}
	rejects := b.rejects()
	if m.QoS == 0 || !diskFull && !rejects && (b.cluster == nil || !b.cluster.troubled) {
		return accepted
	}
	for t := range w.route.receivers(m) {
		switch {
		case t.qos == 0 || t.verdict == auth.Deny:
		case diskFull && (t.client.durable || t.client.ghost != nil),
			t.client.ghost != nil && t.client.durable && t.client.ghost.link.diskFull:
			return refusedDiskFull
		case t.client.ghost != nil && t.client.ghost.link.overLimit:
			return refusedLinkFull
		case rejects && !t.client.hasRoomFor(w, m):
			return refusedQueueFull
		}
	}
	return accepted
}

func (b *Broker) diskFull() bool { return b.journal.store != nil && b.journal.store.Full() }

func (b *Broker) rejects() bool { return b.settings.Limits.Overflow == config.OverflowReject }

// refuse counts a refusal, and logs at most one of each kind a second.
func (w *Worker) refuse(publisher, name string, why Refusal) {
	w.broker.stats.refused[why].Add(1)
	if w.broker.stats.refusalLogged[why].allows(w.now) {
		w.note(slog.LevelWarn, "refusing message", slog.String("client", publisher),
			slog.String("topic", strings.Clone(name)), slog.String("cause", why.Error()))
	}
}

func (c *Conn) refusePublish(w *Worker, why Refusal) error {
	p, fault := &w.incoming, &refusals[why].Error
	w.refuse(c.client.ClientID, p.Topic, why)
	if c.trace != nil {
		c.trace.emit(api.TraceEvent{Kind: "refused", Topic: strings.Clone(p.Topic), Detail: fault.Cause})
	}
	switch {
	case p.QoS == 0:
	// MQTT 3 cannot say no. Closing makes the client try again, which is right
	// unless the ACL will only refuse it again, and keep back all that follows.
	case c.version != packet.V5 && why != refusedDenied:
		return fault
	case p.QoS == 1:
		c.acknowledge(w, packet.TypePuback, p.PacketID, fault.Reason)
	default:
		c.acknowledge(w, packet.TypePubrec, p.PacketID, fault.Reason)
	}
	return nil
}
