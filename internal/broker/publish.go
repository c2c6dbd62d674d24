package broker

import (
	"context"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

func (c *Conn) onPublish(w *Worker, frame packet.Frame) error {
	p, publisher := &w.incoming, c.client
	if err := c.decodePublish(w, frame); err != nil {
		return err
	}
	if p.QoS == 2 {
		if repeated, err := c.repeats(w, p.PacketID); repeated || err != nil {
			return err
		}
	}
	refused, err := c.findRoute(w, p.Topic)
	if err != nil {
		return err
	}
	if err := c.pace(w); err != nil {
		return err
	}

	out := w.prepare()
	m := &out.borrowed
	m.Topic, m.Payload, m.Properties, m.Publisher = p.Topic, p.Payload, p.Properties, publisher.ClientID
	m.QoS, m.Retain, m.Expires = p.QoS, p.Retain, 0
	if p.HasExpiry {
		m.Expires = w.now.AddSeconds(p.ExpirySeconds)
	}
	if refused == accepted && len(m.Properties) > 0 && w.broker.settings.refusesTopic("", m.Properties) {
		refused = refusedControl
	}
	if refused == accepted {
		refused = w.checkRoom(m)
	}
	if refused != accepted {
		return c.refusePublish(w, refused)
	}
	if p.Retain && publisher.tags != nil {
		w.keepTags(publisher)
	}
	w.counts.received++
	w.dispatch()
	c.storing, c.crowding = out.stored, out.crowded

	reason := packet.Success
	if !w.route.matched() {
		reason = packet.NoMatchingSubscribers
	}
	switch p.QoS {
	case 1:
		if out.stored {
			c.hold(w)
		}
		c.receipt(w, packet.TypePuback, p.PacketID, reason)
	case 2:
		mu := publisher.guard()
		publisher.Receive(p.PacketID)
		w.touch(publisher)
		mu.Unlock()
		if out.stored || publisher.durable {
			c.hold(w)
		}
		c.receipt(w, packet.TypePubrec, p.PacketID, reason)
	}
	return nil
}

func (c *Conn) decodePublish(w *Worker, frame packet.Frame) error {
	p := &w.incoming
	if err := p.Decode(frame, c.version); err != nil {
		return err
	}
	switch {
	case len(p.SubscriptionIDs) > 0: // [MQTT-3.3.4-6]
		return packet.Errorf(packet.ProtocolError, "a client's PUBLISH cannot carry a Subscription Identifier")
	case p.Alias != 0:
		return c.aliases.resolve(p)
	}
	return nil
}

// repeats answers a QoS 2 PUBLISH that has been routed before [MQTT-4.3.3-10].
func (c *Conn) repeats(w *Worker, packetID uint16) (bool, error) {
	mu := c.client.guard()
	repeated, count := c.client.Received(packetID), c.client.ReceivedCount()
	mu.Unlock()
	if repeated {
		c.hold(w) // the first may not be stored yet
		c.acknowledge(w, packet.TypePubrec, packetID, packet.Success)
	} else if c.receiveMaximum > 0 && count >= int(c.receiveMaximum) { // [MQTT-3.3.4-7]
		return false, packet.Errorf(packet.ReceiveMaximumExceeded, "more QoS 2 messages are in flight than the Receive Maximum of %d", c.receiveMaximum)
	}
	return repeated, nil
}

// findRoute makes w.route that of the topic, unless the client may not publish
// to it. Messages that follow one another on one topic are looked up once.
func (c *Conn) findRoute(w *Worker, name string) (Refusal, error) {
	publisher, settings := c.client, &w.broker.settings
	if w.route.checked == publisher && w.route.topic == name {
		return accepted, nil
	}
	if err := topic.CheckName(name, settings.Limits.MaxTopicLevels); err != nil {
		return refusedDenied, packet.Errorf(packet.TopicNameInvalid, "PUBLISH: %v", err)
	}
	if settings.refusesTopic(name, nil) {
		return refusedControl, nil
	}
	verdict := mayPublish(publisher.rights, name)
	switch verdict {
	case auth.Pending:
		publisher.rights.Await(auth.Write, strings.Clone(name), c.link.Resume)
		return refusedUnchecked, c.pause()
	case auth.Allow:
		w.lookUpTagged(publisher.ClientID, publisher.tags, name)
		w.route.checked = publisher
		w.hintAtTopic(publisher.ClientID, name)
	}
	return refusalFor(verdict), nil
}

// mayPublish keeps clients out of the topics that speak for the broker, and
// then asks the ACL.
func mayPublish(rights *auth.Rights, name string) auth.Verdict {
	if name[0] == '$' && reserved(name) {
		return auth.Deny
	}
	return rights.Check(auth.Write, name)
}

// A Mosquitto bridge reports its state here, on the broker that it connects to.
const bridgeStateFilter = "$SYS/broker/connection/+/state"

func reserved(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	switch first + "/" {
	case succession.Prefix, topic.SharePrefix, tag.Prefix:
		return true
	case sysPrefix:
		return !topic.Match(bridgeStateFilter, name)
	}
	return false
}

// deliveriesAtOnce bounds the work between two flushes. One read of small
// messages for a wide audience would otherwise hold the state lock for long, and
// fill every outbox before any is written.
const deliveriesAtOnce = 128 << 10

// pace stops reading from a client that outruns the disk or its rate limit, or
// that has had its share of the turn.
func (c *Conn) pace(w *Worker) error {
	if w.deliveries > deliveriesAtOnce {
		w.pressing = true
		c.link.Resume()
		return c.pause()
	}
	if j := &w.broker.journal; c.storing && j.congested() {
		j.addPaused(c)
		c.storing, w.commitNow = false, true
		return c.pause()
	}
	if err := c.awaitCluster(w, w.incoming.QoS > 0); err != nil || c.ticket == nil {
		return err
	}
	if wait := c.ticket.Publish(time.Now()); wait > 0 {
		c.resumeIn(w, wait)
		return c.pause()
	}
	return nil
}

// announce routes a message whose publisher cannot be refused, such as a will.
// Over a limit, its retained copy is given up rather than the message.
func (w *Worker) announce(m *message.Message, from origin) {
	w.lookUp(m.Publisher, m.Topic)
	w.announceRouted(m, from)
}

// announceRouted is announce for a message whose route is w.route.
func (w *Worker) announceRouted(m *message.Message, from origin) {
	b, out := w.broker, w.prepare()
	out.borrowed, out.origin = *m, from
	if m.Retain && len(m.Payload) > 0 && !b.retainedFor(m.Topic).HasRoom(m.Topic, b.settings.Limits.MaxRetained) {
		w.refuse(m.Publisher, m.Topic, refusedRetainedFull)
		out.borrowed.Retain = false
	}
	w.dispatch()
}

// Publish routes a message from the program that embeds the broker. At QoS 1 or
// 2 it returns once the message is as safe as an acknowledged one.
func (b *Broker) Publish(ctx context.Context, m *message.Message) error {
	return b.publish(ctx, m, fromClient)
}

func (b *Broker) publish(ctx context.Context, m *message.Message, from origin) (err error) {
	var stored <-chan struct{}
	crowded := false
	b.sharing(func(w *Worker) {
		switch err = b.checkEmbedded(m); {
		case b.cluster.drains() && (from == fromClient || b.closed):
			err = errDraining
		case err == nil && m.QoS > 0:
			err = b.cluster.ready(w.now)
		}
		if err != nil {
			return
		}
		w.hintAtTopic(m.Publisher, m.Topic)
		w.lookUp(m.Publisher, m.Topic)
		if why := w.checkRoom(m); why != accepted {
			w.refuse(m.Publisher, m.Topic, why)
			err = why
			return
		}
		out := w.prepare()
		out.borrowed, out.origin = *m, from
		w.counts.received++
		if w.dispatch(); out.stored && (m.QoS > 0 && from == fromClient || b.journal.congested()) {
			stored = w.nextCommit()
		}
		crowded = out.crowded
	})
	if crowded {
		err = b.awaitRelief(ctx)
	}
	if err != nil {
		return err
	}
	return b.journal.await(ctx, stored)
}

func (b *Broker) checkEmbedded(m *message.Message) error {
	if b.closed {
		return ErrClosed
	}
	if err := topic.CheckName(m.Topic, b.settings.Limits.MaxTopicLevels); err != nil {
		return err
	}
	if reserved(m.Topic) {
		return refusedDenied
	}
	if b.settings.refusesTopic(m.Topic, m.Properties) {
		return refusedControl
	}
	return b.checkSize(m)
}

// checkSize holds a message that came in no packet to the limit on packets.
func (b *Broker) checkSize(m *message.Message) error {
	if size, limit := sizeOf(m), int(min(b.settings.Limits.MaxPacketSize, packet.MaxSize)); size > limit {
		return packet.Errorf(packet.PacketTooLarge, "a message of %d bytes is over the packet size limit of %d", size, limit)
	}
	return nil
}
