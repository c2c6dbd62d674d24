package admin

import (
	"context"

	"github.com/heirmq/heirmq/internal/api"
)

type successions interface {
	Successors(id string) (api.Successors, error)
	SetSuccessors(ctx context.Context, id string, declaration *api.Successors) error
	Offer(id string) (api.Offer, error)
	SetOffer(ctx context.Context, id string, offer *api.Offer) error
	Successions(context.Context, api.Paging) (api.Page[*api.Succession], error)
	HandOver(ctx context.Context, id string) (api.Succession, error)
	Release(ctx context.Context, id string) error
}

func getSuccessors(c *call) (api.Successors, error) { return c.broker.Successors(c.id) }

func putSuccessors(c *call, declaration api.Successors) (api.Successors, error) {
	if err := c.broker.SetSuccessors(c.Context(), c.id, &declaration); err != nil {
		return declaration, err
	}
	return getSuccessors(c)
}

func clearSuccessors(c *call) error { return c.broker.SetSuccessors(c.Context(), c.id, nil) }

func getOffer(c *call) (api.Offer, error) { return c.broker.Offer(c.id) }

func putOffer(c *call, offer api.Offer) (api.Offer, error) {
	if err := c.broker.SetOffer(c.Context(), c.id, &offer); err != nil {
		return offer, err
	}
	return getOffer(c)
}

func clearOffer(c *call) error { return c.broker.SetOffer(c.Context(), c.id, nil) }

func listSuccessions(c *call) (api.Page[*api.Succession], error) {
	return c.broker.Successions(c.Context(), c.paging)
}

func handOver(c *call) (api.Succession, error) { return c.broker.HandOver(c.Context(), c.id) }

func release(c *call) error { return c.broker.Release(c.Context(), c.id) }
