package apiclient

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/heirmq/heirmq/internal/api"
)

// Successions lists the sessions that have a declaration or an offer.
func (c *Client) Successions(ctx context.Context) iter.Seq2[api.Succession, error] {
	return list[api.Succession](ctx, c, "successions", url.Values{})
}

// SetSuccessors declares a client's successors for it.
func (c *Client) SetSuccessors(ctx context.Context, id string, declaration api.Successors) (api.Successors, error) {
	return send[api.Successors](ctx, c, http.MethodPut, clientRoute(id, "/successors"), declaration)
}

// ClearSuccessors withdraws the operator's declaration for a client.
func (c *Client) ClearSuccessors(ctx context.Context, id string) error {
	return c.remove(ctx, clientRoute(id, "/successors"))
}

// Successors returns the declaration in force for a client.
func (c *Client) Successors(ctx context.Context, id string) (api.Successors, error) {
	return get[api.Successors](ctx, c, clientRoute(id, "/successors"))
}

// Offer returns the offer in force for a client.
func (c *Client) Offer(ctx context.Context, id string) (api.Offer, error) {
	return get[api.Offer](ctx, c, clientRoute(id, "/offer"))
}

// SetOffer makes an offer for a client.
func (c *Client) SetOffer(ctx context.Context, id string, offer api.Offer) (api.Offer, error) {
	return send[api.Offer](ctx, c, http.MethodPut, clientRoute(id, "/offer"), offer)
}

// ClearOffer withdraws the operator's offer for a client.
func (c *Client) ClearOffer(ctx context.Context, id string) error {
	return c.remove(ctx, clientRoute(id, "/offer"))
}

// HandOver gives a client's messages to its successor until Release.
func (c *Client) HandOver(ctx context.Context, id string) (api.Succession, error) {
	return call[api.Succession](ctx, c, http.MethodPost, clientRoute(id, "/hand-over"), nil)
}

// Release ends a hand-over.
func (c *Client) Release(ctx context.Context, id string) error {
	return c.remove(ctx, clientRoute(id, "/hand-over"))
}
