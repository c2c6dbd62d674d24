package heirmq

import (
	"context"
	"fmt"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Message is what is published and received.
type Message struct {
	Topic   string
	Payload []byte
	// QoS is 0, 1 or 2.
	QoS    byte
	Retain bool
}

// Publish routes a message as if a client with every right had sent it. At QoS
// 1 or 2, a nil error means what an acknowledgement means: the message is
// stored for every session that the promise covers. The payload is not kept.
func (b *Broker) Publish(ctx context.Context, m Message) error {
	if m.QoS > 2 {
		return fmt.Errorf("QoS %d is not 0, 1 or 2", m.QoS)
	}
	return b.core().Publish(ctx, &message.Message{Topic: m.Topic, Payload: m.Payload, QoS: m.QoS, Retain: m.Retain})
}
