package operations

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

func showMessage(entry *session.Entry, state string) api.Message {
	shown := showContent(entry.Message)
	shown.ID, shown.QoS, shown.State = entry.ID(), entry.QoS, state
	if h := entry.History; h != nil {
		shown.Failures, shown.FailedBy = h.Failures, h.FailedBy
	}
	return shown
}

// showContent gives what a message has apart from any queue.
func showContent(m *message.Message) api.Message {
	return api.Message{
		Topic: strings.Clone(m.Topic), Payload: append([]byte{}, m.Payload[:min(len(m.Payload), api.MaxPayloadBytes)]...),
		Size: len(m.Payload), QoS: m.QoS, Publisher: m.Publisher, Time: sys.TimeOf(m.Time), Expires: sys.TimeOf(m.Expires),
	}
}

// Retained lists, by topic, the retained messages that match a filter.
func (o *Operations) Retained(ctx context.Context, filter string, paging api.Paging) (api.Page[api.Message], error) {
	page := api.Page[api.Message]{Items: []api.Message{}}
	if err := topic.CheckFilter(filter, math.MaxInt); err != nil {
		return page, invalid("%v", err)
	}
	for from, limit := walk.JustAbove(paging.After), max(paging.Limit, 1); ; {
		items, next := o.broker.RetainedFor(filter).Scan(filter, from, session.PageBytes)
		var messages []*message.Message
		err := o.broker.Commits().ReadStore(ctx, func(s commit.Store) (err error) {
			messages, err = commit.ReadRetained(s, items[:min(len(items), limit+1-len(page.Items))])
			return err
		})
		if err != nil {
			return page, err
		}
		for _, m := range messages {
			if len(page.Items) == limit {
				page.Next = page.Items[limit-1].Topic
				return page, nil
			}
			page.Items = append(page.Items, showContent(m))
		}
		if read := limit + 1 - len(page.Items) + len(messages); read < len(items) {
			next = retained.After(items[read-1].Topic)
		}
		if from = next; next == "" {
			return page, nil
		}
	}
}

// DeleteRetained clears the retained messages that match a filter. Subscribers are not told.
func (o *Operations) DeleteRetained(ctx context.Context, filter string) (deleted int, err error) {
	if err := topic.CheckFilter(filter, math.MaxInt); err != nil {
		return 0, invalid("%v", err)
	}
	index := o.broker.RetainedFor(filter)
	for from, more := "", true; more && err == nil; more = from != "" {
		err = o.change(ctx, func(w *broker.Worker) error {
			var items []retained.Item
			items, from = index.Scan(filter, from, math.MaxInt64)
			for _, item := range items {
				w.ClearRetained(item.Topic)
			}
			deleted += len(items)
			return nil
		})
	}
	return deleted, err
}

// PublishForOperator publishes under no ACL.
func (o *Operations) PublishForOperator(ctx context.Context, p api.Publication) (err error) {
	m := &message.Message{Topic: p.Topic, Payload: []byte(p.Payload), QoS: 1, Retain: p.Retain, Publisher: p.From}
	if p.QoS != nil {
		m.QoS = *p.QoS
	}
	if m.QoS > 2 {
		return invalid("qos is 0, 1 or 2, not %d", m.QoS)
	}
	if p.From != "" {
		if err := checkClientID(p.From); err != nil {
			return err
		}
	}
	if o.broker.View(func(w *broker.Worker) { err = w.CheckUnrestricted(m) }); err != nil && !errors.Is(err, broker.ErrClosed) {
		return invalid("%v", err)
	}
	err = o.broker.Publish(ctx, m)
	if refusal, refused := errors.AsType[refuse.Reason](err); refused {
		return conflict("%v", refusal)
	}
	return err
}
