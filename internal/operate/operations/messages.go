package operations

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

func showMessage(m *message.Message, qos byte, state string) api.Message {
	return api.Message{
		Topic: strings.Clone(m.Topic), Payload: append([]byte{}, m.Payload[:min(len(m.Payload), api.MaxPayloadBytes)]...),
		Size: len(m.Payload), QoS: qos, Publisher: m.Publisher, Expires: sys.TimeOf(m.Expires), State: state,
	}
}

// Queue lists the QoS 1 and 2 messages that a client has not acknowledged. Its
// pages are by place in the queue, so they shift while it is being consumed.
func (o *Operations) Queue(ctx context.Context, id string, paging api.Paging) (api.Page[api.Message], error) {
	page := api.Page[api.Message]{Items: []api.Message{}}
	offset, err := strconv.Atoi("0" + paging.After)
	if err != nil {
		return page, invalid("%q is not a place in a queue", paging.After)
	}
	for limit := max(paging.Limit, 1); len(page.Items) < limit; {
		request := queueRequest{ClientID: id, Offset: offset, Limit: limit - len(page.Items)}
		if o.peering != nil {
			request.Limit = min(request.Limit, messagesInACall)
		}
		stretch, err := rpc.Reread(ctx, o.service, func() (queueStretch, error) { return o.readQueue(ctx, request) })
		if err != nil {
			return page, err
		}
		page.Items, offset = append(page.Items, stretch.Messages...), offset+len(stretch.Messages)
		if page.Next = strconv.Itoa(offset); offset >= stretch.Total || len(stretch.Messages) == 0 {
			page.Next = ""
			break
		}
	}
	return page, nil
}

// readQueue goes on from what a split session's client has in flight to the other half's queue.
func (o *Operations) readQueue(ctx context.Context, request queueRequest) (stretch queueStretch, err error) {
	err = o.service.Follow(ctx, func() (err error) {
		if stretch, err = o.calls.queue.CallHome(ctx, request.ClientID, request); err != nil || stretch.Rest == (session.ID{}) {
			return err
		}
		var home *peering.Conn
		o.broker.View(func(*broker.Worker) {
			if queue := o.peering.Find(stretch.Rest); queue != nil {
				home, err = o.peering.HomeOf(queue)
			}
		})
		if err != nil {
			return err
		}
		rest, err := o.calls.queue.CallAtHome(ctx, home, queueRequest{
			Half: stretch.Rest, Offset: max(request.Offset-stretch.Total, 0), Limit: request.Limit - len(stretch.Messages),
		})
		stretch.Messages, stretch.Total = append(stretch.Messages, rest.Messages...), stretch.Total+rest.Total
		return err
	})
	return stretch, err
}

// messagesInACall keeps a reply within its limit, even with the longest topics.
const messagesInACall = 200

type queueRequest struct {
	ClientID string `json:"client"`
	Offset   int    `json:"offset"`
	Limit    int    `json:"limit"`
	// Half is set, in place of ClientID, to ask for a queue half.
	Half session.ID `json:"half,omitzero"`
}

// A queueStretch is some of the messages from an offset on, and how many there are in all.
type queueStretch struct {
	Messages []api.Message `json:"messages"`
	Total    int           `json:"total"`
	// Rest is the queue half, if these are a client half's.
	Rest session.ID `json:"rest,omitzero"`
}

func (o *Operations) findQueueHere(request queueRequest) (*broker.Session, error) {
	if request.Half == (session.ID{}) {
		return o.service.FindHere(request.ClientID)
	}
	if c := o.service.SubjectHere(rpc.Subject{Session: request.Half}); c != nil && c.Half.Queue {
		return c, nil
	}
	return nil, peering.ErrMoving
}

func (o *Operations) queueHere(ctx context.Context, request queueRequest) (_ queueStretch, err error) {
	offset, limit, total := request.Offset, request.Limit, 0
	var shown []api.Message
	var c *broker.Session
	var stretch session.Stretch
	var rest session.ID
	o.broker.View(func(*broker.Worker) {
		if c, err = o.findQueueHere(request); err != nil {
			return
		}
		defer c.Guard().Unlock()
		if err = o.peering.CheckWhole(c); err != nil {
			return
		}
		if total = c.Owed(); c.Half.Client {
			rest = c.Half.Other
		}
		for flight := range c.OwnFlights() {
			if offset--; offset < 0 && len(shown) < limit {
				shown = append(shown, showMessage(flight.Message, flight.QoS, "in_flight"))
			}
		}
		if len(shown) == 0 {
			stretch = c.Queue.Look(offset, limit)
		}
	})
	if err == nil && stretch.Stored {
		var read []session.Entry
		err = o.broker.Commits().ReadStore(ctx, func(s commit.Store) (err error) {
			read, err = s.ReadPage(session.LaneID{Session: c.Key, Lane: stretch.Page.Lane}, stretch.Page.From, stretch.Page.End)
			if err != nil {
				return conflict("the queue has moved on, or cannot be read: %v", err)
			}
			return nil
		})
		if err == nil {
			stretch.Entries = read[:min(len(read), limit)]
		}
	}
	state := "queued"
	if stretch.Aside {
		state = "set_aside"
	}
	for _, entry := range stretch.Entries {
		shown = append(shown, showMessage(entry.Message, entry.QoS, state))
	}
	return queueStretch{Messages: shown, Total: total, Rest: rest}, err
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
			page.Items = append(page.Items, showMessage(m, m.QoS, ""))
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
