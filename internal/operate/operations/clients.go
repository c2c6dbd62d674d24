package operations

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Client describes one session.
func (o *Operations) Client(ctx context.Context, id string) (api.Client, error) {
	return rpc.Reread(ctx, o.service, func() (api.Client, error) { return o.readClient(ctx, id) })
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
		if c := o.broker.Find(id); c != nil {
			described = o.describe(w, c, remote)
		}
	})
	return described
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
	return rpc.Reread(ctx, o.service, func() (api.Page[*api.Client], error) { return o.readClients(ctx, query) })
}

// readClients asks the other nodes first. A session that moves meanwhile is named, and then known here.
func (o *Operations) readClients(ctx context.Context, query api.ClientQuery) (api.Page[*api.Client], error) {
	others, err := o.calls.clients.CallOthers(ctx, query)
	if err != nil {
		return api.Page[*api.Client]{}, err
	}
	var remote rpc.Poll[vitals]
	pages := []api.Page[*api.Client]{o.listClients(query, &remote, func(*broker.Subscriber) bool { return true })}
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
	return pageOf(o.broker, o.broker.Clients(), query.Paging, func(w *broker.Worker, id string, c *broker.Subscriber) (*api.Client, bool) {
		if !wanted(c) || !strings.Contains(id, query.Search) || query.User != nil && c.User != *query.User ||
			query.Online != nil && *query.Online != c.Online() {
			return nil, false
		}
		return o.describe(w, c, remote), true
	})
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
	if queue := o.peering.OtherHalf(c); queue != nil && !peering.Unreachable(queue) {
		remote.AddSubject(rpc.Subject{Session: queue.SessionID.Base()}, func(v vitals) { v.count(d) })
	}
	return d
}

// vitals are the part of a session's description that only its home can give.
type vitals struct {
	Node         string            `json:"node"`
	Address      string            `json:"address,omitempty"`
	Protocol     string            `json:"protocol,omitempty"`
	OfflineSince message.Time      `json:"offline_since,omitempty"`
	Moving       bool              `json:"moving,omitempty"`
	Queued       int               `json:"queued,omitempty"`
	QueuedBytes  int64             `json:"queued_bytes,omitempty"`
	InFlight     int               `json:"in_flight,omitempty"`
	SetAside     int               `json:"set_aside,omitempty"`
	Drops        map[string]uint64 `json:"drops,omitempty"`
}

func (o *Operations) vitalsOf(w *broker.Worker, c *broker.Session) vitals {
	v := vitals{Node: o.hostName(w), OfflineSince: c.OfflineSince, Drops: make(map[string]uint64)}
	if c.Conn() != nil {
		v.Address, v.Protocol = sys.ShowAddress(c.Address()), cmp.Or(c.Conn().Protocol(), "web")
	}
	defer c.Guard().Unlock()
	v.Queued, v.QueuedBytes, v.SetAside = c.Owed(), c.Queue.Bytes()+c.Window.Bytes(), c.SetAside()
	v.InFlight, v.Moving = v.Queued-c.Queue.Len(), c.Queue.Gated()
	for reason, count := range c.Drops.All() {
		v.Drops[reason.String()] = count
	}
	return v
}

func (v vitals) fill(d *api.Client) {
	d.Node, d.Online, d.Address, d.Protocol, d.OfflineSince = v.Node, v.Address != "", v.Address, v.Protocol, sys.TimeOf(v.OfflineSince)
	v.count(d)
}

// count adds the messages of a session, or of one half of it.
func (v vitals) count(d *api.Client) {
	d.Moving = d.Moving || v.Moving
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
