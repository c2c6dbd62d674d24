package apiclient

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/api"
)

// Status is a node's figures and its version.
type Status struct {
	api.Status
	Version string `json:"version"`
}

// Purged counts the messages taken from a queue.
type Purged struct {
	Purged int `json:"purged"`
}

// Deleted counts the retained messages that were removed.
type Deleted struct {
	Deleted int `json:"deleted"`
}

func clientRoute(id, part string) string { return "clients" + segment(id) + part }

// Status returns the broker's totals and sizes.
func (c *Client) Status(ctx context.Context) (Status, error) { return get[Status](ctx, c, "status") }

// Cluster describes the nodes.
func (c *Client) Cluster(ctx context.Context) (api.Cluster, error) {
	return get[api.Cluster](ctx, c, "cluster")
}

// Reload has every node read its settings and its files again.
func (c *Client) Reload(ctx context.Context) (api.Reload, error) {
	return call[api.Reload](ctx, c, http.MethodPost, "reload", nil)
}

// DrainNode returns once a node has begun to give its sessions away.
func (c *Client) DrainNode(ctx context.Context, name string) error {
	_, err := call[nothing](ctx, c, http.MethodPost, "cluster/nodes"+segment(name)+"/drain", nil)
	return err
}

// RecoverCluster makes the running nodes the cluster or, without yes, says what would come of that.
func (c *Client) RecoverCluster(ctx context.Context, yes bool) (api.Recovery, error) {
	return send[api.Recovery](ctx, c, http.MethodPost, "cluster/recover", api.RecoveryRequest{Yes: yes})
}

// RemoveNode gives up a node that is down.
func (c *Client) RemoveNode(ctx context.Context, name string) error {
	return c.remove(ctx, "cluster/nodes"+segment(name))
}

// Clients lists the sessions that match filter, whose Paging is not used.
func (c *Client) Clients(ctx context.Context, filter api.ClientQuery) iter.Seq2[api.Client, error] {
	query := url.Values{}
	if filter.Search != "" {
		query.Set("search", filter.Search)
	}
	if filter.User != nil {
		query.Set("user", *filter.User)
	}
	if filter.Online != nil {
		query.Set("online", strconv.FormatBool(*filter.Online))
	}
	return list[api.Client](ctx, c, "clients", query)
}

// Client returns one session.
func (c *Client) Client(ctx context.Context, id string) (api.Client, error) {
	return get[api.Client](ctx, c, clientRoute(id, ""))
}

// Kick closes a client's connection.
func (c *Client) Kick(ctx context.Context, id string) error {
	return c.remove(ctx, clientRoute(id, "/connection"))
}

// EndSession discards a client's session.
func (c *Client) EndSession(ctx context.Context, id string) error {
	return c.remove(ctx, clientRoute(id, ""))
}

// Queue lists the messages that wait for a client.
func (c *Client) Queue(ctx context.Context, id string) iter.Seq2[api.Message, error] {
	return list[api.Message](ctx, c, clientRoute(id, "/queue"), url.Values{})
}

// FirstQueued returns the first of those, or nil.
func (c *Client) FirstQueued(ctx context.Context, id string) (*api.Message, error) {
	page, err := get[api.Page[*api.Message]](ctx, c, clientRoute(id, "/queue?limit=1"))
	if err != nil || len(page.Items) == 0 {
		return nil, err
	}
	return page.Items[0], nil
}

// Purge empties a client's queue.
func (c *Client) Purge(ctx context.Context, id string) (Purged, error) {
	return call[Purged](ctx, c, http.MethodDelete, clientRoute(id, "/queue"), nil)
}

// RemoveQueued discards one message that waits for a client.
func (c *Client) RemoveQueued(ctx context.Context, id, message string) (api.Removed, error) {
	return call[api.Removed](ctx, c, http.MethodDelete, clientRoute(id, "/queue"+segment(message)), nil)
}

// Users lists the users that have connections.
func (c *Client) Users(ctx context.Context) iter.Seq2[api.User, error] {
	return list[api.User](ctx, c, "users", url.Values{})
}

// User returns one user's connections.
func (c *Client) User(ctx context.Context, name string) (api.User, error) {
	return get[api.User](ctx, c, "users"+segment(name))
}

// Bans lists the bans in force.
func (c *Client) Bans(ctx context.Context) iter.Seq2[admission.Ban, error] {
	return list[admission.Ban](ctx, c, "bans", url.Values{})
}

// Ban adds a ban, and returns it with its id.
func (c *Client) Ban(ctx context.Context, ban admission.Ban) (admission.Ban, error) {
	return send[admission.Ban](ctx, c, http.MethodPost, "bans", ban)
}

// Unban lifts a ban.
func (c *Client) Unban(ctx context.Context, id string) error {
	return c.remove(ctx, "bans"+segment(id))
}

// Retained lists the retained messages that match a filter.
func (c *Client) Retained(ctx context.Context, filter string) iter.Seq2[api.Message, error] {
	return list[api.Message](ctx, c, "retained", url.Values{"filter": {filter}})
}

// DeleteRetained removes the retained messages that match a filter.
func (c *Client) DeleteRetained(ctx context.Context, filter string) (Deleted, error) {
	return call[Deleted](ctx, c, http.MethodDelete, "retained?filter="+url.QueryEscape(filter), nil)
}

// Explain asks who would get a message.
func (c *Client) Explain(ctx context.Context, question api.Question) (api.Explanation, error) {
	return send[api.Explanation](ctx, c, http.MethodPost, "explain", question)
}
