package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/succession"
)

type successions interface {
	Successors(id string) (api.Successors, error)
	SetSuccessors(ctx context.Context, id string, declaration *api.Successors) error
	Offer(id string) (api.Offer, error)
	SetOffer(ctx context.Context, id string, offer *api.Offer) error
	Successions(context.Context, api.SuccessionQuery) (api.Page[*api.Succession], error)
	HandOver(ctx context.Context, id string) (api.Succession, error)
	Release(ctx context.Context, id string) error
}

func getSuccessors(c *call) (api.Successors, error) { return c.broker().Successors(c.id) }

func putSuccessors(c *call, declaration api.Successors) (api.Successors, error) {
	note(c, "declaration", declaration)
	ids := []string{c.id}
	for _, text := range declaration.Successors {
		if successor, err := succession.ParseSuccessor(text); err == nil {
			text = successor.ID // which may have been percent-encoded
		}
		ids = append(ids, text)
	}
	for _, id := range ids {
		if err := c.checkClientID(id); err != nil {
			return declaration, err
		}
	}
	if err := c.broker().SetSuccessors(c.Context(), c.id, &declaration); err != nil {
		return declaration, err
	}
	return getSuccessors(c)
}

func clearSuccessors(c *call) error { return c.broker().SetSuccessors(c.Context(), c.id, nil) }

func getOffer(c *call) (api.Offer, error) { return c.broker().Offer(c.id) }

func putOffer(c *call, offer api.Offer) (api.Offer, error) {
	note(c, "offer", offer)
	if err := c.checkClientID(c.id); err != nil {
		return offer, err
	}
	if err := c.broker().SetOffer(c.Context(), c.id, &offer); err != nil {
		return offer, err
	}
	return getOffer(c)
}

func clearOffer(c *call) error { return c.broker().SetOffer(c.Context(), c.id, nil) }

func listSuccessions(c *call) (page api.Page[*api.Succession], err error) {
	query := api.SuccessionQuery{Paging: c.paging, Search: c.query.Get("search"), State: c.query.Get("state")}
	if states := []string{"online", "away", "grace", "covered", "waiting"}; query.State != "" && !slices.Contains(states, query.State) {
		return page, api.Problemf(http.StatusBadRequest, "state is one of %q, not %.80q", states, query.State)
	}
	if query.Uncovered, err = c.whether("uncovered"); err != nil {
		return page, err
	}
	return c.broker().Successions(c.Context(), query)
}

func handOver(c *call) (api.Succession, error) {
	state, err := c.broker().HandOver(c.Context(), c.id)
	if state.Successor != "" {
		note(c, "successor", state.Successor)
	}
	return state, err
}

func release(c *call) error { return c.broker().Release(c.Context(), c.id) }
