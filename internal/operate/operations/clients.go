package operations

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Client describes a client's newest session, and counts what waits in all of them.
func (o *Operations) Client(ctx context.Context, id string) (api.Client, error) {
	described, err := rpc.Reread(ctx, o.service, func() (api.Client, error) { return o.readClient(ctx, id) })
	if err != nil && !errors.Is(err, api.ErrNotFound) {
		return described, err
	}
	described.ID = id
	if o.addDeadLetters(ctx, &described); err != nil && described.DeadLetters > 0 {
		return api.Client{}, notFound("%v, but it has dead letters", err)
	}
	return described, err
}

func (o *Operations) readClient(ctx context.Context, id string) (api.Client, error) {
	var remote rpc.Poll[vitals]
	described := o.knownClient(id, &remote)
	if described != nil {
		err := rpc.Conduct(ctx, o.calls.vitals, struct{}{}, remote)
		return *described, err
	}
	described, err := o.calls.client.CallHome(ctx, id, id)
	if err != nil {
		return api.Client{}, err
	}
	return *described, nil
}

func (o *Operations) knownClient(id string, remote *rpc.Poll[vitals]) (described *api.Client) {
	o.broker.View(func(w *broker.Worker) {
		if c := o.newestOf(id); c != nil {
			described = o.describe(w, c, remote)
		}
	})
	return described
}

// newestOf returns a client's session or, if it has only old ones left, the last of those.
func (o *Operations) newestOf(id string) (newest *broker.Subscriber) {
	if c := o.broker.Find(id); c != nil {
		return c
	}
	for c := range o.broker.SessionsOf(id) {
		newest = c
	}
	return newest
}

func (o *Operations) clientHere(_ context.Context, id string) (described *api.Client, err error) {
	o.broker.View(func(w *broker.Worker) {
		var c *broker.Session
		if c, err = o.service.FindHere(id); err == nil {
			described = o.describe(w, &c.Subscriber, new(rpc.Poll[vitals]))
		}
	})
	return described, err
}

// Clients lists sessions by client id.
func (o *Operations) Clients(ctx context.Context, query api.ClientQuery) (api.Page[*api.Client], error) {
	page, err := rpc.Reread(ctx, o.service, func() (api.Page[*api.Client], error) { return o.readClients(ctx, query) })
	if err == nil {
		o.addDeadLetters(ctx, page.Items...)
	}
	return page, err
}

// addDeadLetters counts those of some clients. Any node may hold them, and one that is silent
// is left out, so that it does not keep an operator from the clients of the others.
func (o *Operations) addDeadLetters(ctx context.Context, clients ...*api.Client) {
	ids := make([]string, len(clients))
	for i, c := range clients {
		ids[i] = c.ID
	}
	byShard := o.calls.parkedFor.Glance(ctx, ids)
	byShard[o.broker.Shard()], _ = o.parkedForHere(ctx, ids) // Counting cannot fail.
	for _, counts := range byShard {
		for _, c := range clients {
			c.DeadLetters += counts[c.ID]
		}
	}
}

func (o *Operations) parkedForHere(_ context.Context, ids []string) (map[string]int, error) {
	counts := make(map[string]int)
	for part := range slices.Chunk(ids, walk.AtOnce) {
		o.broker.View(func(*broker.Worker) {
			for _, id := range part {
				for _, queue := range o.broker.DeadLettersOf(id) {
					guard := queue.Guard()
					counts[id] += queue.Queue.Len()
					guard.Unlock()
				}
			}
		})
	}
	return counts, nil
}

// readClients asks the other nodes first. A session that moves meanwhile is named, and then known here.
func (o *Operations) readClients(ctx context.Context, query api.ClientQuery) (api.Page[*api.Client], error) {
	others, err := o.calls.clients.CallOthers(ctx, query)
	if err != nil {
		return api.Page[*api.Client]{}, err
	}
	var remote rpc.Poll[vitals]
	pages := []api.Page[*api.Client]{o.listClients(query, &remote, func(*broker.Subscriber) bool { return true })}
	pages = append(pages, o.listDeparted(query, pages[0].Next, &remote))
	for _, other := range others {
		pages = append(pages, other.Reply)
	}
	idOf := func(c *api.Client) string { return c.ID }
	page := mergePages(pages, idOf)
	page.Items = slices.CompactFunc(page.Items, func(a, b *api.Client) bool { return a.ID == b.ID })
	return cutPage(page, query.Limit, idOf), rpc.Conduct(ctx, o.calls.vitals, struct{}{}, remote)
}

// clientsHere lists the named sessions too, since they may be plain by the time that the asker looks.
func (o *Operations) clientsHere(_ context.Context, query api.ClientQuery) (api.Page[*api.Client], error) {
	return o.listClients(query, new(rpc.Poll[vitals]), func(c *broker.Subscriber) bool { return c.Local() != nil }), nil
}

func (o *Operations) listClients(query api.ClientQuery, remote *rpc.Poll[vitals], wanted func(*broker.Subscriber) bool) api.Page[*api.Client] {
	return pageOf(o.broker, o.broker.Clients(), query.Paging, func(w *broker.Worker, _ string, c *broker.Subscriber) (*api.Client, bool) {
		if !wanted(c) || !matchesQuery(c, query) {
			return nil, false
		}
		return o.describe(w, c, remote), true
	})
}

// listDeparted lists the clients that have only old sessions left, up to the id last unless that is empty.
func (o *Operations) listDeparted(query api.ClientQuery, last string, remote *rpc.Poll[vitals]) (page api.Page[*api.Client]) {
	after := query.After
	if after != "" {
		after += "\x00\xff" // which is above the keys of all that client's sessions
	}
	seen := ""
	walk.Table(o.broker, o.broker.Participants(), after, func(w *broker.Worker, _ string, c *broker.Subscriber) bool {
		if c.Replaced() && c.ClientID != seen && o.broker.Find(c.ClientID) == nil {
			if seen, c = c.ClientID, o.newestOf(c.ClientID); matchesQuery(c, query) {
				page.Items = append(page.Items, o.describe(w, c, remote))
			}
		}
		if len(page.Items) > max(query.Limit, 1) {
			page.Next = seen
		}
		return page.Next == "" && (last == "" || c.ClientID <= last)
	})
	return page
}

// matchesQuery goes by the id to leave out dead-letter queues, since that is all that marks another node's.
func matchesQuery(c *broker.Subscriber, query api.ClientQuery) bool {
	return !strings.HasPrefix(c.ClientID, session.DeadLetterPrefix) && strings.Contains(c.ClientID, query.Search) &&
		(query.User == nil || *query.User == c.User) && (query.Online == nil || *query.Online == c.Online())
}

// describe leaves to a poll what only another node knows.
func (o *Operations) describe(w *broker.Worker, c *broker.Subscriber, remote *rpc.Poll[vitals]) *api.Client {
	subscriptions := c.Subscriptions()
	d := &api.Client{
		ID: c.ClientID, Online: c.Online(), Node: o.nodeOf(w, c), NodeDown: peering.Unreachable(c), User: c.User,
		Persistent: c.ExpirySeconds > 0, Ended: c.Ended,
		Subscriptions: make([]api.Subscription, len(subscriptions)), Tags: c.Tags(), Drops: make(map[string]uint64),
	}
	for i, s := range subscriptions {
		d.Subscriptions[i] = api.Subscription{Filter: s.Filter, QoS: s.QoS, NoLocal: s.NoLocal, TagKeys: c.TagKeys(w, s.Filter)}
	}
	if local := c.Local(); local != nil {
		o.vitalsOf(w, local).fill(d)
	}
	remote.Add(c, func(v vitals) { v.fill(d) })
	for other := range o.broker.SessionsOf(c.ClientID) {
		if other.Replaced() && !other.Half.Queue {
			d.OldSessions++
		}
		switch {
		case other == c:
		case other.Local() != nil:
			o.vitalsOf(w, other.Local()).count(d)
		case peering.Unreachable(other):
			d.Moving = true
		default:
			remote.Add(other, func(v vitals) { v.count(d) })
		}
	}
	return d
}

// vitals are the part of a session's description that only its home can give.
type vitals struct {
	Node         string            `json:"node"`
	Address      string            `json:"address,omitempty"`
	Protocol     string            `json:"protocol,omitempty"`
	Listener     string            `json:"listener,omitempty"`
	OfflineSince message.Time      `json:"offline_since,omitempty"`
	Moving       bool              `json:"moving,omitempty"`
	Queued       int               `json:"queued,omitempty"`
	QueuedBytes  int64             `json:"queued_bytes,omitempty"`
	InFlight     int               `json:"in_flight,omitempty"`
	SetAside     int               `json:"set_aside,omitempty"`
	Inherited    int               `json:"inherited,omitempty"`
	WaitingSince message.Time      `json:"waiting_since,omitempty"`
	Drops        map[string]uint64 `json:"drops,omitempty"`
}

func (o *Operations) vitalsOf(w *broker.Worker, c *broker.Session) vitals {
	v := vitals{Node: o.hostName(w), OfflineSince: c.OfflineSince, Drops: make(map[string]uint64)}
	if c.Conn() != nil {
		v.Address, v.Protocol = sys.ShowAddress(c.Address()), cmp.Or(c.Conn().Protocol(), "web")
		if strings.HasPrefix(c.ClientID, inprocess.BridgePrefix) {
			v.Protocol = "bridge"
		}
		v.Listener = c.Conn().ListenerURL(w)
	}
	for _, flight := range o.loansOf(c) {
		if v.Inherited++; !flight.Retain {
			v.WaitingSince = message.Earliest(v.WaitingSince, flight.Message.Time)
		}
	}
	defer c.Guard().Unlock()
	v.WaitingSince = message.Earliest(v.WaitingSince, c.WaitingSince())
	v.Queued, v.QueuedBytes, v.SetAside = c.Owed(), c.Queue.Bytes()+c.Window.Bytes(), c.SetAside()
	v.InFlight, v.Moving = v.Queued-c.Queue.Len(), c.Queue.Gated()
	for reason, count := range c.Drops.All() {
		v.Drops[reason.String()] = count
	}
	return v
}

func (v vitals) fill(d *api.Client) {
	d.Node, d.Online, d.Address, d.Protocol, d.OfflineSince = v.Node, v.Address != "", v.Address, v.Protocol, sys.TimeOf(v.OfflineSince)
	d.Listener = v.Listener
	v.count(d)
}

// count adds the messages of one of a client's sessions.
func (v vitals) count(d *api.Client) {
	d.Moving, d.Inherited = d.Moving || v.Moving, d.Inherited+v.Inherited
	if since := sys.TimeOf(v.WaitingSince); !since.IsZero() && (d.WaitingSince.IsZero() || since.Before(d.WaitingSince)) {
		d.WaitingSince = since
	}
	d.Queued, d.QueuedBytes, d.InFlight, d.SetAside = d.Queued+v.Queued, d.QueuedBytes+v.QueuedBytes, d.InFlight+v.InFlight, d.SetAside+v.SetAside
	for reason, count := range v.Drops {
		d.Drops[reason] += count
		d.Dropped += count
	}
}

// Kick closes a client's connection, which counts as its failure.
func (o *Operations) Kick(ctx context.Context, id string) error {
	kicked, err := o.service.ChangeSessions(ctx, o.calls.kick, rpc.Selection{ClientID: id, Live: true})
	if err == nil && kicked.Count == 0 {
		return notFound("client %q is not connected", id)
	}
	return err
}

func kick(w *broker.Worker, c *broker.Session) (connections int) {
	if c.Conn() == nil {
		return 0
	}
	c.Conn().Disconnect(w, broker.ByFailure, packet.Errorf(packet.AdministrativeAction, "an operator has closed the connection"))
	return 1
}

// EndSession discards all that the broker holds for a client. No successor inherits it.
func (o *Operations) EndSession(ctx context.Context, id string) error {
	ended, err := o.service.ChangeSessions(ctx, o.calls.end, rpc.Selection{ClientID: id, Live: true, Ended: true})
	if err == nil && ended.Count == 0 {
		return rpc.NoSession(id)
	}
	return err
}

func discardSession(w *broker.Worker, c *broker.Session) (sessions int) {
	c.Discard(w, broker.ByFailure, packet.Errorf(packet.AdministrativeAction, "an operator has ended the session"))
	return 1
}

// Purge empties a client's queue, and any that it has left to successors. What a
// connected client has been sent is left for it to acknowledge, unless it is an
// endpoint, which may be stuck on that very message.
func (o *Operations) Purge(ctx context.Context, id string) (int, error) {
	purged, err := o.service.ChangeSessions(ctx, o.calls.purge, rpc.Selection{ClientID: id, Live: true, Ended: true, Whole: true})
	if err == nil && len(purged.Sessions) == 0 {
		return 0, rpc.NoSession(id)
	}
	return purged.Count, err
}

func purge(w *broker.Worker, c *broker.Session) (messages int) { return c.Purge(w) }
