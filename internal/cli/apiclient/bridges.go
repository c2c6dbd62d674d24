package apiclient

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/connector/definition"
)

// Bridges lists the bridges.
func (c *Client) Bridges(ctx context.Context) iter.Seq2[api.Bridge, error] {
	return list[api.Bridge](ctx, c, "bridges", url.Values{})
}

// Bridge returns one bridge.
func (c *Client) Bridge(ctx context.Context, id string) (api.Bridge, error) {
	return get[api.Bridge](ctx, c, "bridges"+segment(id))
}

// SetBridge makes a bridge, or changes one and keeps its queue.
func (c *Client) SetBridge(ctx context.Context, bridge definition.Bridge) (api.Bridge, error) {
	return send[api.Bridge](ctx, c, http.MethodPut, "bridges"+segment(bridge.ID), bridge)
}

// RemoveBridge discards a bridge and its queue.
func (c *Client) RemoveBridge(ctx context.Context, id string) error {
	return c.remove(ctx, "bridges"+segment(id))
}
