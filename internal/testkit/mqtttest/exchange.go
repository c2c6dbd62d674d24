package mqtttest

import "github.com/eclipse/paho.golang/packets"

const firstFailure = 0x80

// Subscribe expects every filter to be accepted. It returns c.
func (c *Client) Subscribe(qos byte, filters ...string) *Client {
	c.t.Helper()
	for i, reason := range c.TrySubscribe(qos, filters...) {
		if reason >= firstFailure {
			c.fatalf("filter %q was refused with 0x%02X", filters[i], reason)
		}
	}
	return c
}

// TrySubscribe sends one SUBSCRIBE, and returns the SUBACK's codes.
func (c *Client) TrySubscribe(qos byte, filters ...string) []byte {
	c.t.Helper()
	var requests []packets.SubOptions
	for _, filter := range filters {
		requests = append(requests, packets.SubOptions{Topic: filter, QoS: qos})
	}
	return c.SubscribeWith(nil, requests...)
}

// SubscribeWith is TrySubscribe with MQTT 5's options. Properties may be nil.
func (c *Client) SubscribeWith(properties *packets.Properties, requests ...packets.SubOptions) []byte {
	c.t.Helper()
	id := c.NextID()
	c.Send(&packets.Subscribe{PacketID: id, Properties: properties, Subscriptions: requests})
	answer := Answer[*packets.Suback](c)
	if answer.PacketID != id || len(answer.Reasons) != len(requests) {
		c.fatalf("got %v; want id %d and %d codes", answer, id, len(requests))
	}
	return answer.Reasons
}

// Unsubscribe returns the UNSUBACK's codes, of which there are none before MQTT 5.
func (c *Client) Unsubscribe(filters ...string) []byte {
	c.t.Helper()
	id := c.NextID()
	c.Send(&packets.Unsubscribe{PacketID: id, Topics: filters})
	answer := Answer[*packets.Unsuback](c)
	c.sameID(answer.PacketID, id)
	return answer.Reasons
}

// Publish returns once the broker has accepted the message.
func (c *Client) Publish(topic, payload string, qos byte) {
	c.t.Helper()
	c.PublishPacket(&packets.Publish{Topic: topic, Payload: []byte(payload), QoS: qos})
}

// Retain is Publish with the retain flag.
func (c *Client) Retain(topic, payload string, qos byte) {
	c.t.Helper()
	c.PublishPacket(&packets.Publish{Topic: topic, Payload: []byte(payload), QoS: qos, Retain: true})
}

// PublishPacket is Publish with any flags and properties.
func (c *Client) PublishPacket(p *packets.Publish) {
	c.t.Helper()
	if reason := c.TryPublish(p); reason >= firstFailure {
		c.fatalf("a message to %q was refused with 0x%02X", p.Topic, reason)
	}
}

// TryPublish takes a message through its whole exchange, under a new packet id,
// and returns the code of the PUBACK or PUBREC. At QoS 0 it pings instead.
func (c *Client) TryPublish(p *packets.Publish) (reason byte) {
	c.t.Helper()
	c.followLastPublisher()
	if p.QoS == 0 {
		c.Send(p)
		c.Ping()
		return 0
	}
	p.PacketID = c.NextID()
	c.Send(p)
	if p.QoS == 1 {
		answer := Answer[*packets.Puback](c)
		c.sameID(answer.PacketID, p.PacketID)
		return answer.ReasonCode
	}
	answer := Answer[*packets.Pubrec](c)
	if c.sameID(answer.PacketID, p.PacketID); answer.ReasonCode < firstFailure {
		c.Send(&packets.Pubrel{PacketID: p.PacketID})
		c.sameID(Answer[*packets.Pubcomp](c).PacketID, p.PacketID)
	}
	return answer.ReasonCode
}

// Receive expects a PUBLISH next, and does not acknowledge it.
func (c *Client) Receive() *Message {
	c.t.Helper()
	return Expect[*Message](c)
}

// ExpectMessage is Receive for a known topic and payload.
func (c *Client) ExpectMessage(topic, payload string) *Message {
	c.t.Helper()
	m := c.Receive()
	if m.Topic != topic || m.Text() != payload {
		c.fatalf("got %v; want %.80q %.80q", m, topic, payload)
	}
	return m
}

// Take is ExpectMessage and then Ack.
func (c *Client) Take(topic, payload string) *Message {
	c.t.Helper()
	m := c.ExpectMessage(topic, payload)
	c.Ack(m)
	return m
}

// Ack finishes a message's exchange: PUBACK, or PUBREC through to PUBCOMP.
func (c *Client) Ack(m *Message) {
	c.t.Helper()
	switch m.QoS {
	case 1:
		c.Send(&packets.Puback{PacketID: m.PacketID})
	case 2:
		c.Send(&packets.Pubrec{PacketID: m.PacketID})
		c.sameID(Answer[*packets.Pubrel](c).PacketID, m.PacketID)
		c.Send(&packets.Pubcomp{PacketID: m.PacketID})
	}
}

func (c *Client) sameID(got, want uint16) {
	c.t.Helper()
	if got != want {
		c.fatalf("an answer has packet id %d; want %d", got, want)
	}
}
