//go:build linux

package load

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heirmq/heirmq/bench/internal/wire"
)

// Session says what a client asks of its session.
type Session int

const (
	// Clean ends with the connection.
	Clean Session = iota
	// Persistent outlives the connection.
	Persistent
	// Resumed is Persistent, and a fault unless the broker still has it.
	Resumed
)

// maxAwaited keeps a crowd of new connections within the smallest listen
// backlog, Mosquitto's 100; a dropped SYN costs a second.
const maxAwaited = 64

// filtersPerSubscribe keeps a SUBSCRIBE to a few KiB.
const filtersPerSubscribe = 100

// Client is one MQTT connection.
type Client struct {
	// Receive judges each delivery, whose memory is reused after the call.
	// While it is nil, any delivery is a fault.
	Receive func(*wire.Publish) error
	// WithholdAcks leaves QoS 1 deliveries unacknowledged.
	WithholdAcks bool

	loop    *Loop
	id      string
	session Session

	descriptor      int
	partial, unsent []byte
	deferred        []byte // requests made before CONNACK
	awake, blocked  bool
	leaving         bool
	awaited         int // its part of the loop's
	// mayRetry is set if the broker may refuse or close the connection while an answer is due,
	// without failing the run.
	mayRetry bool
	tunnel   *tunnel // nil over plain TCP

	subscribedQoS  byte
	receiveMaximum uint64   // zero until CONNACK
	sent, acked    uint64   // QoS 1 and 2 messages
	released       uint64   // QoS 2 messages that have had their PUBREC
	unreleased     []uint16 // packet ids of QoS 2 deliveries that await PUBREL
	publisher      *Publisher
	churn          *Churn
	// sender is set if the connection is one of HTTP instead.
	sender *sender
}

// Connect opens a connection and queues its CONNECT. It first serves the other
// clients if many of them are still waiting for answers. Clients take the
// broker's nodes in turn.
func (l *Loop) Connect(id string, session Session) *Client {
	l.connects++
	return l.ConnectTo(l.connects, id, session)
}

// ConnectAmong is Connect, once fewer than atOnce clients are waiting for answers.
func (l *Loop) ConnectAmong(atOnce int, id string, session Session) *Client {
	_ = l.Until(func() bool { return l.waiting < atOnce }) // The loop keeps a fault.
	l.connects++
	return l.open(l.connects, id, session)
}

// Try opens a connection to one node at once. If the broker turns the client
// away while an answer is due, it is Closed, and that is no fault.
func (l *Loop) Try(node int, id string, session Session) *Client {
	client := l.open(node, id, session)
	client.mayRetry = true
	return client
}

// Waiting reports whether an answer is due to the client, other than a PUBACK.
func (c *Client) Waiting() bool { return c.awaited > 0 }

// Closed reports whether the connection has ended.
func (c *Client) Closed() bool { return c.descriptor == closed }

// ConnectTo is Connect, to one node.
func (l *Loop) ConnectTo(node int, id string, session Session) *Client {
	_ = l.Until(func() bool { return l.awaited < maxAwaited }) // The loop keeps a fault.
	return l.open(node, id, session)
}

func (l *Loop) open(node int, id string, session Session) *Client {
	client := &Client{loop: l, id: id, session: session, descriptor: closed}
	if l.fault != nil {
		return client
	}
	port := l.options.Ports[node%len(l.options.Ports)]
	client.fail(client.dial(port))
	if l.options.Transport != TCP {
		client.tunnel = newTunnel(l.options, port)
	}
	user := l.options.Username
	if l.options.UserOf != nil {
		user = l.options.UserOf(id)
	}
	client.unsent = wire.AppendConnect(nil, l.options.Version, wire.Connect{
		ClientID:   id,
		Username:   user,
		Password:   l.options.Password,
		Persistent: session != Clean,
	})
	client.await(1)
	client.wake()
	return client
}

// Subscribe queues SUBSCRIBEs. Any answer but a grant of qos is a fault. A
// client subscribes again only when no answer is due.
func (c *Client) Subscribe(qos byte, filters ...string) {
	c.subscribedQoS = qos
	var id uint16
	for some := range slices.Chunk(filters, filtersPerSubscribe) {
		id++
		c.request(wire.AppendSubscribe(nil, c.loop.options.Version, id, qos, some))
	}
}

// Publish queues one QoS 1 message, after waiting for room under the broker's
// Receive Maximum. It is for setting a scene; a Publisher is much faster.
func (c *Client) Publish(topic string, payload []byte, retain bool) error {
	const maxInFlight = 1024
	if err := c.loop.Until(func() bool { return c.room(maxInFlight) > 0 }); err != nil {
		return err
	}
	c.unsent = wire.AppendPublish(c.unsent, c.loop.options.Version, wire.Publish{
		Topic: []byte(topic), Payload: payload, QoS: 1, PacketID: packetID(c.sent), Retain: retain,
	})
	c.sent++
	c.wake()
	return nil
}

// Acknowledged reports whether the broker has acknowledged all that was published.
func (c *Client) Acknowledged() bool { return c.acked == c.sent }

// Leave waits for the answers still due, has the clients send DISCONNECT, and
// waits until the broker has closed their connections.
func (l *Loop) Leave(clients ...*Client) error {
	if err := l.Answered(); err != nil {
		return err
	}
	for _, client := range clients {
		client.Disconnect()
	}
	return l.Answered()
}

// Disconnect queues a DISCONNECT, whose answer is that the broker closes the connection.
func (c *Client) Disconnect() {
	c.leaving = true
	c.request(wire.AppendEmpty(nil, wire.KindDisconnect))
}

func (c *Client) ping() { c.request(wire.AppendEmpty(nil, wire.KindPingreq)) }

// request queues a packet that the broker must answer.
func (c *Client) request(packet []byte) {
	if c.receiveMaximum == 0 {
		// Most real clients wait for CONNACK, so that is the path to measure.
		c.deferred = append(c.deferred, packet...)
	} else {
		c.unsent = append(c.unsent, packet...)
	}
	c.await(1)
	c.wake()
}

// await changes the number of answers that are due.
func (c *Client) await(change int) {
	c.loop.waiting += min(c.awaited+change, 1) - min(c.awaited, 1)
	c.awaited += change
	c.loop.awaited += change
}

// room counts the QoS 1 or 2 messages that may be sent now.
func (c *Client) room(maxInFlight uint64) uint64 {
	return min(maxInFlight, c.receiveMaximum) - (c.sent - c.acked)
}

func packetID(sequence uint64) uint16 { return uint16(sequence%math.MaxUint16) + 1 }

// handleAll handles the whole packets in data and returns the rest.
func (c *Client) handleAll(data []byte) ([]byte, error) {
	if c.sender != nil {
		return c.sender.handle(data)
	}
	for {
		body, size, err := wire.Split(data)
		if size == 0 {
			return data, err
		}
		switch header := data[0]; wire.Kind(header >> 4) {
		case wire.KindPublish:
			err = c.handlePublish(header, body)
		case wire.KindPuback:
			err = c.handlePuback(body)
		case wire.KindPubrec, wire.KindPubrel, wire.KindPubcomp:
			err = c.handleStep(wire.Kind(header>>4), body)
		default:
			err = c.handleAnswer(wire.Kind(header>>4), body)
		}
		if err != nil {
			return nil, err
		}
		data = data[size:]
	}
}

func (c *Client) handlePublish(header byte, body []byte) error {
	message := &c.loop.message
	if err := message.Parse(c.loop.options.Version, header, body); err != nil {
		return err
	}
	if c.Receive == nil {
		return fmt.Errorf("unexpected message on %q", message.Topic)
	}
	if message.QoS == 2 {
		c.unsent = wire.AppendStep(c.unsent, wire.KindPubrec, message.PacketID)
		c.unreleased = append(c.unreleased, message.PacketID)
		c.wake()
	} else if message.QoS == 1 && !c.WithholdAcks {
		c.unsent = wire.AppendPuback(c.unsent, message.PacketID)
		c.wake()
	}
	c.loop.deliveries++
	return c.Receive(message)
}

func (c *Client) handlePuback(body []byte) error {
	id, err := wire.ParsePuback(body)
	if err != nil {
		return err
	}
	if c.publisher != nil && c.publisher.pace.QoS == 2 {
		return errors.New("a QoS 2 message was answered with PUBACK")
	}
	if c.Acknowledged() || id != packetID(c.acked) { // [MQTT-4.6.0-2]
		return fmt.Errorf("PUBACK %d is repeated or out of order", id)
	}
	c.acked++
	c.wake()
	return nil
}

// handleStep takes a QoS 2 exchange one step on. Each kind of step comes in the
// order of the messages [MQTT-4.6.0-3] [MQTT-4.6.0-4].
func (c *Client) handleStep(kind wire.Kind, body []byte) error {
	id, err := wire.ParsePuback(body)
	switch {
	case err != nil:
		return err
	case kind == wire.KindPubrec && c.released < c.sent && id == packetID(c.released):
		c.released++
		c.unsent = wire.AppendStep(c.unsent, wire.KindPubrel, id)
	case kind == wire.KindPubcomp && c.acked < c.released && id == packetID(c.acked):
		c.acked++
	case kind == wire.KindPubrel && len(c.unreleased) > 0 && id == c.unreleased[0]:
		c.unreleased = slices.Delete(c.unreleased, 0, 1)
		c.unsent = wire.AppendStep(c.unsent, wire.KindPubcomp, id)
	default:
		return fmt.Errorf("packet %d of type %d is repeated or out of order", id, kind)
	}
	c.wake()
	return nil
}

func (c *Client) handleAnswer(kind wire.Kind, body []byte) error {
	if err := c.readAnswer(kind, body); err != nil {
		return err
	}
	c.await(-1)
	if c.churn != nil && c.awaited == 0 {
		c.churn.next()
	}
	return nil
}

func (c *Client) readAnswer(kind wire.Kind, body []byte) error {
	switch kind {
	case wire.KindConnack:
		return c.handleConnack(body)
	case wire.KindSuback:
		return wire.CheckSuback(c.loop.options.Version, body, c.subscribedQoS)
	case wire.KindUnsuback:
		return wire.CheckUnsuback(c.loop.options.Version, body)
	case wire.KindPingresp:
		return nil
	case wire.KindDisconnect:
		return fmt.Errorf("%w with reason 0x%X", ErrClosed, body[:min(len(body), 1)])
	}
	return fmt.Errorf("unexpected packet of type %d", kind)
}

func (c *Client) handleConnack(body []byte) error {
	connack, err := wire.ParseConnack(c.loop.options.Version, body)
	if err != nil {
		return err
	}
	if c.session == Resumed && !connack.SessionPresent {
		return errors.New("the broker has lost the session")
	}
	c.receiveMaximum = uint64(connack.ReceiveMaximum)
	c.unsent, c.deferred = append(c.unsent, c.deferred...), nil
	c.wake()
	return nil
}

func (c *Client) fail(err error) {
	switch {
	case err == nil:
	case c.mayRetry && c.awaited > 0 && turnedAway(err):
		c.giveUp()
	default:
		c.loop.fail(fmt.Errorf("client %s: %w", c.id, err))
	}
}
