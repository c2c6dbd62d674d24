package operations

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strconv"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
)

// messagesInACall keeps a reply within its limit, even with the longest topics.
const messagesInACall = 200

// Queue lists the QoS 1 and 2 messages that wait under a client's id, oldest session first. Its
// pages are by place in the queue, so they shift while it is being consumed.
func (o *Operations) Queue(ctx context.Context, id string, paging api.Paging) (api.Page[api.Message], error) {
	offset, err := strconv.Atoi("0" + paging.After)
	if err != nil {
		return api.Page[api.Message]{}, invalid("%q is not a place in a queue", paging.After)
	}
	return rpc.Reread(ctx, o.service, func() (page api.Page[api.Message], err error) {
		err = o.service.Follow(ctx, func() (err error) {
			page, err = o.readQueue(ctx, id, offset, max(paging.Limit, 1))
			return err
		})
		return page, err
	})
}

func (o *Operations) readQueue(ctx context.Context, id string, offset, limit int) (api.Page[api.Message], error) {
	page := api.Page[api.Message]{Items: []api.Message{}}
	parts, err := o.queueParts(ctx, id)
	if err != nil {
		return page, err
	}
	skip := offset
	for _, part := range parts {
		for {
			request := part.queueRequest
			if request.Offset, request.Limit = skip, limit-len(page.Items); o.peering != nil {
				request.Limit = min(request.Limit, messagesInACall)
			}
			stretch, err := o.calls.queue.CallAtHome(ctx, part.home, request)
			if err != nil {
				return page, err
			}
			page.Items, skip = append(page.Items, stretch.Messages...), skip+len(stretch.Messages)
			if skip < stretch.Total && len(page.Items) == limit {
				page.Next = strconv.Itoa(offset + limit)
				return page, nil
			}
			if skip >= stretch.Total || len(stretch.Messages) == 0 {
				skip = max(skip-stretch.Total, 0)
				break
			}
		}
	}
	return page, nil
}

// A queuePart is one of a client's sessions, and the way to its node.
type queuePart struct {
	queueRequest
	home *peering.Conn
}

// queueParts finds a client's sessions, oldest first. One that has several has only named ones,
// which every node knows.
func (o *Operations) queueParts(ctx context.Context, id string) (parts []queuePart, err error) {
	o.broker.View(func(*broker.Worker) {
		for _, c := range slices.SortedFunc(o.broker.SessionsOf(id), compareAges) {
			home, failure := o.peering.HomeOf(c)
			parts, err = append(parts, queuePart{queueRequest{ClientID: id, Session: o.refer(c)}, home}), cmp.Or(err, failure)
		}
	})
	if len(parts) > 0 {
		return parts, err
	}
	plain, err := o.service.HomeOf(ctx, id)
	return []queuePart{{queueRequest{ClientID: id, Session: sessionRef{ID: plain.Session}}, plain.Conn}}, err
}

// compareAges orders one client's sessions. A client half is newer than its queue half, but what it has in flight came first.
func compareAges(a, b *broker.Subscriber) int {
	switch {
	case a == b:
		return 0
	case a.Half.Split() && a.Half.Other == b.SessionID.Base():
		if a.Half.Client {
			return -1
		}
		return 1
	case a.OlderThan(b):
		return -1
	}
	return 1
}

// A sessionRef tells one of a client's sessions from the others: in a cluster by its first id, and otherwise by its key.
type sessionRef struct {
	ID  session.ID  `json:"id"`
	Key session.Key `json:"-"`
}

func (o *Operations) refer(c *broker.Subscriber) sessionRef {
	if o.peering == nil {
		return sessionRef{Key: c.Local().Key}
	}
	return sessionRef{ID: c.SessionID.Base()}
}

type queueRequest struct {
	ClientID string     `json:"client"`
	Session  sessionRef `json:"session"`
	Offset   int        `json:"offset"`
	Limit    int        `json:"limit"`
}

// A queueStretch is some of one session's messages from an offset on, and how many it has in all.
type queueStretch struct {
	Messages []api.Message `json:"messages"`
	Total    int           `json:"total"`
}

func (o *Operations) findQueueHere(request queueRequest) (*broker.Session, error) {
	for c := range o.broker.SessionsOf(request.ClientID) {
		if local := c.Local(); local != nil && !local.Arriving() && o.refer(c) == request.Session {
			return local, nil
		}
	}
	return nil, peering.ErrMoving
}

// loansOf lists what the successor that stands in for a session has been sent of it, and has not
// acknowledged. It takes the successor's guard, so the caller holds none.
func (o *Operations) loansOf(c *broker.Session) iter.Seq2[string, *session.Flight] {
	return func(yield func(successor string, _ *session.Flight) bool) {
		if !c.Lent() || c.Participant() == nil || c.Participant().Heir() == nil {
			return
		}
		heir := o.broker.Find(c.Participant().Heir().ID)
		if heir == nil || heir.Local() == nil {
			return
		}
		defer heir.Local().Guard().Unlock()
		flights := heir.Local().Window.Flights()
		for i := range flights {
			if f := &flights[i]; f.Loan != nil && f.Loan.Origin == c.Key && !yield(heir.ClientID, f) {
				return
			}
		}
	}
}

// A sentEntry is in flight to a session's client, or to its successor.
type sentEntry struct {
	session.Entry
	state, successor string
}

// queueHere lists what has been sent of a session, oldest first, and then its queue.
func (o *Operations) queueHere(ctx context.Context, request queueRequest) (shown queueStretch, err error) {
	limit := request.Limit
	var c *broker.Session
	var stretch session.Stretch
	o.broker.View(func(*broker.Worker) {
		if c, err = o.findQueueHere(request); err != nil {
			return
		}
		var sent []sentEntry
		for successor, flight := range o.loansOf(c) {
			sent = append(sent, sentEntry{flight.Entry, "inherited", successor})
		}
		defer c.Guard().Unlock()
		if err = o.peering.CheckWhole(c); err != nil {
			return
		}
		for flight := range c.OwnFlights() {
			sent = append(sent, sentEntry{flight.Entry, "in_flight", ""})
		}
		slices.SortStableFunc(sent, func(a, b sentEntry) int { return cmp.Compare(a.Seq, b.Seq) })
		for i := request.Offset; i < len(sent) && len(shown.Messages) < limit; i++ {
			m := showMessage(&sent[i].Entry, sent[i].state)
			m.Successor = sent[i].successor
			shown.Messages = append(shown.Messages, m)
		}
		if shown.Total = len(sent) + c.Queue.Len(); len(shown.Messages) == 0 && limit > 0 {
			stretch = c.Queue.Look(request.Offset-len(sent), limit)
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
	for i := range stretch.Entries {
		shown.Messages = append(shown.Messages, showMessage(&stretch.Entries[i], state))
	}
	return shown, err
}
