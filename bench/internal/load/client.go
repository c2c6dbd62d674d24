//go:build linux

package load

import (
	"errors"
	"fmt"
	"math"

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

	subscribedQoS  byte
	receiveMaximum uint64 // zero until CONNACK
	sent, acked    uint64 // QoS 1 messages
	publisher      *Publisher
	// sender is set if the connection is one of HTTP instead.
	sender *sender
}

// Connect opens a connection and queues its CONNECT. It first serves the other
// clients if many of them are still waiting for answers. Clients take the
// broker's nodes in turn.
func (l *Loop) Connect(id string, session Session) *Client {
	l.connects++
	return l.connectTo(l.connects, id, session)
}

func (l *Loop) connectTo(node int, id string, session Session) *Client {
	client := &Client{loop: l, id: id, session: session, descriptor: closed}
	if l.Until(func() bool { return l.awaited < maxAwaited }) != nil {
		return client
	}
	client.fail(client.dial(l.options.Ports[node%len(l.options.Ports)]))
	client.unsent = wire.AppendConnect(nil, l.options.Version, wire.Connect{
		ClientID:   id,
		Username:   l.options.Username,
		Password:   l.options.Password,
		Persistent: session != Clean,
	})
	l.awaited++
	client.wake()
	return client
}

// Subscribe queues a SUBSCRIBE. Any answer but a grant of qos is a fault. A
// client subscribes once.
func (c *Client) Subscribe(qos byte, filters ...string) {
	c.subscribedQoS = qos
	c.request(wire.AppendSubscribe(nil, c.loop.options.Version, 1, qos, filters))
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
		client.leaving = true
		client.request(wire.AppendEmpty(nil, wire.KindDisconnect))
	}
	return l.Answered()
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
	c.loop.awaited++
	c.wake()
}

// room counts the QoS 1 messages that may be sent now.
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
	if message.QoS > 0 && !c.WithholdAcks {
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
	if c.Acknowledged() || id != packetID(c.acked) { // [MQTT-4.6.0-2]
		return fmt.Errorf("PUBACK %d is repeated or out of order", id)
	}
	c.acked++
	c.wake()
	return nil
}

func (c *Client) handleAnswer(kind wire.Kind, body []byte) error {
	c.loop.awaited--
	switch kind {
	case wire.KindConnack:
		return c.handleConnack(body)
	case wire.KindSuback:
		return wire.CheckSuback(c.loop.options.Version, body, c.subscribedQoS)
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
	if err != nil {
		c.loop.fail(fmt.Errorf("client %s: %w", c.id, err))
	}
}
