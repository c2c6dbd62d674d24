package broker

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/packet"
	"github.com/heirmq/heirmq/internal/session"
)

func (b *Broker) find(id string) (*client, error) {
	if c, found := b.clients.Get(id); found {
		return c, nil
	}
	return nil, notFound("client %q has no session", id)
}

// Client describes one session.
func (b *Broker) Client(id string) (described api.Client, err error) {
	b.sharing(func(*Worker) {
		var c *client
		if c, err = b.find(id); err == nil {
			described = b.describe(c)
		}
	})
	return described, err
}

// Clients lists sessions by client id.
func (b *Broker) Clients(query api.ClientQuery) api.Page[api.Client] {
	return pageOf(b, &b.clients, query.Paging, func(_ *Worker, id string, c *client) (api.Client, bool) {
		if !strings.Contains(id, query.Search) || query.User != nil && c.User != *query.User ||
			query.Online != nil && *query.Online != (c.conn != nil) {
			return api.Client{}, false
		}
		return b.describe(c), true
	})
}

func (b *Broker) describe(c *client) api.Client {
	d := api.Client{
		ID: c.ClientID, Online: c.conn != nil, Node: b.settings.Node, User: c.User,
		Persistent: c.ExpirySeconds > 0, OfflineSince: timeOf(c.OfflineSince), Ended: c.Ended,
		Subscriptions: make([]api.Subscription, len(c.subscriptions)), Tags: c.tags.set(), Drops: make(map[string]uint64),
	}
	if c.conn != nil {
		d.Address, d.Protocol = showAddress(c.address()), c.conn.version.String()
	}
	st := b.stanceOf(c)
	for i, s := range c.subscriptions {
		d.Subscriptions[i] = api.Subscription{Filter: s.Filter, QoS: s.QoS, NoLocal: s.NoLocal}
		if s.request == nil {
			d.Subscriptions[i].TagKeys = st.keysOf(s)
		}
	}
	defer c.guard().Unlock()
	d.Queued, d.QueuedBytes, d.SetAside = c.owed(), c.Queue.Bytes()+c.Window.Bytes(), c.setAside()
	d.InFlight = d.Queued - c.Queue.Len()
	for reason, count := range c.Drops.All() {
		d.Drops[reason.String()] = count
		d.Dropped += count
	}
	return d
}

func showAddress(address netip.AddrPort) string {
	if !address.IsValid() {
		return "local"
	}
	return address.String()
}

// Kick closes a client's connection, which counts as its failure.
func (b *Broker) Kick(ctx context.Context, id string) error {
	return b.change(ctx, func(w *Worker) error {
		c, _ := b.clients.Get(id)
		if c == nil || c.conn == nil {
			return notFound("client %q is not connected", id)
		}
		w.disconnect(c.conn, byFailure, packet.Errorf(packet.AdministrativeAction, "an operator has closed the connection"))
		return nil
	})
}

// EndSession discards all that the broker holds for a client. No successor inherits it.
func (b *Broker) EndSession(ctx context.Context, id string) error {
	return b.changeSessions(ctx, id, func(w *Worker, c *client) {
		w.leaveRegistry(c)
		if c.conn != nil {
			w.disconnect(c.conn, byFailure, packet.Errorf(packet.AdministrativeAction, "an operator has ended the session"))
		}
		w.endSession(c)
		w.dissolve(c)
	})
}

// Purge empties a client's queue. What a connected client has been sent is left
// for it to acknowledge.
func (b *Broker) Purge(ctx context.Context, id string) (purged int, err error) {
	err = b.changeSessions(ctx, id, func(w *Worker, c *client) {
		count := c.Queue.Clear()
		if c.conn == nil {
			count += c.empty()
		}
		w.drop(c, session.DropPurged, count)
		w.touch(c)
		w.wake(c)
		purged += count
	})
	return purged, err
}

// changeSessions changes a client's session, and any that it has left to successors.
func (b *Broker) changeSessions(ctx context.Context, id string, do func(*Worker, *client)) error {
	return b.change(ctx, func(w *Worker) error {
		sessions := slices.Collect(b.sessionsOf(id))
		if len(sessions) == 0 {
			return notFound("client %q has no session", id)
		}
		for _, c := range sessions {
			do(w, c)
		}
		return nil
	})
}
