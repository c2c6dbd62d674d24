package broker

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

func (c *Conn) onPublish(w *Worker, frame packet.Frame) error {
	p, publisher := &w.incoming, c.client
	if err := c.decodePublish(w, frame); err != nil {
		return err
	}
	var via string
	if c.relays {
		via = c.readRelayed(w)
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
	if refused == refuse.None && len(m.Properties) > 0 && w.broker.settings.RefusesTopic("", m.Properties) {
		refused = refuse.Control
	}
	if refused == refuse.None && c.relays {
		refused = c.checkRelayed(w, m, via)
	}
	if refused == refuse.None {
		refused = w.checkRoom(m)
	}
	if refused != refuse.None {
		return c.refusePublish(w, refused)
	}
	if p.Retain && publisher.tags != nil {
		publisher.keepTags(w)
	}
	w.counts.Receive(1, len(m.Payload))
	w.dispatch()
	c.storing, c.crowding = out.stored, out.crowded
	if w.level >= memory.Slowing {
		c.debt += w.debt()
	}

	reason := packet.Success
	if !w.route.Matched() {
		reason = packet.NoMatchingSubscribers
	}
	switch p.QoS {
	case 1:
		if out.stored {
			c.hold(w)
		}
		c.receipt(w, packet.TypePuback, p.PacketID, reason)
	case 2:
		mu := publisher.Guard()
		publisher.Receive(p.PacketID)
		publisher.Touch(w)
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
	case p.Alias != 0 && p.Topic != "":
		return c.setAlias(w, p)
	case p.Alias != 0:
		return c.aliases.Resolve(p)
	}
	return nil
}

func (c *Conn) setAlias(w *Worker, p *packet.Publish) error {
	old := packet.Publish{Alias: p.Alias}
	_ = c.aliases.Resolve(&old) // one that has not been set stays empty
	err := c.aliases.Resolve(p)
	if err == nil && len(p.Topic) != len(old.Topic) {
		c.keepAlias(w, len(p.Topic), len(old.Topic))
	}
	return err
}

// repeats answers a QoS 2 PUBLISH that has been routed before [MQTT-4.3.3-10].
func (c *Conn) repeats(w *Worker, packetID uint16) (bool, error) {
	mu := c.client.Guard()
	if c.inProcess && !w.incoming.Dup { // the id may be left from another broker of the bridge's, or from a session that was lost
		c.client.Release(packetID)
	}
	repeated, count := c.client.Received(packetID), c.client.ReceivedCount()
	mu.Unlock()
	switch {
	case repeated:
		c.hold(w) // the first may not be stored yet
		c.acknowledge(w, packet.TypePubrec, packetID, packet.Success)
	case c.receiveMaximum > 0 && count >= int(c.receiveMaximum): // [MQTT-3.3.4-7]
		return false, packet.Errorf(packet.ReceiveMaximumExceeded, "more QoS 2 messages are in flight than the Receive Maximum of %d", c.receiveMaximum)
	case count*session.ReceivedBytes > memory.ModestBytes: // MQTT 3 has no Receive Maximum
		if !w.broker.admits(memory.ForLargeSession, session.ReceivedBytes) {
			return false, errNoMemory("more QoS 2 messages in flight from one client")
		}
		w.keepSessions(session.ReceivedBytes)
	}
	return repeated, nil
}

// findRoute makes w.route that of the topic, unless the client may not publish
// to it. Messages that follow one another on one topic are looked up once.
func (c *Conn) findRoute(w *Worker, name string) (refuse.Reason, error) {
	publisher, settings := c.client, &w.broker.settings
	if w.route.Checked == &publisher.Subscriber && w.route.Topic == name {
		return refuse.None, nil
	}
	if err := topic.CheckName(name, settings.Limits.MaxTopicLevels); err != nil {
		return refuse.Denied, packet.Errorf(packet.TopicNameInvalid, "PUBLISH: %v", err)
	}
	if settings.RefusesTopic(name, nil) {
		return refuse.Control, nil
	}
	verdict := rules.MayPublish(publisher.rights, name)
	switch verdict {
	case auth.Pending:
		publisher.rights.Await(auth.Write, strings.Clone(name), c.link.Resume)
		return refuse.Unchecked, c.pause()
	case auth.Allow:
		w.broker.lookUp(w, publisher.ClientID, publisher.tags, name)
		w.route.Checked = &publisher.Subscriber
		w.broker.hints.Topic(w, publisher.ClientID, name)
	}
	return refuse.For(verdict), nil
}

// deliveriesAtOnce bounds the work between two flushes. One read of small
// messages for a wide audience would otherwise hold the state lock for long, and
// fill every outbox before any is written.
const deliveriesAtOnce = 128 << 10

// pace stops reading from a client that outruns the disk, the memory or its rate limit,
// or that has had its share of the turn.
func (c *Conn) pace(w *Worker) error {
	if w.deliveries > deliveriesAtOnce || w.turnBytes > w.limit.TurnBytes() {
		w.pressing = true
		c.link.Resume()
		return c.pause()
	}
	if (c.storing || w.storesLarge()) && w.broker.commits.Congested() {
		return c.awaitDisk(w)
	}
	if w.level >= memory.Slowing {
		if err := c.slowDown(w); err != nil {
			return err
		}
	}
	if err := c.awaitCluster(w, w.incoming.QoS > 0); err != nil || c.ticket == nil {
		return err
	}
	if wait := c.ticket.Publish(time.Now()); wait > 0 {
		c.ResumeIn(w, wait)
		return c.pause()
	}
	return nil
}

// storesLarge reports whether the incoming message is large, and may be for the store. Many
// publishers with only one each would otherwise never wait for the disk.
func (w *Worker) storesLarge() bool {
	p, r := &w.incoming, &w.route
	if len(p.Topic)+len(p.Properties)+len(p.Payload) < outbox.SharedBytes || !w.broker.commits.Congested() {
		return false
	}
	return p.Retain || p.QoS > 0 && (r.Elsewhere || len(r.Pools) > 0 ||
		slices.ContainsFunc(r.Targets, func(t target) bool { return t.QoS > 0 && (t.Client.remote != nil || t.Client.stored()) }))
}

// awaitDisk stops reading until the open batch is committed.
func (c *Conn) awaitDisk(w *Worker) error {
	w.broker.changes.addPaused(c)
	c.storing, w.commitNow = false, true
	return c.pause()
}

// Publish routes a message that has passed its checks, from a publisher with no connection.
// It reports whether the message has gone where the store keeps it, and to a node that is behind.
func (w *Worker) Publish(m *message.Message) (stored, crowded bool) {
	w.counts.Receive(1, len(m.Payload))
	w.announce(m, fromClient)
	return w.outgoing.stored, w.outgoing.crowded
}

// announce routes a message whose publisher cannot be refused, such as a will.
// Over a limit, its retained copy is given up rather than the message.
func (w *Worker) announce(m *message.Message, from origin) {
	if w.lock != Shared || w.route.Topic != m.Topic || w.route.Publisher != m.Publisher { // otherwise CheckRoom has just looked it up
		w.LookUp(m.Publisher, m.Topic)
	}
	out := w.prepare()
	out.borrowed, out.origin = *m, from
	if why := w.broker.checkRetained(m); why != refuse.None {
		w.Refuse(m.Publisher, m.Topic, why)
		out.borrowed.Retain = false
	}
	w.dispatch()
}

// Publish routes a message from the program that embeds the broker. At QoS 1 or
// 2 it returns once the message is as safe as an acknowledged one.
func (b *Broker) Publish(ctx context.Context, m *message.Message) error {
	return b.publish(ctx, m, fromClient)
}

// PublishMirrored routes a message from where the cluster mirrors its topic. It does not go
// back there, and nobody waits for it to be stored.
func (b *Broker) PublishMirrored(ctx context.Context, m *message.Message) error {
	return b.publish(ctx, m, fromMirror)
}

func (b *Broker) publish(ctx context.Context, m *message.Message, from origin) (err error) {
	var stored, routes <-chan struct{}
	var debt int64
	crowded := false
	b.View(func(w *Worker) {
		switch err = w.CheckUnrestricted(m); {
		case b.draining() && (from == fromClient || b.closed):
			err = ErrDraining
		case err == nil && m.QoS > 0 && b.cluster != nil:
			routes, err = b.cluster.AwaitRoutes(w.now)
		}
		if err != nil || routes != nil {
			return
		}
		w.broker.hints.Topic(w, m.Publisher, m.Topic)
		w.LookUp(m.Publisher, m.Topic)
		if why := w.checkRoom(m); why != refuse.None {
			w.Refuse(m.Publisher, m.Topic, why)
			err = why
			return
		}
		out := w.prepare()
		out.borrowed, out.origin = *m, from
		w.counts.Receive(1, len(m.Payload))
		if w.dispatch(); out.stored && (m.QoS > 0 && from == fromClient || b.commits.Congested()) {
			stored = w.NextCommit()
		}
		crowded, debt = out.crowded, w.debt()
	})
	if debt > 0 {
		_ = b.memory.Await(ctx, debt) // the message has been accepted, whatever ends the wait
	}
	if crowded {
		err = b.AwaitRelief(ctx)
	} else if routes != nil {
		if err = b.commits.Await(ctx, routes); err == nil {
			return b.publish(ctx, m, from)
		}
	}
	if err != nil {
		return err
	}
	return b.commits.Await(ctx, stored)
}

// CheckUnrestricted says why not even a publisher with every right may send a message.
func (w *Worker) CheckUnrestricted(m *message.Message) error {
	b := w.broker
	if b.closed {
		return ErrClosed
	}
	return b.settings.CheckUnrestricted(m)
}

// CheckPublish judges a message from a publisher that has no connection. The error is for
// one that can never be accepted. If the ACL hook has to be asked first, answered is closed
// when it has answered, and the caller asks again.
func (w *Worker) CheckPublish(m *message.Message, rights *auth.Rights) (_ refuse.Reason, answered <-chan struct{}, _ error) {
	if why, err := w.broker.settings.CheckMessage(m); why != refuse.None || err != nil {
		return why, nil, err
	}
	verdict := rules.MayPublish(rights, m.Topic)
	switch verdict {
	case auth.Allow:
		w.broker.hints.Topic(w, m.Publisher, m.Topic)
	case auth.Pending:
		done := make(chan struct{})
		rights.Await(auth.Write, m.Topic, func() { close(done) })
		answered = done
	}
	return refuse.For(verdict), answered, nil
}

// CheckRoom follows CheckPublish, and says whether the message can be kept wherever it would go.
func (w *Worker) CheckRoom(m *message.Message) refuse.Reason {
	// A request's messages are all published under one hold of the lock, so none of them can wait for memory.
	r, first := w.LookUp(m.Publisher, m.Topic), w.promised == 0
	if w.promised += int64(len(r.Targets)+len(r.Pools)+1) * entryBytes; !first && w.promised > w.broker.memory.Headroom() {
		return refuse.MemoryFull
	}
	return w.checkRoom(m)
}
