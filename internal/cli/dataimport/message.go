package dataimport

import (
	"math"

	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/cli/mosquittodb"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// load reads a message, and says why HeirMQ would not have accepted it. The limits that settings can
// raise do not apply, since they are for new messages.
func (c *conversion) load(number mosquittodb.MessageNumber) (*message.Message, Reason, error) {
	saved, err := c.file.Message(number)
	if err != nil {
		return nil, "", err
	}
	m := &message.Message{
		ID:    message.ID{Shard: c.store.Shard(), Seq: uint64(number) + 1},
		Topic: saved.Topic, Payload: saved.Payload, Publisher: saved.Publisher,
		QoS: saved.QoS, Retain: saved.Retain, Shared: saved.Shared,
	}
	if !saved.Expires.IsZero() {
		m.Expires = message.Time(saved.Expires.UnixNano())
	}
	switch {
	case topic.CheckName(m.Topic, math.MaxInt) != nil:
		return m, invalidTopic, nil
	case rules.Reserved(m.Topic):
		return m, reservedTopic, nil
	case !c.takeProperties(number, m, saved.Properties):
		return m, invalidProperties, nil
	case new(rules.Settings).RefusesTopic(m.Topic, m.Properties):
		return m, controlCharacters, nil
	}
	return m, "", c.interrupted()
}

// takeProperties passes them through the decoder of a client's PUBLISH, and reports whether that accepts them.
func (c *conversion) takeProperties(number mosquittodb.MessageNumber, m *message.Message, properties []byte) bool {
	if len(properties) == 0 {
		return true
	}
	p := packet.Publish{Topic: m.Topic, Properties: properties}
	if p.Size(packet.V5) > packet.MaxSize {
		return false
	}
	frame, err := packet.Split(p.Append(nil, packet.V5), packet.MaxSize)
	if p = (packet.Publish{}); err != nil || p.Decode(frame, packet.V5) != nil {
		return false
	}
	if m.Properties = p.Properties; len(p.Reserved) > 0 && !c.stripped[number] {
		c.stripped[number] = true
		for range packet.UserProperties(p.Reserved) {
			c.leaveOut(KindProperty, reservedProperty, m.Topic, 1)
		}
	}
	return true
}

func (c *conversion) expiryOf(m *message.Message) Reason {
	if m.Expires.Passed(message.Time(c.now.UnixNano())) {
		return expired
	}
	return ""
}
