package bridge

import (
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// inbound is the half of a link that publishes the other side's messages here. The session answers
// each as it would a client's, once the message is safe, and the link passes that answer on.
type inbound struct {
	// unread are the other side's packets that have yet to be handled. If cut is set, the one is only
	// the start of a PUBLISH that is too large.
	unread []packet.Frame
	cut    bool
	// passed are packets for the session, and declined is a message to be answered behind them.
	passed   []byte
	declined *packet.Publish
	why      refuse.Reason
	// paused is set while the broker takes no more.
	paused  bool
	publish packet.Publish
	// digests are those of the messages of QoS 2 that the session has yet to answer.
	digests map[uint16]digest

	// reconnectAt is set once the broker has had no room for a message, which problem says.
	reconnectAt time.Time
	problem     string
}

// read handles the other side's packets, as far as the broker takes them.
func (l *link) read() error {
	for in := &l.inbound; !in.paused && (len(in.unread)+len(in.passed) > 0 || in.declined != nil); {
		var err error
		for ; len(in.unread) > 0 && in.declined == nil && err == nil; in.unread = in.unread[1:] {
			err = l.handle(in.unread[0])
		}
		if l.flushPassed(); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) flushPassed() {
	in, used := &l.inbound, 0
	if len(in.passed) > 0 {
		used, in.paused = l.port.Receive(in.passed)
	}
	if in.passed = in.passed[used:]; len(in.passed) > 0 {
		return
	}
	if in.passed = nil; in.declined != nil {
		l.port.Decline(in.declined, in.why)
		in.declined = nil
	}
}

// pass gives the session an acknowledgement.
func (l *link) pass(ack packet.Ack) { l.inbound.passed = ack.Append(l.inbound.passed, packet.V5) }

func (l *link) onPublish(frame packet.Frame) error {
	in, p := &l.inbound, &l.inbound.publish
	if err := p.Decode(frame, l.hello.Version); err != nil || in.cut {
		return l.declineUnread(frame)
	}
	if p.Alias != 0 {
		return errors.New("the other side has used a topic alias, which the bridge has not allowed")
	}
	if l.hearsEchoes() && l.echoes.heard(p.Topic, p.Payload, time.Now()) {
		in.declined, in.why = new(*p), refuse.Looped
		return nil
	}
	name, matched := l.in.apply(p.Topic)
	renamed := *p
	renamed.Topic, renamed.SubscriptionIDs = name, nil
	if !l.outbound.toHeirMQ {
		renamed.Reserved = nil
	}
	if !matched || topic.CheckName(name, l.limits.MaxTopicLevels) != nil || renamed.Size(packet.V5) > int(l.limits.MaxPacketSize) {
		in.declined, in.why = new(*p), refuse.NotBridged
		return nil
	}
	if p.QoS == 2 {
		renamed.Dup = l.repeats(p)
	}
	in.passed, l.carried = renamed.Append(in.passed, packet.V5), true
	l.port.Traffic().Received.Add(1)
	return nil
}

// repeats reports whether a message of QoS 2 may have come before. It has not if its packet id was
// another message's. That is so when the other side has lost its session, and the CONNACK that said it was lost too.
func (l *link) repeats(p *packet.Publish) bool {
	sum := digestOf(p.Topic, p.Payload)
	l.inbound.digests[p.PacketID] = sum
	before, known := l.received[p.PacketID]
	return p.Dup && (!known || before == sum)
}

// declineUnread answers a PUBLISH that this broker cannot read, or has not read all of. Closing the
// connection would only bring it again, ahead of all others.
func (l *link) declineUnread(frame packet.Frame) error {
	p, body := &packet.Publish{QoS: frame.Flags >> 1 & 3}, frame.Body
	end := 2
	if len(body) >= end {
		end += int(binary.BigEndian.Uint16(body))
	}
	if p.QoS > 0 && len(body) >= end+2 {
		p.PacketID = binary.BigEndian.Uint16(body[end:])
	}
	if p.QoS == 3 || len(body) < end || p.QoS > 0 && p.PacketID == 0 {
		return errors.New("the other side has sent a malformed PUBLISH")
	}
	p.Topic = strings.ToValidUTF8(string(body[2:end]), "?")
	l.inbound.declined, l.inbound.why = p, refuse.NotBridged
	return nil
}

// answerIncoming passes on the session's answer, unless that is a refusal which may pass. The other
// side would drop that message, whereas it keeps one that has no answer, and sends it again on the
// next connection. The session refuses all behind it too. This link goes on for a while, since it may
// be the outgoing queue that fills the disk.
func (l *link) answerIncoming(answer packet.Ack) {
	in := &l.inbound
	if sum, known := in.digests[answer.PacketID]; known && answer.Type == packet.TypePubrec {
		if delete(in.digests, answer.PacketID); !answer.Reason.Failed() {
			l.received[answer.PacketID] = sum
		}
	}
	switch {
	case answer.Reason != packet.QuotaExceeded:
		if answer.Type != packet.TypePubcomp && in.reconnectAt.IsZero() {
			l.refusals = 0
		}
		if !answer.Reason.Failed() {
			answer.Reason = packet.Success
		}
		l.socket.Out = answer.Append(l.socket.Out, l.hello.Version)
	case in.reconnectAt.IsZero():
		l.refusals++
		in.reconnectAt = time.Now().Add(max(l.Backoff(l.refusals), time.Second))
		in.problem = "this broker has no room for the incoming messages, so they wait on the other side; its log has the cause"
		l.describe()
	}
}
