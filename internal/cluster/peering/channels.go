package peering

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// Mirrors reports whether a topic is also a Redis channel.
func (p *Peering) Mirrors(name string) bool {
	return slices.ContainsFunc(p.options.Channels, func(filter string) bool { return topic.Match(filter, name) })
}

// relay routes what somebody has published on a Redis channel. It goes at QoS 1,
// so that sessions which are away get it too; nobody waits for it to be stored.
func (p *Peering) relay(ctx context.Context, name string, payload []byte) {
	if p.broker.Commits().Await(ctx, p.joined) != nil {
		return
	}
	err := p.broker.PublishMirrored(ctx, &message.Message{Topic: name, Payload: payload, QoS: 1})
	if err == nil {
		return
	}
	now, last := int64(p.broker.Now()), p.relayLogged.Load()
	if time.Duration(now-last) >= time.Second && p.relayLogged.CompareAndSwap(last, now) {
		p.log.Warn("refusing a message from a Redis channel", slog.String("topic", name), slog.String("cause", err.Error()))
	}
}
