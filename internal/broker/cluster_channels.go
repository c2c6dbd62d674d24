package broker

import (
	"context"
	"log/slog"
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// mirror publishes a message on the Redis channel of its topic, if that is one.
func (p *peers) mirror(m *message.Message) {
	if p.mirrors(m.Topic) {
		p.node.Mirror(m.Topic, m.Payload)
	}
}

func (p *peers) mirrors(name string) bool {
	return slices.ContainsFunc(p.options.Channels, func(filter string) bool { return topic.Match(filter, name) })
}

// relay routes what somebody has published on a Redis channel. It goes at QoS 1,
// so that sessions which are away get it too; nobody waits for it to be stored.
func (b *Broker) relay(ctx context.Context, name string, payload []byte) {
	if b.journal.await(ctx, b.cluster.joined) != nil {
		return
	}
	if err := b.publish(ctx, &message.Message{Topic: name, Payload: payload, QoS: 1}, fromRedis); err != nil && b.stats.refusalLogged[accepted].allows(b.now()) {
		b.log.Warn("refusing a message from a Redis channel", slog.String("topic", name), slog.String("cause", err.Error()))
	}
}
