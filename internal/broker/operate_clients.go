package broker

import (
	"context"
	"net/netip"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Client describes one session.
func (b *Broker) Client(ctx context.Context, id string) (api.Client, error) {
	return reread(ctx, b, func() (api.Client, error) { return b.readClient(ctx, id) })
}

func (b *Broker) readClient(ctx context.Context, id string) (api.Client, error) {
	var described *api.Client
	var abroad poll[vitals]
	b.sharing(func(*Worker) {
		if c, found := b.clients.Get(id); found {
			described = b.describe(c, &abroad)
		}
	})
	if described == nil {
		return api.Client{}, noSession(id)
	}
	err := conduct(ctx, b.calls.vitals, struct{}{}, abroad)
	return *described, err
}

// Clients lists sessions by client id.
func (b *Broker) Clients(ctx context.Context, query api.ClientQuery) (api.Page[*api.Client], error) {
	return reread(ctx, b, func() (api.Page[*api.Client], error) { return b.readClients(ctx, query) })
}

func (b *Broker) readClients(ctx context.Context, query api.ClientQuery) (api.Page[*api.Client], error) {
	var abroad poll[vitals]
	page := pageOf(b, &b.clients, query.Paging, func(_ *Worker, id string, c *client) (*api.Client, bool) {
		if !strings.Contains(id, query.Search) || query.User != nil && c.User != *query.User ||
			query.Online != nil && *query.Online != c.online() {
			return nil, false
		}
		return b.describe(c, &abroad), true
	})
	return page, conduct(ctx, b.calls.vitals, struct{}{}, abroad)
}

// describe leaves to a poll what only another node knows.
func (b *Broker) describe(c *client, abroad *poll[vitals]) *api.Client {
	d := &api.Client{
		ID: c.ClientID, Online: c.online(), Node: b.nodeOf(c), NodeDown: c.stranded(), User: c.User,
		Persistent: c.ExpirySeconds > 0, Ended: c.Ended,
		Subscriptions: make([]api.Subscription, c.subscriptions.len()), Tags: c.tags.set(), Drops: make(map[string]uint64),
	}
	st := b.stanceOf(c)
	for i, s := range c.subscriptions.sorted() {
		d.Subscriptions[i] = api.Subscription{Filter: s.Filter, QoS: s.QoS, NoLocal: s.NoLocal}
		if s.request == nil {
			d.Subscriptions[i].TagKeys = st.keysOf(s)
		}
	}
	if c.ghost == nil {
		vitalsOf(b, c).fill(d)
	}
	abroad.add(c, func(v vitals) { v.fill(d) })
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

func vitalsOf(b *Broker, c *client) vitals {
	v := vitals{Node: b.hostName(), OfflineSince: c.OfflineSince, Drops: make(map[string]uint64)}
	if c.conn != nil {
		v.Address, v.Protocol = showAddress(c.address()), c.conn.version.String()
		if c.conn.web {
			v.Protocol = "web"
		}
	}
	defer c.guard().Unlock()
	v.Queued, v.QueuedBytes, v.SetAside = c.owed(), c.Queue.Bytes()+c.Window.Bytes(), c.setAside()
	v.InFlight, v.Moving = v.Queued-c.Queue.Len(), c.Queue.Gated()
	for reason, count := range c.Drops.All() {
		v.Drops[reason.String()] = count
	}
	return v
}

func (v vitals) fill(d *api.Client) {
	d.Node, d.Online, d.Address, d.Protocol, d.OfflineSince = v.Node, v.Address != "", v.Address, v.Protocol, timeOf(v.OfflineSince)
	d.Moving, d.Queued, d.QueuedBytes, d.InFlight, d.SetAside = v.Moving, v.Queued, v.QueuedBytes, v.InFlight, v.SetAside
	for reason, count := range v.Drops {
		d.Drops[reason] = count
		d.Dropped += count
	}
}

func showAddress(address netip.AddrPort) string {
	if !address.IsValid() {
		return "local"
	}
	return address.String()
}

// Kick closes a client's connection, which counts as its failure.
func (b *Broker) Kick(ctx context.Context, id string) error {
	kicked, err := b.changeSessions(ctx, b.calls.kick, selection{ClientID: id, Live: true})
	if err == nil && kicked.Count == 0 {
		return notFound("client %q is not connected", id)
	}
	return err
}

func (w *Worker) kick(c *client) (connections int) {
	if c.conn == nil {
		return 0
	}
	w.disconnect(c.conn, byFailure, packet.Errorf(packet.AdministrativeAction, "an operator has closed the connection"))
	return 1
}

// EndSession discards all that the broker holds for a client. No successor inherits it.
func (b *Broker) EndSession(ctx context.Context, id string) error {
	ended, err := b.changeSessions(ctx, b.calls.end, selection{ClientID: id, Live: true, Ended: true})
	if err == nil && ended.Count == 0 {
		return noSession(id)
	}
	return err
}

func (w *Worker) discardSession(c *client) (sessions int) {
	w.leaveRegistry(c)
	if c.conn != nil {
		w.disconnect(c.conn, byFailure, packet.Errorf(packet.AdministrativeAction, "an operator has ended the session"))
	}
	w.endSession(c)
	w.dissolve(c)
	return 1
}

// Purge empties a client's queue, and any that it has left to successors. What a
// connected client has been sent is left for it to acknowledge, unless it is an
// endpoint, which may be stuck on that very message.
func (b *Broker) Purge(ctx context.Context, id string) (int, error) {
	purged, err := b.changeSessions(ctx, b.calls.purge, selection{ClientID: id, Live: true, Ended: true, Whole: true})
	if err == nil && len(purged.Lineages) == 0 {
		return 0, noSession(id)
	}
	return purged.Count, err
}

func (w *Worker) purge(c *client) (messages int) {
	if messages = c.Queue.Clear(); c.conn == nil || c.Endpoint != nil {
		messages += c.empty()
	}
	w.drop(c, session.DropPurged, messages)
	w.touch(c)
	w.wake(c)
	return messages
}
